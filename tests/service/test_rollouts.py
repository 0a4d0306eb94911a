"""Kept versions, traffic splits, the guard, and retraining from outcomes."""

import random
import shutil

import numpy as np
import pytest

from shotpick import AuthenticationError, Client, NotFoundError, RequestError, Selector
from shotpick.bundle import read_manifest
from shotpick.bundle.versions import kept_folder, versions_of
from shotpick_service.outcomes.selection_id import SOURCES
from shotpick_service.rollouts.guard import worse
from shotpick_service.rollouts.traffic import Traffic, TrafficRequest
from shotpick_training import retrain
from support.planted import QUICK, topic
from support.rows import ids, topic_rows
from support.servers import ADMIN_KEY, metric, shotpick, wait_for


@pytest.fixture
def connect(serve_here, tmp_path):
    def connected(bundle, record=True):
        http = serve_here(
            bundles={"a": bundle}, state_dir=tmp_path, record=record, admin_key=ADMIN_KEY
        )
        return Client(str(http.base_url), api_key=ADMIN_KEY, timeout=60), http

    return connected


def test_three_earlier_versions_are_kept_and_equal_files_are_stored_once(make_bundle, tmp_path):
    out = tmp_path / "a"
    made = [
        read_manifest(make_bundle(topic_rows(size), out)).version
        for size in (20, 21, 22, 23, 24, 24)
    ]
    found = versions_of(out)
    assert list(found) == made[:5][::-1][:4]
    assert [len(Selector.load(folder).pool) for folder, _ in found.values()] == [24, 23, 22, 21]
    assert len({(folder / "encoder.onnx").stat().st_ino for folder, _ in found.values()}) == 1
    (out / "encoder.onnx").write_bytes(b"damaged")
    assert len(Selector.load(make_bundle(topic_rows(25), out)).pool) == 25


def test_every_version_serves_the_live_pool(connect, trained_bundle, make_bundle, tmp_path):
    shutil.copytree(trained_bundle, folder := tmp_path / "served")
    client, http = connect(folder, record=False)
    acme = Client(str(http.base_url), api_key=ADMIN_KEY, namespace="acme")
    client.add([{"id": "before", "input": "violin", "output": "music"}])
    acme.add([{"id": "own", "input": "piano", "output": "music"}])
    make_bundle([*topic_rows(200)[50:], *topic_rows(30, seed=5)], folder)
    new, old = client.versions()
    assert (new["in_folder"], new["default"], old["default"]) == (True, False, True)
    assert "--record" in client.set_traffic({new["version"]: 1})["warnings"][0]
    client.add([{"id": "after", "input": "trumpet", "output": "music"}])
    client.remove("s0-0060")
    for version in (None, old["version"], "knn"):
        for query, wanted in [("violin", "before"), ("trumpet", "after"), ("piano", "own")]:
            selection = acme.select(query, version=version, filter=None, min_shots=64, max_shots=64)
            assert selection.version == (version or new["version"])
            assert wanted in ids(selection) or version == old["version"]
    live = Selector.load(trained_bundle).edited(add=client.examples(limit=1000), remove="s0-0060")
    for row in topic_rows(200)[:70:10] + topic_rows(5, seed=5):
        assert ids(client.select(row.input)) == ids(live.as_knn.select(row.input, max_shots=4))
    client.set_traffic({old["version"]: 1})
    client.reload()
    assert client.select("dog cat").version == old["version"]
    client.set_traffic({})
    assert client.select("dog cat").version == new["version"]
    with pytest.raises(NotFoundError, match=f"use .*{old['version']}"):
        client.set_traffic({"0" * 16: 1})
    for weights in ({"../a": 1}, {"knn": 0}, {"knn": -1}):
        with pytest.raises(RequestError):
            client.set_traffic(weights)
    with pytest.raises(AuthenticationError, match="--record"):
        client.outcomes()
    client.set_traffic({old["version"]: 1})
    for copies in (kept_folder(folder), tmp_path / "versions-a"):
        shutil.rmtree(copies)
    client, http = connect(folder)
    assert client.select("dog cat").version == new["version"]
    assert metric(http, f'shotpick_version_missing{{selector="a",version="{old["version"]}"}}') == 1


def test_more_traffic_keeps_a_version_s_users():
    def users(share):
        traffic = Traffic(
            weights=TrafficRequest(weights={"0" * 16: 1 - share, "knn": share}).weights
        )
        return {n for n in range(2000) if traffic.choose(f"user {n}") == "knn"}

    assert users(0.1) < users(0.3)
    assert len(users(0.1)) == pytest.approx(200, abs=45)


def test_the_guard_stops_the_worse_version_and_ignores_pinned_requests(connect, trained_bundle):
    client, http = connect(trained_bundle)
    version = client.describe()["version"]
    client.set_traffic({version: 1, "knn": 1})
    for selection in client.select_many(["dog cat"] * 40, version="knn"):
        client.feedback(selection.selection_id, 0)
    assert client.traffic()["outcomes"] == {}
    for selection in client.select_many(["dog cat"] * 130):
        client.feedback(selection.selection_id, selection.version == "knn")
    assert "knn scored 1.000" in wait_for(lambda: client.traffic()["stopped"])[version]
    assert {selection.version for selection in client.select_many(["dog cat"] * 20)} == {"knn"}
    assert metric(http, f'shotpick_guard_stopped{{selector="a",version="{version}"}}') == 1


@pytest.mark.parametrize("usual", [0.55, 0.9])
def test_the_guard_s_errors_when_it_is_checked_continually(usual):
    rng = np.random.default_rng(0)

    def stopped(gap):
        right, sources = (
            rng.random((2, 1000)) < [[usual], [usual - gap]],
            rng.integers(SOURCES, size=(2, 1000)),
        )
        scores = np.zeros((2, 1000, SOURCES + 1, 3))
        scores[[[0], [1]], np.arange(1000), sources] = np.stack(
            [np.ones_like(right), right, right], 2
        )
        scores = scores.reshape(2, -1, 20, SOURCES + 1, 3).sum(2).cumsum(1)
        return next(
            filter(None, (worse({"a": a, "b": b}, 2) for a, b in zip(*scores, strict=True))), None
        )

    assert [stopped(0.1) for _ in range(300)].count(("b", "a")) >= 270
    assert [stopped(0) for _ in range(300)].count(None) >= 285


@pytest.mark.parametrize("picks", ["aim", "compose"])
def test_retraining_learns_from_outcomes_and_says_how_it_compares(
    connect, make_bundle, tmp_path, picks
):
    client, _ = connect(folder := make_bundle(topic_rows(24), pinned=1))
    rng, serving = random.Random(0), client.describe()["version"]
    queries = [row.input for row in topic_rows(800, seed=1)]
    for query in queries:  # A batch's records lie in any order, and the latest are held back.
        selection = client.select(query)
        said = selection.demonstrations[-1].output
        fixed = topic(query) if said != topic(query) and rng.random() < 0.5 else None
        client.feedback(selection.selection_id, said == topic(query), answer=said, correction=fixed)
    client.add([{"id": "late", "input": "dog cat hard", "output": "animal"}])
    result = retrain(client, folder, **QUICK, picks=picks, cache_dir=tmp_path / "cache")
    assert result.comparison.agreement["new"] > result.comparison.agreement["serving"] + 0.1
    summary, manifest = result.trained.summary, result.trained.manifest
    assert (summary.llm_calls, manifest.pool_size, len(manifest.pinned)) == (0, 25, 1)
    assert summary.reward_model_correlation is not None
    assert [found["version"] for found in client.versions()] == [manifest.version, serving]
    assert client.outcomes()[serving]["selections"] == 800

    def accuracy(version):
        unseen = topic_rows(150, seed=2)
        picked = client.select_many([row.input for row in unseen], version=version)
        return np.mean(
            [s.demonstrations[-1].output == e.output for s, e in zip(picked, unseen, strict=True)]
        )

    assert accuracy(manifest.version) > accuracy(serving) + 0.05


def test_the_commands_on_a_server_with_no_outcomes_yet(connect, make_bundle, encoder):
    client, http = connect(folder := make_bundle(topic_rows(40)))
    client.add([{"id": "odd", "input": "dog cat\x1b[2J", "output": "city"}])
    audited = shotpick("audit", http.base_url, "--encoder", encoder).stdout
    assert audited.startswith("1. odd")
    assert "\x1b" not in audited
    run = shotpick("retrain", http.base_url, "--out", folder, "--api-key", ADMIN_KEY)
    assert "Too few to compare" in run.stdout, run.stderr
    assert client.reload()["method"] == "autoselect"
