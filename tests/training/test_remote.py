import json
import math
import os
import re
import threading

import pytest

from shotpick import Example, Template
from shotpick_training import Call, Connection, LLMError, open_llm
from shotpick_training.llm.cache import ReplyCache
from shotpick_training.llm.logprobs import Position, from_alternatives
from shotpick_training.llm.meter import Meter
from shotpick_training.scoring.scorer import Scorer
from shotpick_training.scoring.task import infer_task
from support.mock_llm import MockLLM
from support.quick_cli import QUICK_COMMAND
from support.rows import topic_rows, write_rows
from support.servers import shotpick

KEY = "sk-test-0123456789"
QUESTION = Call([{"role": "user", "content": "apple"}], ("animal", "fruit"))


@pytest.fixture(autouse=True)
def _keys(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)


def connect(mock, spec="openai:m", format=None, **changes):
    connection = Connection(mock.url, **{"backoff": 0.001, "retries": 3, **changes})
    return open_llm(spec, format=format, connection=connection)


def ask(llm, call=QUESTION):
    ((_, reply),) = llm.run([call])
    return reply


@pytest.mark.parametrize(
    ("server", "format", "scoring", "chat"),
    [
        ({"echo": "honoured"}, None, "echo", False),
        ({"echo": "honoured", "logprobs": True}, "messages", "top_logprobs", True),
        ({"echo": "ignored", "logprobs": True}, None, "top_logprobs", True),
        ({"echo": "ignored", "logprobs": True}, "text", "top_logprobs", False),
        ({"echo": "ignored"}, None, "text", True),
        ({"refuses": ["max_tokens", "temperature", "logprobs"]}, None, "text", True),
    ],
)
def test_the_probe_finds_what_a_server_really_does(tmp_path, server, format, scoring, chat):
    with MockLLM(**server) as mock:
        llm = connect(mock, format=format)
        assert (llm.scoring, llm.chat) == (scoring, chat)
        pool = topic_rows(40)
        scorer = Scorer(infer_task(pool), Template(), Meter(llm, ReplyCache(tmp_path), "accuracy"))
        right, wrong = scorer([(Example(input=n, output=n), pool[:1]) for n in ("fruit", "city")])
        assert (right.score, wrong.score, right.answer) == (1, 0, "fruit")
        assert right.reward > 0.9 > 0.2 > wrong.reward


def test_echo_scores_only_the_answer_and_its_end():
    with MockLLM(echo="honoured") as mock:
        llm = connect(mock)
        ranked = ask(llm, Call("Input: x\nOutput:", (" sea animal", " fruit")))
        assert ranked.logprobs == pytest.approx([-4.1, -0.2])
        assert ranked.prompt_tokens == 7
        assert [ask(llm, Call("Q:", (a,))).greedy for a in (" fruit", " city")] == [True, False]


def test_runner_up_tokens_are_shared_among_the_labels_they_begin():
    log = math.log
    found = [
        Position("card", log(0.6), {"card": log(0.6), " Top": log(0.3), "zzz": -9999}),
        Position(" lost", log(0.5), {" lost": log(0.5), " fee": log(0.4)}),
    ]
    labels = ["card lost", "card fee", "top up", "top down", "other"]
    shares = map(math.exp, from_alternatives(found, "card lost", labels))
    assert list(shares) == pytest.approx([0.3, 0.24, 0.15, 0.15, 0], abs=1e-6)
    assert from_alternatives(found, "card lost", ["yes", "no"]) is None


@pytest.mark.parametrize("spec", ["openai:m", "anthropic:m"])
@pytest.mark.parametrize("fault", [408, 409, 500, 529, "hang", "no body", "no text"])
def test_passing_faults_are_retried_and_lasting_ones_are_errors(tmp_path, spec, fault):
    with MockLLM() as mock:
        llm = connect(mock, spec, timeout=0.5 if fault == "hang" else 30, retries=2)
        mock.faults = [fault]
        assert ask(llm).text == "fruit"
        meter = Meter(llm, ReplyCache(tmp_path), "accuracy")
        mock.faults = [fault] * 3
        with pytest.raises(LLMError, match="failed 3 times"):
            meter.ask([QUESTION])
        assert meter.ask([QUESTION])[0].text == "fruit"  # The failure left no reward behind.


def test_429_waits_as_long_as_it_is_told():
    with MockLLM() as mock:
        llm = connect(mock)
        mock.faults = [429]
        assert ask(llm).text == "fruit"
        assert mock.requests[-1][3] - mock.requests[-2][3] >= 0.3


def test_a_model_that_chooses_to_write_nothing_has_answered():
    with MockLLM() as mock:
        llm = connect(mock)
        mock.write = lambda prompt: ""
        assert ask(llm).text == ""


def test_a_bad_key_fails_at_once_and_is_not_repeated_back():
    with MockLLM() as mock:
        mock.faults = [401]
        with pytest.raises(LLMError, match=r"HTTP 401.*Bearer \[redacted\]"):
            connect(mock)
        assert len(mock.requests) == 1


def test_calls_run_concurrently_and_finished_ones_survive_a_failure(tmp_path):
    with MockLLM() as mock:
        meter = Meter(connect(mock, concurrency=4), ReplyCache(tmp_path), "accuracy")
        together = threading.Barrier(4, timeout=30)
        mock.write = lambda prompt: together.wait() * "" + prompt
        calls = [Call([{"role": "user", "content": str(n)}]) for n in range(12)]
        mock.faults = [None] * 8 + [403] * 4
        with pytest.raises(LLMError):
            meter.ask(calls)
        assert meter.paid.calls == 8
        mock.faults = []  # No call starts after the first failure, so some may be left.
        assert [reply.text for reply in meter.ask(calls)] == [str(n) for n in range(12)]
        assert meter.paid.calls == 12


def test_the_metric_is_part_of_the_cache_key(tmp_path):
    with MockLLM() as mock:
        meters = [Meter(connect(mock), ReplyCache(tmp_path), m) for m in ("json", "json", "my:f")]
        for meter in meters:
            meter.ask([QUESTION])
        assert [meter.paid.calls for meter in meters] == [1, 0, 1]


def test_anthropic_gets_the_system_prompt_apart():
    with MockLLM(refuses=["temperature"]) as mock:
        turns = [{"role": "system", "content": "Hi"}, {"role": "user", "content": "q"}]
        ask(connect(mock, "anthropic:m"), Call(turns))
        path, body, headers, _ = mock.requests[-1]
    assert (path, body["system"], headers["x-api-key"]) == ("/v1/messages", "Hi", KEY)
    assert [message["role"] for message in body["messages"]] == ["user"]


def extract(prompt):
    """Fills in the JSON keys of the last example it was shown, as a chat model would."""
    shown = re.findall(r'\{"(\w+)"', prompt)
    words = prompt.rpartition("Input: ")[2].split()
    return f'```json\n{{\n  "n": 1, "{shown[-1] if shown else "x"}": "{words[0]}"\n}}\n```'


@pytest.mark.parametrize("metric", [[], ["--metric", "mine:same"]])
def test_json_extraction_trains_from_generated_text_alone(tmp_path, encoder, metric):
    rows = [
        {"input": r.input, "output": {r.output: r.input.split()[0], "n": 1}}
        for r in topic_rows(200)
    ]
    write_rows(tmp_path / "rows.jsonl", rows)
    (tmp_path / "mine.py").write_text(
        "import json\n"
        "def same(answer, example):\n"
        "    return json.loads(answer.strip('`json')) == example.output\n"
    )
    with MockLLM(extract, echo="ignored") as mock:
        done = shotpick(
            *["train", "rows.jsonl", "--out", "b", "--encoder", encoder, "--budget", 200, *metric],
            *["--llm", "openai:m", "--llm-url", mock.url, "--cache-dir", "cache"],
            command=QUICK_COMMAND,
            cwd=tmp_path,
            env=os.environ,
        )
    assert done.returncode == 0, done.stderr
    training = json.loads((tmp_path / "b/manifest.json").read_text())["training"]
    assert training["metric"] == (metric[1] if metric else "json")
    assert training["winner"] == "feedback"
    assert training["validation"]["feedback"]["score"] > 0.9
    assert training["validation"]["feedback"]["mean_shots"] < 2
    assert len(mock.requests) == training["llm_calls"] <= 200
    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert KEY.encode() not in written + (done.stdout + done.stderr).encode()
