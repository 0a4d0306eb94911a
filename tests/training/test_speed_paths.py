"""What makes serving quick must not change what is picked."""

from collections import Counter
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import onnxruntime as ort
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shotpick import (
    Example,
    ExampleFile,
    Selector,
    ShotpickError,
    build_index,
    read_examples,
)
from shotpick.bundle import Bundle
from shotpick.encoders import DEFAULT_ENCODER, EncoderFiles, fetch_encoder, open_encoder
from shotpick.encoders.resident import ResidentEncoder, resident_encoder
from shotpick.pool import Pool
from shotpick.pool.index import Index
from shotpick_cli.commands.demo import TICKETS
from shotpick_training import TrainSettings, train
from shotpick_training.encoders.in_torch import TorchEncoder
from support.planted import PlantedLLM, quick_settings
from support.rows import alike, ids, topic_rows, write_rows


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
    assert alike(selector.select_many(queries), [selector.select(query) for query in queries])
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
    assert alike(selector.select_many(queries), [selector.select(query) for query in queries])
    exact = open_encoder(replace(files, int8=b"")).encode(queries)
    cosines = (selector.model.encoder.encode(queries) * exact).sum(1)
    assert 0.97 < cosines.min() < 0.99999
    again = train(rows, tmp_path / "again", llm=None, settings=settings)
    assert again.manifest.files == trained.manifest.files


def test_a_shortened_encoder_takes_padding_so_that_a_batch_or_a_gpu_needs_few_runs(calls):
    """The GPU's encoder runs on the CPU provider here."""
    stock = fetch_encoder()
    student = TorchEncoder(stock.spec).eval()
    student.keep_layers(2)
    files = EncoderFiles(replace(stock.spec, external=()), student.export(), stock.preprocessor)
    encoder, resident = open_encoder(files), resident_encoder(files, "cpu")
    tokens = [encoder.tokenize(query)[0] for query in QUERIES]
    wanted = student.embed(tokens).numpy(force=True)
    calls.clear()
    assert encoder.encode(QUERIES) == pytest.approx(wanted, abs=1e-4)
    assert len(calls) < len({*map(len, tokens)}) / 2
    assert isinstance(resident, ResidentEncoder)
    assert np.vecdot(resident.encode(QUERIES), wanted).min() > 0.9999


@pytest.mark.parametrize(
    "layers", [{"tune_encoder": False, "encoder_layers": 7}, {"encoder_layers": 6}]
)
def test_a_number_of_layers_that_cannot_be_had_is_refused(tmp_path, layers):
    options = {"tune_encoder": True, "encoder_layers": 2, "precision": "float32", **layers}
    with pytest.raises(ShotpickError, match="--encoder-layers"):
        train(topic_rows(20), tmp_path / "b", llm=None, settings=TrainSettings(**options))


@pytest.fixture(scope="module")
def minilm(tmp_path_factory):
    """The default bundle, with its encoder in int8."""
    folder = tmp_path_factory.mktemp("minilm")
    settings = quick_settings(DEFAULT_ENCODER, folder)
    return train(read_examples(TICKETS)[:120], folder / "b", llm=None, settings=settings)


@pytest.fixture
def calls(monkeypatch):
    """Lists each call into ONNX Runtime and FAISS."""
    made = []

    def count(owner, name):
        own = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: made.append(name) or own(*a, **k))

    count(ort.InferenceSession, "run")
    count(ort.InferenceSession, "run_with_iobinding")
    count(Index, "search")
    return made


QUERIES = [row.input for row in read_examples(TICKETS)[-32:]]


def test_a_batch_of_32_makes_few_calls_also_after_edits_and_with_a_filter(minilm, calls):
    edited = minilm.selector.edited(add=[{"input": "The site is down", "output": "outage"}])
    for selector, options in (
        (minilm.selector, {}),
        (edited, {}),
        (edited, {"filter": {"channel": "chat"}}),
    ):
        calls.clear()
        selector.select_many(QUERIES, **options)
        assert len(calls) <= 20
    calls.clear()
    edited.select(QUERIES[0], min_shots=8)
    assert calls == ["run", "run", "search", "run"]


def test_a_conversation_s_earlier_turns_are_not_embedded_again(minilm):
    selector, messages = minilm.selector, []
    encoder = selector.model.encoder
    for query in QUERIES[:6]:
        messages += [{"role": "user", "content": query}]
        with patch.object(encoder, "embed", wraps=encoder.embed) as embed:
            selector.select(messages)
        assert [text for call in embed.call_args_list for text in call.args[0]] == [query]
        messages += [{"role": "assistant", "content": "I see."}]


def test_later_turns_cost_no_search_once_the_conversation_s_shots_are_used_up(minilm, calls):
    said = {"role": "assistant", "content": "I see."}
    turns = [turn for query in QUERIES[:12] for turn in (said, {"role": "user", "content": query})]
    minilm.selector.select(turns[1:], min_shots=4, max_shots=4)
    calls.clear()
    found = minilm.selector.select(turns[1:], min_shots=4, max_shots=4)
    assert [one.turn for one in found.demonstrations] == [0] * 4
    assert calls.count("search") == 2  # For the first turn's examples, and for the prediction.


def test_the_gpu_s_encoder_agrees_with_the_cpu_s_in_few_runs_of_fixed_shapes(minilm, calls):
    """It runs on the CPU provider here, so this shows nothing about CUDA itself."""
    bundle = Bundle(minilm.path)
    files = bundle.model()
    encoder = resident_encoder(files.encoder, "cpu")
    assert {*encoder._slots} == {*encoder.shapes()}  # No request will have to capture one.
    calls.clear()
    vectors = encoder.encode(QUERIES)
    assert calls in (["run_with_iobinding"], ["run_with_iobinding"] * 2)
    exact = open_encoder(replace(files.encoder, int8=b"")).encode(QUERIES)
    assert np.vecdot(vectors, exact).min() > 0.9999
    model = files.open("cpu", encoder)
    own = list(minilm.selector.pool)[:8]
    small = bundle.pool().base.subset(np.arange(8))
    rekeyed = replace(
        minilm.selector, model=model, pool=Pool(model.rekeyed(small), "inner_product")
    )
    assert {s.pool_distance for s in rekeyed.select_many([row.input for row in own])} == {0}
    stale = replace(rekeyed, pool=Pool(small, "inner_product"))
    assert min(s.pool_distance for s in stale.select_many([row.input for row in own])) > 0


@given(
    seed=st.integers(0, 10**6),
    options=st.fixed_dictionaries(
        {"min_shots": st.integers(0, 9)},
        optional={
            "max_shots": st.integers(0, 70),
            "max_demo_tokens": st.integers(0, 90),
            "max_per_output": st.integers(1, 3),
            "max_distance": st.floats(0.3, 1.5),
        },
    ),
)
def test_all_steps_in_one_call_keep_every_rule_alone_and_in_a_batch(twinned, seed, options):
    queries = [row.input for row in topic_rows(4, seed=seed)]
    for query, found in zip(queries, twinned.select_many(queries, **options), strict=True):
        alone, shown = twinned.select(query, **options), found.demonstrations
        assert (ids(alone), alone.stop_reason) == (ids(found), found.stop_reason)
        assert len({one.input for one in shown}) == len(shown) <= options.get("max_shots", 9)
        assert found.demo_tokens <= options.get("max_demo_tokens", 10**6)
        assert max(Counter(one.output for one in shown).values(), default=0) <= options.get(
            "max_per_output", 99
        )
        assert len(shown) >= options["min_shots"] or found.stop_reason != "eos"


@pytest.fixture(scope="module")
def twinned(trained_bundle):
    """A trained policy on a pool with twins and removals."""
    rows = topic_rows(200)
    twins = [row.model_copy(update={"id": f"twin {row.id}"}) for row in rows[:40]]
    return Selector.load(trained_bundle).edited(add=twins, remove=[row.id for row in rows[100:120]])


def test_max_distance_reads_only_a_part_of_a_large_pool(encoder, tmp_path):
    rows = [
        Example(input=f"{row.input} {n}", output=row.output)
        for n in range(40)
        for row in topic_rows(500)
    ]
    build_index(rows, tmp_path / "b", encoder=f"{encoder}", index="ivf")
    selector = Selector.load(tmp_path / "b")
    with patch.object(Pool, "distances", autospec=True, side_effect=Pool.distances) as measured:
        found = selector.select("violin flute", max_distance=0.01)
    assert (found.demonstrations, found.stop_reason) == ([], "max_distance")
    assert max(len(call.args[1]) for call in measured.call_args_list) < 3000
