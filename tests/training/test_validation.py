"""Validation chooses among finished candidates, on few rows and with the reward model's help."""

import itertools
import random

import pytest

from shotpick import Template
from shotpick_training.llm.cache import ReplyCache
from shotpick_training.llm.meter import Meter
from shotpick_training.scoring.evidence import estimate
from shotpick_training.scoring.scorer import Scorer
from shotpick_training.scoring.task import infer_task
from shotpick_training.scoring.validation import compare
from support.planted import PlantedLLM
from support.rows import topic_rows

POOL, ROWS = topic_rows(40), topic_rows(200, seed=1)


def trials(is_right, shots=1):
    """Prompts whose examples have the right label on the rows for which `is_right` holds."""
    return [
        (row, [one for one in POOL if (one.output == row.output) == is_right(n)][:shots])
        for n, row in enumerate(ROWS)
    ]


@pytest.fixture
def race(tmp_path):
    folders = (tmp_path / str(n) for n in itertools.count())

    def run(candidates, calls, **options):
        meter = Meter(llm := PlantedLLM(), ReplyCache(next(folders)), "accuracy").within(calls)
        scorer = Scorer(infer_task(POOL), Template().fitted(POOL[0]), meter)
        return compare(scorer, candidates, **options), llm.prompts

    return run


def test_it_asks_only_where_prompts_differ_and_drops_who_is_clearly_behind(race):
    candidates = {"knn": trials(lambda n: False), "warm start": trials(lambda n: n % 40 > 0)}
    found, prompts = race(candidates | {"feedback": trials(lambda n: True)}, 90)
    assert (found.winner, found.against_knn.significant) == ("feedback", True)
    assert [one.rows for one in found.standings.values()] == [8, 12, 12]
    assert len(prompts) == 8 * 2 + 4 * 2


def test_calls_go_to_the_rows_on_which_other_answers_are_shown(race):
    short = trials(lambda n: n < 170)  # Taken in order, the calls would end before it errs.
    assert race({"short": short, "long": trials(lambda n: True, 3)}, 40)[0].winner == "long"


def test_a_tie_goes_to_the_shorter_prompt_unless_the_reward_model_has_seen_it_fail(race):
    candidates = {"long": trials(lambda n: True, 3), "short": trials(lambda n: True)}
    assert race(candidates, 20)[0].winner == "short"
    expected = {"long": 0.95, "short": 0.8}
    assert race(candidates, 20, expected=expected)[0].winner == "long"


def test_a_small_loss_is_traded_for_a_shorter_prompt_only_if_asked(race):
    long, short = trials(lambda n: n % 2 == 0, 3), trials(lambda n: n % 2 == 1 and n > 5)
    candidates = {"long": long, "short": short}
    assert race(candidates, 400)[0].winner == "long"
    assert race(candidates, 400, prefer_short=True)[0].winner == "short"


def test_clear_rows_overrule_a_reward_model_that_is_wrong(race):
    candidates = {"good": trials(lambda n: True), "bad": trials(lambda n: n % 3 == 0)}
    assert race(candidates, 80, expected={"good": 0.7, "bad": 0.9})[0].winner == "good"


def test_in_a_simulation_the_model_halves_the_wrong_choices_of_twenty_rows():
    rng, wrong = random.Random(0), {"rows": 0, "both": 0}
    for _ in range(400):  # One candidate is 12 points better, and the model errs by about 7.
        gaps = dict(enumerate(rng.choices([1, -1, 0], [0.2, 0.08, 0.72], k=20)))
        for name, expected in (("rows", None), ("both", rng.gauss(0.12, 0.07))):
            wrong[name] += estimate(gaps, [range(200)], 200, expected).mean <= 0
    assert wrong["both"] < wrong["rows"] / 2
