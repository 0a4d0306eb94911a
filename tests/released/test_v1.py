"""What the release at 9823181 stored still opens."""

import json
import shutil
from pathlib import Path

import pytest

from shotpick import ExampleFile, Selector, build_index, read_examples
from shotpick.progress import Progress
from shotpick_training import TrainSettings, train
from shotpick_training.evaluation import EvalSettings, Report, evaluate
from shotpick_training.evaluation.page import write_report
from support.planted import PlantedLLM, quick_settings
from support.redis_server import RedisServer
from support.rows import holds
from support.servers import ADMIN, WRITABLE, Server, shotpick

V1 = Path(__file__).with_name("v1")


def recorded(name):
    return json.loads((V1 / f"{name}.json").read_text())


@pytest.fixture
def v1(tmp_path, monkeypatch):
    """A copy, as the current folder, since opening a store may migrate it."""
    monkeypatch.chdir(shutil.copytree(V1, tmp_path / "v1"))
    return tmp_path / "v1"


@pytest.mark.parametrize("name", recorded("answers"))
def test_a_bundle_gives_the_recorded_answers(name):
    selector = Selector.load(V1 / "bundles" / name)
    for request, expected in recorded("answers")[name]:
        assert holds(selector.select(**request).model_dump(), expected)


def serves_the_edits(server):
    exported = server.http.get("/selectors/knn/export").text.splitlines()
    assert sorted(exported[1:]) == sorted((V1 / "export.jsonl").read_text().splitlines()[1:])
    body = {"examples": [{"input": "plum pear", "output": "fruit"}]}
    edited = server.http.post("/selectors/knn/examples", json=body, headers=ADMIN)
    assert edited.json()["pool_revision"] == 4


def test_the_sqlite_log(v1):
    with Server(v1 / "bundles/knn", "--state-dir", v1 / "state", env=WRITABLE) as server:
        serves_the_edits(server)


def test_the_redis_log(v1):
    with RedisServer(v1) as redis:
        for key, value in recorded("redis").items():
            redis.client.rpush(key, *value) if isinstance(value, list) else redis.client.set(
                key, value
            )
        with Server(v1 / "bundles/knn", "--redis-url", redis.url, env=WRITABLE) as server:
            serves_the_edits(server)


def test_an_export_builds_a_bundle_that_follows_its_log(v1):
    manifest = build_index(ExampleFile("export.jsonl"), "bundles/knn", encoder="encoder")
    assert (manifest.pool_size, manifest.origin.pool_revision) == (61, 3)
    with Server(v1 / "bundles/knn", "--state-dir", v1 / "state", env=WRITABLE) as server:
        serves_the_edits(server)


def test_the_reward_cache_answers_without_the_llm(v1):
    selector, settings = (
        Selector.load("bundles/autoselect"),
        EvalSettings(["policy"], cache_dir=v1 / "cache"),
    )
    llm = PlantedLLM(fail_after=0)
    report = evaluate(selector, read_examples("test.jsonl"), llm=llm, settings=settings)
    for name, method in recorded("report")["methods"].items():
        assert report.methods[name].scores == method["scores"]


def test_a_checkpoint_resumes(v1):
    notes, progress = [], Progress()
    progress.note = notes.append
    settings = quick_settings("encoder", v1 / "cache", resume=True)
    train(read_examples("rows.jsonl"), "resumed", llm=None, settings=settings, progress=progress)
    assert "Resuming after the warm start" in notes
    keys = [Selector.load(name).pool.base.keys for name in ("resumed", "bundles/autoselect")]
    assert keys[0][:, :-1] == pytest.approx(keys[1][:, :-1], abs=1e-4)  # The last is a price.


def test_a_trained_policy_can_be_inherited(v1):
    settings = TrainSettings(init_from=v1 / "bundles/autoselect", warm_steps=0, cache_dir=v1)
    train(read_examples("rows.jsonl"), "heir", llm=None, settings=settings)
    assert Selector.load("heir").select("dog cat red").stop_reason == "eos"


def test_a_report_opens_and_renders(tmp_path):
    report = Report.model_validate_json((V1 / "report.json").read_text())
    assert holds(report.model_dump(mode="json"), recorded("report"))
    write_report(report, tmp_path)
    assert "Shotpick report: autoselect" in (tmp_path / "report.html").read_text()


def test_an_unfinished_batch_goes_on(v1):
    done = shotpick(
        "batch", "bundles/knn", "queries.jsonl", "--max-shots", 1, "--out", "prompts.jsonl"
    )
    assert "Resuming after 4 rows" in done.stderr
    found, expected = (
        [*map(json.loads, Path(name).read_text().splitlines())]
        for name in ("prompts.jsonl", "finished.jsonl")
    )
    assert holds(found, expected)
