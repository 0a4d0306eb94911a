"""Run by `make test-gpu`, which trains the bundle first. These fail, not skip, without a GPU."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from shotpick import Example, Selector, read_examples
from shotpick_cli.commands.demo import TICKETS
from support.rows import ids

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def gpu():
    return Selector.load(os.environ["SHOTPICK_TEST_BUNDLE"], device="cuda")


def test_every_graph_runs_on_the_cuda_provider(gpu):
    sessions = [gpu.model.encoder.session, *gpu.model.policy.sessions]
    assert {session.get_providers()[0] for session in sessions} == {"CUDAExecutionProvider"}


def test_the_index_is_on_the_gpu(gpu):
    assert type(gpu.pool.index.faiss).__name__.startswith("GpuIndex")


@pytest.mark.parametrize("options", [{}, {"filter": {"channel": "chat"}, "max_per_output": 1}])
def test_selections_agree_with_the_cpu_after_edits_and_across_threads(gpu, options):
    edits = {"add": [Example(input="The site is down", output="outage")], "remove": ["t001"]}
    cpu = Selector.load(os.environ["SHOTPICK_TEST_BUNDLE"], device="cpu").edited(**edits)
    edited, queries = gpu.edited(**edits), [row.input for row in read_examples(TICKETS)]
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(lambda query: ids(edited.select(query, **options)), queries))
    expected = map(ids, cpu.select_many(queries, **options))
    assert sum(a == b for a, b in zip(found, expected, strict=True)) >= 0.98 * len(queries)
