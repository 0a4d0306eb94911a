"""Chooses the examples of a note: those for the step that a conversation has just reached."""

from collections.abc import Mapping

from shotpick.agents.actions import Action
from shotpick.agents.likely import likely_actions, rows_for
from shotpick.agents.situation import last_step
from shotpick.agents.table import StepTable
from shotpick.choosing.queries import EmbeddedQuery
from shotpick.choosing.sources import Choice, Choosing, Wanted
from shotpick.runtime.arrays import Mask
from shotpick.schema.request import Request


def at_once(
    choice: Choice, request: Request, query: EmbeddedQuery, allowed: Mask | None
) -> Choosing:
    """Let the policy pick for one query."""
    state = yield Wanted(choice.source, query, request, allowed)
    choice.take(state)
    choice.belief = None if request.messages else state.belief


def by_action(
    choice: Choice,
    request: Request,
    query: EmbeddedQuery,
    allowed: Mask,
    table: StepTable,
    chances: Mapping[Action, float],
) -> Choosing:
    """Show one example of each action that the agent is likely to take next, the likeliest last."""
    source, step = choice.source, last_step(request.turns)
    voters = (
        allowed
        if chances or not (allowed & table.after(step)).any()
        else allowed & table.after(step)
    )
    actions = likely_actions(chances, source.pool, table, voters, query.vector)
    most = max(source.shots, request.min_shots) if request.max_shots is None else request.max_shots
    choice.stop_reason = "pool_exhausted" if most else "max_shots"
    for number in range(min(most, max(len(actions), request.min_shots)) if actions else 0):
        unshown, limits = allowed.copy(), {"max_shots": 1, "min_shots": 1}
        unshown[choice.rows] = False
        if request.max_demo_tokens is not None:
            limits["max_demo_tokens"] = request.max_demo_tokens - choice.tokens
        options = (
            rows & unshown
            for rows in rows_for(actions[number % len(actions)], step, choice.rows, table)
        )
        rows = next((rows for rows in options if rows.any()), unshown)
        choice.take(
            (yield Wanted(source, query, request.model_copy(update=limits), rows, choice.rows))
        )
    if choice.stop_reason == "max_shots" and sum(not shot.pinned for shot in choice.shots) < most:
        choice.stop_reason = "eos"
    choice.shots = [s for s in choice.shots if s.pinned] + [
        s for s in choice.shots[::-1] if not s.pinned
    ]
