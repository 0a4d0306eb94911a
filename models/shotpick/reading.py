"""Reading examples from a JSON Lines file."""

import codecs
import io
import json
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from shotpick.errors import DataError, first_problem
from shotpick.examples import Example, distinct
from shotpick.origin import Origin, parse_origin

_SHAPE = 'a row is {"input": ..., "output": ...} with optional "id", "choices" and "metadata"'


def read_examples(
    path: str | os.PathLike[str], *, check: Callable[[Example], object] | None = None
) -> list[Example]:
    """Every distinct example in a file. A malformed row is reported with its file and line.

    `check` sees each example, and may refuse it by raising a `DataError`.
    """
    return list(ExampleFile(path, check=check))


class ExampleFile:
    """`read_examples`, one row at a time."""

    def __init__(
        self, path: str | os.PathLike[str], *, check: Callable[[Example], object] | None = None
    ) -> None:
        self._path, self._check, self._line = Path(path), check, 0
        self.origin: Origin | None = None
        """Set while reading, if the file is a server's export."""

    def __iter__(self) -> Iterator[Example]:
        empty = True
        try:
            for example in distinct(self._parsed()):
                empty = False
                yield example
        except DataError as error:
            raise DataError(f"{self._path}, line {self._line}: {error}") from None
        except OSError as error:
            raise DataError(f"{self._path}: cannot read it: {error.strerror}") from None
        if empty:
            raise DataError(f"{self._path}: holds no examples; {_SHAPE}")

    def _parsed(self) -> Iterator[Example]:
        self.origin = None
        for line, text in enumerate(_lines(self._path), 1):
            self._line = line
            if not text.strip():
                continue
            row = _parse(text)
            if origin := parse_origin(row):
                if self.origin:
                    raise DataError("starts a second export; a bundle can follow only one")
                self.origin = origin
                continue
            example = _example(row)
            if self._check:
                self._check(example)
            yield example


def origin_of(examples: Iterable[Example]) -> Origin | None:
    """The origin of examples that have been read from an export."""
    return examples.origin if isinstance(examples, ExampleFile) else None


def _lines(path: Path) -> Iterator[str]:
    """Lines of a UTF-8 or UTF-16 file. Undecodable bytes become surrogates, for `_parse`."""
    with path.open("rb") as file:
        wide = file.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        encoding, errors = ("utf-16", "surrogatepass") if wide else ("utf-8-sig", "surrogateescape")
        try:
            yield from io.TextIOWrapper(file, encoding=encoding, errors=errors)
        except UnicodeDecodeError:
            raise DataError("the file ends in the middle of a character") from None


def _parse(line: str) -> Any:
    try:
        line.encode()
        return json.loads(line)
    except UnicodeEncodeError:
        raise DataError("is not valid UTF-8; save the file as UTF-8") from None
    except json.JSONDecodeError as error:
        raise DataError(
            f"is not valid JSON ({error.msg} at column {error.pos + 1}); write one object a line"
        ) from None
    except (RecursionError, ValueError):
        raise DataError("is nested too deeply, or holds a number that is too long") from None


def _example(row: Any) -> Example:
    if not isinstance(row, dict):
        raise DataError(f"is not an object; {_SHAPE}")
    try:
        return Example.model_validate(row)
    except ValidationError as error:
        field, problem = first_problem(error)
        if error.errors()[0]["type"] in ("missing", "extra_forbidden"):
            problem = f"{'is not a known field' if field in row else 'is missing'}; {_SHAPE}"
        raise DataError(f'"{field}" {problem}' if field else problem) from None
