"""A run of examples with their keys, and the facts that constraints ask about."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from shotpick.runtime.arrays import Floats, Ints
from shotpick.schema.examples import Example
from shotpick.schema.tools import parsed
from shotpick.schema.values import fingerprint

_LISTED_VALUES = 20
ID, CONTENT, QUERY, OUTPUT, TOKENS = range(5)
"""The rows of `Segment.facts`: four fingerprints and a token count."""


def tag(key: str, value: Any) -> int:
    """The fingerprint of one metadata value. 1 and 1.0 are equal; 1, "1" and true are not."""
    whole = isinstance(value, float) and value.is_integer()
    return fingerprint([key, int(value) if whole else value])


def matching_tags(key: str, value: Any) -> set[int]:
    """What a filter's value finds: a number also as a table spells it, and the other way round."""
    if isinstance(value, str):
        number = parsed(value)
        same = [number] if type(number) in (int, float) and str(number) == value else []
    else:
        same = (
            [] if type(value) not in (int, float) else [str(value), str(value).removesuffix(".0")]
        )
    return {tag(key, one) for one in [value, *same]}


def _tags(metadata: dict[str, Any]) -> Iterator[int]:
    for key, value in metadata.items():
        for item in value if isinstance(value, list) else [value]:
            if not isinstance(item, dict | list):
                yield tag(key, item)


@dataclass(frozen=True)
class Segment:
    """Constraints read only the arrays, so `examples` may stay on disk until one is picked."""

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
        """For a policy that scores candidates itself; for any other, they have no columns."""
        return self.keys[:, :0] if self.sparse is None else self.sparse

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
        tags = [(t, row) for row, example in enumerate(examples) for t in _tags(example.metadata)]
        vectors = keys if vectors is None else vectors
        return cls(examples, keys, _columns(facts, 5), _columns(sorted(tags), 2), vectors, sparse)

    @classmethod
    def joined(cls, parts: Sequence["Segment"]) -> Self:
        """The parts' rows, one part after another."""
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

    @cached_property
    def metadata_values(self) -> dict[str, list[Any]]:
        """Each metadata key with some of its values. It reads every example, once."""
        found: dict[str, list[Any]] = {}
        for row in np.unique(self.tags[1]).tolist():
            for key, value in self.examples[row].metadata.items():
                values = found.setdefault(key, [])
                for item in value if isinstance(value, list) else [value]:
                    if (
                        len(values) < _LISTED_VALUES
                        and not isinstance(item, dict | list)
                        and item not in values
                    ):
                        values.append(item)
        return found

    def tagged(self, wanted: int) -> Ints:
        """The rows whose metadata holds the value with this `tag`."""
        sorted_tags = self.tags[0]
        return self.tags[
            1, sorted_tags.searchsorted(wanted) : sorted_tags.searchsorted(wanted, "right")
        ]


def _columns(rows: Sequence[tuple[int, ...]], width: int) -> Ints:
    return np.ascontiguousarray(np.array(rows, np.int64).reshape(-1, width).T)
