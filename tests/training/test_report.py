"""The gate, and a report that says only what its rows show."""

import json
import re

import pytest

from shotpick import Example, Selector, build_index, read_examples
from shotpick_training import LLM, EvalSettings, Reply, evaluate
from shotpick_training.evaluation.intervals import paired
from shotpick_training.evaluation.page import render
from shotpick_training.evaluation.verdict import Verdict
from shotpick_training.scoring.task import infer_task
from support.planted import PlantedLLM
from support.rows import CASES, topic_rows, write_rows
from support.servers import shotpick
from support.shop import conversation, shop_log

UNSEEN = topic_rows(60, seed=7)


def test_the_gate_fails_a_worse_bundle_and_too_few_rows(knn_bundle, make_bundle, tmp_path):
    poor = make_bundle([row for row in topic_rows(80) if row.output != "city"])
    test = write_rows(tmp_path / "test.jsonl", UNSEEN)

    def gate(bundle, against, *more):
        options = ["--llm", "none", "--methods", "knn", "--out", tmp_path, "--against", against]
        done = shotpick("eval", bundle, test, *options, "--fail-if-worse", *more)
        verdict = json.loads((tmp_path / "report.json").read_text())["verdict"]
        assert verdict["reason"] in done.stdout
        return done.returncode, verdict["result"], verdict["passed"]

    assert gate(poor, knn_bundle) == (3, "worse", False)
    assert gate(knn_bundle, poor) == (0, "better", True)
    assert gate(knn_bundle, knn_bundle, "--limit", 20) == (3, "cannot tell", False)


@pytest.mark.parametrize(
    ("lost", "margin", "lower", "passed"),
    [(2, 0.02, False, True), (3, 0.02, False, False), (3, 0.05, False, True), (9, 0, True, True)],
)
def test_the_margin_is_on_the_mean_in_the_metric_s_direction(lost, margin, lower, passed):
    scores = [0] * lost + [1] * (100 - lost)
    found = Verdict.of(scores, [1] * 100, against="knn", margin=margin, lower_is_better=lower)
    assert found.passed == passed


def test_rows_that_never_differ_still_leave_some_doubt():
    low, high = paired([1] * 44, [1] * 44)[1]
    assert -0.1 < low < -0.03 < 0.03 < high < 0.1


def test_it_says_when_examples_are_not_worth_their_tokens(knn_bundle, tmp_path):
    def always(shown, query):
        return True

    def report_with(llm):
        return evaluate(knn_bundle, UNSEEN, llm=llm, settings=EvalSettings(cache_dir=tmp_path))

    needless, needed = report_with(PlantedLLM(always)), report_with(PlantedLLM())
    assert "do not show that the examples are worth" in needless.savings()[0]
    assert "worth" not in needed.savings()[0]
    assert "does not clearly beat has 1 shot." in needless.savings()[1]
    defined = " ".join(re.findall("<dt>(.*?)</dt>", render(needless)))
    assert all(title in defined for title in needless.table()[0][1:])


def test_a_right_answer_outside_the_labels_does_not_count_as_wrong(knn_bundle, tmp_path):
    class Other(LLM):
        name, scoring = "other", "text"

        def run(self, calls):
            return ((place, Reply(1, 2, "other")) for place in range(len(calls)))

    rows = [Example(input=f"opera {n}", output="other") for n in range(40)]
    settings = EvalSettings(["policy"], cache_dir=tmp_path)
    report = evaluate(knn_bundle, rows, llm=Other(), settings=settings)
    assert (report.methods["policy"].score, report.notes) == (1, [])


@pytest.mark.parametrize("metric", ["json", "json_f1"])
def test_json_is_found_after_a_bracket_in_a_sentence(metric):
    case = CASES / "json-after-bracket"
    task = infer_task(read_examples(case / "pool.jsonl"), metric=metric)
    for replies in json.loads((case / "replies.json").read_text()).values():
        for row in read_examples(case / "test.jsonl"):
            assert task.metric.compare(replies[row.input], row) == 1


def test_an_agent_is_scored_by_the_tools_of_each_conversation(tmp_path):
    build_index(shop_log(), tmp_path / "shop")
    rows = [{"id": f"t{n}", "messages": conversation(n)} for n in range(100, 109)]
    report = evaluate(Selector.load(tmp_path / "shop"), rows, llm=None)
    assert (report.metric, report.rows, report.cascade) == ("tools shown", 9, None)
    assert report.methods["policy"].score > 0.7
    assert report.methods["zero-shot"].score == 0
    assert "shown in vain" in render(report)
