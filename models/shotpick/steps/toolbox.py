"""Chooses the tools to return: those whose past queries and descriptions fit the query."""

import re
import threading
from collections.abc import Mapping, Sequence

import numpy as np
from cachetools import LRUCache

from shotpick.encoders import Encoder
from shotpick.pool import Pool
from shotpick.runtime.arrays import Floats
from shotpick.schema.request import Request
from shotpick.schema.tools import Tool, called_names, tool_names
from shotpick.steps.actions import Action
from shotpick.steps.table import StepTable

_DESCRIBED_CHARS, _REMEMBERED = 400, 8192
_NEAREST = 3
_DESCRIPTION_WEIGHT, _CHANCE_WEIGHT = 0.4, 0.5
_MOST_COMPARED = 50_000  # Rows. A larger pool is sampled.


class Descriptions:
    """Embeds tools' descriptions, and remembers the latest."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder, self._lock = encoder, threading.Lock()
        self._known = LRUCache[str, Floats](_REMEMBERED)

    def vectors(self, tools: Sequence[Tool]) -> Floats:
        texts = [_described(tool) for tool in tools]
        with self._lock:
            found = {text: self._known[text] for text in texts if text in self._known}
        if new := [text for text in dict.fromkeys(texts) if text not in found]:
            found |= zip(new, self._encoder.encode(new), strict=True)
            with self._lock:
                self._known.update(found)
        return np.array([found[text] for text in texts])


def _described(tool: Tool) -> str:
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


def likeliest(
    tools: Sequence[Tool],
    request: Request,
    query: Floats,
    described: Floats,
    pool: Pool,
    table: StepTable,
    chances: Mapping[Action, float],
) -> list[Tool]:
    """Keep `max_tools` of the tools, in their order. Those that were called already come first.

    A tool without examples is scored by its description alone.
    """
    places = {name: place for place, name in enumerate(tool_names(tools))}
    by_description = described @ query[: described.shape[1]]
    by_use = by_description.copy()
    rows = np.flatnonzero(pool.alive)
    rows = rows[:: 1 + len(rows) // _MOST_COMPARED]
    near = 1 - pool.distances(rows, query)
    order = np.lexsort((-near, table.actions[rows]))
    starts = table.actions[rows][order].searchsorted(np.arange(len(table.names) + 1))
    best: dict[int, float] = {}
    for action, number in table.names.items():
        own = near[order[starts[number] : min(starts[number] + _NEAREST, starts[number + 1])]]
        for place in (places[name] for name in action if name in places and len(own)):
            best[place] = max(best.get(place, -1), float(own.mean()))
    by_use[[*best]] = [*best.values()]
    scores = (1 - _DESCRIPTION_WEIGHT) * by_use + _DESCRIPTION_WEIGHT * by_description
    for action, chance in chances.items():
        scores[[places[name] for name in action if name in places]] += _CHANCE_WEIGHT * chance
    for age, turn in enumerate(request.turns):
        called = called_names(turn.get("tool_calls") or [])
        scores[[places[name] for name in called if name in places]] = 10 + age
    return [tools[i] for i in sorted(np.argsort(-scores, kind="stable")[: request.max_tools])]
