"""A DSPy module that chooses its demonstrations for each call."""

import asyncio
from typing import Any, Unpack

import dspy

from shotpick.adapters.source import Location, Source, as_variables
from shotpick.errors import DataError
from shotpick.schema.request import Options

_ABSENT = "Not given for this example."


class ShotpickPredict(dspy.Module):  # type: ignore[misc]
    """A DSPy module that gives a signature or a predictor its `demos=` for each call.

    By default the query is the signature's last input, and an example's output fills its last
    output; or, if it is an object, the outputs that it names. Metadata fills other fields.
    """

    def __init__(
        self,
        predictor: Any,
        source: Location,
        *,
        input_key: str | None = None,
        output_key: str | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__()
        self.predict = predictor if isinstance(predictor, dspy.Module) else dspy.Predict(predictor)
        if len(self.predict.predictors()) != 1:
            raise DataError("ShotpickPredict wraps one predictor; wrap each one separately")
        self._source, self._input_key, self._output_key = (
            Source(source, options),
            input_key,
            output_key,
        )

    def forward(self, **inputs: Any) -> Any:
        return self.predict(**{"demos": self._demos(inputs), **inputs})

    async def aforward(self, **inputs: Any) -> Any:
        demos = await asyncio.to_thread(self._demos, inputs)
        return await self.predict.acall(**{"demos": demos, **inputs})

    def _demos(self, inputs: dict[str, Any]) -> list[Any]:
        """List the demos that an optimiser compiled into the program, and then Shotpick's picks."""
        predictor = self.predict.predictors()[0]
        signature = predictor.signature
        histories = [
            name for name, f in signature.input_fields.items() if f.annotation is dspy.History
        ]
        input_key = self._input_key or [n for n in signature.input_fields if n not in histories][-1]
        output_key = self._output_key or [*signature.output_fields][-1]
        earlier = [
            {"role": "user", "content": turn[input_key]}
            for name in histories
            for turn in getattr(inputs.get(name), "messages", ())
            if isinstance(turn.get(input_key), str)
        ]
        demos = list(predictor.demos)
        for shown in self._source.select(inputs, input_key, earlier):
            given = {input_key: shown.input} | as_variables(shown, input_key, output_key)
            if (
                isinstance(shown.output, dict)
                and shown.output.keys() & signature.output_fields.keys()
            ):
                del given[output_key]
                given |= shown.output
            # DSPy moves a demonstration with a missing or null field to the front.
            filled = {name: given.get(name, _ABSENT) for name in signature.fields}
            demos.append(dspy.Example({k: "null" if v is None else v for k, v in filled.items()}))
        return demos
