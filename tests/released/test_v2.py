"""What the release at cf05e78 stored still opens whole."""

import base64
import json
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest

from shotpick import Client, ExampleFile, Selector, build_index, read_examples
from shotpick.bundle.versions import versions_of
from shotpick_training import EvalSettings, evaluate
from support.planted import PlantedLLM
from support.redis_server import RedisServer
from support.rows import holds
from support.servers import ADMIN_KEY, WRITABLE, Server

V2 = Path(__file__).with_name("v2")


def recorded(name):
    return json.loads((V2 / f"{name}.json").read_text())


@pytest.fixture
def v2(tmp_path, monkeypatch):
    """A copy, as the current folder, since opening a store may migrate it."""
    monkeypatch.chdir(shutil.copytree(V2, tmp_path / "v2"))
    return tmp_path / "v2"


def test_a_log_opens_whole_picks_as_recorded_and_is_masked_as_it_is_shown():
    selector = Selector.load(V2 / "bundles/logs")
    for request, expected in recorded("answers")["logs"]:
        found = selector.select(**request)
        assert "guest" not in found.model_dump_json()
        for shown, before in zip(found.demonstrations, expected["demonstrations"], strict=True):
            assert holds(selector.pool.get(shown.id).model_dump() | {"score": shown.score}, before)


@pytest.mark.parametrize("name", sorted(recorded("answers").keys() - {"logs"}))
def test_a_bundle_gives_the_recorded_answers(name):
    selector = Selector.load(V2 / "bundles" / name)
    for request, expected in recorded("answers")[name]:
        assert holds(selector.select(**request).model_dump(), expected)


def test_kept_versions_load():
    found = versions_of(V2 / "bundles/knn").values()
    assert sorted(len(Selector.load(folder).pool) for folder, _ in found) == [40, 50, 60]


@pytest.mark.parametrize("store", ["sqlite", "redis"])
def test_edits_outcomes_and_the_split(v2, store):
    served, options = recorded("served")[store], ["--state-dir", v2 / "state"]
    with ExitStack() as stack:
        if store == "redis":
            redis = stack.enter_context(RedisServer(v2))
            for key, dumped in recorded("redis").items():
                redis.client.restore(key, 0, base64.b64decode(dumped))
            options = ["--redis-url", redis.url]
        command = v2 / "bundles/knn", "--record", "--record-days", 36500, *options
        server = stack.enter_context(Server(*command, env=WRITABLE))
        admin = Client(server.url, api_key=ADMIN_KEY)
        assert holds(admin.traffic(), served["traffic"] | {"format": 2})
        for namespace, seen in served["namespaces"].items():
            client = Client(server.url, api_key=ADMIN_KEY, namespace=namespace)
            client.export(exported := v2 / "now.jsonl")
            assert exported.read_text().splitlines()[1:] == seen["pool"]
            assert holds(client.outcomes(), seen["scores"])
            assert holds([o.model_dump() for o in client.export_outcomes()], seen["outcomes"])
            assert holds(client.proposals(), seen["proposals"])
        for namespace, seen in served["namespaces"].items():
            client = Client(server.url, api_key=ADMIN_KEY, namespace=namespace)
            assert client.feedback(seen["unscored"], 0, correction="late")["proposal"]
            (name,) = client.accept(seen["proposals"][-1]["id"])
            assert client.get(name).output == "mended"
        answering = {s.version for s in admin.select_many(["dog cat"] * 64)}
        assert answering == {*served["traffic"]["weights"]}


def test_an_export_builds_a_bundle(v2):
    manifest = build_index(ExampleFile("export.jsonl"), "built", encoder="encoder")
    assert (manifest.pool_size, manifest.origin.pool_revision) == (61, 5)


def test_the_reward_cache_answers_without_the_llm(v2):
    settings, llm = EvalSettings(["policy"], cache_dir=v2 / "cache"), PlantedLLM(fail_after=0)
    report = evaluate("bundles/aim", read_examples("test.jsonl"), llm=llm, settings=settings)
    for name, method in recorded("report")["methods"].items():
        assert report.methods[name].scores == method["scores"]
