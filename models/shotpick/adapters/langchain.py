"""A LangChain example selector."""

import inspect
import re
from typing import Any, Unpack

from langchain_core.example_selectors import BaseExampleSelector
from langchain_core.prompts import StringPromptTemplate
from langchain_core.runnables import run_in_executor

from shotpick.adapters.source import Location, Source, as_variables
from shotpick.schema.request import Options
from shotpick.values import as_text

_FRAMES = 6
_BRACES = {
    "f-string": lambda brace: brace[0] * 2,
    "jinja2": lambda brace: f"{{{{ '{brace[0]}' }}}}",
    "mustache": lambda brace: "{{=<% %>=}}{<%={{ }}=%>" if brace[0] == "{" else "}",
}


class ShotpickExampleSelector(BaseExampleSelector):
    """A LangChain example selector that picks with Shotpick.

    Examples come in prompt order, as text under `input_key` and `output_key`.

    An input with named fields uses those names instead of `input_key`. `options` are those of
    `Selector.select`.
    """

    def __init__(
        self,
        source: Location,
        *,
        input_key: str = "input",
        output_key: str = "output",
        **options: Unpack[Options],
    ) -> None:
        self._source, self._keys = Source(source, options), (input_key, output_key)

    def select_examples(self, input_variables: dict[str, str]) -> list[dict[str, Any]]:
        return self._select(input_variables, self._second_pass())

    async def aselect_examples(self, input_variables: dict[str, str]) -> list[dict[str, Any]]:
        return await run_in_executor(None, self._select, input_variables, self._second_pass())

    def add_example(self, example: dict[str, str]) -> str:
        """Add an example and return its id.

        A server stores it; a local bundle keeps it in memory.
        """
        return self._source.add(example, *self._keys)

    def _select(self, variables: dict[str, str], second_pass: str | None) -> list[dict[str, Any]]:
        def text(value: Any) -> str:
            plain = as_text(value)
            return re.sub("[{}]", _BRACES[second_pass], plain) if second_pass else plain

        picked = self._source.select(variables, self._keys[0])
        examples = [as_variables(shown, *self._keys) for shown in picked]
        return [{name: text(value) for name, value in example.items()} for example in examples]

    def _second_pass(self) -> str | None:
        """Return the template syntax in which the examples will be read again, if they will.

        LangChain's string templates format their finished examples a second time, so braces must
        be escaped for them; its chat templates do not, and would show the escapes. A selector is
        not told who is asking, so this looks up the stack.
        """
        frame = inspect.currentframe()
        for _ in range(_FRAMES):
            if not (frame := frame and frame.f_back):
                break
            caller = frame.f_locals.get("self")
            if isinstance(caller, StringPromptTemplate) and hasattr(caller, "example_selector"):
                return str(getattr(caller, "template_format", "f-string"))
        return None
