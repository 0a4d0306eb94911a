"""The ViT and LSD learn planted tasks, and are served by the same loop."""

import math
from collections import Counter

import numpy as np
import pytest
import torch
import transformers

from shotpick import Example, Selector
from shotpick.encoders import fetch_encoder
from shotpick_training import TrainingError, train
from shotpick_training.evaluation import EvalSettings, evaluate
from shotpick_training.feedback.rivals import swapped
from shotpick_training.methods.vit.policy import NORM, VitPolicy
from support.planted import PlantedLLM, copies_last, quick_settings, topic
from support.rows import ids, topic_rows
from support.servers import Server

STYLES = ("alpha", "omega", "delta", "sigma", "theta")
POOL, UNSEEN = topic_rows(100, styles=STYLES), topic_rows(100, seed=9, styles=STYLES)


def alpha_last(shown, query):
    return bool(shown) and shown[-1][0].endswith("alpha")


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("gpt2")
    config = transformers.GPT2Config(vocab_size=30522, n_embd=64, n_layer=1, n_head=1)
    transformers.GPT2Model(config).save_pretrained(folder)
    (folder / "tokenizer.json").write_bytes(fetch_encoder().preprocessor)
    return folder


@pytest.fixture(scope="module")
def vit(tmp_path_factory, gpt2):
    folder, llm = tmp_path_factory.mktemp("vit"), PlantedLLM(alpha_last)
    options = {"method": "autoselect-vit", "pad_length": 32, "max_shots": 2, "episodes": 120}
    settings = quick_settings(gpt2, folder, recipe="paper", budget=5000, **options)
    return folder / "out", train(POOL, folder / "out", llm=llm, settings=settings).summary, llm


@pytest.fixture(scope="module")
def lsd(tmp_path_factory, encoder):
    folder, llm = tmp_path_factory.mktemp("lsd"), PlantedLLM(alpha_last)
    settings = quick_settings(
        encoder, folder, method="lsd", recipe="paper", max_shots=3, budget=900
    )
    return folder / "out", train(POOL, folder / "out", llm=llm, settings=settings).summary, llm


@pytest.mark.parametrize("method", ["vit", "lsd"])
def test_it_learns_a_planted_task_and_exports_what_torch_picks(request, method):
    folder, summary, llm = request.getfixturevalue(method)
    assert llm.accuracy(Selector.load(folder), UNSEEN) > 0.7  # Chance is a fifth.
    assert summary.export_agreement == 1
    assert summary.episodes >= 120


def another_topic_last(shown, query):
    return shown[-1][1] != topic(query)


@pytest.mark.parametrize(
    ("rule", "options"),
    [
        (copies_last, {"method": "autoselect-vit", "max_shots": 1, "pad_length": 32}),
        (another_topic_last, {"method": "lsd", "max_shots": 2, "start": "nearest"}),
    ],
)
def test_the_shared_recipe_closes_most_of_the_gap_to_the_best_policy(
    gpt2, encoder, tmp_path, rule, options
):
    llm, pool, scores = PlantedLLM(rule), topic_rows(400, styles=STYLES), []
    model = encoder if options["method"] == "lsd" else gpt2
    for changes in ({"recipe": "paper", "episodes": 0}, {"episodes": 1600, "gate": False}):
        settings = quick_settings(model, tmp_path, budget=200, **options, **changes)
        summary = train(
            pool, out := tmp_path / str(len(scores)), llm=llm, settings=settings
        ).summary
        scores.append(llm.accuracy(Selector.load(out), UNSEEN))
    start, end = scores
    assert start < 0.4
    assert end - start >= 0.8 * (1 - start)
    assert summary.llm_calls <= 200
    assert summary.episodes == 1600
    assert summary.export_agreement == 1
    assert {*summary.validation} == {"knn", "start", "feedback"}


@pytest.mark.parametrize(("gate", "method"), [(True, "knn"), (False, "lsd")])
def test_a_model_that_loses_to_knn_is_exported_only_without_the_gate(
    encoder, tmp_path, gate, method
):
    options = {"method": "lsd", "start": "paper", "episodes": 0, "max_shots": 2, "budget": 120}
    settings = quick_settings(encoder, tmp_path, gate=gate, **options)
    trained = train(POOL, tmp_path / "out", llm=PlantedLLM(), settings=settings)
    assert trained.summary.validation["knn"].score > trained.summary.validation["feedback"].score
    assert trained.manifest.policy.method == method


def test_a_rival_takes_a_picks_place_and_no_example_is_shown_twice():
    picks, rivals = torch.tensor([[1, 2, 3]]), torch.tensor([[[9, 3, -1], [9, 3, -1]]])
    assert swapped(picks, rivals, first_step=1).tolist() == [
        [[[1, 9, 3], [1, 3, 2], [1, -1, -1]], [[1, 2, 9], [1, 2, 3], [1, 2, -1]]]
    ]


@pytest.mark.parametrize("method", ["vit", "lsd"])
def test_every_option_works_over_http_whatever_the_batch(request, method):
    folder = request.getfixturevalue(method)[0]
    selector, queries = Selector.load(folder), [row.input for row in UNSEEN[:30]]
    options = {"min_shots": 6, "max_per_output": 2, "exclude_ids": [POOL[0].id], "explain": True}
    with Server(folder) as server:
        for query, together in zip(queries, selector.select_many(queries, **options), strict=True):
            alone = server.select(query, **options).json()
            assert [shown["id"] for shown in alone["demonstrations"]] == ids(together)
            assert len({*ids(together)} - {POOL[0].id}) == 6
            assert max(Counter(shown.output for shown in together.demonstrations).values()) == 2
    added = selector.edited(add=[Example(id="new", input="oslo", output="x", metadata={"k": 1})])
    assert ids(added.select("pear", filter={"k": 1})) == ["new"]


def test_lsd_starts_from_the_nearest_neighbour_and_never_stops(lsd, make_selector):
    selector, knn = Selector.load(lsd[0]), make_selector(POOL)
    for row in UNSEEN[:20]:
        selection = selector.select(row.input)
        assert ids(selection)[0] == ids(knn.select(row.input))[-1]
        assert selection.stop_reason == "max_shots"


def test_lsd_can_begin_as_knn(encoder, make_selector, tmp_path):
    """The nearest example stands last, as it does for kNN."""
    llm = PlantedLLM(lambda shown, query: True)
    options = {"method": "lsd", "recipe": "paper", "start": "nearest", "episodes": 0}
    settings = quick_settings(encoder, tmp_path, **options)
    assert train(POOL, tmp_path / "out", llm=llm, settings=settings).summary.export_agreement == 1
    selector, knn = Selector.load(tmp_path / "out"), make_selector(POOL)
    pairs = [(ids(selector.select(r.input)), ids(knn.select(r.input))) for r in UNSEEN[:40]]
    assert all(ours == theirs for ours, theirs in pairs)


def test_lsd_that_began_as_knn_learns_to_ask_for_an_output(encoder, make_selector, tmp_path):
    wanted = POOL[0].output
    llm = PlantedLLM(lambda shown, query: any(output == wanted for _, output in shown))
    options = {
        "method": "lsd",
        "recipe": "paper",
        "start": "nearest",
        "max_shots": 2,
        "budget": 900,
    }
    train(POOL, tmp_path / "out", llm=llm, settings=quick_settings(encoder, tmp_path, **options))
    before, after = (
        sum(
            any(shown.output == wanted for shown in selection.demonstrations)
            for selection in selector.select_many([row.input for row in UNSEEN], max_shots=2)
        )
        for selector in (make_selector(POOL), Selector.load(tmp_path / "out"))
    )
    assert before < 50
    assert after > 80


def test_the_vit_can_begin_at_the_query_and_learn_from_one_query_at_a_time(gpt2, tmp_path):
    calls, own = {}, {}
    for start, reward in (("paper", "aggregate"), ("nearest", "query")):
        options = {"method": "autoselect-vit", "pad_length": 32, "max_shots": 1, "episodes": 4}
        options |= {"recipe": "paper", "start": start, "reward": reward}
        settings = quick_settings(gpt2, tmp_path / start, **options)
        summary = train(POOL, tmp_path / start / "out", llm=PlantedLLM(), settings=settings).summary
        selector = Selector.load(tmp_path / start / "out")
        own[start] = sum(ids(selector.select(row.input)) == [row.id] for row in POOL[:40])
        calls[reward] = summary.llm_calls
        assert len(summary.loss) == 4
    assert own["paper"] < 5
    assert own["nearest"] > 30
    assert 0 < 4 * calls["query"] < calls["aggregate"]


def test_lsd_on_ivfpq(encoder, tmp_path):
    options = {"method": "lsd", "recipe": "paper", "index": "ivfpq", "budget": 40}
    settings = quick_settings(encoder, tmp_path, **options)
    index = train(POOL, tmp_path / "out", llm=PlantedLLM(), settings=settings).manifest.index
    assert (index.kind, index.effort) == ("ivfpq", 10)
    assert ids(Selector.load(tmp_path / "out").select(POOL[7].input))[0] == POOL[7].id


def test_the_vit_is_served_by_eq_4(gpt2, tmp_path):
    """After one episode it is still unsure, so its draws can be counted."""
    options = {"method": "autoselect-vit", "pad_length": 32, "max_shots": 2, "episodes": 1}
    settings = quick_settings(gpt2, tmp_path, recipe="paper", **options)
    train(POOL[:12], tmp_path / "out", llm=PlantedLLM(), settings=settings)
    selector = Selector.load(tmp_path / "out")
    query = selector.model.encoder.encode(["pear plum"])
    z, eos_score, _ = selector.model.policy.start(query)
    squares = np.append(((selector.pool.base.keys - z) ** 2).sum(1), 2 * (1 - eos_score))
    wanted = np.exp(-squares) / np.exp(-squares).sum()
    # Choices are not embedded, so they change only the seed.
    drawn = [
        selector.select("pear plum", choices=[str(i)], min_shots=0, max_shots=1, explain=i == 0)
        for i in range(1500)
    ]
    counts = Counter(next(iter(ids(selection)), None) for selection in drawn)
    found = np.array([counts[name] for name in [*(e.id for e in selector.pool), None]]) / 1500
    assert found == pytest.approx(wanted, abs=0.035)
    assert drawn[0].explanation.steps[0].stop_probability == pytest.approx(wanted[-1], abs=1e-3)


def test_a_vit_key_begins_with_the_input_rows_and_ends_with_the_output_rows():
    def key(question, answer):
        inputs, outputs = torch.zeros(2, 1, 32, 32)
        inputs[0, :question, 0], outputs[0, :answer, 1] = question**-0.5, answer**-0.5
        return VitPolicy(32, 32, 2).keys(inputs.flatten(1), outputs.flatten(1), None).view(32, 32)

    assert key(3, 1).nonzero().tolist() == [[0, 0], [1, 0], [2, 0], [31, 1]]
    assert key(3, 1)[31, 1] == pytest.approx(key(20, 1)[31, 1])
    assert key(32, 2).argmax(1).tolist() == [0] * 30 + [1] * 2
    assert key(32, 32).max(1).values.tolist() == pytest.approx([NORM / math.sqrt(32)] * 32)


def test_reports_compare_the_vit_with_sentence_knn(vit, tmp_path):
    settings = EvalSettings(["policy", "random", "constant"], cache_dir=tmp_path)
    methods = evaluate(Selector.load(vit[0]), UNSEEN[:30], llm=vit[2], settings=settings).methods
    assert methods["policy"].score > methods["random"].score
    assert methods["knn"].query_similarity > methods["random"].query_similarity
    assert methods["knn"].label_spread < methods["random"].label_spread
    assert methods["constant"].pairwise_similarity is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "autoselect-vit", "pad_length": 32768}, r"100 examples .* 0\.78 GiB"),
        ({"method": "autoselect-vit", "pad_length": 50}, "multiple of 32"),
        ({"method": "lsd", "max_shots": 1}, "--max-shots 2"),
        ({"method": "lsd", "tune_encoder": True}, "default method only"),
        ({"episodes": 3}, "--episodes"),
        ({"start": "nearest"}, "--start"),
        ({"recipe": "paper"}, "--recipe"),
        ({"method": "lsd", "reward": "query"}, "--reward"),
        ({"method": "lsd", "start": "knn"}, "'paper' or 'nearest'"),
    ],
)
def test_refusals(gpt2, tmp_path, options, message):
    llm = PlantedLLM()
    with pytest.raises(TrainingError, match=message):
        train(POOL, tmp_path / "out", llm=llm, settings=quick_settings(gpt2, tmp_path, **options))
    assert not llm.prompts
