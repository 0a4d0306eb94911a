"""Works out, before the loop runs, which tools a request gets and which rows it may be shown."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from shotpick.bundle.model import LoadedModel
from shotpick.pool import Pool
from shotpick.pool.segment import ID
from shotpick.prompts.note import REFERENCE_BITS
from shotpick.runtime.arrays import Floats, Ints
from shotpick.schema.request import Request
from shotpick.schema.talk import noted_references
from shotpick.schema.tools import Tool, tool_names
from shotpick.schema.values import as_text
from shotpick.steps.actions import Action
from shotpick.steps.situation import last_step
from shotpick.steps.steering import Steering, plan_of, possible
from shotpick.steps.table import StepTable, table_of
from shotpick.steps.toolbox import PastQueries, catalogue, described, likeliest


class Guidance(NamedTuple):
    tools: list[Tool]
    tools_left_out: int
    steering: Steering | None
    chances: Mapping[Action, float] = {}
    """Of the agent's next action, among those that may be shown, likeliest first."""


class Guide:
    """Holds what is known about one pool's actions and tools."""

    def __init__(self, model: LoadedModel, pool: Pool) -> None:
        self._model, self._pool = model, pool

    @cached_property
    def _acting(self) -> Pool:
        """The rows that may call a tool. In a pool without tools, none needs to be read."""
        return self._pool if self._model.template.tools else self._pool.emptied()

    @cached_property
    def _table(self) -> StepTable:
        return table_of(self._acting)

    @cached_property
    def _tools(self) -> list[Tool]:
        return catalogue(self._model.template.tools, self._pool, self._table)

    @cached_property
    def _past(self) -> PastQueries:
        return PastQueries(self._acting, self._table)

    def actions_of(self, rows: Ints) -> Iterator[Action]:
        return map([*self._table.names].__getitem__, self._table.actions[rows].tolist())

    def guidance(self, request: Request, query: Floats) -> Guidance:
        model, pool, template = self._model, self._pool, self._model.template
        noted = noted_references(request.messages or [])
        allowed = ~np.isin(pool.facts[ID] & REFERENCE_BITS, noted) if noted else None
        if not (template.tools or request.functions):
            return Guidance([], 0, None if allowed is None else Steering(allowed))
        table = self._table
        tools = offered = self._tools if request.functions is None else [*request.functions]
        turns = request.turns or [{"role": "user", "content": as_text(request.query)}]
        chances = model.actions.chances(turns, query) if model.actions else {}
        if len(offered) > request.max_tools and not template.images:
            vectors = model.descriptions.vectors([*map(described, offered)])
            tools = likeliest(offered, request, query, vectors, self._past, chances)
        tools = tools[: request.max_tools]
        if template.tools and (request.tools is not None or len(tools) < len(offered)):
            usable = table.within({*tool_names(tools)})
            allowed = usable if allowed is None else allowed & usable
        steering = None if allowed is None else Steering(allowed)
        # A log that was stored without `values` has no replies to results to steer towards.
        if template.is_agent and (template.values or chances):
            allowed = pool.alive if allowed is None else allowed
            wanted = allowed & pool.matching(request.filter) if request.filter else allowed
            chances = chances and possible(chances, pool, table, wanted, query)
            plan = plan_of(chances)
            ends = bool(plan and model.actions and not model.actions.policy_stops)
            steering = Steering(allowed, table, last_step(turns), plan, ends)
        return Guidance(tools, len(offered) - len(tools), steering, chances)
