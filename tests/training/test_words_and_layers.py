"""What training chooses without a flag: words beside the vector, and a shorter encoder."""

import random
import warnings
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shotpick import Example, Selector, read_examples
from shotpick.bundle import effort, write
from shotpick.encoders import DEFAULT_ENCODER, fetch_encoder, open_encoder
from shotpick.pool import Pool, approximate
from shotpick.pool.index import Index
from shotpick.selecting import shortlist
from shotpick_cli.commands.demo import TICKETS
from shotpick_training import train
from shotpick_training.methods import shortening
from support.planted import PlantedLLM, quick_settings
from support.rows import FILLER, ids, topic_rows


def right_share(selector, rows):
    found = selector.select_many([row.input for row in rows])
    return np.mean([s.prediction.output == r.output for s, r in zip(found, rows, strict=True)])


def amounts(count, seed):
    """Each sentence has the same words, and only the place of the named number decides."""
    rng, rows = random.Random(seed), []
    for _ in range(count):
        names, numbers = rng.sample(["rent", "tax", "fee"], 3), rng.sample(range(10, 99), 3)
        said = " and ".join(f"{name} {n}" for name, n in zip(names, numbers, strict=True))
        asked = rng.randrange(3)
        rows.append(Example(input={"n": numbers[asked], "text": said}, output=names[asked]))
    return rows


def test_the_belief_reads_the_words_around_what_a_short_field_names(encoder, tmp_path):
    settings = quick_settings(encoder, tmp_path, warm_steps=200)
    selector = train(amounts(400, 0), tmp_path / "b", llm=None, settings=settings).selector
    assert right_share(selector, amounts(100, 1)) > 0.9


def test_the_fast_encoder_s_policy_knows_word_order(encoder, tmp_path):
    rng = random.Random(0)
    rows = [
        Example(input=f"{a} bites {b} {' '.join(rng.sample(FILLER.split(), 3))}", output=a)
        for a, b in (rng.sample(["dog", "man"], 2) for _ in range(300))
    ]
    settings = quick_settings(f"fast:{encoder}", tmp_path, warm_steps=200, tune_steps=(5, 5))
    selector = train(rows[:240], tmp_path / "b", llm=None, settings=settings).selector
    assert right_share(selector, rows[240:]) > 0.9


@pytest.mark.parametrize(("allowed_loss", "layers"), [(1.0, 3), (-1.0, None)])
def test_three_layers_are_kept_only_if_the_picks_hold(tmp_path, monkeypatch, allowed_loss, layers):
    limits = {"_FEWEST_ROWS": 10, "_FEWEST_UNSEEN": 2, "_MOST_STEPS": 3, "_FEWEST_STEPS": 1}
    for name, value in (limits | {"_ALLOWED_LOSS": allowed_loss}).items():
        monkeypatch.setattr(shortening, name, value)
    settings = quick_settings(DEFAULT_ENCODER, tmp_path, precision="float32", resume=True)
    rows = read_examples(TICKETS)[:60]
    first, again = (train(rows, tmp_path / name, llm=None, settings=settings) for name in "ab")
    assert first.manifest.encoder.layers == again.manifest.encoder.layers == layers
    assert first.manifest.files == again.manifest.files


@pytest.fixture(scope="module")
def minilm():
    return open_encoder(fetch_encoder())


@given(st.text(st.characters(codec="ascii") | st.sampled_from(" é中"), max_size=60))
def test_remembered_words_give_the_tokenizer_s_own_tokens(minilm, text):
    for asked in (text, f"[CLS] it's {text}"):
        assert minilm.tokenize(asked)[0] == minilm.tokenizer.encode(asked).ids


def test_a_caller_that_changes_a_demonstration_changes_no_later_one(make_selector):
    selector = make_selector([{"input": "dog", "output": {"a": [1]}, "metadata": {"b": [2]}}])
    (first,) = selector.select("dog").demonstrations
    first.output["a"].clear()
    first.metadata["b"].clear()
    (second,) = selector.select("dog").demonstrations
    assert (second.output, second.metadata) == ({"a": [1]}, {"b": [2]})


def test_a_huge_pool_lies_in_half_precision_and_a_filter_searches_once_more(
    encoder, tmp_path, monkeypatch
):
    for module in (write, approximate):
        monkeypatch.setattr(module, "HUGE_POOL", 1000)
    monkeypatch.setattr(shortlist, "SCAN_ROWS", 100)
    monkeypatch.setattr("shotpick.pool.index._ROWS_AT_ONCE", 700)
    rows = [
        e.model_copy(update={"metadata": {"n": n % 10}}) for n, e in enumerate(topic_rows(3000))
    ]
    settings = quick_settings(encoder, tmp_path, training_rows=300, index="ivf")
    selector = train(rows, tmp_path / "b", llm=None, settings=settings).selector
    base, test = selector.pool.base, topic_rows(100, seed=4)
    assert base.keys.dtype == base.vectors.dtype == np.float16
    assert PlantedLLM().accuracy(selector, test) > 0.9
    assert ids(selector.select(rows[-1].input, explain=True).explanation.knn)[-1] == rows[-1].id
    with warnings.catch_warnings(action="error"):  # Rounded vectors have cosines above 1.
        same = selector.select_many([row.input for row in rows[:300]])
    assert all(one.pool_distance < 0.01 and one.prediction.confidence > 0.5 for one in same)
    exact = replace(selector, pool=Pool(base, selector.pool.metric))
    both = (one.select_many([row.input for row in test]) for one in (selector, exact))
    assert sum(ids(a)[-1] == ids(b)[-1] for a, b in zip(*both, strict=True)) >= 95
    new = Example(id="new", input="violin flute red", output="music", metadata={"n": 3})
    edited = selector.edited(add=[new])
    edited.save(tmp_path / "saved")
    assert ids(Selector.load(tmp_path / "saved").select(new.input))[-1] == "new"
    monkeypatch.setattr(Pool, "search", None)  # The wide search for one target.
    found = edited.select_many([new.input, *(row.input for row in test)], filter={"n": 3})
    assert ids(found[0])[-1] == "new"
    assert {one.metadata["n"] for s in found for one in s.demonstrations} == {3}


def test_an_hnsw_index_that_misses_its_agreement_is_not_written(make_bundle, monkeypatch):
    search = Index.search

    def poorly(index, targets, k, **options):
        return search(index, -targets if index.spec.kind == "hnsw" else targets, k, **options)

    monkeypatch.setattr(Index, "search", poorly)
    monkeypatch.setattr(effort, "_EFFORTS", (64,))
    assert Selector.load(make_bundle(topic_rows(400), index="hnsw")).manifest.index.kind == "ivf"
