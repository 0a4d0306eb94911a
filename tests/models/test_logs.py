"""Logs as people really export them."""

import json
import os
import tracemalloc

import pandas as pd
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from shotpick import Columns, DataError, ExampleFile, Selector, read_examples
from shotpick.values.tools import calls_of, fits
from support.conversations import ROWS, openai
from support.rows import CASES, write_rows
from support.servers import shotpick

TEXT = st.sampled_from(["dim the lamp", 'say "é", {x}\nnow', "no", "[1] 账单"])
CALL = st.tuples(
    st.sampled_from(["lamp", "timer"]),
    st.builds(dict, level=st.integers(0, 9), room=TEXT),
    st.sampled_from(["done", '{"level": 3}']),
)
TALK = st.lists(st.tuples(TEXT, st.lists(CALL, max_size=2), TEXT), min_size=1, max_size=3)
RAIN = {"name": "forecast", "arguments": {"city": "Tartu"}}
KEPT = Columns(keep_values=True)


def cells(rows):
    return pd.DataFrame([{name: json.dumps(value) for name, value in row.items()} for row in rows])


WRITERS = {
    "jsonl": write_rows,
    "json": lambda path, rows: path.write_text(json.dumps(rows, indent=1)),
    "yaml": lambda path, rows: path.write_text(yaml.safe_dump(rows, sort_keys=False)),
    "csv": lambda path, rows: cells(rows).to_csv(path, index=False),
    "xlsx": lambda path, rows: cells(rows).to_excel(path, index=False),
    "parquet": lambda path, rows: cells(rows).to_parquet(path),
}


def taught(path, columns=None):
    return [(e.input, e.output, e.history, e.steps) for e in read_examples(path, columns=columns)]


def pairs(path, columns=KEPT):
    return [example[:2] for example in taught(path, columns)]


def chat(asked, said, **more):
    return {"messages": openai([(asked, [], said)]), **more}


@pytest.mark.parametrize("source", ROWS)
@settings(max_examples=4)
@given(talk=TALK)
def test_a_conversation_gives_the_same_examples_in_every_form(tmp_path_factory, source, talk):
    folder = tmp_path_factory.mktemp("forms")
    expected = taught(write_rows(folder / "plain.jsonl", [ROWS["openai"](talk)]))
    assert len(expected) == sum(1 + bool(calls) for _, calls, _ in talk)
    for suffix, write in WRITERS.items():
        write(path := folder / f"log.{suffix}", [ROWS[source](talk)])
        assert taught(path) == expected, suffix


@pytest.mark.parametrize("source", ["openai", "anthropic", "gemini", "sharegpt"])
def test_parquet_s_padding_with_nulls_changes_nothing(tmp_path, source):
    rows = [ROWS[source]([("dim", [("lamp", {"level": 2}, "done")], "Dimmed.")])]
    pd.DataFrame(rows).to_parquet(tmp_path / "log.parquet")
    assert taught(tmp_path / "log.parquet") == taught(write_rows(tmp_path / "log.jsonl", rows))


@pytest.mark.parametrize(
    "path",
    [
        p
        for n in ("langchain-calls", "responses-api", "langfuse")
        for p in sorted((CASES / n).iterdir())
    ],
    ids=lambda path: f"{path.parent.name}/{path.stem}",
)
def test_exported_calls_are_native(path):
    assert pairs(path)[0] == ("Will it rain in Tartu?", RAIN)
    assert len(ExampleFile(path).hints.tools) >= 2


@pytest.mark.parametrize("name", ["gemini", "opentelemetry"])
def test_messages_in_parts(name):
    assert pairs(CASES / f"message-parts/{name}.jsonl")[0] == ("Capital of Peru?", "Lima")


@pytest.mark.parametrize(
    ("bad", "why"),
    [
        (chat("b", "x", label=False), '"label" is false'),
        (chat("b", "x", reward=0), '"reward" is 0'),
        (chat("b", "x", level="ERROR"), "failed"),
        ({"prompt": "b", "completion": "x", "label": False}, '"label" is false'),
        (
            {
                "conversations": [
                    {"from": "human", "value": "b"},
                    {"from": "gpt", "value": "x", "loss": False},
                ]
            },
            "not to be learned",
        ),
        (
            {
                "messages": [{"role": "user", "content": "b"}],
                "choices": [
                    {"message": {"role": "assistant", "content": "x"}, "finish_reason": "length"}
                ],
            },
            "cut off",
        ),
        (chat("", "x"), "empty user turn"),
        (chat(None, "x"), "empty user turn"),
    ],
)
def test_what_is_marked_as_bad_is_left_out_and_reported(tmp_path, caplog, bad, why):
    path = write_rows(tmp_path / "log.jsonl", [chat("a", "right", reward=1), bad])
    assert pairs(path) == [("a", "right")]
    assert any(why in line and "line 2" in line for line in caplog.messages)


def test_marks_in_public_shapes(caplog):
    assert "Quito" not in dict(pairs(CASES / "marked-false.jsonl")).values()
    first, *_ = examples = read_examples(CASES / "failed-call.jsonl", columns=KEPT)
    assert (first.output, len(examples)) == (RAIN, 4)
    assert first.steps[-1]["content"] == "Error: Unknown argument: town. Use city."
    assert "a call that failed: line 1" in caplog.text


def test_only_the_chosen_answer_is_taught(tmp_path):
    rows = [
        {"prompt": "a", "chosen": "yes", "rejected": "no"},
        {"chosen": "\n\nHuman: b\n\nAssistant: yes", "rejected": "\n\nHuman: b\n\nAssistant: no"},
    ]
    assert pairs(write_rows(tmp_path / "a.jsonl", rows)) == [("a", "yes"), ("b", "yes")]


def test_every_taught_call_fits_the_served_schema(caplog):
    examples = read_examples(CASES / "two-schemas.jsonl")
    served = {tool["function"]["name"]: tool for tool in examples.hints.tools}
    assert all(fits(c, served[c["name"]]) for e in examples for c in calls_of(e.output))
    assert "does not fit the schema" in caplog.text
    assert "the commonest is served: monthly_payment" in caplog.text


def test_built_in_tools_are_passed_over(tmp_path):
    built_in = [
        {"type": "web_search"},
        {"type": "bash_20250124", "name": "bash"},
        {"googleSearch": {}},
    ]
    row = ROWS["openai"]([("dim", [("lamp", {}, "done")], "Dimmed.")]) | {"tools": built_in}
    (tool,) = read_examples(write_rows(tmp_path / "a.jsonl", [row])).hints.tools
    assert tool["function"]["name"] == "lamp"


def test_label_studio(tmp_path, caplog):
    assert pairs(CASES / "label-studio.json")[0] == ("My parcel never came", "Delivery")
    done = {"annotator": 1, "annotation_id": 4, "lead_time": 2.5}
    tasks = [{"id": 1, "text": "open"}, {"id": 2, "text": "late", "queue": "Delivery", **done}]
    (tmp_path / "min.json").write_text(json.dumps(tasks))
    assert pairs(tmp_path / "min.json") == [("late", "Delivery")]
    assert "no label: item 1" in caplog.text


def test_the_space_before_a_completion_is_not_doubled(encoder):
    prompt = (
        Selector.from_examples(CASES / "leading-space.jsonl", encoder=encoder).select("x").prompt
    )
    assert "Output: green\n" in prompt


def test_null_is_no_label_unless_its_column_is_named(tmp_path, caplog):
    path = write_rows(
        tmp_path / "a.jsonl", [{"input": "a", "output": None}, {"input": "b", "output": 1}]
    )
    assert pairs(path) == [("b", 1)]
    assert "no label: line 1" in caplog.text
    assert pairs(path, Columns(output="output")) == [("a", None), ("b", 1)]


def test_the_prompt_is_utf8_in_any_locale(make_bundle):
    bundle = make_bundle([{"input": "café", "output": "x"}])
    plain = {**os.environ, "LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    assert "Input: café" in shotpick("select", bundle, "tea", env=plain).stdout


def test_naming_an_encoding_changes_no_example(tmp_path, encoder):
    path = write_rows(
        tmp_path / "a.jsonl", [{"messages": openai([("a", [], "x"), ("b", [], "y")])}]
    )
    for columns in (None, Columns(encoding="utf-8")):
        assert len(Selector.from_examples(path, encoder=encoder, columns=columns).pool) == 2


def test_memory_grows_in_step_with_a_conversation(tmp_path):
    def peak(exchanges):
        talk = [(f"question {n}", [], "x") for n in range(exchanges)]
        path = write_rows(tmp_path / "long.jsonl", [{"messages": openai(talk)}])
        tracemalloc.start()
        assert len(read_examples(path)) == exchanges
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    assert peak(400) < 6 * peak(100)


def test_unclosed_tags_stay_text(tmp_path):
    path = write_rows(tmp_path / "a.jsonl", [chat("a", said := "<tool_call>" * 10_000)])
    assert pairs(path) == [("a", said)]


BOMB = "".join(
    f"  {name}: &{name} [{', '.join([f'*{inner}'] * 500)}]\n" for name, inner in ("ba", "cb")
)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.yaml", f"- input: &a {'x' * 5000}\n{BOMB}  output: 1\n", "line 1: its aliases"),
        ("a.yaml", "- {input: a, output: b}\n- {input: a, output: !!bool maybe}", "line 2: .*tag"),
        ("a.yaml", f"- {{input: a, output: {'9' * 5000}}}", "line 1: .*too long"),
        ("a.jsonl", f'{{"input": "a", "output": {"9" * 5000}}}\n{{}}', "line 1: .*too long"),
    ],
    ids=range(4),
)
def test_what_cannot_be_read_is_refused_with_its_place(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(DataError, match=f"{name}, {cause}"):
        read_examples(tmp_path / name)
