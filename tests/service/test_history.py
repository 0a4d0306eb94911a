"""Stores that are restored, wiped, full, moved and compacted, under real servers."""

import json
import random
import shutil
import sqlite3
import subprocess
from contextlib import ExitStack, closing

import pytest

from shotpick import ExampleFile, Selector, Template, build_index
from support.redis_server import DURABLE, RedisServer
from support.rows import topic_rows, write_rows
from support.servers import ADMIN, COMMAND, WRITABLE, Server, metric, wait_for

AT = "/selectors/topics"
MISMATCHES = 'shotpick_history_mismatches_total{{kind="{}",selector="topics"}}'


@pytest.fixture
def bundle(make_bundle, tmp_path):
    return make_bundle(
        topic_rows(5), out=tmp_path / "topics", template=Template("{input} > {output}", "Sort.")
    )


@pytest.fixture
def redis(tmp_path):
    with RedisServer(tmp_path) as server:
        yield server


@pytest.fixture
def start(bundle):
    def started(*options, folder=bundle, **more):
        server = stack.enter_context(Server(folder, *options, env=WRITABLE, **more))
        server.http.headers.update(ADMIN)
        return server

    with ExitStack() as stack:
        yield started


def add(server, name, text=None, namespace=None):
    body = {"examples": [{"id": name, "input": text or f"dog {name}", "output": "x"}]}
    return server.http.post(
        f"{AT}/examples", json=body, params={"namespace": namespace} if namespace else {}
    )


def pool(server, namespace=None):
    """Ids and inputs, in the order served."""
    lines = server.http.get(
        f"{AT}/export", params={"namespace": namespace} if namespace else {}
    ).text.splitlines()
    return [(row["id"], row["input"]) for row in map(json.loads, lines[1:])]


def rebuild(server, bundle, encoder):
    (export := bundle.with_name("export.jsonl")).write_text(server.http.get(f"{AT}/export").text)
    build_index(ExampleFile(export), bundle, encoder=str(encoder))
    return server.http.post(f"{AT}/reload").raise_for_status().json()["version"]


def backup(redis):
    return {key: redis.client.dump(key) for key in redis.client.keys("shotpick:{*")}


def restore(redis, saved):
    steps = redis.client.pipeline()
    steps.flushall()
    for key, value in saved.items():
        steps.restore(key, 0, value)
    steps.execute()


def test_edits_show_after_a_restore_to_before_the_bundle_s_export(start, bundle, encoder, tmp_path):
    server, state = start(), tmp_path / ".shotpick-state/edits.sqlite"
    add(server, "first")
    with (
        closing(sqlite3.connect(state)) as live,
        closing(sqlite3.connect(tmp_path / "backup")) as saved,
    ):
        live.backup(saved)
        for n in range(3):
            add(server, f"n{n}")
        rebuild(server, bundle, encoder)
        assert server.select("q", max_shots=0).json()["prompt"] == "Sort.\n\nq >"
        saved.backup(live)
    for n in range(5):
        add(server, f"late{n}")
    server.http.delete(f"{AT}/examples/s0-0000").raise_for_status()
    for one in (server, start()):
        assert {"late0", "late4", "s0-0000"} & dict(pool(one)).keys() == {"late0", "late4"}
        assert metric(one.http, MISMATCHES.format("bundle")) == 1


def test_replicas_converge_after_a_restore_and_say_what_was_lost(start, redis):
    a, b = (start("--redis-url", redis.url) for _ in range(2))
    add(a, "kept")
    saved = backup(redis)
    add(a, "lost", "zebra")
    assert "lost" in b.select("zebra", min_revision=2).text
    b.process.send_signal(19)  # Stopped, so that it next looks when the revision is used again.
    restore(redis, saved)
    assert add(a, "new", "zebra").json()["pool_revision"] == 2
    b.process.send_signal(18)
    wait_for(lambda: pool(a) == pool(b))
    for server in (b, a):
        assert server.select("zebra").json()["demonstrations"][-1]["id"] == "new"
        assert '"lost": {"(shared)": ["lost"]}' in server.log
        assert metric(server.http, MISMATCHES.format("rolled_back")) == 1


def test_edits_move_to_redis_and_outlive_a_flush(start, redis):
    local = start()
    add(local, "a")
    add(local, "own", namespace="n")
    expected = pool(local)
    local.process.kill()
    server = start("--redis-url", redis.url)
    redis.client.flushall()
    assert add(server, "b").json()["pool_revision"] == 3
    assert "wiped" in server.log
    for one in (server, start("--redis-url", redis.url)):
        assert (pool(one), pool(one, "n")) == ([*expected, ("b", "dog b")], [("own", "dog own")])

    add(start(), "elsewhere")
    refused = start("--redis-url", redis.url, wait=False).http.get("/readyz")
    assert (refused.status_code, "and Redis hold edits" in refused.text) == (503, True)


def test_a_full_redis_with_any_password_fails_only_writes(start, tmp_path):
    with RedisServer(tmp_path, DURABLE) as redis:
        redis.client.config_set("requirepass", "a/b@c#%")
        options = ("--redis-url", redis.url, "--redis-password", "a/b@c#%")
        add(first := start(*options), "a")
        redis.client.config_set("maxmemory", 1)
        assert add(first, "b").status_code == 503
        assert pool(start(*options)) == pool(first)


def test_an_unrelated_bundle_is_refused_and_a_late_folder_is_followed(
    start, redis, bundle, make_bundle, tmp_path
):
    late_folder = shutil.copytree(bundle, tmp_path / "late/topics")
    first = start("--redis-url", redis.url)
    make_bundle([{"input": "other task", "output": 1}], out=bundle)
    assert "force=true" in first.http.post(f"{AT}/reload").json()["detail"]
    version = first.http.post(f"{AT}/reload?force=true").json()["version"]
    late = start("--redis-url", redis.url, folder=late_folder)
    shutil.copytree(bundle, late_folder, dirs_exist_ok=True)
    wait_for(lambda: late.http.get(AT).json()["version"] == version)


@pytest.mark.parametrize("store", ["sqlite", "redis"])
def test_a_purge_leaves_no_deleted_text_in_the_store_s_files(start, redis, tmp_path, store):
    options = ["--redis-url", redis.url] * (store == "redis")
    server = start(*options)
    for name, text in [("a", "secret one"), ("b", "stays"), ("c", "secret two"), ("c", "replaced")]:
        add(server, name, text)
    add(server, "d", "secret three", "gone")
    server.select("secret")
    server.http.delete(f"{AT}/namespaces/gone")
    server.http.delete(f"{AT}/examples/a")

    def stored():
        folder = tmp_path / ("appendonlydir" if options else ".shotpick-state")
        return subprocess.run(["grep", "-rq", "secret", folder]).returncode == 0

    redis.client.config_set("rdbcompression", "no")
    assert stored()
    assert server.http.post(f"{AT}/purge").json() == {"pool_revision": 7}
    wait_for(lambda: not stored())
    assert pool(start(*options)) == pool(server)


def test_a_long_log_is_compacted_and_starts_without_embedding(
    serve_here, bundle, monkeypatch, tmp_path
):
    monkeypatch.setattr("shotpick_service.live.follower._COMPACT_AFTER", 20)
    http = serve_here(bundles={"topics": bundle}, admin_key="k")
    for n in range(200):
        body = {
            "examples": [
                {"id": f"n{n % 30}", "input": f"dog {n}", "output": "x", "metadata": {"n": n % 2}}
            ]
        }
        http.post(
            f"{AT}/examples", json=body, headers={"Authorization": "Bearer k"}
        ).raise_for_status()
    with closing(sqlite3.connect(tmp_path / ".shotpick-state/edits.sqlite")) as db:
        wait_for(lambda: db.execute("SELECT count(*) FROM edits").fetchone()[0] <= 20)
    monkeypatch.setattr("shotpick.bundle.model.LoadedModel.segment", None)
    query = {"query": "dog 181", "filter": {"n": 1}, "max_shots": 20}
    again = serve_here(bundles={"topics": bundle}).post("/select", json=query).json()
    assert (again, len(again["demonstrations"])) == (http.post("/select", json=query).json(), 15)


def test_the_next_run_clears_what_a_killed_one_left(encoder, tmp_path):
    rows = write_rows(tmp_path / "rows.jsonl", topic_rows(8000))
    with subprocess.Popen(
        [*COMMAND, "index", rows, "--out", tmp_path / "b", "--encoder", encoder]
    ) as run:
        wait_for(lambda: list(tmp_path.glob(".b.*/examples.jsonl")))
        run.kill()
    build_index(topic_rows(3), tmp_path / "b", encoder=str(encoder))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["b", "rows.jsonl"]
    assert len(Selector.load(tmp_path / "b").pool) == 3


class Model:
    """A store's history as a plain list, and the pool that a bundle and that list should give."""

    def __init__(self, rows):
        self.history, self.rows, self.exported = [], dict(rows), []

    def purge(self):
        """The bundle's own rows take over what edits have made of them."""
        now = dict(self.pool())
        self.rows = {name: now[name] for name in self.rows if name in now}

    def pool(self, namespace=None):
        built_in = not namespace and self.history[: len(self.exported)] == self.exported
        found = {} if namespace else dict(self.rows)
        for _, space, name, text in self.history[len(self.exported) * built_in :]:
            if space == namespace:
                found.pop(name, None)
                found |= {name: text} if text else {}
        return sorted(found.items())


@pytest.mark.parametrize("seed", [0, 1])
def test_ready_replicas_serve_what_a_plain_model_says(start, redis, bundle, encoder, seed):
    rng, replicas = random.Random(seed), [start("--redis-url", redis.url) for _ in range(2)]
    model, backups = Model(pool(replicas[0])), []
    steps = (
        ["add"] * 30
        + ["remove"] * 12
        + ["kill", "purge", "reload", "backup", "restore"] * 4
        + ["flush"] * 2
    )
    for number, step in enumerate(["add", "backup", *rng.sample(steps, len(steps))]):
        server, space = replicas[which := rng.randrange(2)], rng.choice([None, None, "n"])
        before = [model.pool(), model.pool("n")]
        if step == "add":
            model.history.append(
                (number, space, rng.choice(["a", "b", "c", "s0-0001"]), f"dog {number}")
            )
            add(server, *model.history[-1][2:], space).raise_for_status()
        elif step == "remove" and len(model.pool(space)) > 1:
            name = rng.choice(model.pool(space))[0]
            model.history.append((number, space, name, None))
            server.http.delete(
                f"{AT}/examples/{name}", params={"namespace": space} if space else {}
            ).raise_for_status()
        elif step == "kill":
            server.process.kill()
            server = replicas[which] = start("--redis-url", redis.url)
        elif step == "purge":
            server.http.post(f"{AT}/purge").raise_for_status()
            model.purge()
        elif step == "reload":
            model.rows, model.exported = dict(model.pool()), list(model.history)
            version = rebuild(server, bundle, encoder)
            wait_for(lambda v=version: all(r.http.get(AT).json()["version"] == v for r in replicas))
        elif step == "backup":
            backups.append((backup(redis), list(model.history)))
        elif step == "restore":
            saved, history = rng.choice(backups)
            restore(redis, saved)
            model.history = list(history)
        elif step == "flush":
            redis.client.flushall()
            wait_for(lambda: redis.client.exists("shotpick:{topics}:log"))
        after = [model.pool(), model.pool("n")]

        def settled(replica, before=before, after=after):
            revision = replica.http.get(AT).json()["pool_revision"]
            found = [sorted(pool(replica)), sorted(pool(replica, "n"))]
            assert all(one in pair for one, *pair in zip(found, before, after, strict=True))
            return found == after and revision == len(model.history)

        assert step == "restore" or settled(server), (number, step)
        wait_for(lambda: all(map(settled, replicas)))
    assert not any("Traceback" in replica.log for replica in replicas)
