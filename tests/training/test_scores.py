"""Each metric finds the answer in a chat model's reply, and tells a near miss from a hit."""

import json
import sqlite3
import sys
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shotpick import Columns, Example, Selector, Template, read_examples
from shotpick.values.tools import infer_tools
from shotpick_training import Call, Connection, EvalSettings, evaluate, open_llm
from shotpick_training.llm import logprobs
from shotpick_training.llm.spending import listed_price
from shotpick_training.scoring.metrics import find_metric
from shotpick_training.scoring.task import infer_task
from support.conversations import openai
from support.providers import Provider
from support.rows import CASES

LAMP = {"name": "lamp", "arguments": {"level": 2}}
ANSWERS = {
    "accuracy": ("lost card", "lost card", "lost pin"),
    "exact_match": ("count(river(all))", "count(river(all))", "count(lake(all))"),
    "token_f1": ("pay < 40 a day", "pay < 40 a day", "pay > 40 a day"),
    "json": ({"a": [1, 2]}, '{"a": [1, 2]}', '{"a": [2, 1]}'),
    "json_f1": ([["a", 1], ["b", 2]], '[["b", 2], ["a", 1]]', '[["a", 2], ["b", 1]]'),
    "set": (["news", "sport"], "Sport, news", "sport"),
    "tool_call": (LAMP, json.dumps(LAMP), json.dumps(LAMP).replace("2", "3")),
    "final_number": ("so #### -5", "\N{MINUS SIGN}5", "5"),
    "mae": (3, "3", "4"),
    "sql": ("SELECT max(pay) FROM staff", "SELECT max(pay) FROM staff", "SELECT 30"),
}
WRAPPINGS = [
    "{}",
    "```\n{}\n```",
    "```text\n{}\n```\nThis follows the examples.",
    "Sure! Here it is:\n\n```sql\n{}\n```",
    "Here is the result:\n{}",
    "The answer is {}.",
    "**Answer:** {}",
    "Let me think. It is a hard one.\n\nFinal answer: `{}`",
    "<answer>{}</answer>",
    "**{}**",
    "{}\n\nI hope this helps!",
]


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    with closing(sqlite3.connect(path := tmp_path_factory.mktemp("sql") / "a.db")) as db:
        db.executescript((CASES / "wrapped-sql/database.sql").read_text())
    return path


@pytest.mark.parametrize("name", ANSWERS)
@given(wrapping=st.sampled_from(WRAPPINGS), padding=st.sampled_from(["", " ", "\n"]))
def test_wrapping_changes_no_score(database, name, wrapping, padding):
    compare, (wanted, *replies) = find_metric(name, 0, 5, database).compare, ANSWERS[name]
    example, best = Example(input="q", output=wanted), float(name != "mae")
    right, wrong = (compare(padding + wrapping.format(r) + padding, example) for r in replies)
    assert right == best != wrong


@pytest.mark.parametrize(
    ("case", "scores"),
    [
        ("entity-types", {"reordered": 1, "mistyped": 0}),
        ("fractions", {"right": 1, "wrong": 0}),
        ("wrapped-sql", {"bare": 1, "wrapped": 1}),
        ("default-argument", {"default": 1, "other": 0}),
        ("several-answers", {"one": 1}),
    ],
)
def test_public_cases(database, case, scores):
    kept = Columns(keep_values=True)
    pool, test = (
        read_examples(CASES / case / f"{n}.jsonl", columns=kept) for n in ("pool", "test")
    )
    replies = json.loads((CASES / case / "replies.json").read_text())
    task = infer_task(pool, tools=pool.hints.tools, database=database if "sql" in case else None)
    for kind, score in scores.items():
        for row in test:
            reply = next(said for asked, said in replies[kind].items() if asked in row.input)
            text = reply if isinstance(reply, str) else json.dumps(reply)
            assert task.metric.compare(text, row) == score, (kind, text)
    assert all(not isinstance(e.output, list) for e in pool) or case == "entity-types"


@pytest.mark.parametrize(
    ("outputs", "reply", "score"),
    [
        (
            [f"SELECT a, b, c, d, e, f, g FROM t WHERE x > {n} AND y = 1" for n in range(9)],
            ">|<",
            0,
        ),
        (
            [
                f"get(filter(domain(a), b, <=, get(c.d, e{n})), f, get(g, h), i, j)"
                for n in range(9)
            ],
            "<|>",
            0,
        ),
        ([json.dumps({"n": n, "m": 1}) for n in range(9)], '"n": 0, "m": 1|"m":1,"n":0', 1),
        ([["a", "b"], ["b", "c"], ["c", "a"]] * 3, '"a", "b"|"b", "a"', 1),
        ([rf"so \boxed{{{n + 2}\sqrt{{2}}}}" for n in range(9)], r"\sqrt{2}|\sqrt{3}", 0),
        ([rf"so \boxed{{\frac{{1}}{{{n + 2}}}}}" for n in range(9)], r"\frac{1}{2}|0.5", 1),
    ],
)
def test_the_default_metric_suits_the_outputs(outputs, reply, score):
    rows = [Example(input=f"q{n}", output=output) for n, output in enumerate(outputs)]
    text = outputs[0] if isinstance(outputs[0], str) else json.dumps(outputs[0])
    assert infer_task(rows).metric.compare(text.replace(*reply.split("|")), rows[0]) == score


def test_where_a_reply_is_wanted_not_any_text_will_do():
    compare, row = find_metric("tool_call").compare, Example(input="q", output="It stays dry.")
    assert [compare(r, row) for r in ("It stays dry.", "Banana", json.dumps(LAMP))] == [1, 0, 0]


def test_a_letter_s_first_bytes_are_scored():
    tokens = ["Output", ":", "", "", " 账", "单", "\n\n", "A", "!"]
    found = [logprobs.Position(token, -1.0, {}) for token in tokens]
    assert logprobs.echoed_answer(found, " 账单")[::2] == (-5, 2)


def test_hindi_is_not_taken_for_a_dropped_prompt():
    with Provider(answer=lambda body: "ठीक") as mock:
        llm = open_llm("openai:m", format="messages", connection=Connection(mock.url))
        asked = [{"role": "user", "content": "किताबें स्थितियाँ " * 60}]
        assert next(llm.run([Call(asked)]))[1].text == "ठीक"


def test_the_price_covers_writing_to_the_cache():
    assert listed_price("openai:gpt-5.6").input == 6.25
    assert listed_price("anthropic:claude-haiku-4-5").input == 1


def only_responses_take_tools(path, body):
    if path.endswith("/responses"):
        call = {"type": "function_call", "name": "lamp", "arguments": '{"level": 2}'}
        return 200, {"output": [call], "usage": {"input_tokens": 500, "output_tokens": 5}}
    if body.get("tools"):
        return 400, {"error": {"message": "Function tools are not supported. Use /v1/responses."}}
    return None


def test_eval_sends_what_would_be_served_by_the_api_that_takes_it(make_bundle, tmp_path):
    timer = {"name": "timer", "arguments": {}}
    rows = [
        {
            "id": team + output["name"],
            "input": f"dim {team}",
            "output": output,
            "metadata": {"team": team},
        }
        for team in ("red", "blue")
        for output in (LAMP, timer)
    ]
    tools = infer_tools([LAMP, timer])
    selector = Selector.load(make_bundle(rows, template=Template(tools=tools, chat=True)))
    talk = [
        {"role": "system", "content": "Be brief"},
        *openai([("dim", [("lamp", {"level": 2}, "")], "")]),
    ]
    options = {"filter": {"team": "blue"}, "tools": [tools[0]]}
    with Provider(intercept=only_responses_take_tools) as mock:
        llm = open_llm("openai:m", format="messages", connection=Connection(mock.url))
        settings = EvalSettings(["knn"], cache_dir=tmp_path)
        report = evaluate(selector, [{"messages": talk, **options}], llm=llm, settings=settings)
    served = selector.select(talk[:2], format="responses", **options)
    path, body, *_ = mock.requests[-1]
    assert (path, body["input"], body["tools"]) == ("/v1/responses", served.input, served.tools)
    assert [shown.id for shown in served.demonstrations] == ["bluelamp"]
    assert report.methods["knn"].scores == [1]


@pytest.mark.parametrize("module", ["mine", "statistics", "agents"])
def test_a_metric_in_the_current_folder_comes_before_an_installed_module(
    module, tmp_path, monkeypatch
):
    (tmp_path / f"{module}.py").write_text("def mean(answer, example):\n    return 0.25\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    installed = sys.modules.get(module)
    assert find_metric(f"{module}:mean").compare("a", Example(input="q", output="a")) == 0.25
    assert sys.modules.get(module) is installed


@pytest.mark.parametrize("module", ["counted", "statistics"])
def test_a_metric_s_file_runs_once(module, tmp_path, monkeypatch, capsys):
    (tmp_path / f"{module}.py").write_text("print('loaded')\ndef one(answer, example): return 1\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    find_metric(f"{module}:one")
    find_metric(f"{module}:one")
    assert capsys.readouterr().out == "loaded\n"
