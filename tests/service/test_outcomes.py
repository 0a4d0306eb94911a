"""Feedback and proposals, on both stores."""

import time

import pytest
from langchain_core.prompts import FewShotPromptTemplate, PromptTemplate

from shotpick import AuthenticationError, Client, NotFoundError, RequestError, read_examples
from shotpick.adapters import tracked
from shotpick.adapters.langchain import ShotpickExampleSelector
from shotpick_service.web.keys import make_key
from support.servers import ADMIN, ADMIN_KEY, WRITABLE, Server, metric, wait_for


@pytest.fixture
def start(store, serve_here):
    def started(**settings):
        http = serve_here(**store, record=True, admin_key=ADMIN_KEY, **settings)
        return Client(str(http.base_url), api_key=ADMIN_KEY, retries=0), http

    return started


def test_feedback_is_counted_once_and_exported_with_its_selection(start):
    client, http = start()
    first, cached = client.select("dog cat"), client.select("dog cat")
    assert first.selection_id != cached.selection_id
    assert client.select("dog cat", record=False).selection_id is None
    batch = client.select_many(["pear plum", "paris\u2028rome"], version="knn")
    client.feedback(first.selection_id, 0.25, answer="fruit")
    client.feedback(first.selection_id, 1)
    client.feedback(cached.selection_id, 0)
    client.feedback(batch[1].selection_id, 0.5)
    found = client.outcomes()
    low, high = found[first.version].pop("ci95")
    assert 0 <= low < 0.5 < high <= 1
    assert found[first.version] == {"selections": 2, "feedback": 2, "score": 0.5}
    assert (found["knn"]["selections"], found["knn"]["feedback"]) == (2, 1)
    exported = {outcome.selection_id: outcome for outcome in client.export_outcomes()}
    own = exported[first.selection_id]
    assert (len(exported), own.score, own.answer, own.question) == (
        3,
        1,
        None,
        {"input": "dog cat"},
    )
    assert own.shown == [shown.id for shown in first.demonstrations]
    for wrong in ("", "nonsense", first.selection_id[1:]):
        with pytest.raises(NotFoundError, match="no such selection_id"):
            client.feedback(wrong, 1)
    for score in (-0.1, 1.1, "1", None, True):
        assert (
            http.post(
                "/feedback",
                json={"selection_id": first.selection_id, "score": score},
                headers=ADMIN,
            ).status_code
            == 422
        )


def test_proposals_are_marked_and_only_a_write_key_accepts_them(start):
    client, http = start(api_key="read")
    reader, known = (
        Client(str(http.base_url), api_key="read"),
        next(e for e in client.examples() if e.output == "tool"),
    )

    def proposed(query, score, **said):
        return reader.feedback(reader.select(query).selection_id, score, **said)["proposal"]

    assert proposed(known.input, 1, answer=known.output) is None
    assert proposed("violin trumpet", 0, answer="fruit") is None
    novel, again = (proposed("violin trumpet", 1, answer="music") for _ in range(2))
    rival = proposed("violin trumpet", 0, correction="noise")
    same, fix = (proposed(known.input, 0, correction=output) for output in (known.output, "new"))
    listed = {proposal["id"]: proposal for proposal in reader.proposals()}
    assert (listed[novel]["kind"], listed[again]["repeats"], listed[rival]["disputed"]) == (
        "novel",
        novel,
        True,
    )
    assert listed[same]["duplicate_of"] == listed[fix]["conflicts_with"] == [known.id]
    assert [p["id"] for p in reader.proposals(after=rival, limit=1)] == [same]
    for decide in (reader.accept, reader.dismiss):
        with pytest.raises(AuthenticationError):
            decide(novel)
    assert client.accept(same) == [known.id]
    assert client.describe()["pool_size"] == 200
    assert client.accept(novel) == client.accept(again)
    client.accept(fix)
    client.dismiss(rival)
    assert (client.proposals(), client.describe()["pool_size"]) == ([], 201)
    assert client.select(known.input).demonstrations[-1].output == "new"
    assert client.select("violin trumpet").demonstrations[-1].output == "music"
    assert "noise" not in [o.taught().output for o in client.export_outcomes() if o.taught()]
    with pytest.raises(NotFoundError):
        client.accept(rival)


def test_nothing_crosses_between_namespaces_and_a_purge_erases(start, tmp_path):
    admin, http = start()
    a, b = (
        Client(str(http.base_url), api_key=make_key(ADMIN_KEY, n, write=True, days=1)) for n in "ab"
    )
    secret = a.select("zebra secret").selection_id
    proposal = a.feedback(secret, 0, correction="animal")["proposal"]
    b.feedback(b.select("dog cat").selection_id, 1)
    for attempt in (
        lambda: b.feedback(secret, 1),
        lambda: b.accept(proposal),
        lambda: b.dismiss(proposal),
    ):
        with pytest.raises(NotFoundError):
            attempt()
    with pytest.raises(AuthenticationError):
        a.traffic()
    assert (b.proposals(), admin.proposals(), admin.export_outcomes(), admin.outcomes()) == (
        [],
        [],
        [],
        {},
    )
    admin.accept(proposal)
    assert (admin.namespaces(), admin.describe()["pool_size"]) == ({"a": 1}, 200)
    admin.delete_namespace("a")
    assert (a.export_outcomes(), a.outcomes(), len(b.export_outcomes())) == ([], {}, 1)
    assert not any(
        b"zebra secret" in file.read_bytes() for file in tmp_path.glob("state/*.sqlite*")
    )
    assert "dropped" in a.feedback(secret, 1)["warnings"][0]
    admin.purge_outcomes()
    assert b.export_outcomes() == []


def test_a_dropped_record_is_counted_and_its_feedback_is_not_lost(start):
    client, http = start(record_limit=2)
    # One at a time: a batch's selections are recorded in the order that they finish.
    oldest, _, newest = (client.select(query).selection_id for query in ("dog", "cat", "pear"))
    squeezed = client.select([{"role": "user", "content": t} for t in ("x" * 300_000, "plum")])
    squeezed = squeezed.selection_id
    client.outcomes()
    assert metric(http, 'shotpick_records_total{result="dropped",selector="topics"}') == 1
    assert ["warnings" in client.feedback(one, 1) for one in (oldest, squeezed, newest)] == [
        True,
        True,
        False,
    ]
    (standing,) = client.outcomes().values()
    assert (standing["selections"], standing["feedback"]) == (4, 3)


def test_old_rows_go(start, monkeypatch):
    monkeypatch.setattr("shotpick_service.outcomes.keeper._EXPIRE_SECONDS", 0.05)
    client, _ = start(record_days=1)
    selection_id = client.select("dog cat").selection_id
    client.feedback(selection_id, 0, correction="pet")
    assert client.proposals()
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 2 * 86_400)
    wait_for(lambda: not client.proposals())
    assert client.export_outcomes() == []
    with pytest.raises(NotFoundError, match="--record-days"):
        client.feedback(selection_id, 1)


def test_feedback_and_weights_survive_a_kill_and_replicas_agree(store, trained_bundle):
    flags = [
        word for name, value in store.items() for word in (f"--{name.replace('_', '-')}", value)
    ]
    command = (trained_bundle, "--record", *flags)
    with Server(*command, env=WRITABLE) as one, Server(*command, env=WRITABLE) as two:
        first, second = (Client(server.url, api_key=ADMIN_KEY) for server in (one, two))
        weights = first.set_traffic({first.describe()["version"]: 3, "knn": 1})["weights"]
        wait_for(lambda: second.traffic()["weights"] == weights)
        picked = [
            [c.select("dog cat", unit=f"user {n}") for n in range(40)] for c in (first, second)
        ]
        versions = [[selection.version for selection in found] for found in picked]
        assert versions[0] == versions[1]
        assert 3 < versions[0].count("knn") < 20
        for selection in picked[0]:
            assert second.feedback(selection.selection_id, 0, correction="pet")["proposal"]
    with Server(*command, env=WRITABLE) as server:  # Both were killed.
        client = Client(server.url, api_key=ADMIN_KEY)
        assert (client.traffic()["weights"], weights["knn"]) == (weights, 0.25)
        assert (
            sum(found["feedback"] for found in client.outcomes().values())
            == len(client.proposals())
            == 40
        )


def test_a_framework_s_selection_gets_feedback(start):
    client, _ = start()
    prompt = FewShotPromptTemplate(
        example_selector=ShotpickExampleSelector(client),
        example_prompt=PromptTemplate.from_template("{input}: {output}"),
        suffix="{input}:",
    )
    with tracked(unit="ann") as block:
        with pytest.raises(RequestError, match="--record"):
            block.feedback(1)
        (prompt | str).invoke({"input": "dog cat"})
    block.feedback(0, correction="pet")
    assert [proposal["id"] for proposal in client.proposals()] == block.selection_ids


def test_a_good_answer_in_json_is_proposed_and_an_export_teaches_only_what_is_right(
    start, tmp_path
):
    client, http = start()
    said = {
        "violin trumpet": (1, {"answer": '{"intent": "music"}'}),
        "dog cat": (0, {"answer": "tool"}),
    }
    said["saw drill"] = 0, {"answer": "fruit", "correction": "tool"}
    for query, (score, given) in said.items():
        client.feedback(client.select(query).selection_id, score, **given)
    assert client.proposals()[0]["example"]["output"] == "music"
    (path := tmp_path / "outcomes.jsonl").write_text(
        http.get("/selectors/topics/outcomes/export", headers=ADMIN).text
    )
    assert [(e.input, e.output) for e in read_examples(path)] == [
        ("violin trumpet", "music"),
        ("saw drill", "tool"),
    ]
