"""The warm start: one example when it is sure, and the rivals when it is not."""

import json
import sqlite3

import pytest

from shotpick import Example
from shotpick_training import EvalSettings, TrainingError, evaluate, train
from shotpick_training.evaluation.page import render
from shotpick_training.llm import Price
from shotpick_training.scoring.task import infer_task
from support.planted import PlantedLLM, quick_settings
from support.rows import ids, topic_rows, write_rows

UNSEEN = topic_rows(60, seed=7)


@pytest.fixture(scope="module")
def warm(encoder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("warm")
    return train(topic_rows(400), folder / "b", llm=None, settings=quick_settings(encoder, folder))


def outputs(selection):
    return [shown.output for shown in selection.demonstrations]


def test_it_stops_when_sure_and_shows_each_likely_answer_once_when_not(warm):
    selector = warm.selector
    found = selector.select_many([row.input for row in UNSEEN])
    assert all(row.output in outputs(s) for row, s in zip(UNSEEN, found, strict=True))
    assert sum(len(s.demonstrations) for s in found) < 1.3 * len(found)
    mixed = selector.select_many(
        [f"{a} {b} red old" for a in ("dog", "cat", "goat") for b in ("saw", "drill")]
    )
    assert sum(sorted(outputs(s)) == ["animal", "tool"] for s in mixed) >= 2
    assert all(s.stop_reason == "eos" and len({*outputs(s)}) == len(outputs(s)) for s in mixed)


def test_what_is_added_after_training_is_not_taken_for_wrong(warm):
    new = Example(id="new", input="violin flute red old", output="music")
    contrary = Example(id="contrary", input="dog cat green flat", output="city")
    edited = warm.selector.edited(add=[new, contrary])
    assert [ids(edited.select(one.input))[-1] for one in (new, contrary)] == ["new", "contrary"]
    assert "music" in outputs(edited.select("violin flute blue"))
    assert outputs(edited.select("horse sheep blue"))[-1] == "animal"


def test_256_shots_are_served_and_fewer_are_their_start(warm):
    many, few = (ids(warm.selector.select("dog cat", min_shots=n, max_shots=n)) for n in (256, 5))
    assert (len({*many}), many[-5:]) == (256, few)


def test_eval_without_an_llm_says_how_often_the_answer_is_shown_and_what_that_saves(
    warm, cli, tmp_path
):
    test = write_rows(tmp_path / "test.jsonl", UNSEEN)
    said = cli("eval", warm.path, test, "--llm", "none", "--price", "3,15", "--out", tmp_path)
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["metric"], report["methods"]["policy"]["score"]) == ("answer shown", 1)
    assert report["methods"]["zero-shot"]["score"] == 0
    tokens = [point["mean_prompt_tokens"] for point in report["trade"]["knn"]]
    assert ([point["max_shots"] for point in report["trade"]["knn"]], tokens) == (
        [1, 2, 4, 8, 16],
        sorted(tokens),
    )
    assert "$" in said
    assert "at 1 to 16 shots" in (tmp_path / "report.html").read_text()
    with pytest.raises(TrainingError, match="cannot be scored with --llm none"):
        evaluate(warm.path, UNSEEN, llm=None, settings=EvalSettings(["greedy-oracle"]))


def test_the_cascade_names_a_certified_threshold(knn_bundle, tmp_path):
    def always(shown, query):
        return True

    def report_on(rows):
        settings = EvalSettings(["policy"], cache_dir=tmp_path)
        llm = PlantedLLM(always)
        return evaluate(knn_bundle, rows, llm=llm, settings=settings, price=Price(2, 8))

    odd = "dog saw saw quartz lumen opera vivid"
    muddled = [Example(input=f"{odd} {n}", output="animal") for n in range(20)]
    report = report_on([*topic_rows(200, seed=7), *muddled])
    point, everything = report.cascade.certified, report.cascade.thresholds[-1]
    assert (point.right > 0.95, 0.2 < point.skipped < 1, everything.skipped) == (True, True, 1)
    assert everything.score == everything.right < 0.95
    assert f"${point.tokens_saved * 2 / 1000:.3f}" in report.savings()[-1]
    assert f"certified from a confidence of {point.confidence:g}" in render(report)
    few = report_on([*UNSEEN[:25], *muddled[:5]])
    assert (few.cascade.certified, few.trade) == (None, None)
    assert "too few rows" in few.savings()[-1]


def test_a_folder_of_databases_is_chosen_from_by_each_row(tmp_path):
    for name, number in (("a/a.sqlite", 1), ("b.db", 2)):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        with sqlite3.connect(tmp_path / name) as db:
            db.executescript(f"CREATE TABLE t (n); INSERT INTO t VALUES ({number})")
    rows = [
        Example(input="q", output="SELECT n FROM t", metadata={"db": db})
        for db in ("a", "b", "../b")
    ]
    compare = infer_task(rows, database=tmp_path).metric.compare
    assert [compare("SELECT 2", row) for row in rows[:2]] == [0, 1]
    with pytest.raises(TrainingError, match="has no such file"):
        compare("SELECT 2", rows[2])
    with pytest.raises(TrainingError, match="needs a column"):
        compare("SELECT 2", Example(input="q", output="SELECT 2"))
