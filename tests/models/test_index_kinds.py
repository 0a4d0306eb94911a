"""Approximate indexes, and bundles too large to keep in memory."""

import mmap

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shotpick import BundleError, Example, Selector, build_index
from shotpick.bundle import read
from shotpick.pool import Pool
from shotpick.pool.approximate import choose_kind
from shotpick.pool.segment import Segment
from support.rows import ids, topic_rows

ROWS = [
    row.model_copy(update={"metadata": {"rare": n % 700 == 0, "half": n % 2}})
    for n, row in enumerate(topic_rows(3000))
]
QUERIES = [row.input for row in topic_rows(100, seed=9)]


@pytest.fixture(scope="module")
def folders(tmp_path_factory, encoder):
    root = tmp_path_factory.mktemp("kinds")
    for kind in ("flat", "hnsw", "ivf"):
        assert build_index(ROWS, root / kind, encoder=str(encoder), index=kind).index.kind == kind
    return root


@pytest.fixture(params=["hnsw", "ivf"])
def pair(request, folders):
    return Selector.load(folders / request.param), Selector.load(folders / "flat")


def agreement(pair, **options):
    found, exact = (map(ids, selector.select_many(QUERIES, **options)) for selector in pair)
    return np.mean([a == b for a, b in zip(found, exact, strict=True)])


@pytest.mark.parametrize("options", [{}, {"filter": {"half": 1}}, {"max_per_output": 1}])
def test_picks_are_nearly_always_those_of_exact_search(pair, options):
    assert agreement(pair, **options) >= 0.8


@pytest.mark.parametrize("scan_rows", [0, 16_384])
def test_a_rare_filter_finds_every_match(pair, monkeypatch, scan_rows):
    for module in ("shortlist", "stepping"):
        monkeypatch.setattr(f"shotpick.selecting.{module}.SCAN_ROWS", scan_rows)
    for selection in pair[0].select_many(QUERIES[:20], filter={"rare": True}, max_shots=9):
        assert sorted(ids(selection)) == [row.id for row in ROWS[::700]]


def test_deletes_and_additions(pair):
    selector, query = pair[0], QUERIES[0]
    gone = ids(selector.select(query, max_shots=60))
    assert not set(ids(selector.edited(remove=gone).select(query))) & set(gone)
    added = selector.edited(add=[Example(id="new", input=query, output="x")], remove=gone)
    assert ids(added.select(query))[-1] == "new"
    only_one = selector.edited(remove=[row.id for row in ROWS[1:]])
    assert ids(only_one.select(query)) == [ROWS[0].id]


@pytest.mark.parametrize(
    ("rows", "width", "kind"), [(3000, 100_000, "flat"), (5000, 32, "flat"), (5000, 128, "ivf")]
)
def test_the_kind_follows_size(rows, width, kind):
    assert choose_kind("auto", np.broadcast_to(np.float32(0), (rows, width)), 4) == kind


def test_large_files_stay_on_disk_and_survive_being_overwritten(make_bundle, monkeypatch):
    folder = make_bundle(ROWS[:500], index="ivf")
    expected = Selector.load(folder).select_many(QUERIES)
    monkeypatch.setattr(read, "_IN_MEMORY_BYTES", 0)
    selector = Selector.load(folder)
    assert isinstance(selector.pool.base.examples._content, mmap.mmap)
    for name in ("examples.jsonl", "keys.npy"):
        (folder / name).write_bytes(b"cut")
    assert selector.select_many(QUERIES) == expected
    with pytest.raises(BundleError, match=r"examples\.jsonl is cut off"):
        Selector.load(folder)


@given(
    st.integers(0, 700),
    st.sampled_from(["l2", "inner_product"]),
    st.sampled_from([np.float16, np.float32]),
)
def test_one_scan_finds_each_target_s_nearest_rows_and_their_ties(count, metric, precision):
    rng = np.random.default_rng(count)
    # Quarters are exact in either precision, and tie often.
    keys, targets = (np.float32(rng.integers(-4, 5, (size, 200)) / 4) for size in (700, 3))
    pool = Pool(Segment.of(ROWS[:700], keys.astype(precision), [1] * 700), metric)
    rows = rng.permutation(700)[:count]
    for target, found in zip(targets, pool.scan(targets, rows, 5), strict=True):
        scores = -np.square(keys - target).sum(1) if metric == "l2" else keys @ target
        assert {*found} == {row for row in rows if (scores[rows] > scores[row]).sum() < 5}
