"""A run of examples with their keys, and the facts that constraints ask about."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from shotpick.runtime.arrays import Floats, Ints, Mask
from shotpick.schema.contexts import CONTEXT_TAG
from shotpick.schema.examples import Example
from shotpick.values import fingerprint
from shotpick.values.tools import parsed

_LISTED_KEYS, _LISTED_VALUES, _LISTED_CHARS = 200, 20, 200
_SPARE_VALUES = 1000  # For each key, to list in place of values whose examples are removed.
ID, CONTENT, QUERY, OUTPUT, TOKENS = range(5)
"""The rows of `Segment.facts`: four fingerprints and a token count."""


def tag(key: str, value: Any) -> int:
    """Return the fingerprint of one metadata value. 1 and 1.0 are equal; 1, "1" and true are
    not.
    """
    whole = isinstance(value, float) and value.is_integer()
    return fingerprint([key, int(value) if whole else value])


def matching_tags(key: str, value: Any) -> set[int]:
    """Return what a filter's value finds: a number also as a table spells it, and the other way
    round.
    """
    if isinstance(value, str):
        number = parsed(value)
        same = [number] if type(number) in (int, float) and str(number) == value else []
    else:
        same = (
            [] if type(value) not in (int, float) else [str(value), str(value).removesuffix(".0")]
        )
    return {tag(key, one) for one in [value, *same]}


def _items(metadata: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield each key with each of its values that a filter can match."""
    for key, value in metadata.items():
        for item in value if isinstance(value, list) else [value]:
            if not isinstance(item, dict | list):
                yield key, item


@dataclass(frozen=True)
class Segment:
    """Some examples with their keys, and the facts that constraints ask about.

    Constraints read only the arrays, so `examples` may stay on disk until one is picked.
    """

    examples: Sequence[Example]
    keys: Floats
    facts: Ints
    """Shape (5, examples)."""
    tags: Ints
    """Shape (2, tags): metadata fingerprints in ascending order, and the row of each."""
    vectors: Floats
    """The inputs as the encoder sees them: the keys of plain nearest neighbours."""
    sparse: Floats | None = None

    @property
    def features(self) -> Floats:
        """The examples' stored features. Only a composing policy has any columns here."""
        return self.keys[:, :0] if self.sparse is None else self.sparse

    @cached_property
    def written(self) -> dict[int, tuple[bytes, str]]:
        """Rows that were shown lately: each as JSON, and as it stands in a text prompt."""
        return {}

    @classmethod
    def of(
        cls,
        examples: Sequence[Example],
        keys: Floats,
        tokens: Sequence[int],
        vectors: Floats | None = None,
        sparse: Floats | None = None,
        output_group: Callable[[Any], object] = lambda output: output,
    ) -> Self:
        facts = [
            (
                fingerprint(example.id),
                example.content_hash,
                example.question_hash,
                fingerprint(output_group(example.output)),
                count,
            )
            for example, count in zip(examples, tokens, strict=True)
        ]
        tags = [(tag(*item), row) for row, e in enumerate(examples) for item in _items(e.metadata)]
        tags += [(tag(CONTEXT_TAG, e.context), row) for row, e in enumerate(examples) if e.context]
        vectors = keys if vectors is None else vectors
        return cls(examples, keys, _columns(facts, 5), _columns(sorted(tags), 2), vectors, sparse)

    @classmethod
    def joined(cls, parts: Sequence["Segment"]) -> Self:
        """Return the parts' rows, one part after another."""
        starts = np.cumsum([0, *(len(part.keys) for part in parts)])
        shifted = [
            part.tags + np.array([[0], [at]]) for part, at in zip(parts, starts, strict=False)
        ]
        tags = np.concatenate(shifted, axis=1)
        keys = np.concatenate([part.keys for part in parts])
        plain = all(part.vectors is part.keys for part in parts)
        return cls(
            [example for part in parts for example in part.examples],
            keys,
            np.concatenate([part.facts for part in parts], axis=1),
            np.take(tags, np.argsort(tags[0], kind="stable"), axis=1),
            keys if plain else np.concatenate([part.vectors for part in parts]),
            np.concatenate([part.features for part in parts]),
        )

    def subset(self, rows: Ints) -> "Segment":
        renumbered = np.full(len(self.keys), -1)
        renumbered[rows] = np.arange(len(rows))
        tags = np.stack([self.tags[0], renumbered[self.tags[1]]])
        examples = [self.examples[row] for row in rows.tolist()]
        kept = tags[:, tags[1] >= 0]
        keys = self.keys[rows]
        vectors = keys if self.vectors is self.keys else self.vectors[rows]
        return Segment(examples, keys, self.facts[:, rows], kept, vectors, self.features[rows])

    def metadata_values(self, alive: Mask) -> dict[str, list[Any]]:
        """List the metadata keys of the `alive` rows, each with some of its short values."""
        known = np.array([mark for own in self._known_values.values() for mark in own], np.int64)
        live, found = {*known[np.isin(known, self.tags[0, alive[self.tags[1]]])].tolist()}, {}
        for key, values in self._known_values.items():
            if kept := [value for mark, value in values.items() if mark in live]:
                found[key] = [value for value in kept if value is not ...][:_LISTED_VALUES]
            if len(found) == _LISTED_KEYS:
                break
        return found

    @cached_property
    def _known_values(self) -> dict[str, dict[int, Any]]:
        """Each key's values by their `tag`, with `...` for one that is too long to list."""
        found: dict[str, dict[int, Any]] = {}
        firsts = self.tags[1, np.unique(self.tags[0], return_index=True)[1]]
        for row in np.unique(firsts).tolist():
            for key, item in _items(self.examples[row].metadata):
                fits = len(key) <= _LISTED_CHARS and (key in found or len(found) < _SPARE_VALUES)
                if fits and len(values := found.setdefault(key, {})) < _SPARE_VALUES:
                    values.setdefault(
                        tag(key, item), ... if len(str(item)) > _LISTED_CHARS else item
                    )
        return found

    def tagged(self, wanted: int) -> Ints:
        """Return the rows whose metadata holds the value with this `tag`."""
        sorted_tags = self.tags[0]
        return self.tags[
            1, sorted_tags.searchsorted(wanted) : sorted_tags.searchsorted(wanted, "right")
        ]


def _columns(rows: Sequence[tuple[int, ...]], width: int) -> Ints:
    return np.ascontiguousarray(np.array(rows, np.int64).reshape(-1, width).T)
