"""`prediction`, in `index` bundles and in trained ones."""

import json
import random

import numpy as np
import pytest

from shotpick import DataError, Example, Selector
from shotpick.predicting.calibration import Calibration, Signs
from shotpick_cli.commands.demo import TICKETS
from support.rows import TOPICS, topic_rows

UNSEEN = topic_rows(100, seed=6)


@pytest.fixture(scope="module", params=["knn_bundle", "trained_bundle"])
def selector(request):
    return Selector.load(request.getfixturevalue(request.param))


def test_it_is_sure_of_what_it_knows_and_not_of_what_is_out_of_scope(selector):
    found = [s.prediction for s in selector.select_many([row.input for row in UNSEEN])]
    sure = [
        p.output == row.output for p, row in zip(found, UNSEEN, strict=True) if p.confidence > 0.9
    ]
    assert len(sure) > 40
    assert np.mean(sure) > 0.95
    assert sum(p.out_of_scope for p in found) < 15
    for one in found:
        chances = [one.confidence, *(other.confidence for other in one.alternatives)]
        assert chances == sorted(chances, reverse=True)
        assert sum(chances) < 1.001
    stranger = selector.select("renew my passport").prediction
    assert (stranger.out_of_scope, stranger.confidence < 0.5) == (True, True)


def test_it_follows_edits_and_filters_and_is_cautious_with_few_rows(selector):
    added = [
        {"input": f"renew my passport {n}", "output": "travel", "metadata": {"own": 1}}
        for n in "ab"
    ]
    edited = selector.edited(add=added)
    assert edited.select("renew my passport a", max_shots=0).prediction.output == "travel"
    narrow = edited.select("dog cat red old", filter={"own": 1}).prediction
    assert (narrow.output, narrow.confidence <= 0.75) == ("travel", True)
    assert edited.select("dog cat", filter={"own": 2}).prediction is None
    without = selector.edited(remove=[e.id for e in selector.pool if e.output == "animal"])
    assert without.select("dog cat red old").prediction.output != "animal"


def test_labels_that_are_shuffled_give_no_confidence(encoder):
    rng = random.Random(0)
    rows = [Example(input=row.input, output=rng.choice([*TOPICS])) for row in topic_rows(300)]
    found = Selector.from_examples(rows, encoder=str(encoder)).select_many(
        [r.input for r in UNSEEN]
    )
    assert max(s.prediction.confidence for s in found) < 0.6


def test_a_calibration_recovers_the_true_chances():
    rng = np.random.default_rng(0)
    logits, near = rng.normal(2, 3, 4000), rng.uniform(1, 2, 4000)
    signs = [Signs(1 / (1 + np.exp(-x)), n) for x, n in zip(logits, near, strict=True)]
    true = 1 / (1 + np.exp(-logits / 2))
    fitted = Calibration.fitted("label", signs, rng.random(4000) < true, [True] * 4000)
    assert np.abs([*map(fitted.confidence, signs)] - true).mean() < 0.03


def test_tools_and_choices_are_predicted_and_free_text_is_not(encoder):
    def built(rows, **options):
        return Selector.from_examples(rows, encoder=str(encoder), **options)

    calls = [
        {"input": r.input, "output": {"name": r.output, "arguments": {"n": r.id}}}
        for r in topic_rows(80)
    ]
    tools = [{"name": name, "parameters": {"type": "object"}} for name in TOPICS]
    assert built(calls, tools=tools).select("dog cat").prediction.output == "animal"
    assert built(calls, tools=tools).select("dog cat", tools=tools[:1]).prediction.output == "fruit"
    chosen = built([row.model_copy(update={"choices": [*TOPICS]}) for row in topic_rows(80)])
    assert chosen.select("dog cat", choices=["ship", "animal"]).prediction.output == "animal"
    assert chosen.select("dog cat", choices=["ship", "car"]).prediction.confidence < 0.7
    assert (
        Selector.from_examples(TICKETS.with_name("home.jsonl"), encoder=str(encoder))
        .select("hi")
        .prediction
        is None
    )


def test_declared_labels_make_a_few_rows_a_label_task_and_catch_a_typo(encoder):
    rows = [
        {"input": row.input, "output": f"kind {n % 24}"} for n, row in enumerate(topic_rows(30))
    ]
    labels = [f"kind {n}" for n in range(40)]
    assert Selector.from_examples(rows, encoder=str(encoder)).select("dog").prediction is None
    declared = Selector.from_examples(rows, encoder=str(encoder), labels=labels)
    assert declared.select("dog").prediction.confidence < 0.5
    with pytest.raises(DataError, match="is 'kind 7' meant"):
        declared.edited(add=[{"input": "x", "output": "kindd 7"}])


@pytest.fixture(scope="module")
def tickets():
    """A few intents, on the real encoder."""
    things = ["subscription", "account", "plan", "membership", "profile", "contract"]
    forms = {
        "cancel": ["I want to cancel my {}", "Please delete my {}", "Close my {} now", "End my {}"],
        "billing": [
            "I was charged twice for my {}",
            "Wrong bill for my {}",
            "My {} costs too much",
        ],
        "login": ["I can't log in to my {}", "My {} won't open", "I cannot reach my {}"],
        "praise": ["I love my {} 👍", "Great {}, thanks", "👍 for the {}"],
    }
    rows = [
        {"input": form.format(thing), "output": label}
        for label, own in forms.items()
        for form in own
        for thing in things
    ]
    return Selector.from_examples([*rows, {"input": "👍", "output": "praise"}])


@pytest.mark.parametrize(
    "query",
    ["😡", "ฉันเกลียดแอปนี้", "I don't want to cancel my subscription", "Do NOT delete my account"],
)
def test_what_cannot_be_read_or_denies_its_neighbours_is_never_sure(tickets, query):
    assert tickets.select(query).prediction.confidence <= 0.5


def test_a_denial_that_the_neighbours_share_stays_sure(tickets):
    for query in ("I can't log in to my account today", "I want to cancel my subscription today"):
        assert tickets.select(query).prediction.confidence > 0.8


def test_a_prediction_is_about_the_last_turn_alone(tickets):
    far = "What is the capital of Mongolia?"
    said = [("user", "Please close my account"), ("assistant", "Done."), ("user", far)]
    talk = [{"role": role, "content": text} for role, text in said]
    for placement in ("turns", "inline", "note"):
        assert (
            tickets.select(talk, placement=placement).prediction == tickets.select(far).prediction
        )
    assert tickets.select(far).prediction.out_of_scope


def test_a_budget_does_not_change_a_prediction(tickets, trained_bundle):
    for selector, query in (
        (tickets, "I was charged twice"),
        (Selector.load(trained_bundle), "dog cat"),
    ):
        for limit in ({"max_demo_tokens": 13}, {"max_distance": 0.01}, {"max_shots": 0}):
            assert selector.select(query, **limit).prediction == selector.select(query).prediction


def test_a_sure_prediction_is_not_also_out_of_scope():
    from shotpick_cli.commands.demo import TICKETS

    tools = json.loads(TICKETS.with_name("home_tools.json").read_text())
    home = Selector.from_examples(TICKETS.with_name("home.jsonl"), tools=tools)
    queries = ["bring the porch light down to 35", "prove that primes never end", "porch", "35"]
    found = [selection.prediction for selection in home.select_many(queries)]
    assert [one.out_of_scope for one in found[:2]] == [False, True]
    assert not any(one.out_of_scope and one.confidence > 0.5 for one in found)
