"""Each customer's own examples, which nothing carries to another."""

import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shotpick import AuthenticationError, Client, NotFoundError, Selector
from shotpick.pool.overlay import Overlay
from shotpick_service import ServerSettings, create_app
from shotpick_service.edits.log import Edit
from shotpick_service.edits.pools import Pools
from shotpick_service.web.keys import make_key
from support.rows import ids, topic_rows
from support.servers import ADMIN_KEY, WRITABLE, Server, shotpick


@pytest.fixture(scope="module")
def server(trained_bundle, tmp_path_factory):
    # A copy, since a purge rewrites it.
    own = shutil.copytree(trained_bundle, tmp_path_factory.mktemp("own") / trained_bundle.name)
    state = ["--state-dir", tmp_path_factory.mktemp("state")]
    with Server(own, *state, env={**WRITABLE, "SHOTPICK_API_KEY": "read"}) as server:
        yield server


def customer(server, name, **grant):
    return Client(server.url, api_key=make_key(ADMIN_KEY, name, **grant))


def test_nothing_crosses_between_namespaces(server, tmp_path):
    acme = Client(server.url, api_key=shotpick("key", "acme", "--write", env=WRITABLE).stdout)
    other, shared = customer(server, "other", write=True), Client(server.url, api_key=ADMIN_KEY)
    asked = {"query": "dog cat red", "explain": True, "max_shots": 64, "min_shots": 64}
    before = ids(shared.select(**asked))
    acme.add([{"id": before[0], "input": "dog cat red", "output": "hidden", "hidden key": 1}])
    other.add([{"id": before[0], "input": "dog cat red", "output": "theirs"}])
    assert "hidden" in acme.select(**asked).explanation.knn.prompt
    assert Client(server.url, api_key="read", namespace="acme").get(before[0]).output == "hidden"
    assert ids(shared.select(**asked)) == before

    for client in (other, shared, customer(server, "new")):
        client.export(tmp_path / "export")
        seen = [
            client.select(**asked),
            client.select("x", filter={"no": 1}),
            client.examples(limit=1000),
            client.get(before[0]),
        ]
        assert "hidden" not in f"{seen}{(tmp_path / 'export').read_text()}"
    assert "acme" not in shared.metrics() + server.http.get("/selectors").text
    with pytest.raises(NotFoundError):
        acme.remove(before[1])

    assert shared.namespaces() == {"acme": 1, "other": 1}
    acme.delete_namespace("acme")
    assert (ids(acme.select(**asked)), shared.namespaces()) == (before, {"other": 1})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: customer(s, "a").add([{"input": "x", "output": 1}]), "only reads"),
        (lambda s: customer(s, "a", days=-1).select("x"), "has expired"),
        (lambda s: Client(s.url, api_key=make_key("another", "a")).select("x"), "not valid"),
        (
            lambda s: Client(s.url, api_key=make_key(ADMIN_KEY, "a"), namespace="b").select("x"),
            "only in",
        ),
        (
            lambda s: Client(s.url, api_key=make_key(ADMIN_KEY, "a"), namespace="b").select_many(
                ["x"]
            ),
            "only in",
        ),
        (
            lambda s: Client(s.url, api_key=make_key(ADMIN_KEY, "a"), namespace="b").examples(),
            "only in",
        ),
        (lambda s: customer(s, "a", write=True).delete_namespace("other"), "only in"),
        (lambda s: customer(s, "a", write=True).reload(), "admin key"),
        (lambda s: customer(s, "a", write=True).purge(), "admin key"),
        (lambda s: customer(s, "a", write=True).namespaces(), "admin key"),
    ],
)
def test_a_key_does_no_more_than_it_says(server, call, message):
    with pytest.raises(AuthenticationError, match=message):
        call(server)


@pytest.fixture(scope="module")
def base(trained_bundle):
    return Selector.load(trained_bundle)


ROWS = [
    row.model_copy(update={"id": f"s0-{i:04}", "metadata": {"n": i % 2}})
    for i, row in enumerate(topic_rows(40, seed=6), 180)
]


@given(
    st.lists(st.sampled_from(ROWS), max_size=9, unique_by=id),
    st.lists(st.sampled_from(ROWS), min_size=1, unique_by=id),
    st.sampled_from([None, {"n": 1}]),
)
def test_a_namespace_selects_as_one_pool_with_its_examples_would(base, shared, own, filter):
    pools, _ = Pools(base).applied(
        [*[Edit(shared)] * bool(shared), Edit(own, namespace="a"), Edit(ROWS[:3], namespace="b")]
    )
    view, whole = (
        pools.view("a"),
        base.edited(add=shared).edited(add=own, revision=bool(shared) + 0),
    )
    options = {"filter": filter, "min_shots": 4, "explain": True, "exclude_ids": [own[0].id]}
    assert isinstance(view.pool, Overlay)
    assert view.select(own[-1].input, **options) == whole.select(own[-1].input, **options)


def test_selectors_on_one_encoder_share_it(trained_bundle, make_bundle, encoder, tmp_path):
    """The files count, and not the name that they were fetched under."""
    knn_bundle = make_bundle(ROWS, encoder=str(shutil.copytree(encoder, tmp_path / "copy")))
    served = create_app(
        ServerSettings({"a": knn_bundle, "b": trained_bundle})
    ).state.service.selectors
    assert served["a"].now.selector.model.encoder is served["b"].now.selector.model.encoder
