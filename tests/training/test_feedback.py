"""Planted LLMs show that feedback learns what the warm start cannot."""

import pytest

from shotpick import Selector
from shotpick_training import train
from support.planted import PlantedLLM, parse, quick_settings, topic
from support.rows import topic_rows

STYLES = ("alpha", "omega", "delta")


@pytest.fixture
def trained(encoder, tmp_path):
    def run(llm, styles=(), **changes):
        changes = {"budget": 700, "simulated_episodes": 80, **changes}
        settings = quick_settings(encoder, tmp_path, **changes)
        result = train(topic_rows(400, styles=styles), tmp_path / "out", llm=llm, settings=settings)
        return Selector.load(tmp_path / "out"), result.summary

    return run


def contrary(shown, query):
    return all(output != topic(query) for _, output in shown)


def test_feedback_beats_the_warm_start_where_label_agreement_misleads(trained):
    llm, unseen = PlantedLLM(contrary), topic_rows(100, seed=9)
    selector, summary = trained(llm, simulated_episodes=20)
    assert summary.winner == "feedback"
    assert llm.accuracy(selector, unseen) > 0.85
    assert llm.accuracy(trained(None)[0], unseen) < 0.15


def alpha_then_omega(shown, query):
    return [text.split()[-1] for text, _ in shown[-2:]] == ["alpha", "omega"]


def test_feedback_learns_an_order(trained):
    llm, unseen = PlantedLLM(alpha_then_omega), topic_rows(100, seed=9, styles=STYLES)
    selector, _ = trained(llm, STYLES, max_shots=2)
    assert llm.accuracy(selector, unseen) > 0.8
    assert llm.accuracy(trained(None, STYLES, max_shots=2)[0], unseen) < 0.3


def cities_need_three(shown, query):
    return sum(output == topic(query) for _, output in shown) >= (
        3 if topic(query) == "city" else 1
    )


def test_feedback_stops_early_for_some_queries_and_not_for_others(trained):
    llm, unseen = PlantedLLM(cities_need_three), topic_rows(100, seed=9)
    selector, _ = trained(llm, simulated_episodes=20)
    shots = {True: [], False: []}
    for row in unseen:
        shots[row.output == "city"].append(len(selector.select(row.input).demonstrations))
    assert sum(shots[True]) / len(shots[True]) >= 2.9
    assert sum(shots[False]) / len(shots[False]) <= 1.4
    assert llm.accuracy(selector, unseen) > 0.9
    assert all(query not in dict(shown) for shown, query in map(parse, llm.prompts))


def test_real_rewards_alone_teach_when_the_reward_model_is_not_trusted(trained):
    llm = PlantedLLM(contrary)
    selector, summary = trained(llm, trust=2.0, budget=1000)
    assert summary.feedback == "real rewards"
    assert llm.accuracy(selector, topic_rows(100, seed=9)) > 0.5
