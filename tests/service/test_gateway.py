"""The gateway, between the providers' own SDKs and an upstream on loopback."""

import asyncio
import itertools
import json
import time
from functools import partial

import anthropic
import httpx
import openai
import pytest

from shotpick import Selector, build_index
from shotpick.conversations.anthropic import tools_for_anthropic
from shotpick.conversations.reading import BLOCK_OPENS
from shotpick.conversations.responses import tool_for_responses
from support.node import calls_from_node
from support.redis_server import RedisServer
from support.servers import ADMIN, ADMIN_KEY, client_of, metric
from support.shop import shop_log
from support.upstream import CALLS, Upstream

CHAT, KEY, SAID = "/v1/chat/completions", "provider-key", "It is done."
QUESTION = "I want my 25 euros back for ref_1. Call me on line_1."
NAMED = {"X-Shotpick-Selector": "topics"}
APIS = ("chat", "responses", "anthropic")


def asking(text="dog cat", **fields):
    return {"model": "m", "messages": [{"role": "user", "content": text}], **fields}


@pytest.fixture
def upstream():
    with Upstream() as mock:
        yield mock


@pytest.fixture
def gateway(serve_here, upstream, tmp_path):
    return partial(
        serve_here,
        upstream=upstream.url,
        state_dir=tmp_path / "state",
        select_timeout=30,
        every_call=True,
    )


@pytest.fixture(scope="module")
def shop(tmp_path_factory, encoder):
    build_index(shop_log(), out := tmp_path_factory.mktemp("shop") / "shop", encoder=str(encoder))
    return {"shop": out}


@pytest.fixture(scope="module")
def tools(shop):
    return [*Selector.load(shop["shop"]).manifest.template.tools]


def step(api, http, messages, stream, tools=(), headers=None):
    """Make one call by an SDK. Return the text, and what a tool loop would append."""
    url, options = str(http.base_url).rstrip("/"), {"api_key": KEY, "max_retries": 0}
    options["default_headers"] = headers
    if api == "anthropic":
        client = anthropic.Anthropic(base_url=url, **options).messages
        asked = {"model": "m", "max_tokens": 9, "system": "Be brief.", "messages": messages}
        asked |= {"tools": tools_for_anthropic(tools)} if tools else {}
        if stream:
            with client.stream(**asked) as events:
                (block,) = events.get_final_message().content
        else:
            (block,) = client.create(**asked).content
        if block.type == "text":
            return block.text, []
        use = {"type": "tool_use", "id": block.id, "name": block.name, "input": block.input}
        result = {"type": "tool_result", "tool_use_id": block.id, "content": "done"}
        return None, [
            {"role": "assistant", "content": [use]},
            {"role": "user", "content": [result]},
        ]
    client = openai.OpenAI(base_url=f"{url}/v1", **options)
    if api == "responses":
        asked = {"tools": [*map(tool_for_responses, tools)]} if tools else {}
        reply = client.responses.create(model="m", input=messages, stream=stream, **asked)
        reply = [*reply][-1].response if stream else reply
        if (item := reply.output[0]).type == "message":
            return reply.output_text, []
        return None, [
            item,
            {"type": "function_call_output", "call_id": item.call_id, "output": "done"},
        ]
    asked = {"model": "m", "messages": messages} | ({"tools": tools} if tools else {})
    if stream:
        with client.chat.completions.stream(**asked) as events:
            said = events.get_final_completion().choices[0].message
    else:
        said = client.chat.completions.create(**asked).choices[0].message
    results = [
        {"role": "tool", "tool_call_id": c.id, "content": "done"} for c in said.tool_calls or ()
    ]
    return said.content, [said, *results] if results else []


def sent(heard):
    return heard.body.get("messages") or heard.body["input"]


@pytest.mark.parametrize("api", APIS)
def test_each_sdk_gets_examples_and_its_reply_plain_and_streamed(gateway, upstream, api):
    http, own = gateway(), [{"role": "user", "content": "dog cat"}]
    for stream in (False, True):
        assert step(api, http, own, stream)[0] == SAID
        *shown, last = sent(upstream.heard[-1])
        assert last == own[0]
        assert [turn["content"] for turn in shown[1::2]] == ["animal"] * 4
        assert KEY in str(upstream.heard[-1].headers)
    assert api != "anthropic" or upstream.heard[-1].body["system"] == "Be brief."


@pytest.mark.parametrize("api", APIS)
def test_a_tool_loop_gets_episodes_once_and_keeps_its_prefix_across_replicas_and_edits(
    gateway, upstream, shop, tools, tmp_path, api
):
    with RedisServer(tmp_path) as redis:
        replicas = [gateway(bundles=shop, redis_url=redis.url, admin_key=ADMIN_KEY) for _ in "ab"]
        for stream in (False, True):
            asked = f"{QUESTION} {stream}"
            messages, upstream.heard = [{"role": "user", "content": asked}], []
            for http in itertools.cycle(replicas):
                text, more = step(api, http, messages, stream, tools)
                if not more:
                    break
                messages += more
                nearer = {"name": "refund", "arguments": {"amount": len(messages)}}
                client_of(http).add([{"input": asked, "output": nearer}])
            steps = [*map(sent, upstream.heard)]
            assert (text, len(steps)) == (SAID, 3)
            assert [json.dumps(one).count(BLOCK_OPENS) for one in steps] == [1, 1, 1]
            assert steps[0][0]["content"].endswith(f"\n\n{asked}")
            assert all(later[: len(one)] == one for one, later in itertools.pairwise(steps))
        for http in replicas:
            http.stop()


def test_the_agents_sdk_runs_a_tool_loop_with_only_its_base_url_changed(gateway, upstream, shop):
    import agents

    @agents.function_tool
    def find_order(ref: str) -> str:
        return "done"

    @agents.function_tool
    def refund(to: str, amount: int) -> str:
        return "done"

    client = openai.AsyncOpenAI(base_url=f"{gateway(bundles=shop).base_url}/v1", api_key=KEY)
    model = agents.OpenAIResponsesModel("m", client)
    agent = agents.Agent("shop", instructions="Be brief.", tools=[find_order, refund], model=model)
    untraced = agents.RunConfig(tracing_disabled=True)
    assert asyncio.run(agents.Runner.run(agent, QUESTION, run_config=untraced)).final_output == SAID
    steps = [*map(sent, upstream.heard)]
    assert [json.dumps(one).count("calls: find_order") for one in steps] == [1, 1, 1]
    assert all(later[: len(one)] == one for one, later in itertools.pairwise(steps))


def test_the_sdk_for_node_works_too(gateway, upstream, shop, tools, tmp_path):
    seen = calls_from_node(
        tmp_path / "node", f"{gateway(bundles=shop).base_url}/v1", QUESTION, tools
    )
    assert seen == {
        "status": "selected",
        **dict.fromkeys(("plain", "streamed", "last"), SAID),
        "called": [name for name, _ in CALLS],
    }
    assert json.dumps(upstream.heard[-1].body).count(BLOCK_OPENS) == 1


def test_only_the_examples_change_on_the_way_there_and_nothing_on_the_way_back(gateway, upstream):
    headers = {"Content-Type": "text/plain", "Retry-After": "7", "X-RateLimit-Remaining": "0"}
    headers |= {"X-Request-Id": "theirs", "Set-Cookie": "who=first", "X-Shotpick-Status": "forged"}
    upstream.answer = lambda heard: (429, headers, [b"slow ", b"down"])
    http, body = gateway(api_key="read"), asking(seed=2**70, new={"é": [1.5, None]})
    own = {"X-Shotpick-Key": "read", "Authorization": f"Bearer {KEY}", "OpenAI-Beta": "x"}
    reply = http.post(
        f"{CHAT}?api-version=1", json=body, headers=own | {"X-Shotpick-Max-Shots": "1"}
    )
    assert (reply.status_code, reply.text) == (429, "slow down")
    assert all(reply.headers[name] == headers[name] for name in [*headers][:5])
    assert (reply.headers["x-shotpick-status"], reply.headers["x-shotpick-shots"]) == (
        "selected",
        "1",
    )
    (heard,) = upstream.heard
    assert (heard.path, heard.body | {"messages": body["messages"]}) == (
        f"{CHAT}?api-version=1",
        body,
    )
    assert (heard.headers["authorization"], heard.headers["openai-beta"]) == (f"Bearer {KEY}", "x")
    assert not [name for name in heard.headers if "shotpick" in name]
    http.cookies.clear()
    http.post(CHAT, json=body, headers=own)
    assert "cookie" not in upstream.heard[1].headers


def test_no_caller_reaches_the_upstream_without_the_key_or_beyond_its_routes(gateway, upstream):
    upstream.answer = lambda heard: (307, {"Location": f"{upstream.url}/v1/elsewhere"}, [])
    http, key = gateway(api_key="read"), {"X-Shotpick-Key": "read"}
    refused = http.post(CHAT, json=asking(), headers={"Authorization": "Bearer read"})
    assert (refused.status_code, "X-Shotpick-Key" in refused.json()["error"]["message"]) == (
        401,
        True,
    )
    assert http.post("/v1/organization/users", json={}, headers=key).status_code == 404
    assert not upstream.heard
    assert http.get("/v1/models", headers=key).status_code == 307
    assert [heard.path for heard in upstream.heard] == ["/v1/models"]


def test_tools_are_cut_only_if_asked_and_never_the_one_insisted_on(gateway, upstream, shop, tools):
    others = [{"type": "function", "function": {"name": f"other_{n}"}} for n in range(140)]
    http, choice = gateway(bundles=shop), {"type": "function", "function": {"name": "other_77"}}
    body = asking(QUESTION, tools=[*others, *tools], tool_choice=choice)
    for headers in ({}, {"X-Shotpick-Max-Tools": "2"}):
        http.post(CHAT, json=body, headers=headers)
    assert [heard.body["tools"] for heard in upstream.heard] == [
        body["tools"],
        [others[77], *tools],
    ]


@pytest.mark.parametrize(
    ("content", "headers", "reason"),
    [
        (b"{not json", {}, "Expecting"),
        (asking(messages=[{"role": "system", "content": "Hi"}]), {}, "needs a user turn"),
        (asking(), {"X-Shotpick-Selector": "nope"}, "no selector"),
        (asking(), {"X-Shotpick-Namespace": "acme"}, "needs its own key"),
        (asking(), {"X-Shotpick-Max-Shot": "1"}, "not an option"),
        (asking(), {"X-Shotpick-Max-Shots": "999"}, "max_shots"),
        (asking("dog " * 300_000), {}, "too large"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_request_that_cannot_be_selected_for_goes_on_as_it_came(
    gateway, upstream, content, headers, reason
):
    upstream.answer = lambda heard: (200, {}, [b"fine"])
    content = content if isinstance(content, bytes) else json.dumps(content, indent=1).encode()
    reply = (http := gateway(max_body_bytes=100_000)).post(CHAT, content=content, headers=headers)
    assert (reply.text, upstream.heard[0].content) == ("fine", content)
    assert reason in reply.headers["x-shotpick-reason"]
    assert metric(http, 'shotpick_gateway_requests_total{result="failed"}') == 1


def test_a_selector_that_fails_or_hangs_costs_only_the_examples(
    gateway, upstream, valve, monkeypatch
):
    http = gateway(select_timeout=0.05)
    valve.close()
    assert http.post(CHAT, json=asking()).headers["x-shotpick-status"] == "timed_out"
    valve.open()
    patient = gateway()
    monkeypatch.setattr(Selector, "run", lambda *_: 1 / 0)
    reply = patient.post(CHAT, json=asking())
    assert (reply.status_code, reply.headers["x-shotpick-status"]) == (200, "failed")
    assert [heard.body for heard in upstream.heard] == [asking()] * 2


def test_an_upstream_that_is_down_slow_or_cut_off(gateway, upstream):
    with Upstream() as gone:
        pass
    with pytest.raises(openai.APIStatusError, match="cannot be reached") as down:
        step("chat", gateway(upstream=gone.url), asking()["messages"], False)
    http = gateway(upstream_timeout=0.3)
    upstream.answer = lambda heard: time.sleep(1) or (200, {}, [])
    with pytest.raises(anthropic.APIStatusError, match="was silent") as slow:
        step("anthropic", http, asking()["messages"], False)
    assert (down.value.status_code, slow.value.status_code) == (502, 504)
    upstream.answer = lambda heard: (200, {}, [b"data: one\n\n", None])
    with http.stream("POST", CHAT, json=asking()) as reply:
        pieces = reply.iter_bytes()
        assert next(pieces) == b"data: one\n\n"
        with pytest.raises(httpx.RemoteProtocolError):
            next(pieces)
    assert metric(http, 'shotpick_upstream_errors_total{kind="cut_off"}') == 1


def test_a_stream_arrives_as_it_is_written_and_ends_when_its_caller_leaves(gateway, upstream):
    endless = (time.sleep(0.01) or b"data: more\n\n" for _ in itertools.count())
    upstream.answer = lambda heard: (200, {}, endless)
    with gateway().stream("POST", CHAT, json=asking()) as reply:
        assert next(reply.iter_lines()) == "data: more"
    assert upstream.left.wait(30)


def test_feedback_needs_only_a_score_and_each_version_has_its_cost(
    gateway, upstream, store, shop, tools
):
    http = gateway(bundles=shop, record=True, admin_key=ADMIN_KEY, price="2,10,1", **store)
    bodies = {
        CHAT: asking(tools=tools),
        "/v1/messages": asking(tools=tools_for_anthropic(tools)),
        "/v1/responses": {"input": "dog cat", "tools": [*map(tool_for_responses, tools)]},
    }
    client = client_of(http)
    for (path, body), stream, calls in itertools.product(
        bodies.items(), (False, True), (False, True)
    ):
        body = body | {"stream": stream} | ({} if calls else {"tools": []})
        client.feedback(http.post(path, json=body).headers["x-shotpick-selection-id"], 1)
    outcomes = client.export_outcomes()
    said, call = outcomes[::2], outcomes[1::2]
    assert [outcome.answer for outcome in said] == [SAID] * 6
    assert [outcome.answer for outcome in call] == [
        {"name": "find_order", "arguments": {"ref": "<ref_1>"}}
    ] * 6
    (version,) = http.get("/selectors/shop/outcomes", headers=ADMIN).json()["versions"].values()
    tokens = {"input_tokens": 100, "cached_tokens": 40, "output_tokens": 7}
    assert (version["score"], version["cost"]) == (
        1,
        {"replies": 12, **tokens, "cache_write_tokens": 0, "usd_per_thousand": 0.23},
    )
    assert call[0].usage.model_dump() == tokens
    http.stop()


@pytest.mark.parametrize("api", APIS)
def test_a_sure_label_skips_the_llm_in_the_provider_s_shape(gateway, upstream, api):
    http = gateway(skip_llm_above=0.9)
    for stream in (False, True):
        asked = asking("dog cat horse red")["messages"]
        assert step(api, http, asked, stream, headers=NAMED)[0] == "animal"
    assert not upstream.heard
    assert (
        step(api, http, asking("quantum chromodynamics")["messages"], False, headers=NAMED)[0]
        == SAID
    )


def test_the_llm_is_skipped_only_for_a_plain_question_that_names_the_selector(gateway, upstream):
    http, plain = gateway(skip_llm_above=0.9), asking("dog cat horse red")

    def status(body, headers=NAMED):
        return http.post(CHAT, json=body, headers=headers).headers["x-shotpick-status"]

    assert http.post(CHAT, json=plain, headers=NAMED).json()["model"] == "shotpick"
    chatting = [*plain["messages"], {"role": "assistant", "content": "x"}, *plain["messages"]]
    unknown = ("web_search_options", "mcp_servers", "guided_json", "top_logprobs", "prompt", "new")
    others = [{"n": 2}, {"response_format": {"type": "json_object"}}, {"messages": chatting}]
    for more in [*others, *({name: {"a": 1}} for name in unknown), {"web_search_options": {}}]:
        assert status(plain | more) == "selected", more
    assert status(plain, {}) == "selected"
    assert (
        gateway().post(CHAT, json=plain, headers=NAMED).headers["x-shotpick-status"] == "selected"
    )

    def with_schema(*labels):
        schema = {"type": "object", "properties": {"topic": {"enum": labels}}}
        return plain | {
            "response_format": {"type": "json_schema", "json_schema": {"schema": schema}}
        }

    reply = http.post(CHAT, json=with_schema("animal", "tool"), headers=NAMED).json()
    assert reply["choices"][0]["message"]["content"] == '{"topic": "animal"}'
    assert status(with_schema("pet", "tool")) == "selected"
