import logging

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download

from shotpick import DeviceError, EncoderError, Selector
from shotpick.encoders import fetch_encoder, open_encoder
from shotpick.prompts.tokens import TokenCounter, estimate_tokens
from shotpick.runtime.device import cpu_count, open_graph, resolve_device

without_gpu = pytest.mark.skipif(
    "CUDAExecutionProvider" in onnxruntime.get_available_providers(), reason="has GPU wheels"
)


@pytest.fixture(scope="module")
def minilm():
    return open_encoder(fetch_encoder())


def test_minilm_knows_paraphrases_and_ignores_its_batch(minilm):
    texts = ["My card never arrived", "The card has not come yet", "Bake for ten minutes"]
    texts += [f"Order {n} is {'very ' * (n % 4)}late" for n in range(30)]
    together = minilm.encode(texts)
    assert together[0] @ together[1] > together[0] @ together[2] + 0.3
    assert np.array_equal(together, np.concatenate([minilm.encode([text]) for text in texts]))


def test_special_tokens_in_a_query_are_text(minilm):
    assert minilm.tokenize("a [SEP] b")[0].count(102) == 1


def test_a_long_query_is_served_whole_and_flagged(knn_bundle):
    selector, query = Selector.load(knn_bundle), "dog " * 1000 + "end"
    selection = selector.select(query)
    assert selection.truncated
    assert query in selection.prompt
    assert not selector.select("dog").truncated


def test_a_folder_without_a_model_is_explained(tmp_path):
    with pytest.raises(EncoderError, match=r"no tokenizer\.json"):
        fetch_encoder(str(tmp_path))


@pytest.mark.parametrize(
    "text",
    [
        "Input: Where is my parcel? It was due on 12/03.\nOutput: delivery\n\n",
        "SELECT name FROM users WHERE id = 7;",
        "Meine Überweisung ist noch nicht angekommen",
        "Моя карта так и не пришла",
        "我的卡一直没有到",
        "بطاقتي لم تصل",
        "मेरा कार्ड नहीं आया",
        "บัตรของฉันยังไม่มา",
        "👩‍👩‍👧 🎉",
    ],
)
def test_the_token_estimate_errs_high(text):
    with open(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json"), "rb") as f:
        (exact,) = TokenCounter(f.read()).count([text])
    assert 0 < exact <= estimate_tokens(text)


@without_gpu
def test_cuda_fails_loudly_and_auto_says_what_it_chose(caplog):
    with pytest.raises(DeviceError, match="make install-gpu"):
        resolve_device("cuda")
    with caplog.at_level(logging.INFO, "shotpick"):
        assert resolve_device("auto") == "cpu"
    assert "using cpu, because onnxruntime-gpu is not installed" in caplog.text


@without_gpu
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_silent_fallback_to_the_cpu_is_caught(encoder):
    with pytest.raises(DeviceError, match="CUDA provider"):
        open_graph((encoder / "model.onnx").read_bytes(), "cuda")


def test_threads_follow_a_container_limit(tmp_path):
    unlimited = cpu_count(tmp_path)
    (tmp_path / "cpu.max").write_text("max 100000\n")
    assert cpu_count(tmp_path) == unlimited
    (tmp_path / "cpu.max").write_text("50000 100000\n")
    assert cpu_count(tmp_path) == 1
