"""Makes the fixtures in `v1/`, with the code of the release that they stand for:

    git archive 9823181 | tar -x -C OLD
    PYTHONPATH=OLD/models:OLD/training:OLD/service:OLD/cli:OLD/tests python freeze_v1.py v1

It imports by that release's names. Never run it with later code: the fixtures would prove nothing.
"""

import asyncio
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import redis
import tokenizers
import torch
import transformers
from onnx import TensorProto, helper, numpy_helper
from shotpick_training.papers import vit

from shotpick import Example, Selector, Template, build_index
from shotpick.encoders import hub
from shotpick_cli.app import app
from shotpick_cli.batching import job
from shotpick_cli.batching.spool import Spool
from shotpick_service.edits import Edit
from shotpick_service.edits.redis_log import RedisLog
from shotpick_service.edits.sqlite_log import SqliteLog
from shotpick_training import train
from shotpick_training.evaluation import EvalSettings, evaluate
from support.pictures import QUESTION, encoded, picture, picture_rows
from support.planted import PlantedLLM, quick_settings
from support.redis_server import RedisServer
from support.rows import FILLER, TOPICS, topic_rows, write_rows
from support.servers import Server

WIDTH = 32
ROWS = [
    Example(id=e.id, input=e.input, output=e.output, metadata={"n": i % 3})
    for i, e in enumerate(topic_rows(60))
]
QUERIES = topic_rows(6, seed=1)
OPTIONS = [{}, {"min_shots": 4, "format": "messages"}, {"filter": {"n": 1}, "max_per_output": 1}]
EDITS = [
    Edit(add=[Example(id="a", input="dog cat", output="pet"), Example(input="oslo", output=[1])]),
    Edit(remove=["s0-0001"]),
    Edit(add=[Example(id="a", input="dog cat red", output="animal", metadata={"n": 1})]),
]


class RelativePath(type(Path())):
    """Keeps the folder that this runs in out of the manifests."""

    def resolve(self):
        return self


def make_encoders():
    words = ["[UNK]", *" ".join([*TOPICS, *TOPICS.values(), FILLER]).split()]
    model = tokenizers.models.WordLevel({word: i for i, word in enumerate(words)}, "[UNK]")
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    table = np.random.default_rng(0).standard_normal((len(words), WIDTH)).astype(np.float32)
    graph = helper.make_graph(
        [helper.make_node("Gather", ["table", "input_ids"], ["hidden"])],
        "bag",
        [helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch", "tokens"])],
        [helper.make_tensor_value_info("hidden", TensorProto.FLOAT, ["batch", "tokens", WIDTH])],
        [numpy_helper.from_array(table, "table")],
    )
    Path("encoder").mkdir()
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=opsets), "encoder/model.onnx")
    sizes = {"hidden_size": WIDTH, "intermediate_size": 8, "num_attention_heads": 2}
    sizes["num_hidden_layers"] = 1
    bert = transformers.BertConfig(vocab_size=len(words), **sizes)
    transformers.BertModel(bert).save_pretrained("embeddings")
    for folder in ("encoder", "embeddings"):
        tokenizer.save(f"{folder}/tokenizer.json")
    siglip = transformers.SiglipVisionConfig(**sizes, image_size=16, patch_size=8)
    transformers.SiglipVisionModel(siglip).save_pretrained("siglip")
    transformers.SiglipImageProcessorPil(size={"height": 16, "width": 16}).save_pretrained("siglip")


def make_bundles():
    def trained(name, encoder="encoder", cache="scratch", **changes):
        settings = quick_settings(encoder, Path(cache), **{"budget": 100, **changes})
        train(ROWS, f"bundles/{name}", llm=PlantedLLM(), settings=settings)

    template = Template(instruction="Name the topic.")
    build_index(ROWS, "bundles/knn", encoder="encoder", template=template)
    build_index(ROWS, "bundles/fast-ivf", encoder="fast:encoder", index="ivf")
    train(
        picture_rows(12),
        "bundles/images",
        llm=None,
        settings=quick_settings("siglip", Path("scratch")),
    )
    trained("autoselect", cache="cache", budget=200)
    trained("lsd", method="lsd")
    vit._BLOCKS = vit._HEADS = 1  # Or its graphs would take 40 MB.
    vit._HEAD_WIDTH = vit._MLP = vit._WIDTH = 4
    trained("autoselect-vit", "embeddings", method="autoselect-vit", pad_length=32)
    answers = {}
    for folder in sorted(Path("bundles").iterdir()):
        selector = Selector.load(folder)
        requests = [{"query": row.input, **options} for row in QUERIES[:3] for options in OPTIONS]
        if folder.name == "images":
            requests = [{"query": QUESTION, "image": encoded(picture("red", 99))}]
        answers[folder.name] = [[r, selector.select(**r).model_dump()] for r in requests]
    return answers


async def fill(log):
    for edit in EDITS:
        await log.append(edit)
    await log.close()


def make_stores():
    asyncio.run(fill(SqliteLog(Path("state"), "knn", writable=True)))
    with Server(Path("bundles/knn").absolute(), "--state-dir", Path("state").absolute()) as server:
        Path("export.jsonl").write_text(server.http.get("/selectors/knn/export").text)
    with RedisServer(Path("scratch").absolute()) as server:
        asyncio.run(fill(RedisLog(server.url, "knn")))
        client = redis.Redis.from_url(server.url, decode_responses=True)
        return {
            key: client.lrange(key, 0, -1) if client.type(key) == "list" else client.get(key)
            for key in client.scan_iter()
        }


def make_batch():
    """A job that is killed after its first chunk, and what an unbroken one writes."""
    write_rows(Path("queries.jsonl"), [{"input": row.input} for row in topic_rows(7, seed=2)])
    arguments = ["batch", "bundles/knn", "queries.jsonl", "--max-shots", "1", "--out"]
    app([*arguments, "finished.jsonl"], standalone_mode=False)
    append, job._CHUNK = Spool.append, 4

    def killed(spool, answers):
        append(spool, answers)
        raise KeyboardInterrupt

    Spool.append = killed
    app([*arguments, "prompts.jsonl"], standalone_mode=False)


def main():
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    hub.Path = RelativePath
    torch.manual_seed(0)
    make_encoders()
    write_rows(Path("rows.jsonl"), ROWS)
    write_rows(Path("test.jsonl"), QUERIES)
    answers = make_bundles()
    settings = EvalSettings(["policy"], cache_dir=Path("cache"))
    selector = Selector.load("bundles/autoselect")
    report = evaluate(selector, QUERIES, llm=PlantedLLM(), settings=settings)
    Path("report.json").write_text(report.model_dump_json())
    for name, value in {"answers": answers, "redis": make_stores()}.items():
        Path(f"{name}.json").write_text(json.dumps(value) + "\n")
    make_batch()
    for folder in ("scratch", "embeddings", "siglip"):
        shutil.rmtree(folder)


if __name__ == "__main__":
    main()
