"""What `learn` makes of a log of calls, and what it says about them."""

import json

import pytest

from shotpick import Selector, build_index
from shotpick.learning.calls import records_in_log
from shotpick.learning.learner import learn
from shotpick.reading import Columns
from shotpick.traffic.answers import fits
from support.rows import topic_rows, write_rows

ROWS = [row for row in topic_rows(900) if row.output in ("fruit", "animal")]


@pytest.fixture
def records(tmp_path):
    def read(calls):
        roles = "system", "user", "assistant"
        turns = (
            [{"role": role, "content": text} for role, text in zip(roles, call, strict=True)]
            for call in calls
        )
        log = write_rows(tmp_path / "log.jsonl", [{"messages": own} for own in turns])
        return [*records_in_log(log, Columns())]

    return read


@pytest.fixture
def report(tmp_path, encoder):
    def build(examples, out, template, labels):
        build_index(examples, out, template=template, encoder=str(encoder))

    return lambda calls: "\n".join(learn(calls, tmp_path / "out", build, 0.9, lambda model: None))


@pytest.mark.parametrize("labels", [(True, False), (1, 0), ("fruit", None)])
def test_a_label_may_be_false_zero_or_null_and_none_agrees_with_a_wrong_answer(
    records, report, tmp_path, labels
):
    def learned(calls):
        report(calls)
        return Selector.load(next((tmp_path / "out").glob("[!.]*")))

    answers = [json.dumps({"sort": labels[row.output == "animal"]}) for row in ROWS]
    calls = records([("Sort it.", r.input, a) for r, a in zip(ROWS, answers, strict=True)])
    selector = learned(calls)
    found = [one.prediction.output for one in selector.select_many(["pear plum", "dog cat"])]
    assert json.dumps(found) == json.dumps(labels)
    before = selector.manifest.learned.certificate
    assert before.agreed > 0.9 * before.calls
    wrong = [call for call in calls[-before.calls :] if call.answer == {"sort": labels[1]}][:2]
    for call in wrong:
        call.score = 0
    assert learned(calls).manifest.learned.certificate.agreed == before.agreed - 2


def test_the_report_shows_what_sets_two_kinds_apart(records, report):
    rules = "Be brief, be kind, and never promise anything that we cannot keep. " * 3
    systems = ["Refund up to 50.", "Refund up to 20.", f"{rules}Say yes.", f"{rules}Say no."]
    calls = [
        (f"It is 2026-03-{10 + n}. {system}", f"Ticket: {row.input}", "ok")
        for system in systems
        for n, row in enumerate(ROWS[:5])
    ]
    quoted = [line for line in report(records(calls)).splitlines() if "System prompt" in line]
    assert quoted[:2] == [f"  System prompt: It is _. {system}" for system in systems[:2]]
    assert len({*quoted}) == 4
    assert quoted[3].endswith("Say no.")


@pytest.mark.parametrize(
    ("field", "fitting", "other"),
    [
        ({"type": "boolean"}, False, 0),
        ({"type": "integer"}, 1, True),
        ({"type": "string", "title": "Sort"}, "1", 1),
        ({"enum": [1, 2]}, 2, 3),
    ],
)
def test_a_label_fits_only_a_field_of_its_own_type(field, fitting, other):
    schema = {"properties": {"sort": field}}
    assert (fits(fitting, schema), fits(other, schema)) == (True, False)
    assert not fits(5, {"properties": {"sort": {"type": "integer", "maximum": 4}}})
