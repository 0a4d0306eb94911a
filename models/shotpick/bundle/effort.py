"""Setting an approximate index's effort, by how often the loop then picks what it should."""

from dataclasses import replace
from typing import Any

import numpy as np

from shotpick.model import LoadedModel
from shotpick.pool import Pool, Segment
from shotpick.pool.index import Index, IndexKind, IndexSpec
from shotpick.prompts.embedding import embedded_example
from shotpick.schema.request import Request
from shotpick.selecting.loop import run_loop

_QUERIES = 256
_WANTED, _HEDGES = 0.99, 0.95
# In a very large pool the last 2% cost the most time, and a missed example has a near twin.
_CROWDED, _WANTED_IF_CROWDED = 500_000, 0.97
_EFFORTS = (4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512)
_IVFPQ_EFFORT = 10  # The LSD paper's. Its codes lose more picks than further lists would find.


def least_effort(
    index: Any, kind: IndexKind, base: Segment, model: LoadedModel, shots: int
) -> IndexSpec:
    """Find the least search effort that is good enough, with pool rows as queries."""
    size = len(base.keys)
    rows = np.sort(np.random.default_rng(0).choice(size, min(size, _QUERIES), replace=False))
    examples, policy = [base.examples[row] for row in rows.tolist()], model.policy
    requests = [*map(Request.about, examples)]
    texts = [embedded_example(model.template, example) for example in examples]
    queries = policy.features.of_queries(base.vectors[rows].astype(np.float32), texts)

    def picks(pool: Pool) -> list[list[int]]:
        states = run_loop(policy, pool, queries, requests, shots)
        return [[row for row, _ in state.picks] for state in states]

    exact = picks(Pool(base, policy.spec.metric))
    for effort in [_IVFPQ_EFFORT] if kind == "ivfpq" else _EFFORTS:
        spec = IndexSpec(kind, effort)
        found = picks(Pool(base, policy.spec.metric, index=Index(index, spec)))
        pairs = [*zip(exact, found, strict=True)]
        agreement = every = float(np.mean([row in y for x, y in pairs for row in x] or [True]))
        if policy.spec.targets:  # Its later picks are hedges, for which a near twin does as well.
            agreement = float(np.mean([x[:1] == y[:1] for x, y in pairs]))
        if agreement >= (_WANTED if size < _CROWDED else _WANTED_IF_CROWDED) and every >= _HEDGES:
            break
    return replace(spec, agreement=round(agreement, 3))
