"""Makes a pool of episodes from the steps of an agent's log."""

import threading
from collections.abc import Container, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache

from shotpick.agents.table import StepTable
from shotpick.conversations.asking import Ask, task_of
from shotpick.conversations.episode import WAITS, as_episode, tools_called, without_prose
from shotpick.pool import Pool, Segment
from shotpick.pool.segment import CONTENT, ID
from shotpick.privacy.harmless import Harmless
from shotpick.prompts.blocks import tagged
from shotpick.prompts.template import Template
from shotpick.prompts.tokens import TokenCounter
from shotpick.runtime.arrays import Ints, Mask
from shotpick.schema.examples import Example, trusted_example
from shotpick.values import as_text, fingerprint
from shotpick.values.tools import calls_of

_REMEMBERED = 50_000
_LOOKED_AT = 4  # The task is in one of a conversation's first user turns.


class Episodes(NamedTuple):
    """One episode for each conversation that has a call. It has the id of the step that asks."""

    pool: Pool
    """An episode's key is its request's vector, and its features mark the tools that it calls."""
    sources: Ints
    """For each episode, that step's row in the log's own pool."""
    tools: list[str]
    by_conversation: dict[int, int]

    def within(self, tools: Container[str]) -> Mask:
        """Mark the episodes that call no other tools than these."""
        lacking = [name not in tools for name in self.tools]
        found: Mask = self.pool.base.features[:, lacking].sum(1) == 0
        return found


class _Made(NamedTuple):
    episode: Example
    asking: int
    """Which of the conversation's steps has the request."""
    facts: Ints
    tools: frozenset[str]


class EpisodeMaker:
    """Makes a pool's episodes. After an edit, only the changed conversations are read again."""

    def __init__(self, template: Template, counter: TokenCounter) -> None:
        self._template, self._counter = template, counter
        self._declared = Harmless().declare_schema(template.tools).declared
        self._made, self._lock = LRUCache[bytes, _Made](_REMEMBERED), threading.Lock()

    def of(self, pool: Pool, table: StepTable) -> Episodes:
        """Make the episodes. A conversation that has lost a step before its last gives none."""
        rows, (_, _, origins, places) = np.flatnonzero(pool.alive), table.columns.T
        rows = rows[np.lexsort((places[rows], origins[rows]))]
        calling, made, sources = table.doing(bool), list[_Made](), list[int]()
        for own in np.split(rows, np.flatnonzero(np.diff(origins[rows])) + 1):
            if calling[own].any() and places[own[-1]] in (len(own), 0):
                with self._lock:
                    key = pool.facts[[ID, CONTENT]][:, own].tobytes()
                    if key not in self._made:
                        self._made[key] = self._episode(pool, table, own.tolist(), calling)
                    made.append(self._made[key])
                sources.append(own[made[-1].asking])
        tools, asking = sorted({t for one in made for t in one.tools}), np.array(sources, np.int64)
        marks = np.array([[name in one.tools for name in tools] for one in made], np.float32)
        facts = np.array([one.facts for one in made], np.int64).reshape(-1, 5).T
        vectors, tags = pool.vectors(asking), np.empty((2, 0), np.int64)
        episodes, marks = [one.episode for one in made], marks.reshape(len(made), len(tools))
        segment = Segment(episodes, vectors, facts, tags, vectors, marks)
        places_of = {origin: place for place, origin in enumerate(origins[asking].tolist())}
        return Episodes(Pool(segment, "l2"), asking, tools, places_of)

    def _episode(self, pool: Pool, table: StepTable, rows: list[int], calling: Mask) -> _Made:
        after_user = table.columns[rows, 1] == fingerprint("")
        first_call = int(calling[rows].argmax())
        turns = [i for i in range(first_call + 1) if after_user[i] or not i][:_LOOKED_AT]
        asks = [Ask(i, as_text(pool.example(rows[i]).input)) for i in turns]
        asking = (task_of(asks) or asks[-1]).place
        items: list[Any] = []
        for i, row in [*enumerate(rows)][asking:]:
            if self._template.prose:
                items += _with_prose(pool.example(row), opens=bool(after_user[i]) or not items)
                continue
            items += [WAITS] if after_user[i] and i > asking else []
            for call in calls_of(pool.example(row).output) if calling[row] else ():
                items.append(call | {"arguments": without_prose(call["arguments"], self._declared)})
        source = pool.example(rows[asking])
        output = as_episode([item for item, _ in groupby(items)])
        episode = trusted_example(
            {"id": source.id, "input": source.input, "output": output, "metadata": {}}
        )
        tools = frozenset(tools_called(output))
        tokens, none = (
            self._counter.count([tagged(self._template, episode)]),
            np.empty((1, 0), np.float32),
        )
        facts = Segment.of([episode], none, tokens, output_group=lambda _: sorted(tools)).facts[
            :, 0
        ]
        facts[CONTENT] = fingerprint(output)  # Two that show the same are one.
        return _Made(episode, asking, facts, tools)


def _with_prose(step: Example, *, opens: bool) -> Sequence[Any]:
    asked = [{"user": as_text(step.input)}] if opens else []
    return [*asked, *(calls_of(step.output) or [{"assistant": as_text(step.output)}])]
