"""`--tune-encoder` and `--init-from`."""

import pytest
import torch
import transformers

from shotpick import Example, Selector
from shotpick.encoders import fetch_encoder
from shotpick_training import TrainingError, train
from shotpick_training.evaluation import EvalSettings, evaluate
from shotpick_training.settings import TrainSettings
from support.planted import QUICK, PlantedLLM, quick_settings
from support.rows import topic_rows


@pytest.fixture
def tiny_bert(tmp_path):
    """A folder with torch weights and no ONNX graph. Its word vectors start out nearly useless."""
    torch.manual_seed(0)
    config = transformers.BertConfig(
        hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=64
    )
    transformers.BertModel(config).save_pretrained(tmp_path / "bert")
    (tmp_path / "bert/tokenizer.json").write_bytes(fetch_encoder().preprocessor)
    return tmp_path / "bert"


def test_a_tuned_encoder_is_exported_resumed_and_compared(tiny_bert, tmp_path):
    def run(out, **changes):
        settings = quick_settings(tiny_bert, tmp_path, tune_steps=(500, 500), **changes)
        return train(topic_rows(600), tmp_path / out, llm=None, settings=settings).manifest

    stock, tuned = run("stock"), run("tuned", tune_encoder=True)
    assert (stock.encoder.tuned, tuned.encoder.tuned) == (False, True)
    assert stock.files["encoder.onnx"] != tuned.files["encoder.onnx"]
    assert run("again", tune_encoder=True, resume=True).version == tuned.version
    settings = EvalSettings(["policy", "knn-tuned"], cache_dir=tmp_path)
    selector, test = Selector.load(tmp_path / "tuned"), topic_rows(200, seed=4)
    methods = evaluate(selector, test, llm=PlantedLLM(), settings=settings).methods
    assert methods["knn-tuned"].score > methods["knn"].score + 0.05


@pytest.mark.parametrize("shots", [2, 6])
def test_init_from_carries_stopping_to_another_task_with_no_calls(trained_bundle, tmp_path, shots):
    def alive(row):
        return Example(input=row.input, output=row.output in ("fruit", "animal"))

    settings = TrainSettings(**QUICK, init_from=trained_bundle, cache_dir=tmp_path, max_shots=shots)
    train(
        [alive(row) for row in topic_rows(200, seed=2)], tmp_path / "b", llm=None, settings=settings
    )
    test = [alive(row) for row in topic_rows(50, seed=3)]
    found = Selector.load(tmp_path / "b").select_many([row.input for row in test])
    assert sum(s.stop_reason == "eos" for s in found) > 45
    assert (
        sum(s.demonstrations[-1].output == r.output for s, r in zip(found, test, strict=True)) > 45
    )


def test_init_from_needs_a_trained_policy(knn_bundle, tmp_path):
    with pytest.raises(TrainingError, match="is kNN"):
        train(
            topic_rows(50), tmp_path / "b", llm=None, settings=TrainSettings(init_from=knn_bundle)
        )
