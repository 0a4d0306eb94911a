"""What the gateway adds to a conversation, and what it leaves alone."""

import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import openai
import pytest

from shotpick import Selector, Template, build_index
from shotpick.conversations.reading import BLOCK_OPENS
from shotpick.conversations.responses import tool_for_responses
from shotpick.encoders.remembering import Remembering
from shotpick_service.gateway.replies import ReplyReader
from shotpick_service.outcomes.spending import dollars
from shotpick_training.llm.responses import as_completion
from support.rows import CASES, topic_rows
from support.servers import ADMIN_KEY, client_of, wait_for
from support.shop import conversation, shop_log
from support.upstream import Upstream, usual

CHAT, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/messages", "/v1/responses"
REPLY = {"role": "assistant", "content": "x"}


def user(text):
    return {"role": "user", "content": text}


@pytest.fixture
def upstream():
    with Upstream() as mock:
        yield mock


@pytest.fixture
def gateway(serve_here, upstream, tmp_path):
    """Starts a gateway, and gives a function that posts a call and returns what was forwarded."""

    def start(bundle=None, **settings):
        usual = {"state_dir": tmp_path / "state", "select_timeout": 30, "admin_key": ADMIN_KEY}
        named = {"bundles": {"b": bundle}} if bundle else {}
        http = serve_here(**{"upstream": upstream.url, **usual, **named, **settings})

        def send(body, path=CHAT, **options):
            headers = {f"X-Shotpick-{k.replace('_', '-')}": v for k, v in options.items()}
            body = {"messages": body} if isinstance(body, list) else body
            send.told = http.post(path, json={"model": "m"} | body, headers=headers).headers
            return upstream.heard[-1].body

        send.http = http
        return send

    return start


@pytest.fixture(scope="module")
def shop(tmp_path_factory, encoder):
    build_index(shop_log(), out := tmp_path_factory.mktemp("shop") / "shop", encoder=str(encoder))
    return out


@pytest.fixture(scope="module")
def tools(shop):
    return [*Selector.load(shop).manifest.template.tools]


@pytest.mark.parametrize("placement", ["inline", "turns", "note"])
def test_tenants_that_open_alike_get_only_their_own_examples(gateway, make_bundle, placement):
    rows = [{"input": "Hi", "output": f"for {t}", "metadata": {"t": t}} for t in ("north", "south")]
    send = gateway(make_bundle(rows), every_call=True)
    for talk in ([user("Hi")], [user("Hi"), REPLY, user("and now?")]):
        for own, other in itertools.permutations(["north", "south"]):
            sent = str(send(talk, filter=json.dumps({"t": own}), placement=placement))
            assert (f"for {own}" in sent, f"for {other}" in sent) == (True, False)


def test_a_removed_example_is_never_sent_again(gateway, shop, tools):
    send, talk = gateway(shop), conversation(100)
    first = send({"messages": talk[:1], "tools": tools})["messages"][0]["content"]
    reference = first.partition("<example ")[2][:15]
    client = client_of(send.http)
    client.remove(client.select(talk[:1]).demonstrations[0].id)
    for end in (3, 1, 3):
        assert (
            reference
            not in send({"messages": talk[:end], "tools": tools})["messages"][0]["content"]
        )


def test_a_failure_in_mid_conversation_keeps_the_prefix(gateway, shop, tools, monkeypatch):
    send, talk = gateway(shop, redis_url="redis://127.0.0.1:1/0"), conversation(100)
    first = send({"messages": talk[:1], "tools": tools})["messages"]
    assert BLOCK_OPENS in first[0]["content"]
    monkeypatch.setattr(Selector, "run", lambda *_: 1 / 0)
    assert send({"messages": talk[:3], "tools": tools})["messages"] == [*first, *talk[1:3]]
    assert (send.told["x-shotpick-status"], "127.0" in str(send.told)) == ("failed", False)


def test_a_turn_that_got_nothing_through_a_failure_gets_nothing_later(gateway, shop, tools, valve):
    send, talk = gateway(shop, select_timeout=0.3), conversation(100)
    valve.close()
    assert send({"messages": talk[:1], "tools": tools})["messages"] == talk[:1]
    valve.open()
    assert send({"messages": talk[:3], "tools": tools})["messages"] == talk[:3]


def test_a_restart_works_the_same_examples_out_again(gateway, shop, tools):
    talk = conversation(100)
    first = gateway(shop)({"messages": talk[:1], "tools": tools})["messages"]
    assert gateway(shop)({"messages": talk[:5], "tools": tools})["messages"] == first + talk[1:5]


def test_turns_stay_at_a_second_user_turn_and_a_new_topic_gets_its_own(gateway):
    send, talk = gateway(), [user("dog cat horse"), REPLY, user("hammer saw drill")]
    first, later = (send(talk[:end])["messages"] for end in (1, 3))
    assert later[: len(first)] == first
    assert ("animal" in str(first), "tool" in str(first)) == (True, False)
    assert "assistant: tool" in later[-1]["content"]


def test_a_cut_list_of_tools_stays_and_keeps_those_that_are_called(gateway, shop, tools):
    words = ["violin", "tiger", "paris", "lemon"]
    offered = [
        {"type": "function", "function": {"name": w, "description": w}} for w in words
    ] + tools
    send, talk = gateway(shop), [*conversation(100), user("tiger tiger")]
    lists = [
        send({"messages": talk[:end], "tools": offered}, max_tools="2")["tools"]
        for end in (1, 3, 7)
    ]
    assert lists == [tools] * 3
    assert send({"messages": talk, "tools": offered}, max_tools="1")["tools"] == tools


def test_one_budget_covers_a_long_conversation(gateway):
    send, talk = gateway(), []
    for row in topic_rows(80, seed=3):
        talk += [user(row.input), REPLY]
    for limit, options in {1500: {}, 60: {"max_demo_tokens": "60"}}.items():
        added = len(str(send(talk[:-1], **options)["messages"])) - len(str(talk[:-1]))
        assert 0 < added < 6 * limit


OPEN_SEARCH = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}


@pytest.mark.parametrize(
    "end",
    [
        json.loads((CASES / "prefill/request.json").read_text())["messages"][-1],
        {"role": "system", "content": "Be brief now."},
        {"role": "assistant", "content": [OPEN_SEARCH]},
    ],
)
@pytest.mark.parametrize("placement", ["inline", "note", "turns"])
def test_the_end_of_a_conversation_stays_as_it_was(
    gateway, make_bundle, encoder, tmp_path, end, placement
):
    build_index(CASES / "prefill/pool.jsonl", tmp_path / "weather", encoder=str(encoder))
    body = {"messages": [user("Will it rain in Tartu?"), end], "tools": [{"name": "forecast"}]}
    sent = gateway(tmp_path / "weather")(body, MESSAGES, placement=placement)["messages"]
    assert ("forecast" in str(sent), sent[-1]) == (True, end)
    assert (
        Selector.load(tmp_path / "weather").select(body["messages"], placement="note").messages
        == body["messages"]
    )


def test_cache_marks_stay_within_the_rules(gateway, encoder, tmp_path):
    build_index(
        CASES / "cache-marks/pool.jsonl", out := tmp_path / "b", encoder=str(encoder), pinned=2
    )
    send = gateway(out, every_call=True)
    for body in json.loads((CASES / "cache-marks/requests.json").read_text()).values():
        sent = send(body, MESSAGES, cache="true")
        assert len(sent["messages"]) > len(body["messages"])
        assert str(sent).count("cache_control") == str(body).count("cache_control")
    assert (
        str(send([user("My rug never arrived")], MESSAGES, cache="true")).count("cache_control")
        == 1
    )


@pytest.mark.parametrize("mark", ["cache_control", "prompt_cache_breakpoint"])
def test_a_mark_that_moves_changes_no_text(gateway, shop, tools, mark):
    send, (asked, *rest) = gateway(shop), conversation(100)[:3]
    marked = user([{"type": "text", "text": asked["content"], mark: {"type": "ephemeral"}}])
    (part,) = send({"messages": [marked], "tools": tools})["messages"][0]["content"]
    client_of(send.http).add(
        [{"input": asked["content"], "output": {"name": "refund", "arguments": {}}}]
    )
    assert send({"messages": [asked, *rest], "tools": tools})["messages"][0] == user(part["text"])


def test_picks_follow_the_user_s_words_and_not_a_harness_s_block(gateway, encoder, tmp_path):
    build_index(CASES / "reminder/pool.jsonl", tmp_path / "b", encoder=str(encoder))
    send, block = gateway(tmp_path / "b"), (CASES / "reminder/reminder.txt").read_text()
    for asked, label in {
        "I was charged twice": "billing",
        "My rug never arrived": "delivery",
    }.items():
        parts = [{"type": "text", "text": text} for text in (block, asked)]
        for content in (f"{block}\n{asked}", parts):
            *shown, own = send([user(content)], MESSAGES, selector="b")["messages"]
            assert ({turn["content"] for turn in shown[1::2]}, own) == ({label}, user(content))


def test_tools_in_newer_forms_are_understood_or_passed_over(gateway, shop, tools):
    send, asked = gateway(shop), conversation(100)[0]
    own, long = [*map(tool_for_responses, tools)], {"type": "function", "name": "x" * 100}
    grouped = {"type": "namespace", "name": "shop", "tools": own}
    brought = {"type": "additional_tools", "role": "developer", "tools": own}
    unknown = [{"type": "tool_search_output", "tools": []}, {"type": "new_item", "id": "n"}]
    for body in (
        {"input": [asked], "tools": [grouped]},
        {"input": [brought, asked]},
        {"input": [asked, *unknown], "tools": [*own, long, {"type": "function", "name": "a.b"}]},
    ):
        sent = send(body, RESPONSES)
        assert "calls: find_order" in str(sent)
        assert (sent.get("tools"), len(sent["input"])) == (body.get("tools"), len(body["input"]))


def test_a_call_of_another_task_passes_untouched_with_a_reason(gateway, shop, make_bundle):
    summary = [{"role": "system", "content": "Summarise this ticket"}, user("dog cat horse red")]
    table = gateway(skip_llm_above=0.5)
    for send, talk in (
        (table, summary),
        (table, [user("quantum physics")]),
        (gateway(shop), conversation(1)[:1]),
    ):
        assert send(talk)["messages"] == talk
        assert (
            send.told["x-shotpick-status"],
            "X-Shotpick-Selector" in send.told["x-shotpick-reason"],
        ) == ("passed", True)
    instructed = gateway(make_bundle(topic_rows(60), template=Template(instruction="Name it.")))
    assert (
        len(instructed([{"role": "system", "content": "Name it."}, summary[1]])["messages"]) == 10
    )


def test_the_routes_of_the_sdks_pass(gateway, upstream):
    http, upstream.answer = gateway().http, lambda heard: (200, {}, [b"{}"])
    paths = "responses/resp_1 models/gpt-4.1 files conversations/c/items".split()  # noqa: SIM905
    asked = [("GET", path) for path in paths] + [("DELETE", "responses/resp_1")]
    asked += [
        ("POST", p)
        for p in ("responses/r/cancel", "responses/compact", "conversations", "moderations")
    ]
    for method, path in asked:
        assert http.request(method, f"/v1/{path}", content=b"{}" * (method == "POST")).is_success
    assert [heard.path for heard in upstream.heard] == [f"/v1/{path}" for _, path in asked]
    assert http.get("/v1/models/%2E%2E/%2E%2E/admin").status_code == 404
    upstream.answer = usual
    azure = openai.AzureOpenAI(azure_endpoint=str(http.base_url), api_key="k", api_version="1")
    azure.chat.completions.create(model="mine", messages=[user("dog cat horse")])
    assert upstream.heard[-1].path == "/openai/deployments/mine/chat/completions?api-version=1"
    assert len(upstream.heard[-1].body["messages"]) == 9


def said(text, **more):
    return {"type": "message", "content": [{"type": "output_text", "text": text}], **more}


COMMENTED = {"output": [said("Let me classify this.", phase="commentary"), said("billing")]}
CUSTOM = {"tool_calls": [{"type": "custom", "custom": {"name": "sql", "input": "SELECT 1"}}]}


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        (COMMENTED, "billing"),
        ({"content": [{"type": "text", "text": "bil"}], "stop_reason": "pause_turn"}, None),
        ({"content": [{"text": "bil"}], "stop_reason": "model_context_window_exceeded"}, None),
        ({"choices": [{"message": CUSTOM}]}, None),
        ({"content": [{"type": "text", "text": "\ud83d"}], "stop_reason": "end_turn"}, None),
    ],
)
def test_a_reply_gives_its_answer_or_none(reply, answer):
    (reader := ReplyReader(streamed=False)).feed(json.dumps(reply).encode())
    assert reader.result()[0] == answer


def test_training_reads_past_commentary_too():
    assert as_completion(COMMENTED)["choices"][0]["message"]["content"] == "billing"


def test_writing_to_the_cache_has_its_price():
    usage = {"input_tokens": 0, "cache_creation_input_tokens": 1_000_000, "output_tokens": 0}
    (reader := ReplyReader(streamed=False)).feed(json.dumps({"usage": usage}).encode())
    tokens = reader.result()[1].model_dump()
    assert (dollars(tokens, "4,20"), dollars(tokens, "4,20,0.4,8")) == (5, 8)


def test_a_body_s_room_is_freed_once_it_is_sent(gateway, upstream):
    released = threading.Event()
    upstream.answer = lambda heard: released.wait(60) and usual(heard)
    http = gateway(max_inflight_bytes=300_000, every_call=True).http
    body = {"model": "m", "messages": [user("dog cat")], "padding": "x" * 195_000}
    with ThreadPoolExecutor(4) as callers:
        replies = []
        for count in range(1, 5):
            replies.append(callers.submit(http.post, CHAT, json=body))
            wait_for(lambda count=count: len(upstream.heard) == count)
        released.set()
        assert {reply.result().headers["x-shotpick-status"] for reply in replies} == {"selected"}


def test_a_stream_that_never_pauses_ends_when_its_caller_leaves(gateway, upstream):
    upstream.answer = lambda heard: (200, {}, itertools.repeat(b"data: more\n\n" * 500, 10**7))
    with gateway().http.stream("POST", CHAT, json={"messages": [user("dog")]}) as reply:
        assert next(reply.iter_lines()) == "data: more"
    assert upstream.left.wait(30)


def test_embedding_one_caller_s_new_tools_delays_no_other(gateway, monkeypatch):
    began, released, embed = threading.Event(), threading.Event(), Remembering.vectors

    def slowly(self, texts):
        if len(texts) > 100:
            began.set()
            released.wait(60)
        return embed(self, texts)

    monkeypatch.setattr(Remembering, "vectors", slowly)
    http, many = gateway().http, [{"name": f"t{n}"} for n in range(400)]
    with ThreadPoolExecutor(1) as callers:
        slow = callers.submit(partial(client_of(http, "acme").select, "dog", tools=many))
        assert began.wait(60)
        assert client_of(http, timeout=20).select("cat").demonstrations
        released.set()
        assert len(slow.result().tools) == 128
