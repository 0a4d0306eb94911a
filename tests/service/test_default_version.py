"""Which version answers is stored, and no one customer decides it."""

import random

import pytest

from shotpick import ServiceError
from shotpick.bundle import read_manifest
from support.rows import topic_rows
from support.servers import client_of, wait_for


@pytest.fixture
def build(make_bundle, tmp_path):
    return lambda size: read_manifest(make_bundle(topic_rows(size), tmp_path / "topics")).version


def answering(client):
    return {selection.version for selection in client.select_many(["dog cat"] * 8, record=False)}


def score(client, count, scores, **options):
    for selection in client.select_many(["dog cat"] * count, **options):
        client.feedback(selection.selection_id, scores(selection.version))


@pytest.mark.parametrize("reloaded", [False, True])
def test_the_guard_s_rollback_lasts(operate, build, store, reloaded):
    old = build(12)
    client, new = client_of(operate(**store)), build(13)
    if reloaded:
        client.reload()
    client.set_traffic({old: 1, new: 1})
    score(client, 110, lambda version: version == old)
    wait_for(lambda: new in client.traffic()["stopped"])
    assert client.traffic()["verdicts"][new] == {"verdict": "worse", "than": old}
    client.set_traffic({})
    restarted = client_of(operate(**store))
    assert answering(client) == answering(restarted) == {old}
    with pytest.raises(ServiceError, match="the guard stopped"):
        client.reload()
    newer = build(14)
    client.reload()
    wait_for(lambda: answering(restarted) == {newer})


@pytest.mark.parametrize("how", ["split", "default"])
def test_a_version_in_use_outlasts_builds_and_restarts(operate, build, store, how):
    old, _ = build(12), build(13)
    client, other = (client_of(operate(**store)) for _ in range(2))
    client.add([{"id": "live", "input": "violin", "output": "music"}])
    client.set_traffic({old: 1}) if how == "split" else client.make_default(old)
    wait_for(lambda: answering(other) == {old})
    for size in range(14, 19):
        newest = build(size)
    restarted = client_of(operate(**store))
    assert (answering(restarted), restarted.get("live").output) == ({old}, "music")
    assert restarted.describe()["pool_size"] == (14 if how == "split" else 13)
    assert restarted.make_default(newest)["weights"] == {}
    wait_for(lambda: answering(client) == {newest})
    assert old not in [found["version"] for found in client.versions()]


def test_a_reload_under_a_split_says_that_the_new_version_gets_no_traffic(operate, build):
    old = build(12)
    client = client_of(operate())
    client.set_traffic({old: 1, "knn": 1})
    build(13)
    assert "gets 0% of it" in client.reload()["warnings"][0]


def test_new_shares_keep_the_results_and_a_new_version_starts_them_again(operate, build):
    old, new = build(12), build(13)
    client = client_of(operate())
    client.set_traffic({new: 1, "knn": 1})
    score(client, 6, lambda version: 1)
    counted = client.set_traffic({new: 3, "knn": 1})["outcomes"]
    assert sum(found["feedback"] for found in counted.values()) == 6
    assert client.set_traffic({new: 1, old: 1})["outcomes"] == {}


@pytest.mark.parametrize("by", ["namespace", "unit"])
def test_one_source_neither_stops_the_better_version_nor_saves_the_worse(operate, by):
    admin, rng = client_of(http := operate()), random.Random(0)
    good = admin.describe()["version"]
    admin.set_traffic({good: 1, "knn": 1})
    if by == "namespace":
        score(client_of(http, "acme"), 160, lambda version: version == "knn")
    else:
        unit = next(u for u in map(str, range(99)) if admin.select("dog", unit=u).version == good)
        score(admin, 100, lambda version: 0, unit=unit)
        score(admin, 90, lambda version: 0.7)
    assert admin.traffic()["verdicts"]["knn"]["verdict"] == "one_source"
    score(admin, 260, lambda version: rng.random() < (0.98 if version == good else 0.05))
    assert [*wait_for(lambda: admin.traffic()["stopped"])] == ["knn"]
