import itertools
import logging
import os
import shutil
from functools import partial

import numpy as np
import pytest
from filelock import FileLock
from hypothesis import settings

from shotpick import Example, Selector, build_index
from shotpick.encoders import fetch_encoder
from support.rows import topic_rows

# The models here are tiny: a second thread only spins, and badly so on a busy machine.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The slow folders go first, so that parallel workers finish together."""
    places = {"integrations": 0, "training": 1, "service": 2}
    items.sort(key=lambda item: places.get(item.path.parent.name, len(places)))


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["SHOTPICK_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    """The folder of a real, tiny ONNX encoder: a random vector for each of MiniLM's tokens."""
    import onnx
    from onnx import TensorProto, helper, numpy_helper

    table = np.random.default_rng(0).standard_normal((30522, 64)).astype(np.float32)
    table[[101, 102]] *= 0.1
    graph = helper.make_graph(
        [helper.make_node("Gather", ["table", "input_ids"], ["hidden"])],
        "bag",
        [helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch", "tokens"])],
        [helper.make_tensor_value_info("hidden", TensorProto.FLOAT, ["batch", "tokens", 64])],
        [numpy_helper.from_array(table, "table")],
    )
    folder = tmp_path_factory.mktemp("encoder")
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, folder / "model.onnx")
    (folder / "tokenizer.json").write_bytes(fetch_encoder().preprocessor)
    return folder


@pytest.fixture
def make_bundle(tmp_path, encoder):
    numbers = itertools.count()

    def make(rows, out=None, **options):
        out = out or tmp_path / f"bundle{next(numbers)}"
        examples = [row if isinstance(row, Example) else Example(**row) for row in rows]
        build_index(examples, out, **{"encoder": str(encoder), **options})
        return out

    return make


@pytest.fixture
def make_selector(make_bundle):
    return lambda rows, **options: Selector.load(make_bundle(rows, **options))


@pytest.fixture
def cli(monkeypatch):
    """Runs a command that must succeed, with the short recipe, and gives what it printed.

    It runs in this process, since a new one spends ten seconds on importing the training code.
    """
    from typer.testing import CliRunner

    import shotpick_training as training
    from shotpick_cli.app import app
    from support.quick_cli import FEW_STEPS

    def run(*arguments):
        done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.stdout

    monkeypatch.setattr(training, "TrainSettings", partial(training.TrainSettings, **FEW_STEPS))
    logger = logging.getLogger("shotpick")
    handlers, level = logger.handlers, logger.level
    yield run
    logger.handlers = handlers
    logger.setLevel(level)


@pytest.fixture(scope="session")
def knn_bundle(tmp_path_factory, encoder):
    out = tmp_path_factory.mktemp("knn") / "topics"
    build_index(topic_rows(200), out, encoder=str(encoder))
    return out


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """Builds a folder once for all the workers of a run, and gives each its own copy."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def built(name, build):
        with FileLock(shared / f"{name}.lock"):
            if not (shared / name).exists():
                build(shared / name)
        return shutil.copytree(shared / name, tmp_path_factory.mktemp("copy") / name)

    return built


@pytest.fixture(scope="session")
def trained_bundle(once, tmp_path_factory, encoder):
    def build(out):
        from shotpick_training import train
        from support.planted import PlantedLLM, quick_settings

        options = quick_settings(encoder, tmp_path_factory.mktemp("replies"), budget=300)
        trained = train(topic_rows(200), out, llm=PlantedLLM(), settings=options)
        assert trained.summary.winner != "knn"

    return once("learned", build)


@pytest.fixture(scope="session")
def siglip(tmp_path_factory):
    """The folder of a tiny SigLIP with random weights, and no ONNX graph."""
    import torch
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2}
    config = transformers.SiglipVisionConfig(**sizes, num_hidden_layers=1, image_size=32)
    folder = tmp_path_factory.mktemp("siglip")
    transformers.SiglipVisionModel(config).save_pretrained(folder)
    transformers.SiglipImageProcessorPil(size={"height": 32, "width": 32}).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def image_bundle(tmp_path_factory, siglip):
    from shotpick_training import train
    from support.pictures import picture_rows
    from support.planted import quick_settings

    folder = tmp_path_factory.mktemp("images")
    train(picture_rows(45), folder / "colours", llm=None, settings=quick_settings(siglip, folder))
    return folder / "colours"
