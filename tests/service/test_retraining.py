"""Retraining keeps what the LLM taught."""

import pytest

from shotpick import Selector
from shotpick_training import retrain, train
from support.planted import PlantedLLM, parse, quick_settings, topic
from support.rows import topic_rows
from support.servers import client_of

STYLES = ("alpha", "omega", "delta")


def alpha_last(shown, query):
    return shown[-1][0].endswith("alpha")


def contrary(shown, query):
    return all(output != topic(query) for _, output in shown)


@pytest.mark.parametrize("rule", [alpha_last, contrary])
def test_an_unusual_preference_survives_two_rounds_with_few_outcomes(
    operate, encoder, tmp_path, rule
):
    llm, unseen, folder = (
        PlantedLLM(rule),
        topic_rows(100, seed=9, styles=STYLES),
        tmp_path / "topics",
    )
    settings = quick_settings(
        encoder, tmp_path, budget=500, simulated_episodes=25, max_shots=1, seed=3
    )
    assert (
        llm.accuracy(
            train(topic_rows(300, styles=STYLES), folder, llm=llm, settings=settings).selector,
            unseen,
        )
        > 0.85
    )
    client = client_of(operate())
    client.add(topic_rows(40, seed=4, styles=STYLES))
    for row in topic_rows(14, seed=5, styles=STYLES):
        selection = client.select(row.input)
        client.feedback(
            selection.selection_id, rule(*parse(selection.prompt)), correction=row.output
        )
    for out in (tmp_path / "elsewhere", folder, folder):
        serving, result = client.describe()["version"], retrain(client, out, cache_dir=tmp_path)
        assert llm.accuracy(Selector.load(out), unseen) > 0.85
        assert (result.trained.summary.continues, result.trained.manifest.pool_size) == (
            serving,
            340,
        )
        assert result.trained.summary.settings["warm_steps"] == settings.warm_steps
        client.reload()


def test_a_paper_s_model_stays_as_it_is_and_gets_the_live_pool(operate, encoder, tmp_path):
    settings = quick_settings(encoder, tmp_path, method="lsd", recipe="paper", budget=40)
    old = train(topic_rows(40), tmp_path / "topics", llm=PlantedLLM(), settings=settings).manifest
    client = client_of(operate())
    client.add([{"input": "violin", "output": "music"}])
    new = retrain(client, tmp_path / "topics").trained.manifest
    assert (new.policy, new.pool_size, new.origin.pool_revision) == (old.policy, 41, 1)
    assert new.files["policy_advance.onnx"] == old.files["policy_advance.onnx"]
