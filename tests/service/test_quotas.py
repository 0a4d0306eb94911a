"""Limits in bytes, and each namespace's fair share."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from shotpick import Example, RequestError, Selector, ServiceError, Template
from shotpick.audit import ranking
from shotpick_service.cache import CacheKey, MemoryCache
from shotpick_service.web.keys import make_key
from support.redis_server import RedisServer
from support.rows import topic_rows
from support.servers import ADMIN_KEY, client_of, metric, wait_for

HITS = 'shotpick_cache_lookups_total{result="hit"}'


def key_of(namespace):
    return {"Authorization": f"Bearer {make_key(ADMIN_KEY, namespace)}"}


def test_a_namespace_fills_only_its_own_quotas(operate, store):
    http = operate(**store, namespace_megabytes=1, record_limit=30)
    acme, other = client_of(http, "acme"), client_of(http, "other")
    early = other.select("dog").selection_id
    huge = {"selection_id": early, "score": 1, "answer": "x" * 3_000_000}
    assert "the limit is 65,536" in http.post("/feedback", json=huge).text

    def until_full(fill):
        with pytest.raises(ServiceError, match="--namespace-megabytes"):
            list(map(fill, range(40)))

    until_full(lambda n: acme.feedback(acme.select("dog").selection_id, 0, answer="dog " * 15_000))
    until_full(lambda n: acme.add([{"id": n, "input": "dog", "output": f"{n} " * 20_000}]))
    acme.remove("0")
    acme.select_many(["cat"] * 64)
    acme.outcomes()
    assert "warnings" not in other.feedback(early, 0, correction="pet")
    assert other.add([{"input": "dog", "output": "pet"}])


def test_metadata_is_limited_and_pages_are_bounded_in_bytes(operate):
    http = operate(
        [{"input": f"dog {n}", "output": 1, "metadata": {"a": "x" * 3_000_000}} for n in range(5)]
    )
    with pytest.raises(RequestError, match="the limit is 16,384"):
        client_of(http).add([{"input": "dog", "output": 1, "metadata": {"a": "x" * 20_000}}])
    page = http.get("/selectors/topics/examples").json()
    assert (len(page["examples"]), page["next_offset"]) == (2, 2)
    assert http.get("/selectors/topics/metadata").json()["metadata"] == {"a": []}


def test_a_response_that_is_too_large_is_never_built(operate, monkeypatch):
    http = operate(
        [{"input": f"dog {n}", "output": "x" * 200_000} for n in range(9)],
        max_response_bytes=1 << 20,
    )
    monkeypatch.setattr(Selector, "_placed", None)
    assert "1,048,576 bytes" in http.post("/select", json={"query": "dog"}).text


def test_the_tokenizer_is_never_given_a_long_text(knn_bundle):
    selector, lengths = Selector.load(knn_bundle), []
    encoder = selector.model.encoder

    class Watched:
        def encode(self, text, tokenizer=encoder.tokenizer):
            lengths.append(len(text))
            return tokenizer.encode(text)

    encoder.tokenizer = Watched()
    turns = [{"role": "user", "content": text} for text in ("dög " * 1_000_000, "cät " * 8000)]
    assert selector.select(turns).truncated
    selector.edited(add=[{"input": "cät " * 60_000, "output": 1}])
    assert max(lengths) < 10_000


def test_one_customer_s_edit_leaves_the_others_their_cache(operate):
    http = operate()
    acme, other = client_of(http, "acme"), client_of(http, "other")
    other.add([{"input": "violin", "output": "music"}])
    for client in (acme, other, client_of(http)):
        client.select("dog")
    acme.add([{"id": "new", "input": "dog", "output": "pet"}])
    again = [client.select("dog") for client in (acme, other, client_of(http))]
    assert (metric(http, HITS), [one.pool_revision for one in again]) == (2, [2, 2, 2])
    assert again[0].demonstrations[-1].id == "new"


def test_a_full_cache_takes_from_whoever_holds_most():
    cache = MemoryCache(1)
    cache.put(CacheKey("small", "a"), b"kept")
    for n in range(50):
        cache.put(CacheKey("large", str(n)), b"x" * 100_000)
    assert (len(cache._entries["large"]), [*cache._entries["small"]]) == (10, ["a"])


def test_a_flood_leaves_room_in_the_queue_and_a_turn_on_the_worker(operate, valve):
    http = operate(max_queue=16, max_batch=1, cache=False)
    valve.close()
    valve.batches.clear()

    def select(namespace):
        answer = http.post("/select", json={"query": "dog"}, headers=key_of(namespace))
        return answer.status_code, answer.json().get("selection_id", "")

    with ThreadPoolExecutor(21) as threads:
        flood = [threads.submit(select, "acme") for _ in range(20)]
        wait_for(lambda: sum(one.done() for one in flood) == 12)
        quiet = threads.submit(select, "other")
        wait_for(lambda: metric(http, "shotpick_queue_depth") == 9)
        order, through = [], valve.through
        valve.through = lambda size: (
            order.append(quiet.done()),
            threading.Event().wait(0.1),
            through(size),
        )
        valve.open()
    assert sorted(one.result()[0] for one in flood) == [200] * 8 + [429] * 12
    assert (quiet.result()[0], order[-3:]) == (200, [True] * 3)


def test_audits_of_two_customers_both_run(operate):
    http = operate()
    for name in ("acme", "other"):
        client_of(http, name).add(topic_rows(30, seed=1))
    with ThreadPoolExecutor(4) as threads:
        asked = threads.map(
            lambda n: http.get("/selectors/topics/audit", headers=key_of(n)), ["acme", "other"] * 2
        )
    assert [answer.status_code for answer in asked] == [200] * 4


def test_an_audit_of_many_answers_to_one_question_does_linear_work(monkeypatch):
    compared = []

    class Counted(int):
        __hash__ = int.__hash__

        def __ne__(self, other):
            compared.append(1)
            return int(self) != int(other)

    monkeypatch.setattr(Example, "content_hash", property(lambda example: Counted(example.output)))
    assert len([*ranking._conflicts([Example(input="q", output=n) for n in range(2000)])]) == 2000
    assert len(compared) <= 6 * 2000


def test_half_a_surrogate_pair_in_a_call_is_422(operate, make_bundle, tmp_path):
    template = Template(tools=({"name": "a"},))
    make_bundle(
        [{"input": "dog", "output": {"name": "a", "arguments": {}}}],
        tmp_path / "topics",
        template=template,
    )
    call = {
        "id": "1",
        "type": "function",
        "function": {"name": "a", "arguments": '{"b": "\\ud83d"}'},
    }
    turns = [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": ""},
    ]
    http = operate()
    for row in ({"output": call["function"]}, {"output": "text", "steps": turns}):
        refused = http.post(
            "/selectors/topics/examples", json={"examples": [{"input": "cat", **row}]}
        )
        assert (refused.status_code, "arguments" in refused.text) == (422, True)
    asked = {"messages": [{"role": "user", "content": "dog"}, *turns], "format": "anthropic"}
    answer = http.post("/select", json=asked)  # The caller's own history is never refused for it.
    assert answer.json()["messages"][-2]["content"][0]["input"] == {}


def test_edits_go_on_after_a_failover_that_leaves_connections_open(operate, tmp_path):
    def pipe(source, target):
        with suppress(OSError), source, target:
            while data := source.recv(1 << 16):
                target.sendall(data)

    def forward():
        with suppress(OSError):
            while near := front.accept()[0]:
                far = socket.create_connection(("127.0.0.1", primary[0].port))
                for pair in ((near, far), (far, near)):
                    threading.Thread(target=pipe, args=pair, daemon=True).start()

    (tmp_path / "b").mkdir()
    with (
        RedisServer(tmp_path) as a,
        RedisServer(tmp_path / "b") as b,
        socket.create_server(("127.0.0.1", 0)) as front,
    ):
        primary = [a]
        threading.Thread(target=forward, daemon=True).start()
        client = client_of(http := operate(redis_url=f"redis://127.0.0.1:{front.getsockname()[1]}"))
        client.add([{"id": "before", "input": "violin", "output": "music"}])
        for key in a.client.scan_iter():
            b.client.restore(key, 0, a.client.dump(key))
        primary[0] = b
        a.client.replicaof("127.0.0.1", b.port)
        client.add([{"id": "after", "input": "piano", "output": "music"}])
        assert client.feedback(client.select("piano").selection_id, 1)["version"]
        assert b.client.llen("shotpick:{topics}:edits") == 2
        http.stop()
