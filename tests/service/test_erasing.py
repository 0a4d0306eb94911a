"""Deleted means gone, and a selection is counted once."""

import subprocess
import time

import pytest

from shotpick import NotFoundError, Selector, ShotpickError
from shotpick.bundle.versions import versions_of
from support.redis_server import RedisServer
from support.rows import topic_rows
from support.servers import client_of, wait_for

PRIVATE = [
    {"id": "gone", "input": "dog", "output": "x", "metadata": {"by": "classified@example.org"}},
    {"id": "masked", "input": "cat classified", "output": "x"},
]


def files_with_it(folder):
    """Tokenizers hold every common word."""
    command = ["grep", "-rl", "--exclude=tokenizer.json", "classified", folder]
    return subprocess.run(command, capture_output=True, text=True).stdout.split()


def test_a_purge_clears_every_version_and_all_go_on_answering(
    operate, store, make_bundle, tmp_path
):
    for size in (50, 51):
        folder = make_bundle([*topic_rows(size), *PRIVATE], tmp_path / "topics", index="hnsw")
    client, other = (client_of(operate(**store)) for _ in range(2))
    versions = client.versions()
    client.set_traffic({found["version"]: 1 for found in versions})
    proposal = client.feedback(client.select("violin").selection_id, 0, correction="classified")
    client.remove(*client.accept(proposal["proposal"]))
    client.select("cat classified", record=False)
    client.remove("gone")
    assert client.metadata() == {}
    client.update("masked", input="cat")
    assert len(files_with_it(tmp_path)) >= 4
    client.purge()
    assert files_with_it(tmp_path) == []
    for one in (client, other, client_of(operate(**store))):
        assert one.versions() == [
            found | {"pool_size": found["pool_size"] - 1} for found in versions
        ]
        for found in versions:
            shown = one.select("cat", version=found["version"]).demonstrations
            assert shown[-1].id == "masked"
    for place, manifest in versions_of(folder).values():
        assert (Selector.load(place).pool.get("masked").input, manifest.index.kind) == (
            "cat",
            "hnsw",
        )


def test_a_purge_names_a_version_that_it_could_not_rewrite(operate, monkeypatch):
    http = operate(PRIVATE)
    http.delete("/selectors/topics/examples/gone")

    def refuse(out):
        raise ShotpickError("not a writable folder")

    monkeypatch.setattr("shotpick.bundle.publish.check_destination", refuse)
    assert (
        "may still hold removed text" in http.post("/selectors/topics/purge").json()["warnings"][0]
    )


@pytest.mark.parametrize("with_examples", [False, True])
def test_a_deleted_namespace_leaves_no_text(operate, store, tmp_path, with_examples):
    acme = client_of(operate(**store), "acme")
    if with_examples:
        acme.add(PRIVATE)
    acme.feedback(acme.select("classified query").selection_id, 0, correction="classified")
    acme.select("classified too")
    assert files_with_it(tmp_path)
    acme.delete_namespace("acme")
    assert files_with_it(tmp_path) == []
    with pytest.raises(NotFoundError):
        acme.delete_namespace("acme")


def test_outcomes_expire_after_a_restart_without_record(operate, store, monkeypatch):
    client = client_of(http := operate(**store, record_days=1))
    client.feedback(client.select("dog").selection_id, 1)
    http.stop()
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 2 * 86_400)
    operate(**store, record=False)
    wait_for(lambda: client_of(operate(**store)).export_outcomes() == [])


def test_feedback_counts_once_however_often_the_outcomes_are_erased(operate, store):
    admin, acme = client_of(http := operate(**store)), client_of(http, "acme")
    admin.set_traffic({"knn": 1})
    selection_id = acme.select("dog").selection_id
    for _ in range(3):
        acme.feedback(selection_id, 1)
        acme.purge_outcomes()
    assert admin.traffic()["outcomes"]["knn"]["feedback"] == 1


def test_selections_count_once_when_redis_freezes(operate, tmp_path):
    with RedisServer(tmp_path) as redis:
        client = client_of(http := operate(redis_url=redis.url, cache=False))
        client.select("dog")
        client.outcomes()  # So that connections are open, and what is sent waits in them.
        with redis.frozen():
            client.select_many(["dog"] * 19)
            time.sleep(4.6)
        assert [found["selections"] for found in client.outcomes().values()] == [20]
        http.stop()
