"""Chooses a conversation's examples turn by turn, so that a later step changes no earlier one."""

from collections.abc import Sequence

from shotpick.choosing.queries import EmbeddedQuery, earlier_turn
from shotpick.choosing.sources import Choice, Choosing, EpisodeSource, Shot, Wanted
from shotpick.conversations.asking import Ask
from shotpick.conversations.reading import kept_references
from shotpick.prompts.tokens import estimate_tokens
from shotpick.runtime.arrays import Mask
from shotpick.schema.request import Request

CONVERSATION_TOKENS = 1500
"""Without `max_demo_tokens`, later turns get examples only within this total. So do episodes."""


_TAG_TOKENS = 25  # For the tags around an example, and again for those around a turn's.


def by_turn(choice: Choice, request: Request, last: EmbeddedQuery, allowed: Mask) -> Choosing:
    """Give examples to the turn that asks for the task, and to later turns on a new topic.

    What a turn gets depends only on the messages up to it. All turns share the request's limits.
    """
    source, settled = choice.source, request.settled_turns()
    kept = source.rows_noted(kept_references(request.messages or [])).tolist()
    served, kept_tokens = list[EmbeddedQuery](), 0
    for ask in request.asks or [Ask(-1, last.text)]:
        limits = _what_is_left(choice, request, kept_tokens, first=not served)
        if served and not (ask.held or ask.place in settled or _has_room(limits)):
            continue
        turn = ask.place if request.asks else None
        query = last if turn is None else earlier_turn(source.model, request, ask.text)
        before, shown = len(choice.shots), [*kept, *choice.rows]
        if ask.held:
            kept_tokens += estimate_tokens(ask.held)
        elif ask.place in settled:
            recall(choice, ask.place, settled[ask.place], allowed)
        elif _wants_examples(choice, request, ask, query, served):
            fresh = allowed.copy()
            fresh[shown] = False
            state = yield Wanted(source, query, request.model_copy(update=limits), fresh, shown)
            choice.take(state, turn)
            if len(request.asks) < 2 and not source.model.template.is_agent:
                choice.belief = state.belief
        if ask.held or len(choice.shots) > before:
            served.append(query)


def recall(choice: Choice, turn: int, ids: Sequence[str], allowed: Mask) -> None:
    """Give a turn the examples that it got before, as far as they may still be shown."""
    source = choice.source
    for name in ids:
        for row in source.pool.rows_of([name]).tolist():
            if allowed[row]:
                choice.shots.append(Shot(row, 0.0, turn, pinned=row in source.pinned))


def _wants_examples(
    choice: Choice, request: Request, ask: Ask, query: EmbeddedQuery, served: list[EmbeddedQuery]
) -> bool:
    source = choice.source
    if served:
        return not ask.is_small_talk and source.is_new_topic(query, served)
    if isinstance(source, EpisodeSource):
        if request.min_shots > 1 or (not ask.is_small_talk and source.resembles(query)):
            return True
        choice.stop_reason = "eos" if len(source.pool) else "pool_exhausted"
        return False
    if request.must_resemble() and not source.resembles(query):
        return False
    return not (source.model.template.chat and ask.is_small_talk and request.placement != "turns")


def _has_room(limits: dict[str, int]) -> bool:
    """Tell whether a later turn could still get an example."""
    return limits.get("max_shots") != 0 and limits["max_demo_tokens"] > 2 * _TAG_TOKENS


def _what_is_left(
    choice: Choice, request: Request, kept_tokens: int, *, first: bool
) -> dict[str, int]:
    """Work out a turn's limits, after the earlier turns have had their share."""
    limits, budget = {} if first else {"min_shots": 0}, request.max_demo_tokens
    if budget is None and (isinstance(choice.source, EpisodeSource) or not first):
        budget = CONVERSATION_TOKENS
    if budget is not None:
        tags = _TAG_TOKENS * len({shot.turn for shot in choice.shots}) + _TAG_TOKENS * len(
            choice.shots
        )
        limits["max_demo_tokens"] = max(0, budget - choice.tokens - kept_tokens - tags)
    if request.max_shots is not None:
        limits["max_shots"] = max(0, request.max_shots - sum(not s.pinned for s in choice.shots))
    return limits
