"""From a file's rows to examples."""

import logging
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice
from typing import Any, cast

from pydantic import ValidationError

from shotpick.conversations.sources import normalised
from shotpick.errors import DataError, first_problem
from shotpick.pool import Pool
from shotpick.privacy.examples import masked_columns, masked_example, said_in_columns
from shotpick.privacy.masking import Mask, said_in
from shotpick.reading import cells, label_studio, prodigy, rasa
from shotpick.reading.chat import taught_by
from shotpick.reading.choices import Options, chosen, first_index, index_of
from shotpick.reading.columns import Columns
from shotpick.reading.fields import UNLABELLED, fields_of
from shotpick.reading.findings import FileNotes
from shotpick.reading.frames import MemoryRows
from shotpick.reading.hints import Hints, find_hints
from shotpick.reading.logs import Log, find_log
from shotpick.reading.pictures import load_image
from shotpick.reading.record import Record
from shotpick.reading.rows import RowFile
from shotpick.reading.sheets import unguarded
from shotpick.reading.spans import is_span
from shotpick.runtime.arrays import Ints
from shotpick.schema.examples import ACCEPTED, Example, Identities
from shotpick.schema.origin import Origin, parse_origin
from shotpick.schema.outcome import Outcome
from shotpick.values import as_text
from shotpick.values.tools import called_names

logger = logging.getLogger("shotpick")

_SENTENCE_WORDS = 7
ExampleSource = Any
"""Examples in any form that `as_examples` takes."""
Check = Callable[[Example], object]


def read_examples(
    path: str | os.PathLike[str], *, check: Check | None = None, columns: Columns | None = None
) -> list[Example]:
    """Read every distinct example in a file. A malformed row is refused with its file and line.

    Duplicates, empty cells and conflicting labels are logged as warnings.

    Args:
        path: The file. Its format is told by its content.
        check: Sees each example, and may refuse it by raising a `DataError`.
        columns: Which columns to read, where they do not have usual names.
    """
    return ExampleList(ExampleFile(path, check=check, columns=columns))


def as_examples(rows: ExampleSource, columns: Columns | None = None) -> Iterable[Example]:
    """Read examples from a file's path, dicts, a pandas frame or a Hugging Face data set.

    Columns are found as in a file. What is made of `Example`s already is passed on as it is.
    """
    columns = columns or Columns()
    if isinstance(rows, Iterator):
        head = list(islice(rows, 1))
        rows = chain(head, rows)
        if head and isinstance(head[0], Example):
            return cast(Iterable[Example], rows)
        rows = list(rows)
    if isinstance(rows, ExampleFile | Pool) or (
        isinstance(rows, Collection)
        and not isinstance(rows, str | Mapping)
        and all(isinstance(row, Example) for row in rows)
        and not hasattr(rows, "columns")
    ):
        return cast(Iterable[Example], rows)
    source = rows if isinstance(rows, str | os.PathLike) else MemoryRows(rows, columns)
    return ExampleFile(source, columns=columns)


class ExampleList(list[Example]):
    """A file's examples, with its hints."""

    def __init__(self, file: "ExampleFile") -> None:
        super().__init__(file)
        self.hints = file.hints


class ExampleFile:
    """A file of examples that is read one row at a time, and never held in memory."""

    def __init__(
        self,
        path: str | os.PathLike[str] | MemoryRows,
        *,
        check: Check | None = None,
        columns: Columns | None = None,
        unseen: "ExampleFile | None" = None,
    ) -> None:
        """Open a file.

        `unseen` is another, already read, whose questions should not be in this one.
        """
        self._rows = (
            path
            if isinstance(path, MemoryRows)
            else RowFile(path, columns or Columns(), whole_logs=True)
        )
        self._check, self._unseen = check, unseen
        self.origin: Origin | None = None
        """Set while reading, if the file is a server's export."""
        self.findings: FileNotes | None = None
        """Set, and logged, once the file has been read to its end."""

    def __iter__(self) -> Iterator[Example]:
        rows, identities, findings = self._rows, Identities(), self.findings
        self.origin = None
        for record in rows:
            findings = FileNotes(rows.unit) if findings is None else findings
            noted = findings if self.findings is None else FileNotes(rows.unit)
            with self._naming(record):
                found = self._usable(record, noted)
                for example in found:
                    if self._check:
                        self._check(example)
                    noted.add(record.number, example)
                found = list(filter(identities.is_new, found))
            yield from found
        if findings is not None and self.findings is None:
            self.findings = findings
            self._warn(findings)
            if findings.masked:
                logger.info("%s: masked %s", rows.path, findings.describe_masked())
            if "hints" in vars(self) and (names := ", ".join(self.hints.disputed)):
                self._warn([f"several schemas have one name, and the commonest is served: {names}"])
            if "hints" in vars(self) and (
                names := ", ".join(sorted(self.hints.called - findings.called))
            ):
                self._warn([f"no example calls {names}: every such call was left out"])
            if self._unseen:
                self._unseen.warn_of_overlap(findings.questions)
        if not findings:
            if findings is not None and (why := "; ".join(findings)):
                is_log = "hints" in vars(self) and self.hints.chat
                form = "it is a log, and none of its conversations can be taught: " * is_log
                raise DataError(f"{rows.path}: holds no examples; {form}{why}")
            raise DataError(f"{rows.path}: holds no examples; a row needs an input and an output")

    def warn_of_overlap(self, pool: Ints) -> None:
        """Log the rows that ask one of a pool's questions, given as their fingerprints."""
        self._warn(self.findings.overlap(pool) if self.findings else ())

    def _warn(self, notes: Iterable[str]) -> None:
        for note in notes:
            logger.warning("%s: %s", self._rows.path, note)

    @cached_property
    def hints(self) -> Hints:
        return find_hints(self._rows, self._naming)

    @contextmanager
    def _naming(self, record: Record | None) -> Iterator[None]:
        try:
            yield
        except DataError as error:
            place = f", {self._rows.unit} {record.number}" if record else ""
            raise DataError(f"{self._rows.path}{place}: {error}") from None

    def _usable(self, record: Record, findings: FileNotes) -> list[Example]:
        """Read a row's examples. In a log, a row that cannot be understood is left out."""
        try:
            return [*self._examples(record, findings)]
        except DataError as error:
            if self.origin or not self._is_log():
                raise
            cause = re.sub(r" at column \d+", "", str(error))
            subject = "it " * cause.startswith(("has ", "is ", "holds "))
            findings.note(f"left out, since {subject}{cause}", record.number)
            return []

    def _is_log(self) -> bool:
        with suppress(DataError):  # The rest of the file is unreadable, which is reported in turn.
            return self.hints.chat
        return False

    def _examples(self, record: Record, findings: FileNotes) -> Iterator[Example]:
        if record.problem:
            raise DataError(record.problem)
        if origin := parse_origin(record.content):
            if self.origin:
                raise DataError("starts a second export; a bundle can follow only one")
            self.origin = origin
            return
        row, columns = record.content, self._rows.columns
        if self.origin:  # An export holds examples as they were served.
            output = columns.output or "output"
            rows, columns = [row], replace(columns, output=output, has_contexts=True)
        elif {"selection_id", "version", "score"} <= row.keys() and not columns.inputs:
            rows, columns = _from_outcome(row), Columns(output="output", has_contexts=True)
            if not rows:
                findings.note("left out an outcome whose right answer is not known", record.number)
        elif not columns.inputs and (log := find_log(row)):
            rows = self._taught(log, record.number, findings)
            columns = Columns(text_only=True, context="")
        elif is_span(row) and self.hints.chat:
            rows = []
            findings.note("left out, since it is a span without a conversation", record.number)
        elif rasa.is_entry(row):
            rows, columns = rasa.rows_of(row), Columns()
            if not rows:
                findings.note("left out, since it holds no examples of an intent", record.number)
        elif prodigy.is_task(row):
            rows = [*filter(None, [prodigy.flattened(row)])]
            if not rows:
                findings.note(f'left out, since its "answer" is {row["answer"]}', record.number)
        elif self._is_open_task(row):
            rows = []
            findings.note("left out for having no label", record.number)
        else:
            rows = [label_studio.flattened(unguarded(row) if self._is_csv else row)]
        for row in rows:
            if example := self._example(row, columns, record.number, findings):
                if self.origin and self.hints.harmless:
                    example = masked_example(example, self.hints.harmless)
                yield example

    def _taught(self, log: Log, number: int, findings: FileNotes) -> list[dict[str, Any]]:
        """Make rows of a conversation, with its private values masked."""
        if log.bad:
            findings.note(f"left out, since {log.bad}", number)
            return []
        hints, columns = self.hints, self._rows.columns
        if cause := hints.unusable.get(number):
            raise DataError(cause)
        turns = normalised(log.messages, report=lambda what: findings.note(what, number))
        for what in log.notes:
            findings.note(what, number)
        if hints.harmless:
            mask = Mask([*said_in(turns), said_in_columns(log.rest)], hints.harmless)
            # What the converted turns say of themselves, such as that one failed, stays.
            masked = [turn | new for turn, new in zip(turns, mask.turns(turns), strict=True)]
            findings.note_masking(mask.kinds, turns, masked)
            turns, log = masked, replace(log, rest=masked_columns(log.rest, mask))

        def left_out(what: str) -> None:
            findings.note(f"left out {what}", number)

        own = {"tools": log.tools} if columns.own_tools and log.tools else {}
        schemas = {} if own else hints.schemas
        rows = taught_by(log, turns, schemas, left_out, each_turn=columns.each_turn)
        if not rows:
            findings.note("left out, with no turn to learn from", number)
        findings.called.update(name for row in rows for name in called_names(row.get("output")))
        return [row | own for row in rows]

    @cached_property
    def _is_csv(self) -> bool:
        return isinstance(self._rows, RowFile) and self._rows.kind == "csv"

    def _is_open_task(self, row: dict[str, Any]) -> bool:
        """Tell a row of Label Studio's JSON-MIN that nobody has labelled. It has only its data."""
        bare = "id" in row and "annotation_id" not in row and Columns().recognised(row) < 2
        return bare and self._from_label_studio

    @cached_property
    def _from_label_studio(self) -> bool:
        return any(label_studio.is_labelled_task(record.content) for record in self._rows)

    def _example(
        self, row: dict[str, Any], columns: Columns, number: int, findings: FileNotes
    ) -> Example | None:
        is_table = self._rows.is_table
        fields, options = fields_of(row, columns, is_table=is_table)
        if ACCEPTED in fields["metadata"] and not self.origin:
            kept = "to teach the whole list, name it with --output-column"
            findings.note(f"the first of several answers is taught, and any counts; {kept}", number)
        if options and fields["output"] is not UNLABELLED:
            first = None if index_of(fields["output"]) is None else self._first_choice
            answer = chosen(options, fields["output"], first)
            fields["output"] = UNLABELLED if answer is None else answer
            if answer is not None and as_text(answer) not in fields["choices"]:
                findings.note("the answer is none of the choices", number)
        if is_table and (cells.is_empty(fields["input"]) or fields["output"] is UNLABELLED):
            findings.empty.append(number)
            return None
        if fields["output"] is UNLABELLED:
            findings.note("left out for having no label", number)
            return None
        if fields.get("image") is not None:
            fields["image"] = load_image(fields["image"], self._rows.path.parent)
        try:
            example = Example.model_validate(fields)
        except ValidationError as error:
            field, problem = first_problem(error)
            raise DataError(f'"{field}" {problem}' if field else problem) from None
        if not findings.columns:
            findings.columns = [*columns.input_columns(row).values()], columns.output_columns(row)
        if fields["output"] == -1 and findings.columns[1] == ["label"]:
            findings.note("the label -1 often means none, and is kept; remove such rows", number)
        for name, value in example.metadata.items():
            if (
                name in row
                and isinstance(value, str)
                and value.count(" ") >= _SENTENCE_WORDS
                and not (name in ("context", "said") and columns.text_only)
            ):
                remedy = "--instruction" if name == "system" else "--input-column"
                served = "served " * (name == "system")
                findings.note(
                    f'"{name}" is only metadata; to have it in {served}prompts, use {remedy}',
                    number,
                )
        return example

    @cached_property
    def _first_choice(self) -> int | None:
        rows = self._rows
        if rows.columns.first_choice is not None:
            return rows.columns.first_choice

        def answers() -> Iterator[tuple[Options, Any]]:
            for record in rows:
                with suppress(DataError):  # It is reported when its turn comes.
                    if not record.problem:
                        fields, options = fields_of(
                            record.content, rows.columns, is_table=rows.is_table
                        )
                        if options and fields["output"] is not UNLABELLED:
                            yield options, fields["output"]

        return first_index(answers())


def _from_outcome(row: dict[str, Any]) -> list[dict[str, Any]]:
    """Read a server's outcome. It teaches a correction, or an answer that scored well."""
    try:
        taught = Outcome.model_validate(row).taught()
    except ValidationError as error:
        raise DataError("is no valid outcome: {} {}".format(*first_problem(error))) from None
    return [taught.model_dump(exclude={"id"})] if taught else []


def origin_of(examples: Iterable[Example]) -> Origin | None:
    """Return the origin of examples that have been read from an export."""
    return examples.origin if isinstance(examples, ExampleFile) else None


def hints_of(examples: Iterable[Example]) -> Hints:
    return examples.hints if isinstance(examples, ExampleFile | ExampleList) else Hints()
