"""Hosted models that think, refuse, run out of credit and cost money."""

import json
import re
from dataclasses import replace

import pytest

from shotpick import Example, Selector, Template
from shotpick.values.tools import infer_tools
from shotpick_training import (
    BudgetError,
    Call,
    Connection,
    EvalSettings,
    LLMError,
    Price,
    Reply,
    TrainingError,
    evaluate,
    open_llm,
    train,
)
from shotpick_training.llm.cache import ReplyCache
from shotpick_training.llm.meter import Meter
from shotpick_training.llm.spending import listed_price
from shotpick_training.scoring.scorer import Scorer
from shotpick_training.scoring.task import infer_task
from support.mock_llm import MockLLM
from support.planted import quick_settings
from support.providers import Provider, right_topic
from support.rows import topic_rows, write_rows

POOL, TEST = topic_rows(40), topic_rows(12, seed=3)


def connect(mock, spec="openai:m", format=None, price=None, **changes):
    connection = Connection(mock.url, **{"backoff": 0.001, "retries": 2, **changes})
    return open_llm(spec, format=format, connection=connection, price=price)


def scorer(llm, folder, **caps):
    return Scorer(
        infer_task(POOL), Template(), Meter(llm, ReplyCache(folder), "accuracy").within(**caps)
    )


def scores(asking, rows=TEST):
    return [outcome.score for outcome in asking([(row, POOL[:2]) for row in rows])]


def on_hard_rows(tokens):
    return lambda body: tokens * (right_topic(body) == "city")


@pytest.mark.parametrize(
    ("spec", "habits"),
    [
        ("anthropic:m", {"thinking": lambda body: 300}),
        ("anthropic:m", {"thinking": on_hard_rows(5000)}),
        ("openai:m", {"thinking": lambda body: 300, "style": "400"}),
        ("openai:m", {"thinking": on_hard_rows(5000), "style": "400"}),
        ("openai:m", {"thinking": on_hard_rows(5000)}),
        ("openai:m", {"thinking": lambda body: 300, "style": "logprobs"}),
        ("openai:m", {"thinking": lambda body: 300, "style": "inline"}),
        ("azure:m", {"thinking": lambda body: 300}),
    ],
)
def test_a_model_that_thinks_is_scored_on_its_answer_and_billed_truly(tmp_path, spec, habits):
    with Provider(**habits) as mock:
        asking = scorer(connect(mock, spec), tmp_path)
        asking.meter.charge_probes()
        assert scores(asking) == [1] * len(TEST)
    assert asking.meter.paid.calls == len(mock.spent)
    assert asking.meter.paid.tokens == pytest.approx(sum(map(sum, mock.spent)), rel=0.1)
    assert not any("thinking" in body for _, body, *_ in mock.requests)
    assert spec != "azure:m" or mock.requests[-1][0].startswith(
        "/openai/deployments/m/chat/completions?api-version"
    )


@pytest.mark.parametrize("cap", [{"tokens": 9000}, {"usd": 0.009}])
def test_room_to_think_grows_only_within_the_budget(tmp_path, cap):
    with Provider(on_hard_rows(20_000)) as mock:
        asking = scorer(connect(mock, price=Price(1, 1)), tmp_path, **cap)
        with pytest.raises(BudgetError):
            scores(asking)
    assert 2048 < sum(map(sum, mock.spent)) <= 9000


def test_scores_that_were_cached_from_thinking_are_not_reused(tmp_path):
    with Provider(lambda body: 30, "logprobs") as mock:
        asking = scorer(connect(mock), tmp_path)
        for row in TEST:
            wrong = Reply(9, 9, row.output, [-9, -9, -9, -0.1])
            ReplyCache(tmp_path).put(asking.meter._key(asking.call(row, POOL[:2])), wrong)
        assert scores(asking) == [1] * len(TEST)
        again = scorer(connect(mock), tmp_path)
        assert (scores(again), again.meter.paid.calls) == ([1] * len(TEST), 0)


REFUSALS = [
    (
        "anthropic:m",
        (200, {"content": [], "stop_reason": "refusal", "usage": {"output_tokens": 0}}),
    ),
    (
        "openai:m",
        (400, {"error": {"code": "content_filter", "message": "The prompt was filtered"}}),
    ),
    ("openai:m", (200, {"choices": [{"message": {"content": None, "refusal": "No."}}]})),
]


@pytest.mark.parametrize(("spec", "refusal"), REFUSALS)
def test_a_refused_row_is_skipped_and_named_and_many_stop_the_run(
    knn_bundle, tmp_path, spec, refusal
):
    def run(rows, cache):
        def intercept(path, body):
            return any(row.input in str(body.get("messages", [""])[-1]) for row in rows) and refusal

        with Provider(intercept=intercept) as mock:
            settings = EvalSettings(["policy"], cache_dir=tmp_path / cache)
            return evaluate(knn_bundle, TEST, llm=connect(mock, spec), settings=settings)

    report = run(TEST[3:4], "one")
    assert (report.rows, report.methods["policy"].score) == (11, 1)
    assert TEST[3].id in report.notes[-1]
    with pytest.raises(LLMError, match="no answer for 8 of 12 rows"):
        run(TEST[:8], "many")


def test_an_empty_account_stops_at_once_and_a_broken_echo_route_does_not():
    unpaid = 429, {"error": {"code": "insufficient_quota"}}
    with (
        Provider(intercept=lambda *_: unpaid) as mock,
        pytest.raises(LLMError, match="insufficient_quota"),
    ):
        connect(mock)
    assert len(mock.requests) == 1
    with Provider(intercept=lambda path, body: body.get("echo") and (500, {})) as mock:
        assert connect(mock).chat


def test_a_server_that_drops_old_messages_is_noticed(tmp_path):
    long = [Example(input=f"{row.input} " * 30, output=row.output) for row in POOL[:4]]
    with Provider(context=200) as mock, pytest.raises(LLMError, match="dropped examples"):
        scorer(connect(mock), tmp_path)([(TEST[0], long)])


def test_options_reach_every_request_and_completions_ask_for_five_logprobs():
    with MockLLM(echo="ignored", logprobs=True) as mock:
        llm = connect(mock, format="text", options={"reasoning_effort": "low", "temperature": None})
        list(llm.run([Call("Q:", ("a", "b"))]))
        assert llm.identity != connect(mock, format="text").identity
    body = mock.requests[2][1]
    assert (body["logprobs"], body["reasoning_effort"], "temperature" in body) == (5, "low", False)


def test_training_stops_when_most_answers_cannot_be_read(encoder, tmp_path):
    with (
        Provider(answer=lambda body: "Well, let me see") as mock,
        pytest.raises(LLMError, match="wrote 'Well, let"),
    ):
        train(POOL, tmp_path / "b", llm=connect(mock), settings=quick_settings(encoder, tmp_path))
    assert len(mock.requests) < 60
    assert not (tmp_path / "b").exists()


@pytest.mark.parametrize("spec", ["openai:m", "anthropic:m"])
def test_tool_calls_are_sent_with_their_schemas_and_scored(make_selector, tmp_path, spec):
    def calling(rows):
        return [
            Example(input=r.input, output={"name": r.output, "arguments": {"a": 1, "b": [2]}})
            for r in rows
        ]

    def answer(body):
        name = right_topic(body)
        return (
            {"name": name, "arguments": {"b": [2], "a": 1 + (name == "city")}}
            if "tools" in body
            else "hi"
        )

    tools = infer_tools(row.output for row in calling(POOL))
    selector = make_selector(calling(POOL), template=Template(tools=tools), pinned=1)
    with Provider(answer=answer) as mock:
        settings = EvalSettings(["policy", "random"], cache_dir=tmp_path)
        report = evaluate(selector, calling(TEST), llm=connect(mock, spec), settings=settings)
    assert report.metric == "tool_call"
    assert report.methods["policy"].scores == [row.output != "city" for row in TEST]
    bodies = [body for _, body, *_ in mock.requests if len(body.get("tools", ())) > 1]
    served = selector.select(
        TEST[0].input, format="messages" if spec == "openai:m" else "anthropic"
    )
    assert any(
        (body["messages"], body["tools"]) == (served.messages, served.tools) for body in bodies
    )
    assert len({json.dumps(body["messages"][:2]) for body in bodies}) == 1


def test_prices_are_known_offline_and_a_cap_needs_one(encoder, tmp_path):
    assert listed_price("openai:gpt-4o-mini") == Price(0.15, 0.6)
    settings = quick_settings(encoder, tmp_path, budget_usd=0.004)
    with Provider() as mock:
        with pytest.raises(TrainingError, match="--price"):
            train(POOL, tmp_path / "b", llm=connect(mock, "openai:no-such"), settings=settings)
        mock.spent.clear()
        llm = connect(mock, price=Price(1, 4))
        trained = train(POOL, tmp_path / "b", llm=llm, settings=replace(settings, budget=500))
    billed = sum(read + 4 * written for read, written in mock.spent) / 1e6
    assert 0.001 < billed == pytest.approx(trained.paid_usd)
    assert billed <= 0.004
    assert isinstance(trained.selector, Selector)


@pytest.mark.parametrize("command", ["train", "eval"])
def test_a_dry_run_sends_nothing_and_is_near_what_is_then_spent(
    cli, encoder, knn_bundle, tmp_path, command
):
    rows = write_rows(
        tmp_path / "rows.jsonl", topic_rows(100 if command == "train" else 10, seed=5)
    )
    given = (
        [rows, "--encoder", encoder, "--budget", 100]
        if command == "train"
        else [knn_bundle, rows, "--methods", "policy,random"]
    )
    with Provider() as mock:
        given += ["--out", tmp_path / "out", "--llm", "openai:m", "--llm-url", mock.url]
        given += [
            "--cache-dir",
            tmp_path / "cache",
            "--price",
            "2,8",
            "--llm-option",
            "reasoning_effort=low",
        ]
        dry = cli(command, *given, "--dry-run")
        assert (mock.requests, sorted(tmp_path.iterdir())) == ([], [rows])
        cli(command, *given)
    found = re.search(
        r"about (\d+) calls, ([\d,]+) input tokens and (\d+) output tokens; \$([\d.]+)\.",
        dry,
    )
    calls, read, written, usd = (float(part.replace(",", "")) for part in found.groups())
    assert read + written == pytest.approx(sum(map(sum, mock.spent)), rel=0.25)
    assert calls == pytest.approx(len(mock.spent), rel=0.25)
    assert usd == pytest.approx((2 * read + 8 * written) / 1e6, abs=1e-4)
