"""Pointing out what was probably a mistake in a request."""

import json
from typing import Any

from shotpick.conversations.placing import can_be_followed
from shotpick.pool import Pool
from shotpick.prompts.template import Template
from shotpick.schema.request import Request

_MOST_KEYS = 10


def request_warnings(
    request: Request, pool: Pool, template: Template, *, picked: bool, pinned: bool
) -> list[str]:
    """List what a request asked for in vain.

    Args:
        request: What was asked.
        pool: What it selected from.
        template: The bundle's, which names the fields of an input.
        picked: Whether any example was picked for it.
        pinned: Whether the bundle has pinned examples.
    """
    wanted, found = request.filter or {}, list[str]()
    if wanted or request.prefer:  # A key with one value has matched, if anything was picked.
        doubtful = {k: v for k, v in wanted.items() if not picked or isinstance(v, list)}
        found = _unmatched(doubtful, pool) + _unmatched(request.prefer or {}, pool)
    if wanted and not (picked or found or pool.matching(wanted).any()):
        found.append("no example matches all the keys of the filter at once")
    if isinstance(request.query, dict) and template.fields:
        unknown = [name[:200] for name in request.query if name not in template.fields]
        found += [
            f"the query's field {name!r} is not used; the fields are {list(template.fields)}"
            for name in unknown[:_MOST_KEYS]
        ]
    if request.cache and not pinned:
        found.append("cache has no effect, since this bundle was built without --pinned")
    if request.messages and request.choices and request.format != "text":
        found.append("choices are not shown, since messages are returned unchanged")
    if request.placement == "note" and request.messages and not can_be_followed(request.messages):
        found.append("no note was added, since the messages end in no user's turn or tool's result")
    return found


def _unmatched(wanted: dict[str, Any], pool: Pool) -> list[str]:
    """Name each key, and each value of a key, that no example has."""
    found = []
    for key, given in list(wanted.items())[:_MOST_KEYS]:
        values = given[:_MOST_KEYS] if isinstance(given, list) else [given]
        if not (lacking := [one for one in values if not pool.matching({key: one}).any()]):
            continue
        if key in (known := pool.metadata_values()):
            shown = lacking[0] if len(lacking) == 1 else lacking
            value, others = (json.dumps(v, ensure_ascii=False) for v in (shown, known[key]))
            found.append(f"no example has {value[:200]} as {key!r}; its values include {others}")
        else:
            keys = sorted(known)[:50]
            found.append(f"no example has the metadata key {key[:200]!r}; the keys are {keys}")
    return found
