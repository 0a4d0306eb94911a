"""Setting an approximate index's effort, by how often the loop then picks what it should."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from shotpick.model import LoadedModel
from shotpick.pool import Pool, Segment
from shotpick.pool.approximate import build_approximate
from shotpick.pool.index import Index, IndexKind, IndexSpec
from shotpick.progress import Progress
from shotpick.prompts.embedding import embedded_example
from shotpick.runtime.arrays import Floats
from shotpick.schema.examples import Example
from shotpick.schema.request import Request
from shotpick.selecting.loop import run_loop
from shotpick.selecting.policy import PolicySpec, ShortlistingPolicy

_FEWEST_QUERIES, _MOST_QUERIES = 256, 1000
_WANTED, _HEDGES = 0.99, 0.95
# In a very large pool the last 2% cost the most time, and a missed example has a near twin.
_CROWDED, _WANTED_IF_CROWDED = 500_000, 0.97
_EFFORTS = (4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512)
_IVFPQ_EFFORT = 10  # The LSD paper's. Its codes lose more picks than further lists would find.


def approximate_index(
    kind: IndexKind,
    base: Segment,
    model: LoadedModel,
    shots: int,
    unseen: Sequence[Example],
    progress: Progress,
) -> tuple[Any, IndexSpec]:
    """Build an index and set its effort. Where `hnsw` misses too many picks, `ivf` is built."""
    policy, (requests, queries) = model.policy, _sample(base, model, unseen)
    targets = None
    if policy.spec.targets:
        read = cast(ShortlistingPolicy, policy).read(queries)[0]
        targets = read.reshape(-1, policy.spec.key_size)
    index = build_approximate(base.keys, kind, policy.spec.metric, progress, targets)

    def picks(searched: Index) -> list[list[int]]:
        pool = Pool(base, policy.spec.metric, index=searched)
        states = run_loop(policy, pool, queries, requests, shots)
        return [[row for row, _ in state.picks] for state in states]

    spec, good_enough = _least_effort(index, kind, base, policy.spec, picks)
    if kind != "hnsw" or good_enough:
        return index, spec
    progress.note(f"hnsw finds only {spec.agreement:.1%} of exact search's picks; building ivf")
    return approximate_index("ivf", base, model, shots, unseen, progress)


def _sample(
    base: Segment, model: LoadedModel, unseen: Sequence[Example]
) -> tuple[list[Request], Floats]:
    """Make requests and embed them: from unseen rows where there are enough, or else the pool's."""
    size = len(base.keys)
    if len(unseen) >= _FEWEST_QUERIES:
        vectors = model.inputs(examples := unseen[:_MOST_QUERIES])
    else:
        rows = np.random.default_rng(0).choice(size, min(size, _FEWEST_QUERIES), replace=False)
        examples = [base.examples[row] for row in rows.tolist()]
        vectors = base.vectors[rows].astype(np.float32)
    texts = [embedded_example(model.template, example) for example in examples]
    return [*map(Request.about, examples)], model.policy.features.of_queries(vectors, texts)


def _least_effort(
    index: Any,
    kind: IndexKind,
    base: Segment,
    policy: PolicySpec,
    picks: Callable[[Index], list[list[int]]],
) -> tuple[IndexSpec, bool]:
    """Find the least search effort that is good enough, and say whether any is."""
    exact = picks(Index.in_place(base.keys, policy.metric))
    for effort in [_IVFPQ_EFFORT] if kind == "ivfpq" else _EFFORTS:
        spec = IndexSpec(kind, effort)
        found = picks(Index(index, spec))
        pairs = [*zip(exact, found, strict=True)]
        agreement = every = float(np.mean([row in y for x, y in pairs for row in x] or [True]))
        if policy.targets:  # Its later picks are hedges, for which a near twin does as well.
            agreement = float(np.mean([x[:1] == y[:1] for x, y in pairs]))
        wanted = _WANTED if len(base.keys) < _CROWDED else _WANTED_IF_CROWDED
        if good_enough := agreement >= wanted and every >= _HEDGES:
            break
    return replace(spec, agreement=round(agreement, 3)), good_enough
