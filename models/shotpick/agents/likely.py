"""Works out which of an agent's next actions are likely enough to show in a note."""

from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np

from shotpick.agents.actions import Action
from shotpick.agents.table import StepTable
from shotpick.pool import Pool
from shotpick.runtime.arrays import Floats, Mask

_LIKELY, _VOTERS = 0.2, 8


def likely_actions(
    chances: Mapping[Action, float], pool: Pool, table: StepTable, allowed: Mask, query: Floats
) -> list[Action]:
    """List the likeliest action that has an example, and others with a chance of one in five.

    Without `chances` from a trained model, the nearest of the `allowed` rows vote. An action that
    was added after training has no chance of its own, and leads if it has the nearest row.
    """
    rows, actions = np.flatnonzero(allowed), [*table.names]
    if not len(rows):
        return []
    voters = rows[pool.distances(rows, query).argsort(kind="stable")[:_VOTERS]]
    votes = Counter(actions[number] for number in table.actions[voters].tolist())
    present = {actions[number] for number in np.unique(table.actions[rows]).tolist()}
    known = {action: chance for action, chance in chances.items() if action in present}
    if not known:
        known = {action: count / len(voters) for action, count in votes.most_common()}
    elif (nearest := next(iter(votes))) not in chances:
        known = {nearest: 1.0} | known
    first, *others = known
    return [first, *(action for action in others if known[action] >= _LIKELY)]


def rows_for(action: Action, step: str, shown: list[int], table: StepTable) -> Iterator[Mask]:
    """Yield the best rows to show an action with, and then those that will do instead.

    The best follow the same step, and are from other conversations than the rows `shown` so far.
    """
    fresh = acting = table.actions == table.names[action]
    for row in shown:
        fresh = fresh & ~table.beside(row)
    yield from (fresh & table.after(step), fresh, acting)
