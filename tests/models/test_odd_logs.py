"""One odd message stops nothing, and nothing wrong is taught in silence."""

import copy
import json
import logging
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shotpick import Columns, DataError, ExampleFile, Selector, read_examples
from shotpick.labelling.queries import read_queries
from shotpick.reading.logs import find_log
from support.conversations import ROWS, openai
from support.rows import CASES, write_rows

KEPT = Columns(keep_values=True)
RAIN = {"name": "forecast", "arguments": {"city": "tartu"}}
TIMER = {"name": "timer", "arguments": {"minutes": 12}}


def pairs(path):
    return [(one.input, one.output) for one in read_examples(path, columns=KEPT)]


def talk(asked, tool="lamp", **more):
    return {"messages": openai([(asked, [(tool, {"level": 2}, "done")], "Dimmed.")]), **more}


def asked_in(folder, rows):
    return [*dict(pairs(write_rows(folder / "log.jsonl", rows)))]


@pytest.mark.parametrize(
    "name",
    [
        *("nested-reward/runs.jsonl", "nested-reward/results.json", "history-key/runs.jsonl"),
        *("vercel/model.jsonl", "vercel/ui.jsonl", "vercel/invocations.jsonl"),
        *("message-a-line/items.jsonl", "message-a-line/events.jsonl"),
    ],
)
def test_exports_are_read(name, caplog):
    assert pairs(CASES / name)[:4] == [
        ("Will it rain in Tartu?", RAIN),
        ("Will it rain in Tartu?", "It stays dry."),
        ("Set a timer for 12 minutes", TIMER),
        ("Set a timer for 12 minutes", "The timer runs."),
    ]
    if "reward" in name:
        assert len(pairs(CASES / name)) == 4
        assert re.search('since "reward" is 0 or less: (line|item) 3', caplog.text)
    assert not re.search("not read|not used", caplog.text)


def test_one_run_in_a_file_and_schemas_among_the_messages():
    assert pairs(CASES / "history-key/run.traj")[0][1] == RAIN
    file = ExampleFile(CASES / "tool-definitions/generations.jsonl", columns=KEPT)
    assert [one.output for one in file][:2] == [RAIN, TIMER]
    assert file.hints.tools[1]["function"]["description"] == "Start a timer"


def test_parquet_s_nulls_are_neither_taught_nor_served():
    table, lines = (
        ExampleFile(CASES / "parquet-nulls" / n) for n in ("pool.parquet", "rows.jsonl")
    )
    assert [one.output for one in table] == [one.output for one in lines]
    assert table.hints.tools == lines.hints.tools


def test_prodigy_s_answer_is_a_verdict(caplog):
    billing = [("I was billed twice", "BILLING"), ("My invoice is wrong", "BILLING")]
    assert pairs(CASES / "prodigy/labels.jsonl") == billing
    assert '"answer" is reject: lines 3, 4' in caplog.text
    assert pairs(CASES / "prodigy/entities.jsonl")[0][1] == [{"text": "Norvane", "type": "BRAND"}]


@pytest.mark.parametrize("name", ["intents.yml", "nlu.yml"])
def test_rasa(name):
    found = pairs(CASES / "rasa" / name)
    assert (len(found), found[2]) == (5, ("why did my gold plan cost more", "billing"))


@pytest.mark.parametrize(
    "verdict",
    [
        {"info": {"evaluation": {"isCorrect": False}}},
        {"scores": [{"name": "user_feedback", "value": 0}]},
        {"feedback_stats": {"correctness": {"n": 1, "avg": 0.0}}},
        {"metadata": {"feedback": "thumbs_down"}},
        {"reward": 1, "review": {"verdict": "Rejected"}},
        {"termination_reason": "max_steps"},
        {"status": {"code": 2}},
        {"reward": "0.0"},
    ],
    ids=json.dumps,
)
def test_a_bad_verdict_is_found_wherever_it_lies(tmp_path, caplog, verdict):
    assert asked_in(tmp_path, [talk("a"), talk("b", "bell", **verdict)]) == ["a"]
    assert re.search("left out, since .*: line 2", caplog.text)
    assert "no example calls bell" in caplog.text


@pytest.mark.parametrize(
    ("fields", "reported"),
    [
        ({"scores": [{"name": "toxicity", "value": 0}]}, "toxicity"),
        ({"rating": 1}, "rating"),
        ({"meta": {"judge_says": "meh"}}, "judge_says"),
        ({"info": {"reward": 1, "checks": [{"success": False}]}}, None),
        ({"label": "negative", "status": "open", "error": None}, None),
    ],
)
def test_what_only_looks_like_a_verdict_is_reported(tmp_path, caplog, fields, reported):
    assert asked_in(tmp_path, [talk("a", **fields)]) == ["a"]
    assert re.findall('"(\\w+)" looks like a verdict', caplog.text) == [reported] * bool(reported)


def test_what_is_said_in_a_conversation_is_no_verdict(tmp_path, caplog):
    row = {"messages": openai([("a", [("mark", {"score": 0, "correct": False}, "done")], "no")])}
    assert len(pairs(write_rows(tmp_path / "log.jsonl", [row]))) == 2
    assert not caplog.messages


def test_only_what_the_assistant_did_is_taught(tmp_path, caplog):
    call = {"id": "u1", "name": "restart_phone", "arguments": {}}
    messages = [
        {"speaker": "Customer", "text": "No signal"},
        {"speaker": "Agent", "text": "Please restart it."},
        {"role": "user", "tool_calls": [call]},
        {"role": "tool", "id": "u1", "content": "restarted"},
        {"role": "user", "content": "Done"},
        {"role": "assistant", "content": "Goo", "response_metadata": {"finish_reason": "length"}},
    ]
    path = write_rows(tmp_path / "log.jsonl", [{"dialogue": messages}])
    assert pairs(path) == [("No signal", "Please restart it.")]
    assert "calls that the assistant did not make" in caplog.text


def test_a_merged_stream_keeps_its_arguments_and_thinking_is_left_out(tmp_path):
    parts = [{"type": kind, "content": "x"} for kind in ("reasoning_content", "compaction")]
    parts.append({"type": "tool_use", "id": "t", "name": "forecast", "input": {}})
    calls = [{"name": "forecast", "args": RAIN["arguments"], "id": "t"}]
    said = {"type": "AIMessageChunk", "content": parts, "tool_calls": calls}
    row = {"messages": [{"type": "human", "content": "Rain?"}, said]}
    assert pairs(write_rows(tmp_path / "log.jsonl", [row])) == [("Rain?", RAIN)]


def test_each_cause_is_counted_and_only_a_file_with_nothing_usable_stops(tmp_path, caplog):
    odd = [talk("b", "no good"), talk("c", tools=[{"name": "a.b"}]), {"messages": []}]
    path = write_rows(tmp_path / "log.jsonl", [talk("a"), *odd])
    path.write_text(path.read_text() + '{"messages": [{"ro')
    assert [*dict(pairs(path))] == ["a"]
    assert {int(n) for n in re.findall(r"left out.*: line (\d)", caplog.text)} == {2, 3, 4, 5}
    with pytest.raises(DataError, match=r"it is a log.*'no good'; use 1 to 128.*line 1") as refusal:
        read_examples(write_rows(path, odd))
    assert str(refusal.value).count("log.jsonl") == 1
    assert [one.input for one in read_queries(path, KEPT)] == ["b", "c"]


def test_interleaved_lines_are_gathered_by_their_conversation(tmp_path):
    lines = [
        message | {"thread_id": name}
        for both in zip(talk("a")["messages"], talk("b")["messages"], strict=True)
        for name, message in zip("ab", both, strict=True)
    ]
    expected = pairs(write_rows(tmp_path / "rows.jsonl", [talk("a"), talk("b")]))
    assert pairs(write_rows(tmp_path / "lines.jsonl", lines)) == expected
    ended = {"type": "result", "thread_id": "b", "is_error": True}
    assert asked_in(tmp_path, [*lines, ended]) == ["a"]
    lists = [talk(name)["messages"] for name in "ab"]
    assert pairs(write_rows(tmp_path / "lists.jsonl", lists)) == expected


def test_of_a_trace_only_the_model_s_spans_are_taught(tmp_path, caplog):
    call = "llm.output_messages.0.message.tool_calls.0.tool_call.function."
    attributes = {
        "llm.input_messages.0.message.role": "user",
        "llm.input_messages.0.message.content": "Rain?",
        "llm.output_messages.0.message.role": "assistant",
        f"{call}name": "forecast",
        f"{call}arguments": '{"city": "tartu"}',
    }
    listed = [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]
    batch = {
        "resourceSpans": [{"scopeSpans": [{"spans": [{"spanId": "1", "attributes": listed}]}]}]
    }
    tool = {"trace_id": "t", "name": "forecast", "input": "tartu", "output": "dry"}
    for span in (batch, {"name": "chat", "attributes": attributes}):
        assert pairs(write_rows(tmp_path / "spans.jsonl", [tool, span])) == [("Rain?", RAIN)]
    assert "a span without a conversation: line 1" in caplog.text
    assert pairs(write_rows(tmp_path / "table.jsonl", [tool])) == [("tartu", "dry")]


def _messages_in(value):
    if isinstance(value, dict) and value.keys() & {"role", "from", "type"}:
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _messages_in(inner)


@pytest.mark.parametrize("source", sorted(ROWS.keys() - {"opentelemetry"}))
@settings(max_examples=12)
@given(place=st.integers(0, 3), oddity=st.sampled_from(["part", "text part", "role", "field"]))
def test_whatever_is_added_to_one_conversation_spares_the_rest_and_is_reported(
    tmp_path_factory, source, place, oddity
):
    rows = [ROWS[source]([(name, [("lamp", {"level": 2}, "done")], "Dimmed.")]) for name in "abc"]
    path = write_rows(tmp_path_factory.mktemp("odd") / "log.jsonl", rows)
    before, rows[1] = pairs(path), copy.deepcopy(rows[1])
    taught = [m for m in _messages_in(rows[1]) if m in find_log(rows[1]).messages]
    taught = [one for one in taught if one.get("type") != "reasoning"]  # It is left out whole.
    message = taught[place % len(taught)]
    message = message.get("kwargs") or message.get("data") or message
    key = next((name for name in ("parts", "value") if name in message), "content")
    if oddity == "field":
        message["novelty"] = [{"call": "x"}]
    elif oddity == "role" or "call_id" in message:
        message["role"] = "critic"
    else:
        part = {"type": "novelty"} | ({"text": "x"} if oddity == "text part" else {})
        held = message.get(key) or []
        message[key] = [*(held if isinstance(held, list) else [held]), part]
    logging.disable(logging.WARNING)
    try:
        file = ExampleFile(write_rows(path, rows), columns=KEPT)
        after = [(one.input, one.output) for one in file]
    finally:
        logging.disable(logging.NOTSET)
    assert [pair for pair in after if pair[0] in "ac"] == [p for p in before if p[0] != "b"]
    assert set(map(str, after)) <= set(map(str, before))
    in_a_result = any("novelty" in str(one.steps) for one in file)
    assert in_a_result or any(finding.endswith("line 2") for finding in file.findings)


def test_a_typo_in_a_filter_a_preference_or_a_field_is_pointed_out(encoder):
    rows = [{"input": {"title": "dog", "body": "cat"}, "output": "pet", "channel": "email"}]
    selector = Selector.from_examples(rows, encoder=str(encoder))
    asked = {"title": "dog", "body": "cat"}
    assert not selector.select(asked, filter={"channel": ["email"]}).warnings
    for typo, query, options in [
        ("caht", asked, {"filter": {"channel": ["email", "caht"]}}),
        ("emial", asked, {"prefer": {"channel": "emial"}}),
        ("chanel", asked, {"prefer": {"chanel": "email"}}),
        ("bdy", asked | {"bdy": "x"}, {}),
    ]:
        (warning,) = selector.select(query, **options).warnings
        assert typo in warning
