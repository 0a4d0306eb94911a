"""Tenants' conversations on two replicas, through edits, restarts, failures and Redis outages."""

import copy
import json
import random
import re
from contextlib import contextmanager

import pytest

from shotpick import Selector, Template, build_index
from shotpick.conversations.anthropic import tools_for_anthropic
from shotpick.conversations.reading import BLOCK
from shotpick.conversations.responses import tool_for_responses
from shotpick.conversations.turns import text_of
from support import conversations
from support.redis_server import DURABLE, RedisServer
from support.rows import TOPICS, topic_rows
from support.servers import ADMIN_KEY, client_of, wait_for
from support.upstream import Upstream

TENANTS = ("north", "south")
APIS = {
    "/v1/chat/completions": ("messages", conversations.openai, list),
    "/v1/messages": ("messages", conversations.anthropic, tools_for_anthropic),
    "/v1/responses": ("input", conversations.responses, lambda t: [*map(tool_for_responses, t)]),
}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": {}}} for name in TOPICS]


def example(number, text, tool):
    """An episode's argument says whose it is, and which."""
    tenant = TENANTS[number % 2]
    call = {"name": tool, "arguments": {"mark": f"{tenant} {number}"}}
    return {"id": str(number), "input": text, "output": call, "metadata": {"tenant": tenant}}


class Conversation:
    def __init__(self, rng):
        self.tenant, self.path = rng.choice(TENANTS), rng.choice([*APIS])
        field, write, tools = APIS[self.path]
        topics = rng.sample([*TOPICS], 2)
        talk = [("Hi", [], "Hello.")] * rng.randrange(2)
        talk += [(" ".join(TOPICS[t].split()[:3]), [(t, {}, "ok")], "Done.") for t in topics]
        self.messages, self.field, self.tools = write(talk), field, tools(TOOLS)
        asking = ("user", "tool", "function_call_output")
        self.ends = [
            i for i, m in enumerate(self.messages, 1) if m.get("role", m.get("type")) in asking
        ]
        self.before, self.excused = None, False


def without_blocks(sent):
    """Take the additions out again. They may only open a user's turn that holds no result."""
    plain = copy.deepcopy(sent)
    for turn in plain:
        if (
            turn.get("role") == "user"
            and "tool_result" not in str(turn)
            and BLOCK.match(text_of(turn))
        ):
            holder, key = (
                (turn, "content")
                if isinstance(turn["content"], str)
                else (turn["content"][0], "text")
            )
            holder[key] = BLOCK.sub("", holder[key]).removeprefix("\n\n")
    return plain


def marks_in(sent):
    return re.findall(r"(north|south) (\d+)", json.dumps(sent))


@contextmanager
def failing(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Selector, "run", lambda *_: 1 / 0)
        yield


@pytest.mark.parametrize("seed", range(2))
def test_no_caller_gets_another_s_or_a_removed_example_and_prefixes_stay(
    serve_here, encoder, tmp_path, monkeypatch, seed
):
    rng, rows = random.Random(seed), topic_rows(60)
    log = [example(n, row.input, row.output) for n, row in enumerate(rows)]
    template = Template(chat=True, tools=TOOLS, values="kept")
    build_index(log, tmp_path / "agent", encoder=str(encoder), template=template)
    with Upstream() as upstream, RedisServer(tmp_path, DURABLE) as redis:

        def start():
            settings = {"upstream": upstream.url, "redis_url": redis.url, "select_timeout": 30}
            settings |= {"admin_key": ADMIN_KEY, "state_dir": tmp_path / "state"}
            return serve_here(bundles={"agent": tmp_path / "agent"}, **settings)

        def settle(revision):
            for http in replicas:
                wait_for(lambda http=http: client_of(http).describe()["pool_revision"] >= revision)

        def step(talk, http):
            own = talk.messages[: talk.ends.pop(0)]
            headers = {"X-Shotpick-Filter": json.dumps({"tenant": talk.tenant})}
            body = {"model": "m", talk.field: own, "tools": talk.tools}
            assert http.post(talk.path, json=body, headers=headers).is_success
            sent = upstream.heard[-1].body[talk.field]
            assert upstream.heard[-1].body | {talk.field: without_blocks(sent)} == body
            assert all(t == talk.tenant and n not in removed for t, n in marks_in(sent))
            if (
                talk.before
                and not talk.excused
                and not removed & {n for _, n in marks_in(talk.before)}
            ):
                assert sent[: len(talk.before)] == talk.before
                kept.append(bool(marks_in(talk.before)))
            talk.before = sent

        replicas, going, removed, kept, revision = [start(), start()], [], set(), [], 0
        for number in range(100, 260):
            going = [talk for talk in going if talk.ends]
            going += [Conversation(rng) for _ in range(5 - len(going))]
            talk, http, draw = rng.choice(going), rng.choice(replicas), rng.random()
            shown = [n for one in going for _, n in marks_in(one.before) if n not in removed]
            if draw < 0.05 and shown:
                removed.add(name := rng.choice(shown))
                client_of(http).remove(name)
                settle(revision := revision + 1)
                for other in going:  # An equal opening then chooses afresh, for all that share it.
                    other.excused |= name in {n for _, n in marks_in(other.before)}
            elif draw < 0.15:
                topic = rng.choice([*TOPICS])
                client_of(http).add([example(number, " ".join(TOPICS[topic].split()[:3]), topic)])
                settle(revision := revision + 1)
            elif draw < 0.18:
                replicas.pop(0).stop()
                replicas.append(start())
            elif draw < 0.24:
                with failing(monkeypatch):
                    step(talk, http)
            elif number >= 240:
                with redis.frozen():  # The one replica's own memory then keeps the prefix.
                    own = Conversation(rng)
                    while own.ends:
                        step(own, http)
                break
            else:
                step(talk, http)
        for http in replicas:
            http.stop()
    assert sum(kept) > 30
