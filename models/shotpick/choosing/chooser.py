"""Decides what each request picks from, and runs the loop for a batch of them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from shotpick.agents.actions import Action
from shotpick.agents.table import StepTable, table_of
from shotpick.agents.toolbox import PastQueries, catalogue, described, likeliest
from shotpick.choosing.by_step import at_once, by_action
from shotpick.choosing.by_turn import by_turn, recall
from shotpick.choosing.queries import EmbeddedQuery, earlier_turn
from shotpick.choosing.sources import Choice, Choosing, EpisodeSource, Source, Wanted
from shotpick.choosing.topic import earlier_questions, topic_of
from shotpick.conversations.reading import kept_references
from shotpick.model import LoadedModel
from shotpick.pool import Pool
from shotpick.prompts.formats import placement_of
from shotpick.runtime.arrays import Mask
from shotpick.schema.examples import Example, conversation_of
from shotpick.schema.request import Request
from shotpick.selecting.loop import run_loop
from shotpick.selecting.query_state import QueryState
from shotpick.values import as_text, fingerprint
from shotpick.values.tools import Tool, tool_names


class Toolset(NamedTuple):
    """The tools that a request gets."""

    tools: list[Tool]
    left_out: int = 0
    limiting: bool = False
    """Whether the pool may call others, so that some examples cannot be shown."""


class Chooser:
    """Chooses examples and tools for requests, from one model and one pool."""

    def __init__(
        self, model: LoadedModel, pool: Pool, shots: int, pinned: Sequence[str] = ()
    ) -> None:
        self._model, self._pool, self._template = model, pool, model.template
        rows = [int(row) for name in pinned for row in pool.rows_of([name])]
        self.rows = Source(model, pool, model.policy, shots, rows)

    def choose(
        self,
        requests: Sequence[Request],
        queries: Sequence[EmbeddedQuery],
        tools: Sequence[Toolset],
    ) -> list[Choice]:
        """Choose each request's examples. Runs of the loop on one source share a batch."""
        choices = [Choice(self.source_for(request)) for request in requests]
        going = dict.fromkeys(map(self._choosing, choices, requests, queries, tools))
        while going:
            waiting: dict[tuple[Source, bool], dict[Choosing, Wanted]] = defaultdict(dict)
            for choosing, state in going.items():
                try:
                    wanted = choosing.send(state)  # type: ignore[arg-type]
                except StopIteration:
                    continue
                waiting[wanted.source, not wanted.shown][choosing] = wanted
            going = {
                choosing: state
                for (_, pinning), own in waiting.items()
                for choosing, state in zip(own, looped([*own.values()], pinning), strict=True)
            }
        return choices

    def recall(self, request: Request) -> Choice:
        """Give a request only what its turns got before. It needs neither encoder nor policy."""
        choice = Choice(self.source_for(request))
        allowed = self._eligible(choice.source, request, self._offered(request))
        for turn, ids in sorted(request.settled_turns().items()):
            recall(choice, turn, ids, allowed)
        return choice

    def source_for(self, request: Request) -> Source:
        """Return what a request picks from: inline, an agent's examples are whole episodes."""
        inline = self._template.is_agent and placement_of(self._template, request) == "inline"
        return self._episodes if inline else self.rows

    def episode_of(self, step: Example) -> Example | None:
        """Find the episode of the conversation that one of an agent's examples is from."""
        row = self._episodes.episodes.by_conversation.get(fingerprint(conversation_of(step.id)))
        return None if row is None else self._episodes.shown(row)

    def tools(self, request: Request, query: EmbeddedQuery) -> Toolset:
        """Choose a request's tools. Of more than `max_tools`, the likeliest are kept."""
        offered = self._offered(request)
        if len(tools := offered.tools) <= request.max_tools:
            return offered
        if not self._template.images:
            vectors = self._model.descriptions.vectors([*map(described, tools)])
            topic, chances = self._topic(request, query).vector, self.chances(request, query)
            tools = likeliest(tools, request, topic, vectors, self._past, chances)
        left_out = len(offered.tools) - request.max_tools
        return Toolset(tools[: request.max_tools], left_out, bool(self._template.tools))

    def chances(self, request: Request, query: EmbeddedQuery) -> Mapping[Action, float]:
        """Give the chance of each of an agent's next actions, where training has learned them."""
        if not self._model.actions:
            return {}
        turns = request.turns or [{"role": "user", "content": as_text(request.query)}]
        return self._model.actions.chances(turns, self._topic(request, query).vector)

    def callable_rows(self, tools: Toolset) -> Mask | None:
        """Mark the rows that call no other tools than these. None stands for all rows."""
        return self.table.within({*tool_names(tools.tools)}) if tools.limiting else None

    @cached_property
    def table(self) -> StepTable:
        return table_of(self._acting)

    def _choosing(
        self, choice: Choice, request: Request, query: EmbeddedQuery, tools: Toolset
    ) -> Choosing:
        source, template = choice.source, self._template
        has_turns = request.messages and request.asks and not template.images
        if not (has_turns or template.is_agent):
            return at_once(choice, request, query, self.callable_rows(tools))
        allowed = self._eligible(source, request, tools)
        if placement_of(template, request) != "note":
            if source is not self.rows:  # `allowed` has applied these, by the steps' metadata.
                request = request.model_copy(update={"filter": None, "prefer": None})
            elif template.is_agent and (opening := allowed & self.table.after("")).any():
                allowed = opening
            return by_turn(choice, request, query, allowed)
        allowed[source.rows_noted(kept_references(request.messages or []))] = False
        topic = self._topic(request, query)
        if template.is_agent:
            return by_action(
                choice, request, topic, allowed, self.table, self.chances(request, query)
            )
        return at_once(choice, request, topic, allowed)

    def _eligible(self, source: Source, request: Request, tools: Toolset) -> Mask:
        """Mark the rows of a source that pass the request's filter and call only its tools."""
        allowed = self._pool.matching(request.filter or {})
        allowed[self._pool.rows_of(request.exclude_ids)] = False
        if not isinstance(source, EpisodeSource):
            return allowed if (rows := self.callable_rows(tools)) is None else allowed & rows
        allowed = allowed[source.episodes.sources]
        if tools.limiting:
            allowed &= source.episodes.within({*tool_names(tools.tools)})
        preferred = allowed & self._pool.matching(request.prefer or {})[source.episodes.sources]
        return preferred if preferred.any() and not request.settled_turns() else allowed

    def _offered(self, request: Request) -> Toolset:
        if request.tools is None:
            return Toolset(self._tools if self._template.tools else [])
        return Toolset([*(request.functions or ())], 0, bool(self._template.tools))

    def _topic(self, request: Request, query: EmbeddedQuery) -> EmbeddedQuery:
        """Find what a step is about. If the last turn only follows up, an earlier one leads."""
        earlier = earlier_questions(request.earlier) if not self._template.images else []
        if not earlier or self.rows.resembles(query):
            return query
        turns = [*(earlier_turn(self._model, request, text) for text in earlier), query]
        texts, vectors = [one.text for one in turns], np.array([one.vector for one in turns])
        return EmbeddedQuery(*topic_of(self._pool, texts, vectors))

    @cached_property
    def _episodes(self) -> EpisodeSource:
        episodes = self._model.episodes.of(self._pool, self.table)
        origins = dict.fromkeys(self.table.columns[[*self.rows.pinned], 2].tolist())
        pinned = [row for o in origins if (row := episodes.by_conversation.get(o)) is not None]
        return EpisodeSource.of(self._model, episodes, pinned)

    @cached_property
    def _acting(self) -> Pool:
        """The rows that may call a tool. In a pool without tools, none needs to be read."""
        return self._pool if self._template.tools else self._pool.emptied()

    @cached_property
    def _tools(self) -> list[Tool]:
        return catalogue(self._template.tools, self._pool, self.table)

    @cached_property
    def _past(self) -> PastQueries:
        return PastQueries(self._acting, self.table)


def looped(asked: Sequence[Wanted], pinning: bool = False) -> Sequence[QueryState]:
    """Run the loop once, for queries that pick from one source."""
    source = asked[0].source
    return run_loop(
        source.policy,
        source.pool,
        source.queries(asked),
        [one.request for one in asked],
        source.shots,
        source.pinned if pinning else (),
        [one.allowed for one in asked],
    )
