"""What is stored about one call through the gateway."""

import json
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from cachetools import LRUCache
from pydantic import BaseModel, Field, model_validator

from shotpick.errors import DataError
from shotpick.privacy.harmless import Harmless
from shotpick.privacy.masking import Mask, said_by
from shotpick.schema.outcome import ReplyUsage
from shotpick.traffic.answers import as_value
from shotpick.traffic.calls import Question
from shotpick.traffic.outlines import MaskedText, masked_system, restored
from shotpick.values import as_text, digest, fingerprint
from shotpick.values.tools import as_tools

FORMAT = 1
_SHOWN_CHARS, _LABEL_WORDS = 2000, 5
_ENOUGH_QUERIES, _MOST_KINDS = 20, 1000
_OPENING = re.compile(r"[^:\n]{0,200}[:\n]")
_DESCRIBING = ("description", "title", "examples")


class CallRecord(BaseModel):
    """One call with its answer. All of its text is masked."""

    format: int = FORMAT
    id: str = ""
    time: float = 0.0
    namespace: str = ""
    status: str = "passed"
    reason: str | None = None
    upstream_status: int | None = None
    selector: str | None = Field(default=None, description="The one that took it.")
    shown: list[str] = Field(default=[], description="The ids of the examples that were added.")
    selection_id: str | None = Field(default=None, description="If feedback goes to the selector.")
    sampled: bool = Field(default=True, description="It reached the LLM whatever its confidence.")
    predicted: Any = None
    agreed: bool | None = Field(default=None, description="For a check: if the LLM said the same.")
    model: str = ""
    group: str = Field(default="", description="Equal for calls that look like one kind.")
    frame: str = Field(default="", description="Empty if no kind can be learned from it.")
    plain: bool = False
    answer_schema: dict[str, Any] | None = None
    tools: list[dict[str, Any]] = []
    system: str = ""
    asked: str = ""
    key: str = ""
    system_tags: dict[str, str] = {}
    asked_tags: dict[str, str] = {}
    values: dict[str, str] | None = Field(default=None, description="With --keep-values.")
    keep: list[str] = []
    answer: Any = None
    usage: ReplyUsage | None = None
    score: float | None = None
    correction: Any = None

    @model_validator(mode="after")
    def _readable(self) -> "CallRecord":
        if self.format > FORMAT:
            raise DataError(f"a recorded call has format {self.format}; upgrade Shotpick")
        return self


def harmless_for(schema: Any, tools: Sequence[Any], keep: Sequence[str]) -> Harmless:
    """Return the words that a call's text may keep: those that its schema and tools declare."""
    return _declared(json.dumps([schema, tools]), (*keep,))


@lru_cache(256)
def _declared(schemas: str, keep: tuple[str, ...]) -> Harmless:
    return Harmless(keep).declare_schema(json.loads(schemas))


class CallMasker:
    """Turns calls into records. Only one thread may use it.

    A label keeps the words that all calls of its kind have in their prompts, where labels are
    listed. No other word becomes harmless by being repeated.
    """

    def __init__(self, keep: Sequence[str] = (), *, keep_values: bool = False) -> None:
        self._keep, self._keep_values = [*keep], keep_values
        self._shared = LRUCache[tuple[str, str], tuple[set[str], set[int]]](_MOST_KINDS)

    def record(self, question: Question, answer: Any, key: str, **facts: Any) -> CallRecord:
        """Mask a call. `facts` are the record's fields that hold no text."""
        harmless = harmless_for(question.schema, question.tools, self._keep)
        record = CallRecord(model=question.model, key=key, keep=self._keep, **facts)
        asked = MaskedText(question.asked[: None if question.learnable else _SHOWN_CHARS], harmless)
        record.asked, record.group, shared = asked.text, question.frame, set[str]()
        if question.learnable:
            system = masked_system(question.system, harmless)
            opening = _OPENING.match(asked.skeleton)
            record.group = digest(
                [question.frame, system.skeleton, opening and opening[0]], 6
            ).hex()
            shared = self._shared_values(record, system, asked)
            if record.status != "answered":  # It teaches nothing, and would only take room.
                record.system, record.frame, record.plain = (
                    system.text,
                    question.frame,
                    question.plain,
                )
                record.system_tags, record.asked_tags = system.tags(key), asked.tags(key)
                tools = as_tools(question.tools, strict=False)
                record.answer_schema, record.tools = _described(
                    [question.schema, [*tools]], harmless
                )
        if self._keep_values:
            record.values, record.answer = asked.values, as_value(answer)
            return record
        asked.mask.read(said_by(answer := as_value(answer)))
        found = asked.mask.values().items() if _is_label(answer) else ()
        kept = {placeholder: value for placeholder, value in found if value in shared}
        record.answer = _restored(asked.mask.output(answer), kept)
        return record

    def _shared_values(self, record: CallRecord, system: MaskedText, asked: MaskedText) -> set[str]:
        """Return the masked values that every call of this kind has had, once there are enough."""
        own = {
            v
            for one in (system, asked)
            for p, v in one.values.items()
            if p not in one.mask.sensitive
        }
        values, queries = self._shared.setdefault((record.namespace, record.group), (own, set()))
        values &= own
        if len(queries) < _ENOUGH_QUERIES:
            queries.add(fingerprint(asked.skeleton))
        return values if len(queries) == _ENOUGH_QUERIES else set()


def masked_correction(correction: Any, record: CallRecord, labels: Sequence[Any] = ()) -> Any:
    """Mask a person's correction of a recorded call. It may keep a known label."""
    if record.values is not None:
        return as_value(correction)
    harmless = Harmless(record.keep).declare_schema([record.answer_schema, record.tools])
    said = [record.asked, *said_by(correction := as_value(correction))]
    return Mask(said, harmless.declare(labels)).output(correction)


def _is_label(answer: Any) -> bool:
    """Tell an answer that may be chosen from a list. Prose may quote anything in the prompt."""
    parts = (
        answer.values() if isinstance(answer, dict) else answer if isinstance(answer, list) else ()
    )
    return len(as_text(answer).split()) <= _LABEL_WORDS if not parts else all(map(_is_label, parts))


def _described(schema: Any, harmless: Harmless) -> Any:
    """Mask the prose in a schema. Its structure and its enums stay."""
    if isinstance(schema, list):
        return [_described(part, harmless) for part in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        name: masked_system(as_text(part), harmless).text
        if name in _DESCRIBING and not isinstance(part, dict)
        else _described(part, harmless)
        for name, part in schema.items()
    }


def _restored(value: Any, values: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {restored(name, values): _restored(item, values) for name, item in value.items()}
    if isinstance(value, list):
        return [_restored(item, values) for item in value]
    return restored(value, values) if isinstance(value, str) else value
