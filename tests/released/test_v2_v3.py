"""What the releases at cf05e78 (v2) and c79d84a (v3) stored still opens whole."""

import base64
import json
import re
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


V3 = V2.with_name("v3")


def recorded(name, release=V2):
    return json.loads((release / f"{name}.json").read_text())


@pytest.fixture
def v2(tmp_path, monkeypatch):
    """A copy, as the current folder, since opening a store may migrate it."""
    monkeypatch.chdir(shutil.copytree(V2, tmp_path / "v2"))
    return tmp_path / "v2"


@pytest.fixture(params=[V2, V3], ids=["v2", "v3"])
def release(request, tmp_path, monkeypatch):
    monkeypatch.chdir(folder := shutil.copytree(request.param, tmp_path / "copy"))
    return folder


@pytest.mark.parametrize("folder", [V2 / "bundles/logs", V3 / "bundles/agent"])
def test_a_log_opens_whole_and_is_masked_as_it_is_shown(folder):
    selector = Selector.load(folder)
    lines = [*map(json.loads, (folder / "examples.jsonl").read_text().splitlines())]
    assert [example.id for example in selector.pool] == [line["id"] for line in lines]
    assert [e.output["name"] for e in selector.pool if isinstance(e.output, dict)] == [
        line["output"]["name"] for line in lines if isinstance(line["output"], dict)
    ]
    shown = [example.model_dump_json() for example in selector.pool]
    for placement in ("turns", "note"):
        found = selector.select(
            [{"role": "user", "content": lines[0]["input"]}], placement=placement
        )
        assert found.demonstrations
        shown.append(found.model_dump_json(include={"demonstrations"}))
    assert not re.search(r"guest_?\d|Hannah", "".join(shown))


def test_a_log_that_was_kept_as_it_is_stays_so():
    assert "Hannah Weiss" in next(iter(Selector.load(V3 / "bundles/kept").pool)).input


def test_an_agent_s_stores_are_masked_as_they_are_shown_but_for_what_was_added(tmp_path):
    folder = shutil.copytree(V3, tmp_path / "v3")
    options = "--record", "--record-days", 36500, "--state-dir", folder / "state"
    with Server(folder / "bundles/agent", *options, env=WRITABLE) as server:
        admin = Client(server.url, api_key=ADMIN_KEY)
        queries = admin.recorded_queries()
        admin.feedback(recorded("served", V3)["agent"]["unscored"], 0, correction="It is late.")
        proposals, outcomes = admin.proposals(), admin.export_outcomes()
        accepted = admin.get(*admin.accept(proposals[0]["id"]))
        admin.export(exported := folder / "now.jsonl")
        assert admin.get("own").input == "look for Zorvia Quillbrand"
    assert (len(queries), len(proposals), len(outcomes)) == (2, 2, 2)
    assert "this is <name_" in accepted.input
    assert "Hannah" not in f"{queries}{proposals}{outcomes}{exported.read_text()}"
    assert "Quillbrand" in str(read_examples(exported))
    earlier = read_examples(folder / "export-agent.jsonl")
    assert (len(earlier), "Hannah" in str(earlier)) == (73, False)


@pytest.mark.parametrize("name", ["aim", "compose", "knn"])
def test_a_bundle_gives_the_recorded_answers(release, name):
    selector = Selector.load(release / "bundles" / name)
    for request, expected in recorded("answers", release)[name]:
        assert holds(selector.select(**request).model_dump(), expected)


def test_kept_versions_load(release):
    found = versions_of(release / "bundles/knn").values()
    assert sorted(len(Selector.load(folder).pool) for folder, _ in found) == [40, 50, 60]


@pytest.mark.parametrize("store", ["sqlite", "redis"])
def test_edits_outcomes_and_the_split(release, store):
    served, options = recorded("served", release)[store], ["--state-dir", release / "state"]
    with ExitStack() as stack:
        if store == "redis":
            redis = stack.enter_context(RedisServer(release))
            for key, dumped in recorded("redis", release).items():
                redis.client.restore(key, 0, base64.b64decode(dumped))
            options = ["--redis-url", redis.url]
        command = release / "bundles/knn", "--record", "--record-days", 36500, *options
        command += ("--keep-values",)  # So that what was stored is shown as it is.
        server = stack.enter_context(Server(*command, env=WRITABLE))
        admin = Client(server.url, api_key=ADMIN_KEY)
        assert holds(admin.traffic(), served["traffic"] | {"format": 2})
        for namespace, seen in served["namespaces"].items():
            client = Client(server.url, api_key=ADMIN_KEY, namespace=namespace)
            client.export(exported := release / "now.jsonl")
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


def test_an_export_builds_a_bundle(release):
    manifest = build_index(ExampleFile("export.jsonl"), "built", encoder="encoder")
    assert (manifest.pool_size, manifest.origin.pool_revision) == (61, 5)


def test_the_reward_cache_answers_without_the_llm(v2):
    settings, llm = EvalSettings(["policy"], cache_dir=v2 / "cache"), PlantedLLM(fail_after=0)
    report = evaluate("bundles/aim", read_examples("test.jsonl"), llm=llm, settings=settings)
    for name, method in recorded("report")["methods"].items():
        assert report.methods[name].scores == method["scores"]
