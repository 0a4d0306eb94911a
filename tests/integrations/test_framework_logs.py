"""Logs that the agent frameworks write themselves, running against a mock provider."""

import json

import pytest

from shotpick import Columns, read_examples
from support.conversations import openai
from support.frameworks import FRAMEWORKS, QUESTION
from support.node import run_in_node
from support.upstream import CALLS, TEXT, Upstream


def steps_in(path, row):
    path.write_text(json.dumps(row))
    examples = read_examples(path, columns=Columns(keep_values=True))
    return [(one.input, one.output, one.history, one.steps) for one in examples]


@pytest.fixture(scope="module")
def url():
    with Upstream() as upstream:
        yield upstream.url


@pytest.fixture
def expected(tmp_path):
    first, second = (openai([(QUESTION, [(*call, "done")], "".join(TEXT))]) for call in CALLS)
    found = steps_in(tmp_path / "plain.json", {"messages": first[:-1] + second[1:]})
    assert len(found) == 3
    return found


@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("run", FRAMEWORKS)
def test_a_framework_s_log_teaches_what_the_chat_form_does(
    tmp_path, url, expected, caplog, run, streamed
):
    log = run(url, streamed)
    for name in ("log.json", "log.jsonl"):
        assert steps_in(tmp_path / name, log) == expected
    assert [one.message for one in caplog.records if one.name == "shotpick"] == []


def test_so_do_the_vercel_sdk_s(tmp_path, url, expected, caplog):
    logs = run_in_node(tmp_path / "node", "integrations/vercel/agent.js", f"{url}/v1", QUESTION)
    assert [*logs] == ["whole", "streamed", "shown"]
    for messages in logs.values():
        assert steps_in(tmp_path / "log.json", messages) == expected
    assert not caplog.messages
