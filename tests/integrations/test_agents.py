"""Tool calls and conversations, from logs to the providers' SDKs."""

import base64
import json

import anthropic
import numpy as np
import openai
import pytest
from anthropic.types import MessageParam, ToolParam
from hypothesis import given
from hypothesis import strategies as st
from openai.types.chat import ChatCompletionMessageParam, ChatCompletionToolParam
from PIL import Image

from shotpick import (
    Client,
    Columns,
    DataError,
    Example,
    RequestError,
    Selector,
    Template,
    read_examples,
)
from shotpick.conversations.turns import unanswered
from shotpick.values.images import decode
from shotpick_cli.commands.demo import TICKETS
from support.pictures import saved
from support.providers import Provider
from support.rows import CASES, ids, write_rows
from support.sdk_types import validated
from support.servers import ADMIN_KEY, WRITABLE, Server, shotpick

LAMP = {"name": "set_lamp", "arguments": {"level": 20}}
HOME, TOOLS = TICKETS.with_name("home.jsonl"), TICKETS.with_name("home_tools.json")


def user(text):
    return {"role": "user", "content": text}


def called(*ids, call=LAMP):
    function = {**call, "arguments": json.dumps(call["arguments"])}
    calls = [{"id": id, "type": "function", "function": function} for id in ids]
    results = [{"role": "tool", "tool_call_id": id, "content": "dimmed"} for id in ids]
    return [{"role": "assistant", "content": None, "tool_calls": calls}, *results]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    out = tmp_path_factory.mktemp("agents") / "home"
    done = shotpick("index", HOME, "--out", out, "--tools", TOOLS, "--pinned", 2)
    assert done.returncode == 0, done.stderr
    return out


@pytest.fixture(scope="module")
def selector(home):
    return Selector.load(home)


@pytest.mark.parametrize("name", ["text-and-call", "function-call", "tool-call"])
def test_a_logged_call_is_served_as_a_native_one(name, encoder):
    selector = Selector.from_examples(CASES / f"{name}.jsonl", encoder=encoder)
    found = selector.select("dim it", format="messages", placement="turns")
    expected = called("demo00001")
    assert found.messages == [
        user("dim the hall lamp"),
        expected[0],
        {**expected[1], "content": "OK"},
        {"role": "assistant", "content": "Done."},
        user("dim it"),
    ]
    assert found.tools[0]["function"]["parameters"]["properties"].keys() == {"level"}
    blocks = selector.select("dim it", format="anthropic", placement="turns").messages[1]["content"]
    assert blocks == [
        {"type": "tool_use", "id": "demo00001", "name": "set_lamp", "input": {"level": 20}}
    ]


USE = {"type": "tool_use", "id": "t", "name": "set_lamp", "input": {"level": 20}}
DONE = {"role": "assistant", "content": "Done."}
LOGS = {
    "openai": {
        "messages": [
            user("dim"),
            *called("x"),
            DONE,
            user("more"),
            *called("x"),
            *called("y"),
            DONE,
        ]
    },
    "anthropic": {
        "system": "Be brief",
        "messages": [
            turn
            if isinstance(turn, dict)
            else {"role": "user" if "tool_use_id" in turn[-1] else "assistant", "content": turn}
            for use, result in [
                (
                    [{"type": "thinking", "thinking": "Hm"}, USE],
                    [{"type": "tool_result", "tool_use_id": "t", "content": "dimmed"}],
                )
            ]
            for turn in [
                user("dim"),
                use,
                result,
                DONE,
                user("more"),
                use,
                result,
                use,
                result,
                DONE,
            ]
        ],
    },
    "sharegpt": {
        "conversations": [
            {
                "from": who,
                "value": json.dumps(LAMP)
                if who == "function_call"
                else {"observation": "dimmed", "gpt": "Done."}.get(who, text),
            }
            for text, calls in [("dim", 1), ("more", 2)]
            for who in ["human", *["function_call", "observation"] * calls, "gpt"]
        ]
    },
}


@pytest.mark.parametrize("kind", LOGS)
def test_each_call_of_a_log_is_taught_and_so_is_each_reply(tmp_path, kind):
    examples = read_examples(write_rows(tmp_path / "log.jsonl", [LOGS[kind]]))
    earlier = [user("dim"), *called("call_1"), DONE]
    assert [(e.input, e.output, e.history, e.steps) for e in examples] == [
        ("dim", LAMP, None, None),
        ("dim", "Done.", None, called("call_1")),
        ("more", LAMP, earlier, None),
        ("more", LAMP, earlier, called("call_2")),
        ("more", "Done.", earlier, called("call_2") + called("call_3")),
    ]


def test_each_answer_of_a_conversation_is_taught_unless_it_has_no_weight(tmp_path, caplog):
    no = {"role": "assistant", "content": "wrong", "weight": 0}
    rows = [
        {"id": "c", "messages": [user("a"), DONE, user("b"), no, user("c"), DONE]},
        {"messages": [user("d"), no]},
    ]
    examples = read_examples(
        write_rows(tmp_path / "log.jsonl", rows), columns=Columns(each_turn=True)
    )
    assert [(e.id, e.input) for e in examples] == [("c#1", "a"), ("c#2", "c")]
    assert "no turn to learn from: line 2" in caplog.text


def test_without_tools_such_outputs_stay_text(make_selector):
    found = make_selector([{"input": "dim", "output": LAMP}]).select("dim", format="messages")
    assert (found.messages[1]["content"], found.tools) == (json.dumps(LAMP), None)


TEXT = st.sampled_from(["lock the door", '{x} "é"', "and again?", " "])
EXCHANGE = st.tuples(
    TEXT, st.lists(st.sampled_from(["demo00001", "demo00003", "a.b"]), unique=True), TEXT
)


@given(
    st.lists(EXCHANGE, max_size=3, unique_by=lambda e: bool(e[1])),
    TEXT,
    st.integers(0, 8),
    st.booleans(),
    st.booleans(),
)
def test_served_messages_fit_both_sdks_and_every_call_is_answered(
    selector, exchanges, last, shots, system, cache
):
    turns = [
        turn
        for asked, calls, said in exchanges
        for turn in [
            user(asked),
            *(called(*calls) if calls else []),
            {"role": "assistant", "content": said},
        ]
    ] + [user(last)]
    opening = [{"role": "system", "content": "Be brief"}] * system
    selector = selector.edited(
        add=[Example(input="and again?", output="", history=[user("x"), *called("demo00001")])]
    )
    options = {"messages": opening + turns, "max_shots": shots, "cache": cache}

    found = selector.select(**options)
    validated(ChatCompletionMessageParam, found.messages)
    validated(ChatCompletionToolParam, found.tools)
    assert found.messages[: len(opening)] + found.messages[-len(turns) :] == opening + turns
    made = [call["id"] for turn in found.messages for call in turn.get("tool_calls", ())]
    assert (unanswered(found.messages), len(made)) == (None, len(set(made)))

    found = selector.select(**options, format="anthropic")
    validated(MessageParam, found.messages)
    validated(ToolParam, found.tools)
    assert [turn["role"] for turn in found.messages] == ["user", "assistant"] * (
        len(found.messages) // 2
    ) + ["user"]
    blocks = [
        t["content"] if isinstance(t["content"], list) else [{"type": "text", "text": t["content"]}]
        for t in found.messages
    ]
    assert all(block.get("text", "none").strip() for turn in blocks for block in turn)
    for before, after in zip([[], *blocks], [*blocks, []], strict=True):
        uses = [block["id"] for block in before if block["type"] == "tool_use"]
        assert uses == [block.get("tool_use_id") for block in after[: len(uses)]]
    assert json.dumps(blocks).count("cache_control") == cache


def test_both_sdks_send_what_a_server_selected(home, tmp_path):
    talk = [user("lock the back door"), *called("a"), user("dim the attic to 5")]
    with (
        Server(home, "--state-dir", tmp_path, env=WRITABLE) as server,
        Provider(answer=lambda body: LAMP) as mock,
    ):
        client = Client(server.url, api_key=ADMIN_KEY)
        found = client.select(messages=talk)
        reply = openai.OpenAI(base_url=mock.url, api_key="k").chat.completions.create(
            model="m", messages=found.messages, tools=found.tools, max_tokens=99
        )
        assert reply.choices[0].message.tool_calls[0].function.name == "set_lamp"
        assert client.select([*talk, reply.choices[0].message, user("thanks")]).messages[-2][
            "tool_calls"
        ]
        found = client.select(talk, format="anthropic", cache=True)
        reply = anthropic.Anthropic(
            base_url=mock.url.removesuffix("/v1"), api_key="k"
        ).messages.create(model="m", messages=found.messages, tools=found.tools, max_tokens=99)
        assert reply.content[0].input == {"level": 20}
        assert client.select(talk, format="text").prompt.endswith(
            "Input: dim the attic to 5\nOutput:"
        )

        with pytest.raises(RequestError, match="calls 'set_lamp', but the tools are"):
            client.add([{"input": "dim", "output": LAMP}])
        client.add(
            [{"input": "zebra mode", "output": {"name": "play_music", "arguments": {"genre": "z"}}}]
        )
        assert (
            client.select("zebra mode", format="messages").messages[-4]["tool_calls"][0][
                "function"
            ]["arguments"]
            == '{"genre": "z"}'
        )


@pytest.mark.parametrize(
    ("then", "tool"),
    [
        ("No, the other one", "set_lock"),
        ("and tomorrow too", "set_lock"),
        ("play some soul music", "play_music"),
    ],
)
def test_a_follow_up_keeps_the_topic_and_a_change_is_followed(selector, then, tool):
    assert (
        selector.select([user("lock the back door"), DONE, user(then)])
        .demonstrations[-1]
        .output["name"]
        == tool
    )


@pytest.mark.parametrize(
    "options",
    [
        {"messages": []},
        {"messages": [DONE]},
        {"messages": [{"content": "x"}]},
        {"messages": [user("a")], "query": "a"},
        {"messages": [user(3)]},
    ],
)
def test_bad_messages_are_refused_by_name(selector, options):
    with pytest.raises(RequestError, match=r"^messages: "):
        selector.select(**options)


def test_an_example_s_own_calls_need_their_results(selector):
    with pytest.raises(DataError, match="no result for the call 'a'"):
        selector.edited(add=[{"input": "x", "output": "y", "history": called("a")[:1]}])


def test_pinned_examples_open_every_prompt_up_to_the_cache_mark(selector):
    def prefix(query):
        found = selector.select(query, format="anthropic", cache=True)
        assert len(set(ids(found))) == 6
        assert [bool(d.pinned) for d in found.demonstrations] == [True] * 2 + [False] * 4
        return json.dumps(found.messages).partition("cache_control")[0]

    assert prefix("lock the door") == prefix(selector.pool.get(selector.manifest.pinned[0]).input)
    assert prefix("play jazz").count("tool_result") == 2
    first, second = selector.manifest.pinned
    assert ids(selector.select("x", exclude_ids=[first], max_shots=0)) == [second]


def test_max_distance_leaves_out_unrelated_examples_and_the_cap_counts_tools(selector):
    far = selector.select("Prove that there are infinitely many primes", max_distance=0.5)
    assert (ids(far), far.stop_reason, far.warnings) == (
        selector.manifest.pinned,
        "max_distance",
        None,
    )
    assert len(selector.select("lock the front door", max_distance=0.5).demonstrations) == 6
    capped = selector.select("lock the front door", max_per_output=1).demonstrations
    names = [d.output["name"] for d in capped if isinstance(d.output, dict)]
    assert len(names) == len(set(names)) > 2


def test_batch_files_carry_conversations_calls_and_tools(home, tmp_path):
    talk = [user("lock the back door"), *called("a"), user("the side one too")]
    queries = write_rows(tmp_path / "q.jsonl", [{"messages": talk}, LOGS["sharegpt"]])
    for out, options in {
        "o.jsonl": ["openai-batch", "--model", "m"],
        "o.parquet": ["messages"],
    }.items():
        done = shotpick("batch", home, queries, "--out", tmp_path / out, "--format", *options)
        assert done.returncode == 0, done.stderr
    body = json.loads((tmp_path / "o.jsonl").read_text().splitlines()[0])["body"]
    found = Selector.load(home).select(talk)
    assert body == {"model": "m", "messages": found.messages, "tools": found.tools}


def test_large_photos_are_shrunk_for_anthropic():
    noise = np.random.default_rng(0).integers(0, 255, (2000, 3000, 3), np.uint8)
    photo = Example(input="What?", output="noise", image=saved(Image.fromarray(noise), "JPEG"))
    from shotpick.conversations.anthropic import for_anthropic

    _, turns = for_anthropic(Template(images=True).turns([photo], [], bare=False)[0])
    sent = turns[0]["content"][0]["source"]["data"]
    assert decode(sent).size == (1313, 875)
    assert len(base64.b64decode(sent)) < 1_000_000
