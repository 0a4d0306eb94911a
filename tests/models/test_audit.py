import random

import numpy as np
import pytest

from shotpick import Example, Selector
from shotpick.audit import audit
from shotpick.audit.odd_outputs import _inverted
from shotpick.schema.outcome import Outcome
from shotpick_cli.commands.demo import TICKETS
from support.rows import TOPICS, topic_rows

OUTPUTS = {
    "label": lambda label, row: label,
    "number": lambda label, row: 10 * list(TOPICS).index(label) + len(row.input) / 50,
    "text": lambda label, row: f"file({label}, {row.input}) then tell_{label} {row.id}",
}


@pytest.mark.parametrize("kind", OUTPUTS)
def test_wrong_outputs_come_first(make_selector, kind):
    rng, rows = random.Random(0), topic_rows(200)
    wrong = {row.id: row.output for row in rng.sample(rows, 10)}
    for row in rows:
        label = (
            rng.choice([t for t in TOPICS if t != row.output]) if row.id in wrong else row.output
        )
        row.output = OUTPUTS[kind](label, row)
    first = [finding for finding in audit(make_selector(rows))[:20] if finding.example.id in wrong]
    assert len(first) >= 8
    if kind == "label":
        assert all(finding.reasons[0].suggested == wrong[finding.example.id] for finding in first)


def test_conflicts_near_duplicates_and_low_outcomes(make_selector):
    rows = topic_rows(60)
    rows.append(Example(id="rival", input=rows[0].input, output="other"))
    rows.append(Example(id="twin", input=rows[1].input.upper(), output=rows[1].output))
    outcomes = [
        Outcome(selection_id="", version="", time=0, shown=[rows[n % 20].id], score=n % 20 != 2)
        for n in range(200)
    ]
    found = {
        (f.example.id, r.kind): r.others
        for f in audit(make_selector(rows), outcomes)
        for r in f.reasons
    }
    assert found["rival", "conflict"] == [rows[0].id]
    assert found["twin", "near_duplicate"] == [rows[1].id]
    assert [name for name, kind in found if kind == "low_outcomes"] == [rows[2].id]
    assert audit(make_selector(rows[:1])) == []


def test_the_untouched_demo_gives_few_false_alarms():
    findings = audit(Selector.from_examples(TICKETS))
    assert len(findings) <= 9
    assert sum(reason.suggested is not None for f in findings for reason in f.reasons) <= 2


def test_inverting_by_blocks_gives_the_inverse():
    rows = np.random.default_rng(0).standard_normal((1500, 1100)).astype(np.float32) / 30
    matrix = rows.T @ rows + np.eye(1100, dtype=np.float32)
    assert np.allclose(_inverted(matrix.copy()), np.linalg.inv(matrix), atol=1e-4)
