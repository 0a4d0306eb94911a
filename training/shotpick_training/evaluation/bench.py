"""What every method is given: the same pool, encoder, template and number of shots."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from shotpick import Example, Selector
from shotpick.arrays import Floats
from shotpick.encoders import DEFAULT_ENCODER, Encoder, open_encoder
from shotpick.policy import KnnPolicy
from shotpick.pool import Pool, Segment
from shotpick.progress import SILENT, Progress
from shotpick_training.judge import Outcome, Trial
from shotpick_training.task import Task
from shotpick_training.torch_encoder import fetch_or_export_encoder

Ask = Callable[[Sequence[Trial]], list[Outcome]]
"""The LLM that methods may consult. Each trial is one call."""


@dataclass
class Bench:
    selector: Selector
    task: Task
    query_count: int
    validation: Sequence[Example] = ()
    """Labelled rows for methods that need some. Default: the pool's. Never the test rows."""
    seed: int = 0
    progress: Progress = SILENT
    _embedded: dict[int, Floats] = field(default_factory=dict, init=False)

    @property
    def shots(self) -> int:
        return self.selector.manifest.max_shots

    @cached_property
    def pool(self) -> list[Example]:
        return list(self.selector.pool)

    @cached_property
    def knn(self) -> Selector:
        """Nearest neighbours on the stock encoder, even if the bundle's was tuned.

        Token matrices are no fair rival, so against the ViT, kNN gets the default encoder.
        """
        spec = self.selector.manifest.encoder
        if not spec.tuned and spec.kind != "matrix":
            return self.knn_on_own_encoder
        files = fetch_or_export_encoder(spec.source if spec.tuned else DEFAULT_ENCODER)
        return self._knn(open_encoder(files, self.selector.device))

    @cached_property
    def knn_on_own_encoder(self) -> Selector:
        selector = self.selector
        if selector.manifest.policy.method == "knn":
            return selector
        keyer = replace(selector.keyer, policy=KnnPolicy(selector.keyer.encoder.dimension))
        return replace(selector, keyer=keyer, pool=selector.pool.by_input())

    def _knn(self, encoder: Encoder) -> Selector:
        keyer = replace(self.selector.keyer, encoder=encoder, policy=KnnPolicy(encoder.dimension))
        parts = []
        with self.progress.stage("Embedding the pool for kNN", len(self.pool)) as advance:
            for start in range(0, len(self.pool), 2048):
                parts.append(keyer.segment(self.pool[start : start + 2048]))
                advance(len(parts[-1].keys))
        pool = Pool(Segment.joined(parts), "l2", self.selector.device)
        return replace(self.selector, keyer=keyer, pool=pool)

    def embed(self, query: Example) -> Floats:
        if (mark := query.question_print) not in self._embedded:
            keyer = self.knn.keyer
            item = keyer.template.embedded(query.input, query.image)
            self._embedded[mark] = keyer.encoder.encode([item])[0]
        return self._embedded[mark]

    def vectors(self, examples: Sequence[Example]) -> Floats:
        """The stock vectors of pool examples."""
        pool = self.knn.pool
        return pool.keys(pool.rows_of(example.id for example in examples))

    def rng(self, *purpose: str) -> random.Random:
        return random.Random(repr([self.seed, *purpose]))

    def sample(self, count: int, *purpose: str) -> list[Example]:
        return self.rng(*purpose).sample(self.pool, min(count, len(self.pool)))

    def labelled(self, count: int) -> list[Example]:
        rows = self.validation or self.pool
        return self.rng("labelled").sample(rows, min(count, len(rows)))


def picks(selector: Selector, query: Example, shots: int, *, fixed: bool = False) -> list[Example]:
    """A selector's demonstrations in prompt order. Evaluation always excludes the query."""
    selection = selector.select(
        query.input,
        choices=query.choices,
        image=query.image,
        exclude_query=True,
        max_shots=shots,
        min_shots=shots if fixed else 1,
    )
    return [
        Example.model_construct(**demonstration.model_dump(exclude={"score"}))
        for demonstration in selection.demonstrations
    ]


def usable(query: Example, examples: Sequence[Example]) -> list[Example]:
    """The loop's own rules, for methods that do not run it: not the query, and no repeats."""
    asked, kept = query.question_print, dict[int, Example]()
    for example in examples:
        if example.question_print != asked:
            kept.setdefault(example.content_print, example)
    return list(kept.values())
