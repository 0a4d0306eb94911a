"""Real server processes and a real Redis, under load, while things go wrong."""

import shutil
from contextlib import ExitStack

import pytest

from support.redis_server import RedisServer
from support.rows import topic_rows
from support.servers import ADMIN, WRITABLE, Server, metric, wait_for
from support.traffic import Traffic

SELECTOR = "/selectors/topics"
ROW = {"id": "new", "input": "zebra okapi", "output": "animal"}


@pytest.fixture
def bundle(knn_bundle, tmp_path):
    return shutil.copytree(knn_bundle, tmp_path / "topics")


@pytest.fixture
def redis(tmp_path):
    with RedisServer(tmp_path) as server:
        yield server


@pytest.fixture
def replica(bundle, redis):
    with ExitStack() as stack:
        yield lambda *options, **more: stack.enter_context(
            Server(bundle, "--redis-url", redis.url, *options, env=WRITABLE, **more)
        )


def info(server):
    return server.http.get(SELECTOR).json()


def add(server, row=ROW):
    return server.http.post(f"{SELECTOR}/examples", json={"examples": [row]}, headers=ADMIN)


def test_no_edit_is_lost_and_no_selection_fails(replica, redis, bundle, make_bundle):
    a, b = replica(), replica()
    with Traffic(readers=[a], writers=[a, b]) as traffic:
        traffic.go_on(edits=15)

        b.process.kill()
        traffic.go_on("no answer", 1)
        b = replica()
        traffic.readers, traffic.writers = [a, b], [a, b]
        traffic.go_on()

        redis.kill()
        traffic.go_on(503)
        redis.start()
        traffic.go_on()

        with redis.frozen():
            traffic.go_on(503, 1)
            assert a.http.get("/readyz").is_success
        traffic.go_on()

        old = info(a)["version"]
        make_bundle(topic_rows(220), out=bundle)
        new = a.http.post(f"{SELECTOR}/reload", headers=ADMIN).json()["version"]
        assert new != old
        wait_for(lambda: info(b)["version"] == new)
        traffic.go_on()

        make_bundle(topic_rows(240), out=bundle)
        (bundle / "keys.npy").write_bytes(b"cut")
        refused = b.http.post(f"{SELECTOR}/reload", headers=ADMIN)
        assert (refused.status_code, "keys.npy" in refused.text) == (409, True)
        traffic.go_on()

    assert set(traffic.selects) == {200}
    assert set(traffic.edits) == {200, 503, "no answer"}
    assert traffic.present
    assert traffic.absent
    revision = add(a).json()["pool_revision"]
    for server in (a, b):
        assert server.select("dog", min_revision=revision).json()["version"] == new
        assert traffic.lost(server) == set()
        assert "Traceback" not in server.log


def test_sqlite_keeps_every_acknowledged_edit_through_kill_9(bundle, tmp_path):
    arguments = (bundle, "--state-dir", tmp_path / "state")
    with Server(*arguments, env=WRITABLE) as first, Traffic([], [first]) as traffic:
        traffic.go_on(edits=40)
        first.process.kill()
        traffic.go_on("no answer", 1)
    with Server(*arguments) as second:
        assert len(traffic.present) > 10
        assert traffic.lost(second) == set()


def test_replicas_share_edits_and_the_cache(replica, redis):
    a, b = replica(), replica("--revision-wait", 1)
    revision = add(a).json()["pool_revision"]
    answer = b.select("zebra okapi", min_revision=revision).json()
    assert answer["demonstrations"][-1]["id"] == "new"

    def served_from_the_others_cache():
        b.select("zebra okapi")
        wait_for(lambda: redis.client.keys("shotpick:cache:*"))
        assert a.select("zebra okapi").json() == answer
        return metric(a.http, 'shotpick_cache_lookups_total{result="hit"}')

    wait_for(served_from_the_others_cache)
    lifetimes = {key: redis.client.ttl(key) for key in redis.client.scan_iter()}
    assert all((ttl > 0) == key.startswith(b"shotpick:cache:") for key, ttl in lifetimes.items())

    ahead = b.select("zebra", min_revision=revision + 1)
    assert (ahead.status_code, ahead.headers["Retry-After"]) == (503, "1")


def test_a_new_replica_is_ready_only_once_it_has_caught_up(replica, redis):
    first = replica()
    for n in range(150):
        add(first, {**ROW, "id": f"n{n}"})
    redis.kill()
    late = replica(wait=False)
    assert late.http.get("/readyz").status_code == 503
    assert metric(late.http, 'shotpick_store_up{selector="topics"}') == 0
    redis.start()
    wait_for(lambda: late.http.get("/readyz").is_success)
    assert info(late)["pool_size"] == 350


def test_a_redis_that_can_lose_edits_is_reported(bundle, tmp_path):
    with RedisServer(tmp_path, ()) as redis, Server(bundle, "--redis-url", redis.url) as server:
        assert "can lose acknowledged edits" in server.log
