"""Requests that would cost too much. What they do cost is in benchmarks/serving.py."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from support.servers import Server, metric, wait_for


def opened(http, length, path="/select", key=""):
    raw = socket.create_connection((http.base_url.host, http.base_url.port), 30)
    head = f"Host: x\r\nContent-Type: application/json\r\nContent-Length: {length}"
    head += f"\r\nAuthorization: Bearer {key}"
    raw.sendall(f"POST {path} HTTP/1.1\r\n{head}\r\n\r\n".encode())
    return raw


def status(raw):
    return int(raw.recv(200).split()[1])


def test_the_key_is_checked_before_the_body_is_read(serve_here):
    http = serve_here(api_key="read", admin_key="write")
    for path, key in (("/select", ""), ("/selectors/topics/examples", "read")):
        with opened(http, 1 << 20, path, key) as raw:
            assert status(raw) == 401


def test_stalled_uploads_have_a_deadline_and_leave_room_for_small_requests(serve_here):
    http = serve_here(max_inflight_bytes=2 << 20, upload_seconds=2)
    with ExitStack() as stack:
        stalled = [stack.enter_context(opened(http, 1 << 20)) for _ in range(4)]
        assert http.post("/select", json={"query": "dog"}).is_success
        assert sorted(map(status, stalled)) == [408, 408, 429, 429]
    assert http.post("/select", json={"query": "dog", "context": "x" * 100_000}).is_success


def test_large_headers_are_refused(knn_bundle):
    with Server(knn_bundle) as server:
        assert server.http.get("/healthz", headers={"X": "a" * 70_000}).status_code == 431
        for _ in range(3):
            assert server.http.post(
                "/select", json={"query": "dog " * 8000}, headers={"X": "a" * 60_000}
            ).is_success


@pytest.mark.parametrize(
    "flood",
    [
        {"exclude_ids": [*range(1000)]},
        {"choices": [*range(1000)]},
        dict.fromkeys(map(str, range(500)), 1),
    ],
)
def test_a_flood_of_mistakes_gets_one_error(serve_here, flood):
    refused = serve_here().post("/select/batch", json={"requests": [{"query": "a", **flood}] * 256})
    assert (refused.status_code, len(refused.json()["detail"])) == (422, 1)


def test_a_response_past_the_limit_is_refused_early_and_a_large_one_arrives_whole(
    serve_here, valve
):
    http, asked = (
        serve_here(max_response_bytes=1 << 20, cache=False),
        {"query": "dog", "max_shots": 64, "explain": True},
    )
    refused = http.post("/select/batch", json={"requests": [asked] * 256})
    assert (refused.status_code, "1,048,576 bytes" in refused.text) == (422, True)
    assert sum(valve.batches) < 100
    assert len(http.post("/select/batch", json={"requests": [asked] * 30}).json()["results"]) == 30


def test_small_requests_are_served_while_large_batches_run(serve_here, valve):
    http = serve_here(cache=False)
    valve.close()
    valve.batches.clear()
    with ThreadPoolExecutor() as threads:
        large = [
            threads.submit(http.post, "/select/batch", json={"requests": [{"query": "dog"}] * 256})
            for _ in range(2)
        ]
        wait_for(lambda: valve.batches)
        small = threads.submit(http.post, "/select", json={"query": "cat"})
        wait_for(lambda: metric(http, "shotpick_queue_depth") == 9)
        valve.open()
    assert [done.result().status_code for done in (small, *large)] == [200] * 3


def test_work_for_a_client_that_left_is_dropped(serve_here, valve):
    http, body = (
        serve_here(cache=False),
        json.dumps({"requests": [{"query": "dog"}] * 256}).encode(),
    )
    valve.close()
    valve.batches.clear()
    with opened(http, len(body), "/select/batch") as raw:
        raw.sendall(body)
        wait_for(lambda: valve.batches)
    wait_for(lambda: metric(http, "shotpick_queue_depth") == 0)
    valve.open()
    assert http.post("/select", json={"query": "cat"}).is_success
    assert sum(valve.batches) <= 9


@pytest.mark.parametrize(
    "path", ["/selectors/topics/examples?q=x", "/selectors/topics/export?namespce=a"]
)
def test_an_unknown_parameter_is_refused(serve_here, path):
    assert serve_here().get(path).json()["detail"][0]["loc"][0] == "query"
