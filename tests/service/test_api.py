import json
import sys

import pytest

from shotpick import Selector
from support.rows import alike
from support.servers import Server

# Serving must work with torch absent and with every outgoing connection forbidden.
SEALED = """
import sys
sys.modules.update(torch=None, transformers=None, huggingface_hub=None)
def refuse(event, args):
    assert event != "socket.connect", args
sys.addaudithook(refuse)
from shotpick_cli import main
main()
"""


@pytest.fixture(scope="module")
def server(knn_bundle, trained_bundle):
    command = [sys.executable, "-c", SEALED]
    with Server(knn_bundle, f"smart={trained_bundle}", command=command) as server:
        yield server
        assert "Traceback" not in server.log


def test_select_equals_the_library(server, trained_bundle):
    options = {"min_shots": 3, "max_per_output": 2, "format": "messages"}
    expected = Selector.load(trained_bundle, name="smart").select("dog cat", **options)
    assert server.select("dog cat", selector="smart", **options).json() == expected.model_dump()


def test_a_batch_mixes_selectors_and_keeps_order(server):
    requests = [
        {"query": query, "selector": name, "max_shots": n}
        for n, (query, name) in enumerate([("dog", "smart"), ("oslo", "topics"), ("saw", "smart")])
    ]
    results = server.http.post("/select/batch", json={"requests": requests}).json()["results"]
    assert alike(results, [server.http.post("/select", json=one).json() for one in requests])
    assert server.http.post("/select/batch", json={"requests": []}).json() == {"results": []}


def test_selectors_describe_themselves(server):
    listed = server.http.get("/selectors").json()["selectors"]
    assert [(s["name"], s["pool_size"], s["device"]) for s in listed] == [
        ("topics", 200, "cpu"),
        ("smart", 200, "cpu"),
    ]
    assert server.http.get("/selectors/smart").json()["training"]["llm_calls"] > 0


def test_an_unknown_selector_is_404_and_lists_the_known(server):
    for response in (server.select("q", selector="nope"), server.http.get("/selectors/nope")):
        assert response.status_code == 404
        assert "topics, smart" in response.json()["detail"]


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"selector": None}, "selector"),
        ({"query": ""}, "query"),
        ({"query": 7}, "query"),
        ({"query": {"a": "b"}}, "query"),
        ({"query": "\ud83d"}, "query"),
        ({"max_shots": -1}, "max_shots"),
        ({"max_shots": float("nan")}, "max_shots"),
        ({"filter": {"a": {"gt": 1}}}, "filter"),
        ({"filter": {"a": float("inf")}}, "filter"),
        ({"format": "xml"}, "format"),
        ({"shots": 2}, "shots"),
    ],
    ids=ascii,
)
def test_a_bad_request_is_422_and_names_its_field(server, changes, field):
    body = {"query": "q", "selector": "topics", **changes}
    headers = {"Content-Type": "application/json"}
    single = server.http.post("/select", content=json.dumps(body), headers=headers)
    assert single.status_code == 422
    assert single.json()["detail"][0]["loc"] == ["body", field]
    batch = json.dumps({"requests": [{"query": "q", "selector": "topics"}, body]})
    several = server.http.post("/select/batch", content=batch, headers=headers)
    assert several.json()["detail"][0]["loc"] == ["body", "requests", 1, field]


@pytest.mark.parametrize(
    ("content", "kind", "message"),
    [
        (b"{", "application/json", "not valid JSON"),
        (b"[]", "application/json", "JSON object"),
        (b'{"query": "q"}', "application/x-www-form-urlencoded", "Content-Type"),
    ],
)
def test_a_bad_body_is_explained(server, content, kind, message):
    response = server.http.post("/select", content=content, headers={"Content-Type": kind})
    assert response.status_code == 422
    assert message in response.json()["detail"][0]["msg"]


def test_the_openapi_examples_are_valid_requests(server):
    schemas = server.http.get("/openapi.json").json()["components"]["schemas"]
    examples = schemas["SelectRequest"]["examples"]
    assert [server.select(**e, selector="topics").status_code for e in examples] == [200, 200]
    assert server.http.get("/docs").is_success


def test_metrics_count_selections(server):
    server.select("dog cat", selector="smart")
    text = server.http.get("/metrics").text
    assert 'shotpick_selections_total{selector="smart",stop_reason="eos"}' in text
