import json
import shutil
import sqlite3

import pytest

from shotpick import ExampleFile, ShotpickError, build_index
from shotpick_service import ServerSettings, create_app
from support.rows import topic_rows
from support.servers import ADMIN, ADMIN_KEY

POOL = "/selectors/topics/examples"
RELOAD = "/selectors/topics/reload"


@pytest.fixture
def bundle(make_bundle, tmp_path):
    return make_bundle(topic_rows(3), out=tmp_path / "topics")


@pytest.fixture
def start(serve_here, bundle):
    def started(**settings):
        http = serve_here(**{"bundles": {"topics": bundle}, "admin_key": ADMIN_KEY, **settings})
        http.headers.update(ADMIN)
        return http

    return started


def row(name, text=None):
    return {"id": name, "input": text or f"word {name}", "output": name, "metadata": {}}


def add(http, *rows):
    return http.post(POOL, json={"examples": list(rows)})


def picked(http, query="word", **options):
    answer = http.post("/select", json={"query": query, "max_shots": 20, **options}).json()
    return [demonstration["id"] for demonstration in answer["demonstrations"]]


def test_a_deleted_example_never_returns_and_ids_keep_their_rows(start):
    http = start()
    assert add(http, *map(row, "ABC")).json() == {"ids": ["A", "B", "C"], "pool_revision": 1}
    assert http.delete(f"{POOL}/B").json()["pool_revision"] == 2
    add(http, row("D"))
    for server in (http, start()):
        assert {"A", "B", "C", "D"} & set(picked(server)) == {"A", "C", "D"}
        assert server.get(f"{POOL}/D").json() == row("D")
        assert server.get(f"{POOL}/B").status_code == 404


def test_an_edit_shows_at_once_whatever_is_cached(start):
    http = start()
    before = picked(http, "zebra")
    add(http, row("z", "zebra"))
    assert picked(http, "zebra") == [*before, "z"]
    add(http, {**row("z", "zebra"), "output": {"n": 1}})
    assert '{"n": 1}' in http.post("/select", json={"query": "zebra"}).json()["prompt"]


def test_the_same_example_added_twice_has_one_id(start):
    http, twin = start(), {"input": "zebra", "output": "animal"}
    names = add(http, twin, twin).json()["ids"] + add(http, twin).json()["ids"]
    assert len(set(names)) == 1
    assert picked(http).count(names[0]) == 1


def test_an_emptied_pool_answers_with_no_examples(start):
    http = start()
    for name in picked(http):
        http.delete(f"{POOL}/{name}")
    answer = http.post("/select", json={"query": "dog"}).json()
    assert (answer["demonstrations"], answer["stop_reason"]) == ([], "pool_exhausted")


@pytest.mark.parametrize(
    "bad", [{"input": "x"}, {"input": {"a": 1}, "output": 1}, row("ok", "other"), row("x", " ")]
)
def test_one_bad_row_applies_none(start, bad):
    http = start()
    refused = add(http, row("ok"), bad)
    assert refused.json()["detail"][0]["loc"][:3] == ["body", "examples", 1]
    assert http.get(POOL).json()["total"] == 3


def test_pages_cover_the_pool_and_odd_ids_work(start):
    http = start()
    add(http, row("a/b ?é"))
    first = http.get(POOL, params={"limit": 3}).json()
    rest = http.get(POOL, params={"offset": first["next_offset"]}).json()
    assert (len(first["examples"]), rest["next_offset"]) == (3, None)
    assert rest["examples"] == [row("a/b ?é")]
    assert http.delete(f"{POOL}/a%2Fb%20%3F%C3%A9").is_success


def test_edits_outlive_a_reload(start, bundle, make_bundle):
    http = start()
    add(http, row("A"))
    http.delete(f"{POOL}/s0-0000")
    make_bundle(topic_rows(5), out=bundle)
    assert http.post(RELOAD).json()["pool_size"] == 5
    assert {"A", "s0-0000", "s0-0004"} & set(picked(http)) == {"A", "s0-0004"}


def test_only_edits_after_an_export_are_replayed(start, bundle, encoder, tmp_path):
    http = start()
    add(http, row("A"), row("B"))
    export = tmp_path / "export.jsonl"
    # A user corrects A in the export. Replaying the older edit would undo that.
    export.write_text(http.get("/selectors/topics/export").text.replace("word A", "corrected"))
    http.delete(f"{POOL}/B")
    build_index(ExampleFile(export), bundle, encoder=str(encoder))
    assert http.post(RELOAD).json()["pool_revision"] == 2
    for server in (http, start()):
        assert server.get(f"{POOL}/A").json()["input"] == "corrected"
        assert "B" not in picked(server)


def test_a_bad_bundle_leaves_the_old_one_serving(start, bundle, make_bundle):
    http = start()
    add(http, row("A"))
    before = picked(http)
    make_bundle([{"input": {"a": "b"}, "output": 1}], out=bundle)
    assert "do not fit" in http.post(RELOAD).json()["detail"]
    shutil.rmtree(bundle)
    assert http.post(RELOAD).status_code == 409
    assert picked(http, max_shots=19) == before


def test_a_store_from_a_later_release_is_refused(bundle, tmp_path):
    sqlite3.connect(tmp_path / "edits.sqlite").execute("PRAGMA user_version=99").close()
    with pytest.raises(ShotpickError, match="format 99"):
        create_app(ServerSettings({"topics": bundle}, state_dir=tmp_path, admin_key="k"))


def test_keys_guard_their_routes(start):
    http = start(api_key="reader")
    calls = [("POST", "/select"), ("GET", POOL), ("GET", "/selectors/topics/export")]
    calls += [("DELETE", f"{POOL}/none"), ("POST", RELOAD), ("GET", "/metrics")]

    def statuses(key):
        headers = {"Authorization": b"Bearer " + key, "Content-Type": "application/json"}
        body = json.dumps({"query": "dog"})
        return [http.request(*c, headers=headers, content=body).status_code for c in calls]

    assert statuses("wröng".encode()) == [401, 401, 401, 401, 401, 200]
    assert statuses(b"reader") == [200, 200, 200, 401, 401, 200]
    assert statuses(ADMIN_KEY.encode()) == [200, 200, 200, 404, 200, 200]


def test_writes_are_off_without_an_admin_key(start, bundle):
    refused = add(start(admin_key=None), row("A"))
    assert (refused.status_code, "SHOTPICK_ADMIN_KEY" in refused.text) == (403, True)
    assert not (bundle.parent / ".shotpick-state").exists()
