"""Setting an approximate index's effort, by how often the loop then picks what it should."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shotpick.model import LoadedModel
from shotpick.pool import Pool, Segment
from shotpick.pool.approximate import build_approximate
from shotpick.pool.index import Index, IndexKind, IndexSpec
from shotpick.progress import Progress
from shotpick.prompts.embedding import embedded_example
from shotpick.schema.examples import Example
from shotpick.schema.request import Request
from shotpick.selecting.loop import run_loop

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
    index = build_approximate(base.keys, kind, model.policy.spec.metric, progress)
    spec, good_enough = _least_effort(index, kind, base, model, shots, unseen)
    if kind != "hnsw" or good_enough:
        return index, spec
    progress.note(f"hnsw finds only {spec.agreement:.1%} of exact search's picks; building ivf")
    return approximate_index("ivf", base, model, shots, unseen, progress)


def _least_effort(
    index: Any,
    kind: IndexKind,
    base: Segment,
    model: LoadedModel,
    shots: int,
    unseen: Sequence[Example],
) -> tuple[IndexSpec, bool]:
    """Find the least search effort that is good enough, and say whether any is.

    The queries are unseen rows where there are enough, and else rows of the pool.
    """
    size, policy = len(base.keys), model.policy
    if len(unseen) >= _FEWEST_QUERIES:
        vectors = model.inputs(examples := unseen[:_MOST_QUERIES])
    else:
        rows = np.random.default_rng(0).choice(size, min(size, _FEWEST_QUERIES), replace=False)
        examples = [base.examples[row] for row in rows.tolist()]
        vectors = base.vectors[rows].astype(np.float32)
    requests = [*map(Request.about, examples)]
    texts = [embedded_example(model.template, example) for example in examples]
    queries = policy.features.of_queries(vectors, texts)

    def picks(pool: Pool) -> list[list[int]]:
        states = run_loop(policy, pool, queries, requests, shots)
        return [[row for row, _ in state.picks] for state in states]

    exact = picks(
        Pool(base, policy.spec.metric, index=Index.in_place(base.keys, policy.spec.metric))
    )
    for effort in [_IVFPQ_EFFORT] if kind == "ivfpq" else _EFFORTS:
        spec = IndexSpec(kind, effort)
        found = picks(Pool(base, policy.spec.metric, index=Index(index, spec)))
        pairs = [*zip(exact, found, strict=True)]
        agreement = every = float(np.mean([row in y for x, y in pairs for row in x] or [True]))
        if policy.spec.targets:  # Its later picks are hedges, for which a near twin does as well.
            agreement = float(np.mean([x[:1] == y[:1] for x, y in pairs]))
        wanted = _WANTED if size < _CROWDED else _WANTED_IF_CROWDED
        if good_enough := agreement >= wanted and every >= _HEDGES:
            break
    return replace(spec, agreement=round(agreement, 3)), good_enough
