"""Which columns of a file are the input and the output."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Any

from shotpick.errors import DataError

_INPUTS = ("query", "text", "question", "prompt")
_OUTPUTS = ("label", "answer", "completion", "response")
# These count only where none of the above is there.
_OTHER_INPUTS = ("instruction", "sentence", "problem", "utterance")
_OTHER_OUTPUTS = ("answerkey", "answers", "target", "solution", "intent", "chosen")
_PAIRS = (("premise", "hypothesis"), ("sentence1", "sentence2"), ("question1", "question2"))
_PASSAGES = ("context", "passage", "paragraph", "article", "story", "document", "background")
_ABOUT_AN_IMAGE = "See the image."
_SQL = re.compile(
    r"(?is)\s*\(?(select\b.*\bfrom|with\b.*\bselect|insert\s+into|update\b.*\bset|delete\s+from"
    r"|(create|alter|drop)\s+(table|view|index))\b"
)


def named(names: Collection[str], wanted: str) -> str | None:
    """Return the column called `wanted`, in any letter case and with any padding."""
    if wanted in names:
        return wanted
    folded = wanted.strip().casefold()
    return next((name for name in names if name.strip().casefold() == folded), None)


@dataclass(frozen=True)
class Columns:
    """Says which columns of a file to read. The usual names are found without being given."""

    inputs: Sequence[str] = ()
    """One column is a text input. Several are an input with named fields."""
    output: str | Sequence[str] | None = None
    """Several are an output that is an object of them."""
    sheet: str | None = None
    fields: Sequence[str] = ()
    """A bundle's named fields. Columns with these names are its input, unless `inputs` is given."""
    encoding: str | None = None
    """Of a text file. Default: UTF-8, UTF-16 or Windows-1252, whichever fits."""
    each_turn: bool = True
    """Make an example of each answer in a conversation without calls, and not only of the last."""
    first_choice: int | None = None
    """The number of the first choice, where answers are numbers. Default: as the file shows."""
    text_only: bool = False
    """The inputs must be text, so a passage beside a question does not become a field."""

    keep_values: bool = False
    """Leave a log as it is. Otherwise all that is not known to be harmless is masked."""
    own_tools: bool = False
    """Each example of a log keeps its row's tools, as a test row must."""
    context: str | None = None
    """The column of each example's context, or "" for none. Default: `context`, beside SQL."""
    has_contexts: bool = False
    """The pool has contexts, so a column `context` holds one whatever the answer is."""
    keep: Sequence[str] = ()
    """Regular expressions for text in a log that is never masked."""

    def context_column(self, row: dict[str, Any]) -> str | None:
        """Find the context's column. A passage that other questions need stays in the input."""
        if self.context:
            return _given(row, self.context, "--context-column")
        column = named(row, "context")
        if not column or self.context == "" or named([*self.inputs, *self.fields], column):
            return None
        if self.has_contexts:
            return column
        answer = row[self.output_column([name for name in row if name != column])]
        return column if isinstance(answer, str) and _SQL.match(answer[:4096]) else None

    def input_of(self, row: dict[str, Any]) -> Any:
        """Take the input out of `row`."""
        columns = _input_columns(tuple(row), tuple(self.inputs), tuple(self.fields), self.text_only)
        if not columns:
            return _ABOUT_AN_IMAGE
        if None in columns:
            value, column = row.pop(columns[None]), named(row, "instruction")
            if column and not self.inputs and isinstance(value, str | None):
                parts = (str(part) for part in (row.pop(column), value) if part)
                return "\n\n".join(part for part in parts if part.strip())
            return value
        return {field: row.pop(column) for field, column in columns.items()}

    def input_columns(self, names: Collection[str]) -> dict[str | None, str]:
        """Return the column of each field; or under None, the one that holds the whole input.

        Rows with an image need none.
        """
        if self.inputs:
            wanted = dict.fromkeys(name.strip() for name in self.inputs)
            found = [_given(names, name, "--input-column") for name in wanted]
            if len(set(found)) < len(found):
                raise DataError("--input-column names one column twice")
            if len(found) == 1 and not named(self.fields, found[0]):
                return {None: found[0]}
            return {named(self.fields, n) or n: c for n, c in zip(wanted, found, strict=True)}
        present: dict[str | None, str] = {f: c for f in self.fields if (c := named(names, f))}
        if present and (len(present) == len(self.fields) or not named(names, "input")):
            return present
        if named(names, "image") and not any(named(names, n) for n in ("input", *_INPUTS)):
            return {}
        pairs = ([column for name in pair if (column := named(names, name))] for pair in _PAIRS)
        pair = next((columns for columns in pairs if len(columns) == 2), None)
        if pair and not any(named(names, name) for name in ("input", *_INPUTS)):
            return {column.strip().casefold(): column for column in pair}
        main = _usual(names, "input", _INPUTS, _OTHER_INPUTS)
        passages = [column for name in _PASSAGES if (column := named(names, name))]
        if passages and not self.text_only:
            parts = dict.fromkeys([*passages, *filter(None, [named(names, "instruction")]), main])
            return {column.strip().casefold(): column for column in parts}
        return {None: main}

    def output_column(self, names: Collection[str]) -> str:
        return self.output_columns(names)[0]

    def output_columns(self, names: Collection[str]) -> list[str]:
        if self.output:
            return [*dict.fromkeys(_given(names, n, "--output-column") for n in self._outputs)]
        usual = _usual(names, "output", _OUTPUTS, _OTHER_OUTPUTS)
        spelled = (named(names, f"{usual}_{word}") for word in ("text", "name"))
        return [next(filter(None, spelled), usual) if usual.casefold() == "label" else usual]

    def recognised(self, names: Collection[str]) -> int:
        """Return how many of these cells read like the names of columns.

        It finds a table's header.
        """
        usual = ("input", "image", *_INPUTS, *_OTHER_INPUTS, *chain(*_PAIRS), *self.fields)
        groups = self.inputs or usual, self._outputs or ["output", *_OUTPUTS, *_OTHER_OUTPUTS]
        return sum(any(named(names, name) for name in group) for group in groups)

    @property
    def _outputs(self) -> Sequence[str]:
        return [self.output] if isinstance(self.output, str) else self.output or ()


@lru_cache(maxsize=64)
def _input_columns(
    names: tuple[str, ...], inputs: tuple[str, ...], fields: tuple[str, ...], text_only: bool
) -> dict[str | None, str]:
    """Find the input's columns. The result is cached, since most rows have the same ones."""
    return Columns(inputs, fields=fields, text_only=text_only).input_columns(names)


def _given(names: Collection[str], wanted: str, flag: str) -> str:
    if column := named(names, wanted):
        return column
    raise DataError(f'"{wanted}", named by {flag}, is missing; {_listing(names)}')


def _usual(names: Collection[str], role: str, others: Sequence[str], rarer: Sequence[str]) -> str:
    if column := named(names, role):
        return column
    found = [name for name in names if name.strip().casefold() in others]
    found = found or [name for name in names if name.strip().casefold() in rarer]
    if len(found) > 1:
        raise DataError(
            f'both "{found[0]}" and "{found[1]}" could be the {role}; choose with --{role}-column'
        )
    if not found:
        raise DataError(
            f'"{role}" is missing, and so are {", ".join(others)}; {_listing(names)}. '
            f"Name the right one with --{role}-column"
        )
    return found[0]


def _listing(names: Collection[str]) -> str:
    return f"the columns are {str(list(names))[:300]}"
