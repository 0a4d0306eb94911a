"""Chooses the tools to return: those whose past queries and descriptions fit the query."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from shotpick.agents.actions import Action
from shotpick.agents.table import StepTable
from shotpick.encoders.base import unit_length
from shotpick.pool import Pool
from shotpick.runtime.arrays import Floats
from shotpick.schema.request import Request
from shotpick.values.tools import Tool, called_names, tool_names

_DESCRIBED_CHARS = 400
_CENTRE_WEIGHT, _CHANCE_WEIGHT = 0.6, 0.5
_MOST_COMPARED = 50_000  # Rows. A larger pool is sampled.


def described(tool: Tool) -> str:
    """Write the text by which a tool is embedded."""
    function = tool["function"]
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|[_-]+", " ", function["name"])
    return f"{name}: {function.get('description', '')}"[:_DESCRIBED_CHARS]


def catalogue(tools: Sequence[Tool], pool: Pool, table: StepTable) -> list[Tool]:
    """List a bundle's tools, and then those that its live examples brought."""
    brought = (tool for row, own in table.own_tools.items() if pool.alive[row] for tool in own)
    found = dict(zip(tool_names(tools), tools, strict=True))
    for tool in brought:
        found.setdefault(tool["function"]["name"], tool)
    return [*found.values()]


class PastQueries:
    """Scores tools by the pool's queries that called them. A description counts as one more."""

    def __init__(self, pool: Pool, table: StepTable) -> None:
        rows = np.flatnonzero(pool.alive)
        self._pool, self._table, self._rows = pool, table, rows[:: 1 + len(rows) // _MOST_COMPARED]
        self._actions = table.actions[self._rows]
        self._sums = np.zeros((len(table.names), pool.base.vectors.shape[1]), np.float32)
        np.add.at(self._sums, self._actions, pool.vectors(self._rows))

    def scores(self, places: Mapping[str, int], described: Floats, query: Floats) -> Floats:
        """Mix the query's nearness to each tool's centre with that to its nearest past query."""
        near = np.full(len(self._sums), -1, np.float32)
        np.maximum.at(near, self._actions, 1 - self._pool.distances(self._rows, query))
        centres, nearest = described.copy(), described @ query
        for action, number in self._table.names.items():
            for place in (places[name] for name in action if name in places):
                centres[place] += self._sums[number]
                nearest[place] = max(nearest[place], near[number])
        mixed = _CENTRE_WEIGHT * unit_length(centres) @ query + (1 - _CENTRE_WEIGHT) * nearest
        return mixed.astype(np.float32)


def likeliest(
    tools: Sequence[Tool],
    request: Request,
    query: Floats,
    described: Floats,
    past: PastQueries,
    chances: Mapping[Action, float],
) -> list[Tool]:
    """Keep `max_tools` of the tools, in their order. Those that were called already come first."""
    places = {name: place for place, name in enumerate(tool_names(tools))}
    scores = past.scores(places, described, query)
    for action, chance in chances.items():
        scores[[places[name] for name in action if name in places]] += _CHANCE_WEIGHT * chance
    for age, turn in enumerate(request.turns):
        called = called_names(turn.get("tool_calls") or [])
        scores[[places[name] for name in called if name in places]] = 10 + age
    return [tools[i] for i in sorted(np.argsort(-scores, kind="stable")[: request.max_tools])]
