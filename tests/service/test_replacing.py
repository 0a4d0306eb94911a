"""A new answer replaces what it names, and a decision is taken once."""

import logging
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from shotpick import ExampleFile, NotFoundError, Selector, ServiceError, ShotpickError, build_index
from support.rows import topic_rows
from support.servers import client_of

ASKED = "how long do refunds take"
REGIONS = [
    {"id": region, "input": ASKED, "output": f"{days} days", "metadata": {"region": region}}
    for region, days in [("us", 30), ("eu", 14), ("jp", 7)]
]


def answers(client):
    return {e.id: e.output for e in client.examples(limit=1000) if e.input == ASKED}


def corrected(client, correction, query=ASKED, **options):
    selection_id = client.select(query, **options).selection_id
    return client.feedback(selection_id, 0, correction=correction)["proposal"]


def at_once(*calls):
    """What each call returned or raised."""
    with ThreadPoolExecutor(len(calls)) as threads:
        running = [threads.submit(call) for call in calls]
    return [done.exception() or done.result() for done in running]


def test_a_correction_replaces_only_its_own_region_and_keeps_the_id(operate):
    client = client_of(http := operate(REGIONS))
    proposal = corrected(client, "21 days", filter={"region": "eu"})
    assert [old["id"] for old in client.proposals()[0]["replaces"]] == ["eu"]
    accepted = http.post(f"/selectors/topics/proposals/{proposal}/accept").json()
    assert (accepted["ids"], accepted["replaced"]) == (["eu"], ["eu"])
    assert answers(client) == {"us": "30 days", "eu": "21 days", "jp": "7 days"}
    unscoped = http.post(f"/selectors/topics/proposals/{corrected(client, 'soon')}/accept").json()
    assert "whose metadata differs" in unscoped["warnings"][0]
    assert len(answers(client)) == 4


def test_a_correction_keeps_metadata_and_splits_an_example_for_several_regions(operate):
    both = {
        "id": "both",
        "input": ASKED,
        "output": "9",
        "metadata": {"region": ["us", "eu"], "v": 2},
    }
    client = client_of(operate([both]))
    client.accept(corrected(client, "8"))
    assert client.get("both").model_dump() == both | {"output": "8"}
    client.accept(corrected(client, "7", filter={"region": "eu"}))
    for region, days in [("us", "8"), ("eu", "7")]:
        shown = client.select(ASKED, filter={"region": region, "v": 2}).demonstrations
        assert [one.output for one in shown] == [days]


def test_replace_answers_has_the_same_scope_on_a_server_and_in_python(operate, tmp_path, caplog):
    client, new = client_of(operate(REGIONS)), REGIONS[1] | {"id": "new", "output": "21 days"}
    with caplog.at_level(logging.WARNING, "shotpick"):
        client.add([new], replace_answers=True)
        local = Selector.load(tmp_path / "topics").edited(add=[new], replace_answers=True)
    assert {*answers(client)} == {example.id for example in local.pool} == {"us", "jp", "new"}
    assert caplog.text.count("['us', 'jp'], whose metadata differs") == 2


@pytest.mark.parametrize("by", ["accepting", "adding"])
def test_a_namespace_s_correction_hides_the_shared_answer_there_alone(operate, by):
    http = operate([{"id": "a", "input": ASKED, "output": "wrong"}])
    acme = client_of(http, "acme")
    if by == "accepting":
        acme.accept(corrected(acme, "right"))
    else:
        acme.add([{"input": ASKED, "output": "right"}], replace_answers=True)
    for client, output in [(acme, "right"), (client_of(http), "wrong")]:
        assert [shown.output for shown in client.select(ASKED).demonstrations] == [output]


def test_of_changes_at_once_on_two_replicas_one_wins(operate, store):
    clients = [client_of(operate(**store)) for _ in range(2)]
    a, b = clients
    for n in range(4):
        rows = ([{"input": ASKED, "output": f"{n} {i}"}] for i in range(4))
        at_once(
            *(
                partial(c.add, r, replace_answers=True)
                for c, r in zip(clients * 2, rows, strict=True)
            )
        )
        a.add([{"id": "last", "input": "so that a is up to date", "output": n}])
        assert len(answers(a)) == 1
        first, second = corrected(a, f"first {n}"), corrected(b, f"second {n}")
        assert at_once(partial(a.accept, first), partial(b.accept, second)) == [[*answers(a)]] * 2
        proposal = corrected(a, f"third {n}")
        accepted, dismissed = at_once(partial(a.accept, proposal), partial(b.dismiss, proposal))
        assert isinstance(accepted, ServiceError) != isinstance(dismissed, ServiceError)
        assert ([*answers(a).values()] == [f"third {n}"]) == isinstance(dismissed, ServiceError)


def test_a_decision_stays_when_its_feedback_is_sent_again(operate, store):
    client = client_of(operate(**store))
    dismissed, accepted = corrected(client, "no"), corrected(client, "Ann's secret", "dog")
    client.dismiss(dismissed)
    (name,) = client.accept(accepted, output="yes")
    client.remove(name)
    for one in (dismissed, accepted):
        assert client.feedback(one, 0.5, correction="again")["proposal"] is None
    assert client.proposals() == []
    outcomes = client.export_outcomes()
    assert [(o.score, o.taught() and o.taught().output) for o in outcomes] == [
        (0.5, None),
        (0.5, "yes"),
    ]
    assert "secret" not in str(outcomes)


def test_an_edit_can_name_the_revision_that_it_expects(operate):
    client = client_of(http := operate(REGIONS))
    client.update("eu", output="15 days", expected_revision=0)
    client.update("us", output="31 days", expected_revision=0)
    with pytest.raises(ServiceError, match="'eu' was changed at revision 1"):
        client.add([REGIONS[1]], expected_revision=0)
    removed = http.delete("/selectors/topics/examples/eu?expected_revision=1").json()
    with pytest.raises(NotFoundError):
        client.update("eu", output="back")
    statuses = [
        http.post("/selectors/topics/examples", json=removed["undo"]).status_code for _ in "ab"
    ]
    assert (statuses, client.get("eu").output) == ([200, 409], "15 days")


def test_save_keeps_the_origin_and_the_index_kind(operate, encoder, tmp_path):
    client, folder = client_of(operate(topic_rows(60))), tmp_path / "topics"
    client.add([{"id": "x", "input": "violin", "output": "wrong"}])
    client.export(export := tmp_path / "export.jsonl")
    build_index(ExampleFile(export), folder, encoder=str(encoder), index="hnsw")
    mended = Selector.load(folder).edited(add=[{"id": "x", "input": "violin", "output": "right"}])
    assert mended.save(folder).index.kind == "hnsw"
    client.reload()
    assert client.get("x").output == "right"


def test_a_renamed_folder_is_refused_with_the_remedy(operate, serve_here, tmp_path):
    client_of(operate()).add([{"id": "x", "input": "violin", "output": "music"}])
    folder, state = (tmp_path / "topics").rename(tmp_path / "renamed"), tmp_path / "state"
    with pytest.raises(ShotpickError, match=r"serve it as topics=.*renamed"):
        serve_here(bundles={"renamed": folder}, state_dir=state)
    assert (
        serve_here(bundles={"topics": folder}, state_dir=state)
        .get("/selectors/topics/examples/x")
        .is_success
    )
