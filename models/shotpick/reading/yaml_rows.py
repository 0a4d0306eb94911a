"""YAML that holds a list of rows, alone or under one key."""

import re
from collections.abc import Iterator
from typing import ClassVar, TextIO

import yaml

from shotpick.errors import DataError
from shotpick.reading.frames import plain
from shotpick.reading.logs import LOG_COLUMNS
from shotpick.reading.record import Record

_FREE_SIZE, _MOST_GROWTH = 1_000_000, 100
"""Aliases may make this many characters, and this many times the file's own on top."""
_TYPED = {
    "null": "~|null|",
    "bool": "true|false",
    "int": "0|-?[1-9][0-9]*",
    "float": r"-?(0|[1-9][0-9]*)\.([0-9]*[1-9]|0)",
    "merge": "<<",
}


class _Loader(yaml.SafeLoader):
    """A YAML loader that leaves `no` and `007` as text, since typing them would change them."""

    yaml_implicit_resolvers: ClassVar = {  # type: ignore[misc]
        None: [
            (f"tag:yaml.org,2002:{tag}", re.compile(f"(?:{form})$")) for tag, form in _TYPED.items()
        ]
    }


def yaml_rows(file: TextIO) -> Iterator[Record]:
    try:
        loader = _Loader(file)
        size = 0
        while loader.check_node():
            known: dict[int, int] = {}
            for node in _row_nodes(loader.get_node()):
                line, size = node.start_mark.line + 1, size + _size(node, known)
                if size > (most := _FREE_SIZE + _MOST_GROWTH * loader.index):
                    raise DataError(f"line {line}: its aliases make over {most:,} characters")
                try:
                    row = plain(loader.construct_document(node))
                except (ValueError, LookupError, AttributeError):
                    raise DataError(
                        f"line {line}: a value does not fit its !!tag, or a number is too long"
                    ) from None
                yield Record(
                    line, row, None if isinstance(row, dict) else "is not a mapping of columns"
                )
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or type(error).__name__
        raise DataError(
            f"line {mark.line + 1 if mark else 1}: is not valid YAML ({cause})"
        ) from None


def _row_nodes(root: yaml.Node | None) -> list[yaml.Node]:
    if isinstance(root, yaml.MappingNode) and not {
        k.value for k, _ in root.value if isinstance(k.value, str)
    } & {"input", "prompt", "chosen", *LOG_COLUMNS}:
        lists = [v for _, v in root.value if isinstance(v, yaml.SequenceNode) and v.value]
        lists = [found for found in lists if isinstance(found.value[0], yaml.MappingNode)]
        lists = [v for k, v in root.value if k.value == "nlu" and v in lists] or lists  # Rasa's.
        root = lists[0] if len(lists) == 1 else root
    return list(root.value) if isinstance(root, yaml.SequenceNode) else [root] if root else []


def _size(node: yaml.Node | tuple[yaml.Node, yaml.Node], known: dict[int, int]) -> int:
    if id(node) not in known:
        inner = node if isinstance(node, tuple) else node.value
        parts = [len(inner)] if isinstance(inner, str) else (_size(one, known) for one in inner)
        known[id(node)] = 1 + sum(parts)
    return known[id(node)]
