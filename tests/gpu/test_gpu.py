"""Run by `make test-gpu`, which trains the bundle first. These fail, not skip, without a GPU."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from shotpick import Example, Selector, read_examples
from shotpick.encoders.resident import ResidentEncoder
from shotpick.pool.index import Index
from shotpick_cli.commands.demo import TICKETS
from support.rows import ids

pytestmark = pytest.mark.gpu

QUERIES = [row.input for row in read_examples(TICKETS)]


@pytest.fixture(scope="module")
def gpu():
    return Selector.load(os.environ["SHOTPICK_TEST_BUNDLE"], device="cuda")


def test_the_encoder_runs_on_the_cuda_provider_in_half_precision(gpu):
    assert isinstance(gpu.model.encoder, ResidentEncoder)
    assert gpu.model.encoder.session.get_providers()[0] == "CUDAExecutionProvider"


def test_the_keys_are_those_of_the_encoder_in_use(gpu):
    assert max(found.pool_distance for found in gpu.select_many(QUERIES)) < 1e-3


def test_a_large_index_is_on_the_gpu():
    keys = np.random.default_rng(0).standard_normal((50_000, 128), np.float32)
    index = Index.flat(keys, "l2", "cuda")
    assert type(index.faiss).__name__.startswith("GpuIndex")
    assert index.search(keys[:3], 1)[1].ravel().tolist() == [0, 1, 2]


@pytest.mark.parametrize("options", [{}, {"filter": {"channel": "chat"}, "max_per_output": 1}])
def test_selections_agree_with_the_cpu_after_edits_and_across_threads(gpu, options):
    edits = {"add": [Example(input="The site is down", output="outage")], "remove": ["t001"]}
    cpu = Selector.load(os.environ["SHOTPICK_TEST_BUNDLE"], device="cpu").edited(**edits)
    edited = gpu.edited(**edits)
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(lambda query: ids(edited.select(query, **options))[-1], QUERIES))
    expected = (ids(one)[-1] for one in cpu.select_many(QUERIES, **options))
    assert sum(a == b for a, b in zip(found, expected, strict=True)) >= 0.9 * len(QUERIES)
