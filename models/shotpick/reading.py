"""Reading examples from a JSON Lines file."""

import codecs
import io
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from shotpick.errors import DataError, first_problem
from shotpick.examples import Example, distinct

_SHAPE = 'a row is {"input": ..., "output": ...} with optional "id", "choices" and "metadata"'


def read_examples(
    path: str | os.PathLike[str], *, check: Callable[[Example], object] | None = None
) -> list[Example]:
    """Every distinct example in a file. A malformed row is reported with its file and line.

    `check` sees each example, and may refuse it by raising a `DataError`.
    """
    return list(iter_examples(path, check=check))


def iter_examples(
    path: str | os.PathLike[str], *, check: Callable[[Example], object] | None = None
) -> Iterator[Example]:
    """`read_examples`, one row at a time."""
    number = 0

    def parsed() -> Iterator[Example]:
        nonlocal number
        for number, line in enumerate(_lines(Path(path)), 1):  # noqa: B007
            if line.strip():
                example = _example(_parse(line))
                if check:
                    check(example)
                yield example

    empty = True
    try:
        for example in distinct(parsed()):
            empty = False
            yield example
    except DataError as error:
        raise DataError(f"{path}, line {number}: {error}") from None
    except OSError as error:
        raise DataError(f"{path}: cannot read it: {error.strerror}") from None
    if empty:
        raise DataError(f"{path}: holds no examples; {_SHAPE}")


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
