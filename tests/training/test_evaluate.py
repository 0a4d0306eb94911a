import json
import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from shotpick import Example, Selector
from shotpick.progress import Progress
from shotpick_training import BudgetError, TrainingError
from shotpick_training.evaluation import EvalSettings, evaluate
from shotpick_training.evaluation.intervals import interval, paired
from shotpick_training.evaluation.methods import CHEAP, METHODS
from shotpick_training.scoring.paired import paired_test
from support.mock_llm import MockLLM
from support.planted import PlantedLLM, parse
from support.rows import topic_rows, write_rows

TEST = topic_rows(20, seed=7)


@pytest.fixture
def run(trained_bundle, tmp_path):
    def run(llm, test=TEST, config_llm=None, progress=None, **settings):
        return evaluate(
            Selector.load(trained_bundle),
            test,
            llm=llm,
            config_llm=config_llm,
            settings=EvalSettings(cache_dir=tmp_path, **settings),
            progress=progress or Progress(),
        )

    return run


def test_intervals_match_known_values():
    assert interval([1] * 8 + [0] * 2, binary=True) == pytest.approx((0.4902, 0.9433), abs=1e-4)
    difference, (low, high) = paired([0.1 * n + 1 for n in range(50)], [0.1 * n for n in range(50)])
    assert (difference, low, high) == pytest.approx((1, 1, 1))
    assert interval([0, 2] * 200) == pytest.approx((0.902, 1.098), abs=0.01)


def test_the_default_methods_are_cheap_and_scored_truly(run, trained_bundle):
    llm, selector = PlantedLLM(), Selector.load(trained_bundle)
    report = run(llm)
    methods = report.methods
    assert set(methods) == set(CHEAP) - {"knn-tuned", "contriever"}
    assert methods["policy"].score == llm.accuracy(selector, TEST) > methods["random"].score
    assert methods["zero-shot"].score == methods["policy-majority"].mean_prompt_tokens == 0
    assert methods["policy"].llm_calls == selector.manifest.training["llm_calls"]
    assert methods["knn"].llm_calls == methods["knn"].difference_from_knn == 0
    assert len(report.won) - len(report.lost) == round(20 * methods["policy"].difference_from_knn)


@pytest.mark.parametrize("budget", [20, 100])
def test_every_method_keeps_to_an_equal_budget_that_is_announced_first(run, budget):
    llm, announced = PlantedLLM(), []

    class Watching(Progress):
        def note(self, text):
            if match := re.match(r"At most ([\d,]+) LLM calls", text):
                announced.append((int(match[1].replace(",", "")), len(llm.prompts)))

    report = run(llm, methods=["all"], budget=budget, progress=Watching())
    assert set(report.methods) == set(METHODS) - {"knn-tuned", "contriever"}
    calls = [m.llm_calls for name, m in report.methods.items() if name not in CHEAP]
    assert (budget // 2 if budget == 100 else 0) <= min(calls) <= max(calls) <= budget
    assert announced[0][1] == 0 < len(llm.prompts) <= announced[0][0]
    assert any("more than the others" in note for note in report.notes)


def test_config_llm_spares_the_llm_that_answers(run):
    large, small = PlantedLLM(), PlantedLLM(lambda *_: True)
    method = run(large, config_llm=small, methods=["topk+mdl"], budget=60).methods["topk+mdl"]
    assert len(small.prompts) == method.llm_calls == 60
    assert (method.answering_llm_calls, method.configured_with) == (0, small.name)
    assert len(large.prompts) <= 2 * len(TEST)


def test_no_method_shows_a_query_its_own_row(run):
    llm = PlantedLLM()
    report = run(llm, topic_rows(200)[:8], methods=["all"], budget=40)
    assert all(query not in dict(shown) for shown, query in map(parse, llm.prompts))
    assert "8 of the test rows are also in the pool" in report.notes[0]


def test_what_cannot_run_is_refused_before_any_call(run):
    llm = PlantedLLM(fail_after=0)
    with pytest.raises(TrainingError, match="'oracle' is unknown"):
        run(llm, methods=["oracle"])
    with pytest.raises(TrainingError, match="needs a label or choice task"):
        run(llm, methods=["mdl"], task="text")
    with pytest.raises(BudgetError, match="budget-tokens"):
        run(llm, budget_tokens=10)


def test_the_command_writes_a_table_and_self_contained_reports(cli, make_bundle, tmp_path):
    attack = "<script>alert(1)</script> {{ 7*7 }}"
    bundle = make_bundle([Example(input=f"{attack} {r.input}", output=r.output) for r in TEST])
    rows = write_rows(tmp_path / "test.jsonl", topic_rows(9, seed=8))
    with MockLLM() as mock:
        llm = ["--llm", "openai:m", "--llm-url", mock.url]
        table = cli("eval", bundle, rows, "--out", tmp_path / "r", "--limit", 5, *llm)
    assert re.search(r"bm25 +0\.\d{3} +0\.\d{3} to", table)
    report = json.loads((tmp_path / "r/report.json").read_text())
    assert {"score", "ci95", "llm_calls", "mean_prompt_tokens"} <= report["methods"][
        "policy"
    ].keys()
    assert report["rows"] == 5
    page = (tmp_path / "r/report.html").read_text()
    assert page.count("<svg") == 4
    assert "Score against LLM calls" not in page  # No method here made any beforehand.
    assert "&lt;script&gt;alert(1)&lt;/script&gt; {{ 7*7 }}" in page
    assert not re.search(r"<script|<link|<img|(src|href)=\"[^#]", page)


@given(st.lists(st.tuples(*[st.sampled_from([0, 1, 1, 0.5])] * 2), min_size=1, max_size=45))
@example([(1, 0)] * 3)
@example([(1, 0)] * 5 + [(1, 1)] * 5)
@example([(1, 0)] * 6)
@example([(1, 0)] * 5 + [(1, 1)] * 35)
def test_an_interval_agrees_with_the_test(rows):
    ours, theirs = zip(*rows, strict=True)
    difference, (low, high) = paired(ours, theirs)
    assert low <= difference <= high
    assert (low > 0 or high < 0) == paired_test(ours, theirs).significant
    assert low < high or len(rows) >= 30
