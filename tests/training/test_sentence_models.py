"""Any sentence-transformers model gives that library's vectors, or is refused by name."""

import json
import shutil

import onnx
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from shotpick import EncoderError, Selector, build_index, read_examples
from shotpick.bundle.fitting import MULTILINGUAL
from shotpick.encoders import fetch_encoder, open_encoder
from shotpick_training.encoders.in_torch import fetch_or_export_encoder
from support.rows import CASES, ids

TEXTS = ["My card never arrived", "Hi", "a long one, " * 30 + "with an end"]


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("bert")
    config = transformers.BertConfig(
        hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=64
    )
    transformers.BertModel(config).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(
        "sentence-transformers/all-MiniLM-L6-v2"
    ).save_pretrained(folder)
    return str(folder)


def saved(bert, folder, mode, *after, **settings):
    parts = [
        modules.Transformer(bert, max_seq_length=40),
        modules.Pooling(32, pooling_mode=mode),
        *after,
    ]
    SentenceTransformer(modules=parts, **settings).save(str(folder), create_model_card=False)
    return str(folder)


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("mode", modules.Pooling.POOLING_MODES)
def test_each_pooling_gives_the_library_s_vectors(bert, tmp_path, mode, dense):
    after = [modules.Dense(32, 16), modules.Normalize()] * dense
    folder = saved(
        bert, tmp_path, mode, *after, prompts={"query": "query: "}, default_prompt_name="query"
    )
    expected = SentenceTransformer(folder).encode(TEXTS, normalize_embeddings=True)
    assert open_encoder(fetch_or_export_encoder(folder)).encode(TEXTS) == pytest.approx(
        expected, abs=1e-4
    )


@pytest.mark.parametrize(
    ("mode", "after", "named"),
    [(("cls", "max"), [], "pools by"), ("mean", [modules.LayerNorm(32)], "LayerNorm")],
)
def test_what_cannot_be_run_is_refused_by_name(bert, tmp_path, mode, after, named):
    with pytest.raises(EncoderError, match=named):
        fetch_or_export_encoder(saved(bert, tmp_path, mode, *after))


def test_a_prefix_can_be_given(encoder):
    rows = [{"input": "dog", "output": 1}]
    plain, prompted = (
        Selector.from_examples(rows, encoder=encoder, encoder_prompt=p).model.encoder
        for p in (None, "query: ")
    )
    assert (prompted.encode(["dog"]) == plain.encode(["query: dog"])).all()


def test_a_graph_with_external_data_is_carried_by_the_bundle(encoder, tmp_path):
    (folder := tmp_path / "model/onnx").mkdir(parents=True)
    shutil.copy(encoder / "tokenizer.json", folder.parent)
    onnx.save(
        onnx.load(encoder / "model.onnx"),
        folder / "model.onnx",
        save_as_external_data=True,
        location="model.onnx_data",
    )
    build_index([{"input": "dog", "output": 1}], tmp_path / "b", encoder=str(folder.parent))
    shutil.rmtree(folder)
    expected = open_encoder(fetch_encoder(str(encoder))).encode(TEXTS)
    assert (Selector.load(tmp_path / "b").model.encoder.encode(TEXTS) == expected).all()


def finds_itself(selector, examples):
    return all(ids(selector.select(e.input, max_shots=1)) == [e.id] for e in examples)


@pytest.mark.slow
def test_another_script_is_reported_and_works_with_the_encoder_that_is_named(caplog, tmp_path):
    files = fetch_or_export_encoder(MULTILINGUAL)
    for name, (query, answer) in {
        "chinese": ("仓库里还有多少存货", "stock"),
        "thai": ("จำรหัสผ่านไม่ได้", "login"),
    }.items():
        examples = read_examples(CASES / f"{name}.jsonl")
        Selector.from_examples(examples)
        assert f"--encoder {MULTILINGUAL}" in caplog.text
        caplog.clear()
        build_index(examples, tmp_path / name, encoder=files)
        selector = Selector.load(tmp_path / name)
        assert "cannot read" not in caplog.text
        assert finds_itself(selector, examples)
        assert selector.select(query).demonstrations[-1].output == answer


def test_long_inputs_find_themselves(caplog):
    examples = read_examples(CASES / "long-opening.jsonl")
    assert finds_itself(Selector.from_examples(examples), examples)
    assert not caplog.text
    stories = [
        json.dumps(f"{who} went on and on. " * 70 + end)
        for who in ("Ann", "Bob")
        for end in ("Was it meant?", "Who is to blame?")
    ]
    selector = Selector.from_examples(
        [{"input": story, "output": n} for n, story in enumerate(stories)]
    )
    assert finds_itself(selector, selector.pool)
    assert "too short for 4 of 4 examples" in caplog.text
