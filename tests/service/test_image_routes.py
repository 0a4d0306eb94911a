"""Images over HTTP and in batch jobs."""

import json
import subprocess
import sys

import pytest

from shotpick import Client, Example, read_examples
from shotpick.adapters.langchain import ShotpickExampleSelector
from support.pictures import QUESTION, cut_off, encoded, picture
from support.rows import ids, write_rows
from support.servers import ADMIN, ADMIN_KEY, WRITABLE, Server, shotpick

NO_TORCH = "import sys; sys.modules['torch'] = None; from shotpick_cli import main; main()"
BLUE = picture("blue", 500)


@pytest.fixture(scope="module")
def server(image_bundle, tmp_path_factory):
    state = tmp_path_factory.mktemp("state")
    command = [sys.executable, "-c", NO_TORCH]
    with Server(image_bundle, "--state-dir", state, env=WRITABLE, command=command) as server:
        yield server


def test_curl_gets_ordered_images_from_a_server_without_torch(server, image_bundle, tmp_path):
    BLUE.save(tmp_path / "cell.png")
    line = (
        """{ printf %s '{"query": "Which colour?", "image": "'; base64 < cell.png; echo '"}'; } |"""
        f"curl -s --noproxy '*' {server.url}/select -H 'Content-Type: application/json' -d @-"
    )
    answer = json.loads(subprocess.check_output(["bash", "-c", line], cwd=tmp_path))
    local = shotpick("select", image_bundle, QUESTION, "--image", tmp_path / "cell.png", "--json")
    assert answer["demonstrations"] == json.loads(local.stdout)["demonstrations"]
    assert [shown["output"] for shown in answer["demonstrations"]] == ["blue"]
    assert all(shown["image"].startswith("iVBOR") for shown in answer["demonstrations"])


def test_a_damaged_image_is_named_by_its_place(server):
    requests = [{"query": QUESTION, "image": image} for image in (encoded(BLUE), cut_off())]
    refusal = server.http.post("/select/batch", json={"requests": requests})
    assert refusal.status_code == 422
    assert refusal.json()["detail"][0]["loc"] == ["body", "requests", 1, "image"]


def test_a_request_never_opens_a_path(server, tmp_path):
    BLUE.save(path := tmp_path / "blue.png")
    example = {"input": QUESTION, "output": "x", "image": str(path)}
    edit = server.http.post(
        "/selectors/colours/examples", json={"examples": [example]}, headers=ADMIN
    )
    assert edit.status_code == server.select(QUESTION, image=str(path)).status_code == 422


def test_live_edits_and_the_export(server, tmp_path):
    good = Example(id="new", input=QUESTION, output="blue", image=encoded(BLUE), metadata={"k": 1})
    rows = [good.model_dump(), {"input": QUESTION, "output": "x", "image": cut_off()}]
    refusal = server.http.post(
        "/selectors/colours/examples", json={"examples": rows}, headers=ADMIN
    )
    assert refusal.json()["detail"][0]["loc"] == ["body", "examples", 1, "image"]
    with Client(server.url, api_key=ADMIN_KEY) as client:
        assert client.describe()["pool_revision"] == 0
        client.add([good])
        assert ids(client.select(QUESTION, image=good.image, filter={"k": 1})) == ["new"]
        found = ShotpickExampleSelector(client, filter={"k": 1})
        assert found.select_examples({"input": "?", "image": good.image})[0]["image"] == good.image
        (tmp_path / "pool.jsonl").write_bytes(server.http.get("/selectors/colours/export").content)
        client.remove("new")
    assert read_examples(tmp_path / "pool.jsonl")[-1] == good


def test_a_bundle_of_text_makes_up_no_query_for_an_image(knn_bundle, tmp_path):
    queries = write_rows(tmp_path / "queries.jsonl", [{"image": "a.png", "caption": "pear"}])
    assert shotpick("batch", knn_bundle, queries, "--out", tmp_path / "out.jsonl").returncode == 3
    assert "--input-column" in (tmp_path / "out.rejects.jsonl").read_text()


def test_a_batch_job_reads_paths_and_rejects_damaged_images(server, image_bundle, tmp_path):
    BLUE.save(tmp_path / "blue.png")
    rows = [{"query": QUESTION, "image": image} for image in ("blue.png", cut_off(), "gone.png")]
    queries, out = write_rows(tmp_path / "queries.jsonl", rows), tmp_path / "out.jsonl"
    done = shotpick("batch", image_bundle, queries, "--out", out, "--format", "messages")
    assert done.returncode == 3
    served = server.select(QUESTION, image=encoded(BLUE), format="messages").json()
    assert json.loads(out.read_text())["messages"] == served["messages"]
    assert len((tmp_path / "out.rejects.jsonl").read_text().splitlines()) == 2
