"""Reads the calls to learn from, and keeps only as much of each as learning needs."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from shotpick.conversations.apis import ANTHROPIC, CHAT, RESPONSES
from shotpick.conversations.sources import normalised
from shotpick.errors import DataError
from shotpick.reading import Columns, RowFile
from shotpick.reading.logs import find_log
from shotpick.schema.outcome import GOOD
from shotpick.traffic.calls import Question
from shotpick.traffic.outlines import Outline
from shotpick.traffic.records import CallMasker, CallRecord
from shotpick.values.tools import as_output, calls_of, parsed

WRONG = object()
"""The answer of a call that feedback called wrong without saying what is right."""


@dataclass(frozen=True, slots=True)
class Lesson:
    """One recorded call, reduced to what learning needs."""

    time: float
    model: str
    frame: str
    """With the key of its tags, since tags under different keys cannot be compared."""
    system: Outline
    asked: Outline
    values: dict[str, str] | None
    answer: Any
    """The LLM's, unless feedback overrules it. None if there is none to learn from."""
    corrected: bool
    sampled: bool
    """It is part of a uniform sample of the traffic, and the LLM answered it unaided."""
    tokens: tuple[int, int] | None
    like: CallRecord
    """A record with the same frame, for its schema and tools."""


def lessons_in(records: Iterable[CallRecord]) -> tuple[list[Lesson], int]:
    """Keep the calls that have a kind, oldest first, and count the others."""
    lessons, frames, others = dict[str, Lesson](), dict[str, CallRecord](), 0
    outlined = lru_cache(1024)(lambda text, tags: Outline.of(text, dict(tags)))
    shared: dict[Any, Any] = {}  # So that a long system prompt is held once.
    for record in records:
        if not record.frame:
            others += record.status != "answered"
            continue
        unaided, answer = record.status != "answered" and not record.shown, record.answer
        if record.correction is not None:
            answer = record.correction
        elif not unaided:
            answer = None
        elif record.score is not None and record.score < GOOD:
            answer = WRONG
        system, usage = outlined(record.system, (*record.system_tags.items(),)), record.usage
        values, marks = ((*(shared.setdefault(v, v) for v in part),) for part in system[1:])
        frame = f"{record.frame} {record.key}"
        lessons[record.id] = Lesson(
            record.time,
            shared.setdefault(record.model, record.model),
            shared.setdefault(frame, frame),
            shared.setdefault(
                small := Outline(shared.setdefault(system[0], system[0]), values, marks), small
            ),
            Outline.of(record.asked, record.asked_tags),
            record.values,
            answer,
            record.correction is not None,
            record.sampled and unaided and record.answer is not None,
            (usage.input_tokens, usage.output_tokens) if usage and unaided else None,
            frames.setdefault(frame, record),
        )
    return sorted(lessons.values(), key=lambda lesson: lesson.time), others


def records_in_log(path: str | os.PathLike[str], columns: Columns) -> Iterator[CallRecord]:
    """Mask a log's calls as the gateway would have recorded them. A server's export is kept."""
    rows, key = RowFile(path, columns, whole_logs=True), secrets.token_hex(16)
    masker = CallMasker(columns.keep, keep_values=columns.keep_values)
    for last_pass in (False, True):  # The first finds the words that all calls of a kind share.
        for number, row, problem in rows:
            if problem:
                raise DataError(f"{path}, {rows.unit} {number}: {problem}")
            if {"frame", "sampled", "asked"} <= row.keys():
                record = CallRecord.model_validate(row)
            elif found := _call_in(row, columns):
                record = masker.record(*found, key, id=str(number))
            else:
                record = CallRecord()
            if last_pass:
                yield record


def _call_in(row: dict[str, Any], columns: Columns) -> tuple[Question, Any] | None:
    with suppress(DataError, ValueError):
        if (log := find_log(row)) is None:
            rest = dict(row)
            asked, answer = columns.input_of(rest), rest[columns.output_column(rest)]
            return Question.of(CHAT, {"messages": [{"role": "user", "content": asked}]}), answer
        *turns, last = normalised(log.messages)
        if last["role"] == "assistant" and not log.bad:
            answer = (
                as_output(calls) if (calls := calls_of(last.get("tool_calls"))) else last["content"]
            )
            request = next((parsed(row[k]) for k in ("request", "body") if k in row), None)
            if not (isinstance(request, dict) and "model" in request):
                named = {name: row[name] for name in ("model", "response_format") if name in row}
                request = named | {"messages": turns, "tools": log.tools}
            api = RESPONSES if "input" in request else ANTHROPIC if "system" in request else CHAT
            return Question.of(api, request), answer
    return None
