"""Tells the selection loop, for each pick, which rows suit the agent's step."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from shotpick.pool import Pool
from shotpick.runtime.arrays import Floats, Mask
from shotpick.steps.actions import Action
from shotpick.steps.table import StepTable

_COVERED = 0.97
"""Actions are shown, likeliest first, until their chances add up to this."""


@dataclass(frozen=True, eq=False)
class Steering:
    allowed: Mask
    """The rows that may be shown at all."""
    table: StepTable | None = None
    """Given for an agent's pool, whose picks follow the step."""
    step: str = ""
    plan: list[Action] = field(default_factory=list)
    """The action that each pick should show."""
    ends_with_plan: bool = False

    def preferred(self, picks: Sequence[int]) -> Iterator[Mask]:
        """Yield the rows that the next pick should come from, and then what will do instead."""
        if (table := self.table) is None:
            return
        fresh = np.ones_like(self.allowed)
        for row in picks:
            fresh &= ~table.beside(row)
        same_step = table.after(self.step)
        if self.plan:
            acting = table.actions == table.names[self.plan[len(picks) % len(self.plan)]]
            yield from (acting & same_step & fresh, acting & fresh, acting)
        yield from (same_step & fresh, fresh)


def possible(
    chances: Mapping[Action, float], pool: Pool, table: StepTable, allowed: Mask, query: Floats
) -> dict[Action, float]:
    """Share the chances out among the actions that have an example, likeliest first.

    One that was added after training has no chance of its own. It leads if it has the nearest row.
    """
    rows = np.flatnonzero(allowed & pool.alive)
    actions = [*table.names]
    present = {actions[n] for n in np.flatnonzero(np.bincount(table.actions[rows])).tolist()}
    known = {action: chance for action, chance in chances.items() if action in present}
    if present - known.keys():
        nearest = actions[table.actions[rows[pool.distances(rows, query).argmin()]]]
        known = {nearest: sum(known.values()) or 1} | known if nearest not in known else known
    total = sum(known.values()) or 1
    return {action: chance / total for action, chance in known.items()}


def plan_of(chances: Mapping[Action, float]) -> list[Action]:
    """List the actions worth showing."""
    plan, wanted = [], _COVERED
    for action, chance in chances.items():
        plan.append(action)
        if (wanted := wanted - chance) <= 0:
            break
    return plan
