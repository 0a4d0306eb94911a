"""Which columns of a file are the input and the output."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from shotpick.errors import DataError

_INPUTS = ("query", "text", "question", "prompt")
_OUTPUTS = ("label", "answer", "completion", "response")
_ABOUT_AN_IMAGE = "See the image."


def named(names: Collection[str], wanted: str) -> str | None:
    """The column called `wanted`, in any letter case and with any padding."""
    if wanted in names:
        return wanted
    folded = wanted.strip().casefold()
    return next((name for name in names if name.strip().casefold() == folded), None)


@dataclass(frozen=True)
class Columns:
    """The usual names are found without being given."""

    inputs: Sequence[str] = ()
    """One column is a text input. Several are an input with named fields."""
    output: str | None = None
    sheet: str | None = None
    fields: Sequence[str] = ()
    """A bundle's named fields. Columns with these names are its input, unless `inputs` is given."""
    encoding: str | None = None
    """Of a text file. Default: UTF-8, UTF-16 or Windows-1252, whichever fits."""

    def input_of(self, row: dict[str, Any]) -> Any:
        """Take the input out of `row`."""
        columns = self.input_columns(row)
        if not columns:
            return _ABOUT_AN_IMAGE
        if None in columns:
            return row.pop(columns[None])
        return {field: row.pop(column) for field, column in columns.items()}

    def input_columns(self, names: Collection[str]) -> dict[str | None, str]:
        """The column of each field; or under None, the one that holds the whole input.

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
        return {None: _usual(names, "input", _INPUTS)}

    def output_column(self, names: Collection[str]) -> str:
        if self.output:
            return _given(names, self.output, "--output-column")
        return _usual(names, "output", _OUTPUTS)

    def recognised(self, names: Collection[str]) -> int:
        """How many of these cells read like the names of columns. It finds a table's header."""
        known = [*(self.inputs or ("input", "image", *_INPUTS, *self.fields))]
        outputs = [self.output] if self.output else ["output", *_OUTPUTS]
        return sum(any(named(names, name) for name in group) for group in (known, outputs))


def _given(names: Collection[str], wanted: str, flag: str) -> str:
    if column := named(names, wanted):
        return column
    raise DataError(f'"{wanted}", named by {flag}, is missing; {_listing(names)}')


def _usual(names: Collection[str], role: str, others: Sequence[str]) -> str:
    if column := named(names, role):
        return column
    found = [name for name in names if name.strip().casefold() in others]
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
