"""What each row of a pool with tools does: its action, its last step and its conversation."""

from collections.abc import Callable, Container
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from shotpick.agents.actions import Action
from shotpick.agents.situation import last_step
from shotpick.pool import Pool
from shotpick.pool.index import Index
from shotpick.privacy.stored import as_stored
from shotpick.runtime.arrays import Ints, Mask
from shotpick.schema.examples import conversation_of
from shotpick.values import fingerprint
from shotpick.values.tools import Tool, called_names


@dataclass(frozen=True, eq=False)
class StepTable:
    """What each row of an agent's pool does, and which conversation it is from."""

    names: dict[Action, int]
    """The number of each action."""
    columns: Ints
    """For each row: its action, fingerprints of its last call and conversation, and its place."""
    own_tools: dict[int, list[Tool]]
    """The schemas that rows brought with them."""

    @property
    def actions(self) -> Ints:
        return self.columns[:, 0]

    def doing(self, wanted: Callable[[Action], object]) -> Mask:
        """Mark the rows whose action is wanted."""
        return np.array([bool(wanted(action)) for action in self.names], np.bool_)[self.actions]

    def within(self, tools: Container[str]) -> Mask:
        """Mark the rows that call no other tools than these."""
        return self.doing(lambda action: all(name in tools for name in action))

    def after(self, step: str) -> Mask:
        found: Mask = self.columns[:, 1] == fingerprint(step)
        return found

    def beside(self, row: int) -> Mask:
        """Mark the rows of the same conversation."""
        found: Mask = self.columns[:, 2] == self.columns[row, 2]
        return found

    def extended(self, pool: Pool, end: int) -> "StepTable":
        names, own_tools, lines = dict(self.names), dict(self.own_tools), []
        stored = as_stored(pool.base.examples)  # Masking would take time, and change nothing here.
        for row in range(len(self.columns), end):
            example = stored[row] if row < len(stored) else pool.example(row)
            action = names.setdefault(called_names(example.output), len(names))
            origin, step = conversation_of(example.id), last_step(example.steps or [])
            place = int(example.id[len(origin) + 1 :][:9] or 0)
            lines.append((action, fingerprint(step), fingerprint(origin), place))
            own_tools |= {row: example.tools} if example.tools else {}
        more = np.array(lines, np.int64).reshape(-1, 4)
        return StepTable(names, np.concatenate([self.columns, more]), own_tools)


_BASES: WeakKeyDictionary[Index, StepTable] = WeakKeyDictionary()


def table_of(pool: Pool) -> StepTable:
    """Tabulate a pool. The bundle's own rows are read once, however often it is edited."""
    if pool.index not in _BASES:
        empty = StepTable({}, np.empty((0, 4), np.int64), {})
        _BASES[pool.index] = empty.extended(pool, len(pool.base.keys))
    return _BASES[pool.index].extended(pool, len(pool.alive))
