"""Pointing out what was probably a mistake in a request."""

import json

from shotpick.conversations.placing import can_be_followed
from shotpick.pool import Pool
from shotpick.schema.request import Request

_MOST_KEYS = 10


def request_warnings(request: Request, pool: Pool, *, picked: bool, pinned: bool) -> list[str]:
    """List what a request asked for in vain.

    Args:
        request: What was asked.
        pool: What it selected from.
        picked: Whether any example was picked for it.
        pinned: Whether the bundle has pinned examples.
    """
    found = _filter_warnings(request, pool) if request.filter and not picked else []
    if request.cache and not pinned:
        found.append("cache has no effect, since this bundle was built without --pinned")
    if request.messages and request.choices and request.format != "text":
        found.append("choices are not shown, since messages are returned unchanged")
    if request.placement == "note" and request.messages and not can_be_followed(request.messages):
        found.append("no note was added, since the messages end in no user's turn or tool's result")
    return found


def _filter_warnings(request: Request, pool: Pool) -> list[str]:
    wanted = request.filter or {}
    if pool.matching(wanted).any():
        return []
    known, found = pool.metadata_values(), []
    for key in list(wanted)[:_MOST_KEYS]:
        if pool.matching({key: wanted[key]}).any():
            continue
        if key in known:
            value, values = (json.dumps(v, ensure_ascii=False) for v in (wanted[key], known[key]))
            found.append(f"no example has {value[:200]} as {key!r}; its values include {values}")
        else:
            keys = sorted(known)[:50]
            found.append(f"no example has the metadata key {key[:200]!r}; the keys are {keys}")
    return found or ["no example matches all the keys of the filter at once"]
