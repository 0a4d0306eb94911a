"""A short cut for a lone query: the loop unrolled, with its searches, in one ONNX call.

The plain loop's time goes mostly to passing between Python, ONNX Runtime and FAISS. This graph
searches the index's own lists itself, and knows no constraints. Its picks are taken only where the
plain loop must pick the same: each is eligible, and no decision is near a tie.
"""

from typing import NamedTuple, Self

import numpy as np
import onnxruntime as ort

from shotpick.pool import Pool
from shotpick.runtime.arrays import Floats, Ints
from shotpick.schema.request import Request
from shotpick.selecting.policy import OnnxPolicy, Policy
from shotpick.selecting.query_state import QueryState

FAR = -1e9
"""The score of a row that is picked already."""
RIVALS = 8
"""How many of each step's best scores the graph gives."""

_ROUNDING = 1e-4
_HALF_PRECISION = 4e-3  # Within this, an `ivf` index may rank rows in another order.
_MOST_SCORED = 2048  # Rows in one step. With more, FAISS is quicker.
_MOST_ROWS = 65_536  # A larger pool's keys stay on disk.


class Lists(NamedTuple):
    """An index as arrays. Nearness to a vector is their inner product plus the vector's offset."""

    centres: Floats
    centre_offsets: Floats
    rows: Ints
    """A line for each list, padded with -1."""
    probes: Ints
    """One more than the lists that are searched, to see how narrowly the next one lost."""
    keys: Floats
    offsets: Floats


class UnrolledLoop:
    def __init__(self, session: ort.InferenceSession, pool: Pool, lists: Lists) -> None:
        self._session, self._pool, self._feed = session, pool, lists._asdict()

    @classmethod
    def of(cls, policy: Policy, pool: Pool) -> Self | None:
        """Make the short cut, unless the policy has no such graph, or the pool is large or has
        additions.
        """
        if not (isinstance(policy, OnnxPolicy) and policy.unrolled):
            return None
        lists = _lists(pool) if 0 < len(pool.alive) == pool.index.size <= _MOST_ROWS else None
        return cls(policy.unrolled, pool, lists) if lists else None

    @staticmethod
    def suits(request: Request) -> bool:
        """Tell whether to try the short cut.

        It fails where the nearest rows are seldom eligible.
        """
        return not (request.filter or request.exclude_query or request.max_per_output)

    def finish(self, state: QueryState, query: Floats) -> bool:
        """Take `state` to its end. If that fails, the state is spoilt."""
        rows, targets, *found = self._session.run(None, {"query": query[None], **self._feed})
        keys = self._pool.keys(rows)
        exact = self._pool.scores(keys, targets)
        steps = zip(*(part.tolist() for part in (rows, exact, *found)), strict=True)
        for step, (row, score, stop, best, near) in enumerate(steps):
            state.aim(targets[step], stop)
            if not abs(stop) > _ROUNDING:
                return False
            if state.stop_reason is None and not (
                near[-2] - near[-1] > _ROUNDING
                and FAR / 2 < best[1] < best[0] - _ROUNDING
                and best[-1] < best[0] - _HALF_PRECISION
                and state.take_if_eligible(row, keys[step], score)
            ):
                return False
            if state.stop_reason:
                return True
        return False


def _lists(pool: Pool) -> Lists | None:
    keys = pool.base.keys
    if not (found := pool.index.lists()):
        return None
    centres, members, probes = found
    # A short list repeats itself. Its rows then tie, which leaves them to the plain loop.
    members = [np.resize(own, max(RIVALS, len(own))) for own in members]
    sizes = sorted(map(len, members))
    if sum(sizes[-probes:]) > _MOST_SCORED:
        return None
    rows = np.full((len(members) + 1, sizes[-1]), -1)  # The last list is padding too.
    for line, own in zip(rows, members, strict=False):
        line[: len(own)] = own
    of_centres = np.append(-np.vecdot(centres, centres) / 2, np.float32(FAR))
    centres = np.pad(centres, ((0, 1), (0, 0)))
    return Lists(centres, of_centres, rows, np.array(probes + 1), keys, -np.vecdot(keys, keys) / 2)
