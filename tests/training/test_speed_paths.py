"""What makes serving quick must not change what is picked."""

from dataclasses import replace
from unittest.mock import patch

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from shotpick import ExampleFile, Selector, ShotpickError, Template, build_index, read_examples
from shotpick.bundle import Bundle, write_bundle
from shotpick.bundle.model import Model
from shotpick.encoders import DEFAULT_ENCODER, fetch_encoder, open_encoder
from shotpick.pool import Pool
from shotpick_cli.commands.demo import TICKETS
from shotpick_training import TrainSettings, train
from shotpick_training.export.folded import FoldedPolicy
from shotpick_training.export.policy import export_policy
from shotpick_training.methods.aim.policy import AimingPolicy
from support.planted import PlantedLLM, quick_settings
from support.rows import ids, topic_rows, write_rows


@pytest.mark.parametrize("shots", [1, 2, 5])
@torch.no_grad()
def test_the_folded_policy_computes_what_the_trained_one_does(shots):
    torch.manual_seed(shots)
    policy = AimingPolicy(48, shots).eval()
    for tensor in policy.state_dict().values():
        tensor.normal_(0, 0.2)
    folded, queries = FoldedPolicy(policy), torch.randn(7, 48)
    expected, found = policy.start(queries), folded.start(queries)
    for _ in range(shots + 2):
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
        picked = torch.randn_like(expected[0])
        expected, found = policy.advance(expected[2], picked), folded.advance(found[2], picked)


def test_the_fast_encoder_is_a_table_that_training_improves(encoder, tmp_path):
    fast, rows, test = f"fast:{encoder}", topic_rows(400), topic_rows(200, seed=4)
    untrained = build_index(rows, tmp_path / "knn", encoder=fast)
    settings = quick_settings(fast, tmp_path, tune_steps=(200, 200))
    trained = train(rows, tmp_path / "fast", llm=None, settings=settings).manifest
    for manifest in (untrained, trained):
        assert "encoder.npy" in manifest.files
        assert "encoder.onnx" not in manifest.files
    assert trained.files["encoder.npy"] != untrained.files["encoder.npy"]
    selector = Selector.load(tmp_path / "fast")
    assert PlantedLLM().accuracy(selector, test) > 0.97
    queries = [row.input for row in test]
    assert selector.select_many(queries) == [selector.select(query) for query in queries]
    assert selector.select("\u2603").demonstrations


def test_training_samples_a_large_pool_and_the_bundle_gets_all_of_it(encoder, tmp_path):
    rows = topic_rows(2500)
    settings = quick_settings(encoder, tmp_path, training_rows=200, index="ivf")
    file = ExampleFile(write_rows(tmp_path / "rows.jsonl", rows))
    manifest = train(file, tmp_path / "b", llm=None, settings=settings).manifest
    selector = Selector.load(tmp_path / "b")
    assert list(selector.pool) == rows
    assert manifest.index.agreement >= 0.99
    assert PlantedLLM().accuracy(selector, topic_rows(100, seed=4)) > 0.9


def test_fewer_layers_in_int8_answer_alike_in_any_batch_and_resume(tmp_path):
    rows = read_examples(TICKETS)[:64]
    options = {"tune_encoder": True, "encoder_layers": 1, "precision": "int8", "resume": True}
    settings = quick_settings(DEFAULT_ENCODER, tmp_path, tune_steps=(4, 4), **options)
    trained = train(rows, tmp_path / "b", llm=None, settings=settings)
    selector, files = trained.selector, Bundle(trained.path).model().encoder
    assert 3 * len(files.int8) < len(files.weights) < 0.65 * len(fetch_encoder().weights)
    queries = [f"{row.input} Thanks." for row in rows]
    assert selector.select_many(queries) == [selector.select(query) for query in queries]
    exact = open_encoder(replace(files, int8=b"")).encode(queries)
    cosines = (selector.model.encoder.encode(queries) * exact).sum(1)
    assert 0.97 < cosines.min() < 0.99999
    again = train(rows, tmp_path / "again", llm=None, settings=settings)
    assert again.manifest.files == trained.manifest.files


@pytest.mark.parametrize("layers", [{"tune_encoder": False}, {"encoder_layers": 6}])
def test_a_number_of_layers_that_cannot_be_had_is_refused(tmp_path, layers):
    options = {"tune_encoder": True, "encoder_layers": 2, "precision": "float32", **layers}
    with pytest.raises(ShotpickError, match="--encoder-layers"):
        train(topic_rows(20), tmp_path / "b", llm=None, settings=TrainSettings(**options))


@pytest.fixture(scope="module", params=["flat", "ivf"])
def steered(request, encoder, tmp_path_factory):
    """A random policy, whose target moves at every step, on a pool with twins and removals."""
    torch.manual_seed(0)
    policy = AimingPolicy(64, 4).eval()
    for tensor in policy.state_dict().values():
        tensor.normal_(0, 0.15)
    rows = topic_rows(600)
    rows += [row.model_copy(update={"id": f"twin {row.id}"}) for row in rows[:40]]
    template, folder = Template().fitted(rows[0]), tmp_path_factory.mktemp("steered") / "b"
    model = Model(template, fetch_encoder(str(encoder)), policy.spec, export_policy(policy))
    write_bundle(folder, model, rows, max_shots=4, index=request.param)
    return Selector.load(folder).edited(remove=[row.id for row in rows[100:120]])


@given(
    seed=st.integers(0, 10**6),
    options=st.fixed_dictionaries(
        {},
        optional={
            "min_shots": st.integers(0, 4),
            "max_shots": st.integers(4, 6),
            "max_demo_tokens": st.integers(0, 90),
            "max_distance": st.floats(0.3, 1.5),
        },
    ),
)
def test_the_unrolled_loop_picks_what_the_plain_one_does(steered, seed, options):
    queries = [row.input for row in topic_rows(8, seed=seed)]
    for query, plain in zip(queries, steered.select_many(queries, **options), strict=True):
        alone = steered.select(query, **options)
        assert (ids(alone), alone.stop_reason) == (ids(plain), plain.stop_reason)
        scores = [[d.score for d in found.demonstrations] for found in (alone, plain)]
        assert scores[0] == pytest.approx(scores[1], abs=2e-4)


def test_a_lone_query_seldom_needs_the_plain_loop_until_an_example_is_added(steered):
    added = steered.edited(add=[{"input": "dog", "output": "animal"}])
    with patch.object(Pool, "search", autospec=True, side_effect=Pool.search) as search:
        for row in topic_rows(40, seed=3):
            steered.select(row.input, min_shots=4)
        assert search.call_count < 4 * 20
        search.reset_mock()
        added.select("dog", min_shots=4)
        assert search.call_count == 4
