import asyncio
import socket

import pytest

import shotpick
from shotpick import AsyncClient, Client, Example, Selector
from support.mock_llm import MockLLM
from support.rows import alike, ids, topic_rows
from support.servers import ADMIN_KEY, WRITABLE, Server


@pytest.fixture(scope="module")
def url(trained_bundle, tmp_path_factory):
    state = ["--state-dir", tmp_path_factory.mktemp("state")]
    with Server(trained_bundle, *state, env={**WRITABLE, "SHOTPICK_API_KEY": "read"}) as server:
        yield server.url


def test_both_clients_answer_as_the_library_does(url, trained_bundle):
    queries, options = [row.input for row in topic_rows(300, seed=3)], {"min_shots": 2}
    expected = Selector.load(trained_bundle).select_many(queries, **options)

    async def asynchronously():
        async with AsyncClient(url, api_key="read") as client:
            one = await client.select(queries[0], **options)
            return one, await client.select_many(queries, **options)

    with Client(url, api_key="read") as client:
        found = client.select(queries[0], **options), client.select_many(queries, **options)
    for one, many in (found, asyncio.run(asynchronously())):
        assert alike([one, *many], [expected[0], *expected])


@pytest.mark.parametrize("name", ["a/b?c", ".."])
def test_edits(url, name):
    with Client(url, api_key=ADMIN_KEY) as client:
        assert client.add([Example(id=name, input="x", output=1, metadata={"new": 1})]) == [name]
        assert ids(client.select("x", filter={"new": 1})) == [name]
        client.remove(name)
        assert ids(client.select("x", filter={"new": 1})) == []


def test_errors_have_types(url):
    with pytest.raises(shotpick.AuthenticationError, match="SHOTPICK_API_KEY"):
        Client(url).select("dog")
    with pytest.raises(shotpick.NotFoundError, match="learned"):
        Client(url, api_key="read", selector="other").select("dog")
    with pytest.raises(shotpick.RequestError) as refused:
        Client(url, api_key="read").select({"a": "b"})
    assert refused.value.field == "query"
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(shotpick.UnavailableError, match="2 tries"):
            Client(f"http://127.0.0.1:{closed.getsockname()[1]}", retries=1).select("dog")


@pytest.mark.parametrize("kind", [Client, AsyncClient])
def test_retries_honour_retry_after_and_time_outs_are_typed(kind):
    def select(**settings):
        result = kind(mock.url, **settings).select("dog")
        return asyncio.run(result) if kind is AsyncClient else result

    with MockLLM() as mock:
        mock.faults += [429, 503, 400]
        with pytest.raises(shotpick.ServiceError) as failed:
            select()
        assert (failed.value.status, len(mock.requests)) == (400, 3)
        assert mock.requests[1][3] - mock.requests[0][3] >= 0.3
        mock.faults += ["hang"]
        with pytest.raises(shotpick.ServiceTimeoutError):
            select(timeout=0.2, retries=0)


def test_the_clients_cover_every_route(url, tmp_path, caplog):
    with Client(url, api_key=ADMIN_KEY) as client:
        first = client.examples(limit=2)[0]
        assert client.get(first.id) == first
        client.add([{"text": first.input, "label": "other"}])
        assert first.id in caplog.text
        client.add([{"text": first.input, "label": "third"}], replace_answers=True)
        client.export(tmp_path / "pool.jsonl")
        pool = shotpick.read_examples(tmp_path / "pool.jsonl")
        assert [e.output for e in pool if e.input == first.input] == ["third"]
        assert client.reload() == client.describe() == client.selectors()[0]
        assert (client.healthy(), client.ready(), "shotpick_pool_size" in client.metrics()) == (
            True,
        ) * 3
    names = [{name for name in vars(kind) if name[0] != "_"} for kind in (Client, AsyncClient)]
    assert names[0] - {"close"} == names[1] - {"aclose"}
