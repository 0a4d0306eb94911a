"""From a gateway without a bundle to skipped calls."""

import json
import shutil
from typing import Literal

import anthropic
import openai
import pytest
from pydantic import BaseModel

from shotpick import Client, Selector, build_index
from shotpick.errors import AuthenticationError
from shotpick.learning.calls import records_in_log
from shotpick.learning.learner import learn
from shotpick.reading import Columns
from shotpick_service.outcomes.sqlite_store import SqliteStore
from shotpick_service.stores.errors import StoreError
from support.planted import topic
from support.providers import Provider
from support.redis_server import RedisServer
from support.rows import topic_rows, write_rows
from support.servers import ADMIN, ADMIN_KEY, client_of, metric, wait_for
from support.upstream import Upstream, saying

CHAT, SURE = "/v1/chat/completions", "dog cat horse red"
ROWS = [row for row in topic_rows(600) if row.output != "city"]


class Topic(BaseModel):
    topic: Literal["fruit", "animal", "tool"]


FORMAT = openai.lib._parsing.type_to_response_format_param(Topic)
SCHEMA = FORMAT["json_schema"]["schema"]


def turns(query, system="Name the topic.", day=11):
    opening = {"role": "system", "content": f"{system} Today is 2026-03-{day}."}
    return [opening, {"role": "user", "content": f"Ticket: {query}\nAnswer in one word."}]


def call(query, **changes):
    return {"model": "big", "messages": turns(query), "response_format": FORMAT} | changes


def right(heard):
    asked = (heard.body.get("messages") or heard.body["input"])[-1]["content"]
    return saying(json.dumps({"topic": topic(asked.removeprefix("Ticket: "))}))(heard)


@pytest.fixture
def upstream():
    with Upstream() as mock:
        mock.answer = right
        yield mock


@pytest.fixture
def gateway(serve_here, upstream, tmp_path):
    def start(*bundles, **settings):
        usual = {"admin_key": ADMIN_KEY, "state_dir": tmp_path / "state", "select_timeout": 30}
        usual |= {"skip_llm": bool(bundles), "record": True, "check_share": 1e-9}
        named = {bundle.name: bundle for bundle in bundles}
        return serve_here(**{"bundles": named, "upstream": upstream.url, **usual, **settings})

    return start


@pytest.fixture(scope="module")
def learned_from(encoder):
    def build(examples, out, template, labels):
        build_index(examples, out, template=template, encoder=str(encoder))

    return lambda records, out: "\n".join(learn(records, out, build, 0.95, lambda model: (2, 8)))


@pytest.fixture(scope="module")
def template_bundle(learned_from, tmp_path_factory):
    folder = tmp_path_factory.mktemp("learned")

    def row(example):
        message = {"role": "assistant", "content": json.dumps({"topic": example.output})}
        return {"request": call(example.input), "response": {"choices": [{"message": message}]}}

    learned_from(
        records_in_log(write_rows(folder / "log.jsonl", map(row, ROWS)), Columns()), folder / "out"
    )
    return next((folder / "out").glob("topic-*"))


@pytest.fixture
def bundle(template_bundle, tmp_path):
    return shutil.copytree(template_bundle, tmp_path / "topic")


def status(http, body, **headers):
    return http.post(CHAT, json=body, headers=headers).headers["x-shotpick-status"]


def test_three_commands_lead_from_no_bundle_to_skipped_calls(
    gateway, upstream, store, encoder, cli, tmp_path
):
    http, summary = gateway(**store), {"model": "big", "messages": turns(SURE, "Summarise it.")}
    sent = [
        call(row.input, messages=turns(row.input, day=10 + n % 9)) for n, row in enumerate(ROWS)
    ]
    for body in [*sent, summary]:
        assert status(http, body) == "passed"
    assert [heard.body for heard in upstream.heard] == [*sent, summary]
    options = "--api-key", ADMIN_KEY, "--encoder", encoder, "--price", "2,8"
    report = cli("learn", http.base_url, "--out", tmp_path / "out", *options)
    for words in (
        "of 2 kinds",
        "Ticket: QUERY Answer in",
        "one of 3 labels",
        "can skip",
        "$",
        "needs 49 more",
    ):
        assert words in report
    http.stop()
    (folder,) = (tmp_path / "out").glob("[!.]*")
    assert next(iter(Selector.load(folder).pool)).metadata == {"labelled_by": "the model big"}
    http, upstream.heard = gateway(folder, **store), []
    chat = openai.OpenAI(base_url=f"{http.base_url}/v1", api_key="k").chat.completions
    reply = chat.parse(model="big", messages=turns(SURE, day=29), response_format=Topic)
    assert (reply.choices[0].message.parsed.topic, upstream.heard) == ("animal", [])
    assert (status(http, summary), upstream.heard[0].body) == ("passed", summary)
    http.stop()


def test_a_call_is_answered_in_its_schema_in_every_api_whole_and_streamed(
    gateway, upstream, bundle
):
    url, (system, asked) = str(gateway(bundle).base_url), turns(SURE)
    client, said = openai.OpenAI(base_url=f"{url}/v1", api_key="k"), []
    with client.chat.completions.stream(
        model="big", messages=[system, asked], response_format=Topic
    ) as events:
        said.append(events.get_final_completion().choices[0].message.parsed)
    given = {
        "model": "big",
        "instructions": system["content"],
        "input": [asked],
        "text_format": Topic,
    }
    reply = client.responses.parse(**given)
    openai.types.responses.ResponseUsage.model_validate(reply.usage.model_dump(exclude_unset=True))
    with client.responses.stream(**given) as events:
        said += [reply.output_parsed, events.get_final_response().output_parsed]
    messages = anthropic.Anthropic(base_url=url, api_key="k").messages
    given = {"model": "big", "max_tokens": 9, "system": system["content"], "messages": [asked]}
    given["output_config"] = {"format": {"type": "json_schema", "schema": SCHEMA}}
    with messages.stream(**given) as events:
        texts = [messages.create(**given).content[0].text, events.get_final_text()]
    assert ([*said, *map(Topic.model_validate_json, texts)], upstream.heard) == (
        [Topic(topic="animal")] * 5,
        [],
    )


def test_any_other_call_passes_untouched_even_if_it_names_the_selector(gateway, upstream, bundle):
    http, (system, asked) = gateway(bundle), turns(SURE)
    fewer = json.loads(json.dumps(FORMAT).replace(', "tool"', ""))
    others = [
        call(SURE, messages=turns(SURE, "Name the colour.")),
        call(SURE, messages=[system, {"role": "user", "content": f"Translate: {SURE}"}]),
        call(f"{SURE}\nAlso explain why."),
        call(SURE, messages=[system, asked, {"role": "assistant", "content": "x"}, asked]),
        call(SURE, response_format=fewer),
        call(SURE, web_search_options={}),
        call(SURE, n=2),
        call("violin trumpet"),
    ]
    upstream.answer = saying("fine")
    for body in others:
        assert (
            status(http, body, **{"X-Shotpick-Selector": "topic"}),
            upstream.heard[-1].body,
        ) == ("passed", body)
    assert status(http, call(SURE), **{"X-Shotpick-Filter": '{"tenant": 1}'}) == "passed"
    assert status(http, call(SURE, temperature=0, user="u")) == "answered"
    assert status(gateway(bundle, skip_llm=False), call(SURE)) == "passed"


def test_a_cheaper_model_gets_examples_in_the_caller_s_template_and_json(gateway, upstream, bundle):
    assert status(gateway(bundle), body := call(SURE, model="small")) == "selected"
    system, *shown, asked = upstream.heard[0].body["messages"]
    assert [system, asked] == body["messages"]
    assert {turn["content"] for turn in shown[1::2]} == {'{"topic": "animal"}'}
    assert all(
        t["content"].startswith("Ticket: ") and t["content"].endswith("one word.")
        for t in shown[::2]
    )


def test_eval_tells_how_often_a_cheaper_model_agrees(bundle, cli, tmp_path):
    def copying(body):
        earlier = [{"role": ""}, *body["messages"]][-2]
        return earlier["content"].replace(": ", ":") if earlier["role"] == "assistant" else "{}"

    with Provider(answer=copying) as mock:
        llm = "--llm", "openai:small", "--llm-url", mock.url, "--price", "1,4"
        printed = cli("eval", bundle, *llm, "--limit", 20, "--out", tmp_path / "report")
    _, bare, helped = json.loads((tmp_path / "report/cheaper.json").read_text())["ways"]
    assert (bare["agreement"], helped["agreement"]) == (0, 1)
    assert 0 < bare["usd_per_thousand"] < helped["usd_per_thousand"]
    assert "with examples" in printed


def test_failed_checks_stop_skipping_on_every_replica_and_after_a_restart(
    gateway, upstream, bundle, tmp_path
):
    with RedisServer(tmp_path) as redis:
        checking, other = (gateway(bundle, redis_url=redis.url, check_share=s) for s in (1, 1e-9))
        assert (status(checking, call(SURE)), status(other, call(SURE))) == ("checked", "answered")
        upstream.answer = saying('{"topic": "tool"}')
        wait_for(lambda: status(checking, call(SURE)) == "passed")
        wait_for(lambda: status(other, call(SURE)) == "passed")
        assert metric(other, 'shotpick_skipping_stopped{selector="topic"}') == 1
        restarted = gateway(bundle, redis_url=redis.url)
        assert "learn again" in restarted.post(CHAT, json=call(SURE)).headers["x-shotpick-reason"]
        for http in (checking, other, restarted):
            http.stop()


def test_nothing_is_skipped_while_checks_cannot_be_stored(gateway, bundle, monkeypatch):
    async def full(*_):
        raise StoreError("the disk is full")

    http = gateway(bundle, check_share=0.5)
    with monkeypatch.context() as patch:
        patch.setattr(SqliteStore, "put_setting", full)
        wait_for(
            lambda: (
                "cannot be stored"
                in http.post(CHAT, json=call(SURE)).headers.get("x-shotpick-reason", "")
            )
        )
    wait_for(lambda: status(http, call(SURE)) == "answered")


def test_an_edit_is_certified_again_before_anything_is_skipped(gateway, bundle):
    http = gateway(bundle)
    client = client_of(http)
    animals = [e for e in Selector.load(bundle).pool if e.output == "animal"]
    client.add([e.model_copy(update={"output": "tool"}) for e in animals])
    reason = lambda: http.post(CHAT, json=call(SURE)).headers["x-shotpick-reason"]  # noqa: E731
    wait_for(lambda: "no threshold is certified" in reason())
    restored = {"examples": [e.model_dump() for e in animals], "overwrite": True}
    http.post(f"/selectors/{client.describe()['name']}/examples", json=restored, headers=ADMIN)
    wait_for(lambda: status(http, call(SURE)) == "answered")


def test_feedback_overrules_the_model_and_own_answers_never_teach(
    gateway, bundle, learned_from, store, tmp_path
):
    http = gateway(**store)
    client, (first, second, *rest) = client_of(http), ROWS[:80]
    ids = [
        http.post(CHAT, json=call(r.input)).headers["x-shotpick-selection-id"] for r in ROWS[:80]
    ]
    client.feedback(ids[0], 0, correction={"topic": "other"})
    client.feedback(ids[1], 0)
    http.stop()
    http = gateway(bundle, **store)
    assert status(http, call(SURE)) == "answered"
    report = learned_from(client_of(http).recorded_calls(), tmp_path / "out")
    http.stop()
    taught = {e.input: e.output for e in Selector.load(next((tmp_path / "out").glob("t*"))).pool}
    assert (taught[first.input], taught[rest[0].input]) == ("other", rest[0].output)
    assert not {second.input, SURE} & taught.keys()
    assert "Nothing is skipped yet: to certify 95%, it needs 156 more" in report


def test_one_namespace_s_calls_teach_and_serve_no_other(gateway, learned_from, tmp_path):
    http = gateway()
    keys = {
        name: {"X-Shotpick-Key": client_of(http, name)._http.headers["authorization"][7:]}
        for name in ("acme", "zeta")
    }
    for row in ROWS:
        status(http, call(row.input), **keys["acme"])
    assert [*client_of(http).recorded_calls(), *client_of(http, "zeta").recorded_calls()] == []
    with pytest.raises(AuthenticationError):
        next(Client(str(http.base_url)).recorded_calls())
    learned_from(client_of(http, "acme").recorded_calls(), tmp_path / "out")
    http = gateway(folder := next((tmp_path / "out").glob("t*")))
    found = [status(http, call(SURE), **headers) for headers in (keys["acme"], keys["zeta"], {})]
    assert found == ["answered", "passed", "passed"]
    stranger = {"Authorization": f"Bearer {keys['zeta']['X-Shotpick-Key']}"}
    for headers in (stranger, {}):
        assert http.post("/select", json={"query": SURE}, headers=headers).status_code == 403
        assert http.get(f"/selectors/{folder.name}/export", headers=headers).status_code == 403


def test_recorded_calls_are_masked_and_can_be_erased(gateway, upstream, store, tmp_path):
    http, upstream.answer = gateway(**store), saying("Hello Zorvia, your PIN is 4821")
    for number in range(30):
        status(
            http,
            call(
                f"I am Quillbrand {number}",
                messages=turns(f"I am Quillbrand, {'a ' * number}", "Help Zorvia."),
            ),
        )
    assert len([*client_of(http).recorded_calls()]) == 30
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert (b"I am <name_1>" in stored, b"Quillbrand" in stored, b"is 4821" in stored) == (
        True,
        False,
        False,
    )
    assert b"Zorvia" not in stored
    assert http.delete("/calls", headers={"Authorization": f"Bearer {ADMIN_KEY}"}).is_success
    assert [*client_of(http).recorded_calls()] == []
    http.stop()


def test_endless_different_prompts_give_a_bounded_number_of_kinds(learned_from, tmp_path):
    log = [
        {"messages": [*turns("a", row.input), {"role": "assistant", "content": "b"}]}
        for row in ROWS
    ]
    report = learned_from(
        records_in_log(write_rows(tmp_path / "log.jsonl", log), Columns()), tmp_path / "out"
    )
    assert (report.count("No bundle yet"), "smaller kinds" in report) == (20, True)
