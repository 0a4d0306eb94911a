import asyncio
import json
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from shotpick import Selector
from support.rows import alike, topic_rows
from support.servers import Server, metric, wait_for

JSON = {"Content-Type": "application/json"}


def hold(http, valve, threads):
    """Start a selection, and return once it is stuck in inference."""
    valve.close()
    valve.batches.clear()
    stuck = threads.submit(http.post, "/select", json={"query": "stuck"})
    wait_for(lambda: valve.batches)
    return stuck


def test_probes_answer_while_a_selection_is_stuck(serve_here, valve):
    http = serve_here()
    with ThreadPoolExecutor() as threads:
        stuck = hold(http, valve, threads)
        assert [http.get(p).status_code for p in ("/healthz", "/readyz", "/metrics")] == [200] * 3
        assert not stuck.done()
        valve.open()
        assert stuck.result().status_code == 200


def test_waiting_requests_share_a_batch_and_the_rest_get_429(serve_here, valve, trained_bundle):
    http = serve_here(bundles={"learned": trained_bundle}, max_queue=13)
    bodies = [{"query": r.input, "min_shots": i % 4} for i, r in enumerate(topic_rows(12, seed=5))]
    with ThreadPoolExecutor(16) as threads:
        hold(http, valve, threads)
        waiting = [threads.submit(http.post, "/select", json=body) for body in bodies]
        wait_for(lambda: metric(http, "shotpick_queue_depth") == 13)
        refused = http.post("/select", json={"query": "one too many"})
        valve.open()
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
    assert valve.batches == [1, 12]
    alone = Selector.load(trained_bundle)
    assert alike([w.result().json() for w in waiting], [alone.select(**b) for b in bodies])


@pytest.mark.parametrize(("cache", "runs"), [(True, 2), (False, 3)])
def test_the_cache_tells_options_apart_and_can_be_turned_off(serve_here, valve, cache, runs):
    http = serve_here(cache=cache)
    valve.batches.clear()
    answers = [http.post("/select", json={"query": "dog", "max_shots": n}).text for n in (1, 2, 1)]
    assert answers[0] == answers[2] != answers[1]
    assert len(valve.batches) == runs


async def flood(url, connections, each):
    """Plain sockets, since httpx is too slow to overload anything."""
    statuses = Counter()

    async def client(number):
        reader, writer = await asyncio.open_connection(*url.removeprefix("http://").split(":"))
        for n in range(each):
            body = json.dumps({"query": f"dog {number} {n} " * 40, "max_shots": 16})
            head = f"Host: x\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
            writer.write(f"POST /select HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
            head = (await reader.readuntil(b"\r\n\r\n")).decode()
            await reader.readexactly(int(head.split("content-length: ")[1].split()[0]))
            statuses[int(head.split()[1])] += 1
        writer.close()

    await asyncio.gather(*map(client, range(connections)))
    return statuses


def test_ten_times_its_capacity_gets_200_or_429_in_flat_memory(knn_bundle):
    with Server(knn_bundle, "--max-queue", 8, "--cache-megabytes", 1) as server:
        process = psutil.Process(server.process.pid)
        asyncio.run(flood(server.url, 80, 25))
        before = process.memory_info().rss
        statuses = asyncio.run(flood(server.url, 80, 75))
        assert set(statuses) == {200, 429}
        assert process.memory_info().rss - before < 4 << 20
        assert metric(server.http, "shotpick_queue_depth") == 0


def test_an_oversized_body_is_refused_before_it_is_sent(serve_here):
    http = serve_here(max_body_bytes=1000)
    with socket.create_connection((http.base_url.host, http.base_url.port), 30) as raw:
        raw.sendall(b"POST /select HTTP/1.1\r\nHost: x\r\nContent-Length: 1001\r\n\r\n")
        assert raw.recv(100).startswith(b"HTTP/1.1 413")
    assert http.post("/select", content=iter([b" " * 600] * 2), headers=JSON).status_code == 413


@pytest.mark.parametrize(
    ("path", "body", "limit"),
    [
        ("/select", json.dumps({"query": "a" * 40_000}), "32,768"),
        ("/select", json.dumps({"query": "a", "max_shots": 257}), "256"),
        ("/select", '{"query": {"a": %s}}' % ("[" * 40 + "]" * 40), "32"),
        ("/select", "[" * 100_000, "32"),
        ("/select/batch", json.dumps({"requests": [{"query": "a"}] * 257}), "256"),
    ],
    ids=["query", "shots", "nesting", "deep nesting", "batch"],
)
def test_a_request_past_a_limit_is_told_the_limit(serve_here, path, body, limit):
    refused = serve_here().post(path, content=body, headers=JSON)
    assert refused.status_code == 422
    assert limit in refused.json()["detail"][0]["msg"]


def test_a_query_longer_than_the_window_is_served_whole(serve_here):
    answer = serve_here().post("/select", json={"query": "dog " * 500 + "end"}).json()
    assert answer["truncated"]
    assert answer["prompt"].endswith("dog end\nOutput:")


def test_sigterm_finishes_open_requests(knn_bundle):
    with Server(knn_bundle) as server:
        address, body = (server.http.base_url.host, server.http.base_url.port), b'{"query":"dog"}'
        with socket.create_connection(address, 30) as raw:
            raw.sendall(
                b"POST /select HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\n"
                b"Expect: 100-continue\r\nContent-Length: %d\r\n\r\n" % len(body)
            )
            assert b"100 Continue" in raw.recv(100)
            server.process.terminate()
            wait_for(lambda: not _listening(address))
            raw.sendall(body)
            assert raw.recv(100).startswith(b"HTTP/1.1 200")
        assert server.process.wait(30) == 0


def _listening(address):
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0
