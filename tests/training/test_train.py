import sqlite3

import pytest

from shotpick import Selector
from shotpick_training import TrainingError, train
from shotpick_training import trainer as trainer_module
from shotpick_training.scoring.validation import compare
from support.planted import PlantedLLM, quick_settings
from support.rows import topic_rows

SMALL = {"budget": 150, "simulated_episodes": 2}  # No test here is about how well it learns.


@pytest.fixture
def run(encoder, tmp_path):
    def run(llm, rows=None, validation=None, out="out", **changes):
        settings = quick_settings(encoder, tmp_path / "cache", **SMALL | changes)
        rows = rows or topic_rows(120)
        return train(rows, tmp_path / out, llm=llm, validation=validation, settings=settings)

    return run


@pytest.mark.parametrize("budget", [20, 37, 200])
def test_the_budget_is_a_hard_cap_that_covers_the_gate(run, budget):
    llm = PlantedLLM()
    summary = run(llm, budget=budget).summary
    assert budget / 3 < len(llm.prompts) == len(set(llm.prompts)) == summary.llm_calls <= budget
    assert summary.validation_rows > 0


def test_the_token_budget_is_a_hard_cap(run):
    summary = run(PlantedLLM(), budget=1000, budget_tokens=4000).summary
    assert 1500 < summary.llm_tokens <= 4000


@pytest.fixture(scope="module")
def unbroken(encoder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    settings = quick_settings(encoder, folder / "cache", **SMALL)
    return train(topic_rows(120), folder / "out", llm=PlantedLLM(), settings=settings)


@pytest.mark.parametrize("resume", [False, True])
def test_a_killed_run_resumes_without_paying_twice(run, unbroken, resume):
    killed, again = PlantedLLM(fail_after=70), PlantedLLM()
    with pytest.raises(KeyboardInterrupt):
        run(killed)
    resumed = run(again, resume=resume)
    assert not set(killed.prompts) & set(again.prompts)
    assert resumed.paid.calls == unbroken.summary.llm_calls - 70
    assert resumed.manifest.version == unbroken.manifest.version


def test_held_back_rows_return_to_the_pool_and_validation_rows_stay_out(run, tmp_path):
    run(None)
    assert len(Selector.load(tmp_path / "out").pool) == 120
    run(None, validation=topic_rows(30, seed=3))
    assert list(Selector.load(tmp_path / "out").pool) == topic_rows(120)


def test_a_failed_run_leaves_the_old_bundle(run, tmp_path, monkeypatch):
    version = run(None).manifest.version
    monkeypatch.setattr(trainer_module, "check_export", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run(None, seed=1)
    assert Selector.load(tmp_path / "out").manifest.version == version


def test_knn_is_exported_when_it_wins(run, tmp_path, monkeypatch):
    def preferring_knn(scorer, candidates, **options):
        return compare(scorer, candidates, **options | {"chosen": "knn"})

    monkeypatch.setattr("shotpick_training.feedback.validated.compare", preferring_knn)
    assert run(PlantedLLM()).summary.winner == "knn"
    selector = Selector.load(tmp_path / "out")
    assert selector.manifest.policy.method == "knn"
    assert selector.select(topic_rows(1)[0].input).demonstrations[-1].score == 1


def test_the_smallest_pool_trains(run):
    assert run(PlantedLLM(), topic_rows(10)).manifest.pool_size == 10


@pytest.mark.parametrize(
    ("rows", "changes", "message"),
    [
        (5, {}, "at least 10 examples"),
        (12, {"max_shots": 10}, "only 10 different examples"),
        (50, {"budget": 3}, "at least 20"),
        (50, {"task": "number"}, "has the output"),
        (50, {"metric": "bleu"}, "unknown metric"),
    ],
)
def test_what_cannot_work_is_refused_before_any_call(run, rows, changes, message):
    with pytest.raises(TrainingError, match=message):
        run(PlantedLLM(fail_after=0), topic_rows(rows), **changes)


def test_a_cache_from_a_later_release_is_left_alone(run, tmp_path):
    (tmp_path / "cache").mkdir()
    sqlite3.connect(tmp_path / "cache/rewards.sqlite").execute("PRAGMA user_version=99")
    with pytest.raises(TrainingError, match="format 99"):
        run(PlantedLLM())
