"""Records one selector's selections, masked, so that feedback can be joined to them."""

import asyncio
import json
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from functools import partial
from typing import Any

from pydantic_core import to_json

from shotpick import Demonstration, Request, Selector, Template
from shotpick.limits import MAX_EXAMPLE_CHARS
from shotpick.schema.outcome import Outcome, ReplyUsage
from shotpick_service.monitoring.metrics import Metrics
from shotpick_service.outcomes.keeper import RecordKeeper
from shotpick_service.outcomes.private import masked_record, up_to_date
from shotpick_service.outcomes.selection_id import Provenance, id_at
from shotpick_service.outcomes.spending import spending_name
from shotpick_service.outcomes.store import OutcomeStore, Table
from shotpick_service.settings import ServerSettings

_PAGE, _MOST_READ = 200, 50_000
_MOST_QUESTIONS, _LONGEST_QUESTION = 5000, 8192


class Recorder(RecordKeeper):
    """Issues one selector's selection ids, and keeps the records that feedback is joined to."""

    def __init__(
        self,
        name: str,
        store: OutcomeStore,
        settings: ServerSettings,
        metrics: Metrics,
        view: Callable[[str], Selector],
    ) -> None:
        """Set up the recorder. `view` gives what a namespace selects from."""
        super().__init__(name, store, settings, metrics)
        self._view, self._tokens = view, metrics.llm_tokens

    @staticmethod
    def record(
        request: Request, shown: Sequence[Demonstration], template: Template
    ) -> dict[str, Any]:
        """Write down what was asked, and which examples were shown."""
        ids = [example.id for example in shown if not example.pinned]
        return {"question": _question(request, template), "shown": ids}

    def masks(self, selector: Selector) -> bool:
        """Tell whether this selector's traffic is masked."""
        return not self._settings.keep_values and selector.model.template.values != "kept"

    async def current(self, rows: Iterable[str], namespace: str) -> list[str]:
        """Prepare stored rows to be shown. Those of format 1 are masked again."""
        if not self.masks(view := self._view(namespace)):
            return [*rows]
        return await asyncio.to_thread(lambda: [up_to_date(row, view) for row in rows])

    def keep(self, selection_id: str, namespace: str, record: dict[str, Any]) -> None:
        """Store a record behind the response. It never waits, and may drop the record."""
        row = to_json(record)
        small = len(row) - len(record["question"].get("image", "")) <= MAX_EXAMPLE_CHARS
        if not small:
            self._dropped.inc()
        elif self.masks(view := self._view(namespace)):
            self.hold(
                selection_id, namespace, len(row), partial(masked_record, row, selection_id, view)
            )
        else:
            self.hold(selection_id, namespace, len(row), lambda: row)

    def spent(self, origin: Provenance, usage: ReplyUsage) -> None:
        """Count the tokens that the LLM took for one of a version's selections."""
        for kind, count in {"replies": 1, **usage.model_dump()}.items():
            name = spending_name(origin.version, kind)
            self._counts[Provenance(origin.selector, name, origin.namespace, "")] += count
        for kind, count in usage:
            self._tokens.labels(origin.selector, origin.version, kind.removesuffix("_tokens")).inc(
                count
            )

    async def questions(self, namespace: str) -> list[dict[str, Any]]:
        """Read the latest questions that are on record, with or without feedback."""
        await self.flush()
        rows: deque[str] = deque(maxlen=_MOST_QUESTIONS // 2)
        async for page in self.rows("feedback", namespace):
            rows += (row for row in page if len(row) <= _LONGEST_QUESTION)
        records = await self.store.latest_records(namespace, _MOST_QUESTIONS - len(rows))
        found = [*rows, *await self.current(records, namespace)]
        return await asyncio.to_thread(
            lambda: [*filter(None, (json.loads(r)["question"] for r in found))]
        )

    async def record_of(self, selection_id: str) -> dict[str, Any]:
        """Return what is on record about a selection, or nothing if that was dropped."""
        fields = json.loads(await self.stored(selection_id) or "{}")
        kept = ("question", "shown", "mask", *["answer", "usage"] * ("usage" in fields))
        return {name: fields[name] for name in kept if fields.get(name)}

    async def rows(self, table: Table, namespace: str) -> AsyncIterator[list[str]]:
        """Yield all of a namespace's rows, oldest first, a page at a time."""
        after = id_at(time.time() - self.seconds)
        while page := await self.store.page(table, namespace, after, _PAGE):
            yield await self.current(page.values(), namespace)
            after = max(page)

    async def outcomes(self, namespace: str) -> list[Outcome]:
        """Read the latest outcomes, with only what was shown and how it scored."""
        slim = {"question": None, "answer": None, "correction": None}
        found: deque[Outcome] = deque(maxlen=_MOST_READ)
        async for page in self.rows("feedback", namespace):
            found += (Outcome(**json.loads(row) | slim) for row in page)
        return list(found)


def _question(request: Request, template: Template) -> dict[str, Any]:
    """Write a request as an example would hold it, with metadata that passes the same filter."""
    fields: dict[str, Any] = {
        "input": request.query,
        "choices": request.choices,
        "image": request.image,
        "context": template.contexts and request.context,
    }
    if request.messages:
        fields |= {"history": request.earlier, "steps": request.later}
    fields["metadata"] = request.filter
    return {name: value for name, value in fields.items() if value}
