"""What every method is given: the same pool, encoder, template and number of shots."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from shotpick import Example, Request, Selector
from shotpick.conversations.episode import items_of, tools_called
from shotpick.encoders import DEFAULT_ENCODER, Encoder, open_encoder
from shotpick.pool import Pool, Segment
from shotpick.progress import SILENT, Progress
from shotpick.prompts.embedding import embedded_example
from shotpick.runtime.arrays import Floats
from shotpick.values.tools import Tool, tool_names
from shotpick_training.encoders.in_torch import fetch_or_export_encoder, stock_of
from shotpick_training.scoring.requests import request_for, row_options
from shotpick_training.scoring.scorer import Trial, TrialResult
from shotpick_training.scoring.task import Task

Ask = Callable[[Sequence[Trial]], list[TrialResult]]
"""The LLM that methods may consult. Each trial is one call."""


@dataclass
class Setup:
    """What all methods share: the pool, the encoder, the task and the number of shots."""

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
        """The most examples that a request gets by default. An agent gets fewer, as episodes."""
        return self.selector.chooser.source_for(Request(query="?")).shots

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
        files = stock_of(spec) if spec.tuned else fetch_or_export_encoder(DEFAULT_ENCODER)
        return self._knn(open_encoder(files, self.selector.device))

    @cached_property
    def knn_on_own_encoder(self) -> Selector:
        selector = self.selector
        if selector.manifest.policy.method == "knn" and not selector.model.template.is_agent:
            return selector
        model = selector.as_knn.model
        return replace(selector, model=model, pool=selector.pool.by_input())

    def _knn(self, encoder: Encoder) -> Selector:
        model = self.selector.model.as_knn(encoder)
        parts = []
        with self.progress.stage("Embedding the pool for kNN", len(self.pool)) as advance:
            for start in range(0, len(self.pool), 2048):
                parts.append(model.segment(self.pool[start : start + 2048]))
                advance(len(parts[-1].keys))
        pool = Pool(Segment.joined(parts), "l2", self.selector.device)
        return replace(self.selector, model=model, pool=pool)

    def embed(self, query: Example) -> Floats:
        if (mark := query.question_hash) not in self._embedded:
            model = self.knn.model
            item = embedded_example(model.template, query)
            self._embedded[mark] = model.encoder.encode([item])[0]
        return self._embedded[mark]

    def vectors(self, examples: Sequence[Example]) -> Floats:
        """Return the stock vectors of pool examples."""
        rows = np.array([self._rows[example.id] for example in examples], np.int64)
        return self.knn.pool.keys(rows)

    @cached_property
    def _rows(self) -> dict[str, int]:
        rows = np.flatnonzero(self.knn.pool.alive).tolist()
        return {example.id: row for example, row in zip(self.pool, rows, strict=True)}

    def rng(self, *purpose: str) -> random.Random:
        return random.Random(repr([self.seed, *purpose]))

    def sample(self, count: int, *purpose: str) -> list[Example]:
        return self.rng(*purpose).sample(self.pool, min(count, len(self.pool)))

    def labelled(self, count: int) -> list[Example]:
        rows = self.validation or self.pool
        return self.rng("labelled").sample(rows, min(count, len(rows)))


def picks(selector: Selector, query: Example, shots: int, *, fixed: bool = False) -> list[Example]:
    """Return a selector's demonstrations in prompt order. Evaluation always excludes the query."""
    options = row_options(query) | {"max_shots": shots, "min_shots": shots if fixed else 1}
    (selection,) = selector.run([request_for(query, selector.model.template, **options)])
    return selection.picked()  # The scorer adds the pinned examples, for every method alike.


def served_tools(selector: Selector, query: Example) -> list[Tool]:
    """List the tools that `/select` returns for a row. Every method gets the same."""
    request = request_for(query, selector.model.template, **row_options(query), max_shots=0)
    return selector.run([request])[0].tools or []


def permitted(selector: Selector, query: Example, examples: Sequence[Example]) -> list[Example]:
    """Drop the examples that a row's own options rule out, whichever method picked them."""
    options, pool = row_options(query), selector.pool
    if (
        selector.chooser.source_for(request_for(query, selector.model.template, **options)).pool
        is not pool
    ):
        examples = _episodes(selector, examples)
    if not options:
        return list(examples)
    matching, names = pool.matching(options.get("filter", {})), tool_names(query.tools or ())
    return [
        example
        for example in examples
        if matching[pool.rows_of([example.id])].all()
        and example.id not in options.get("exclude_ids", ())
        and (not names or tools_called(example.output) <= {*names})
    ]


def _episodes(selector: Selector, examples: Sequence[Example]) -> list[Example]:
    """Show a baseline's single steps as their episodes, and only the two next to the query."""
    if all(items_of(example.output) for example in examples):
        return list(examples)
    found = {
        episode.id: episode for episode in map(selector.chooser.episode_of, examples) if episode
    }
    return [*found.values()][-2:]


def usable(query: Example, examples: Sequence[Example]) -> list[Example]:
    """Drop the query itself and repeats, as the loop does, for methods that do not run it."""
    asked, kept = query.question_hash, dict[int, Example]()
    for example in examples:
        if example.question_hash != asked:
            kept.setdefault(example.content_hash, example)
    return list(kept.values())
