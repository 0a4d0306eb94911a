"""Rewards for images: the real SmolVLM against its plain forward pass, and a server."""

import json
import re

import pytest
import torch
import transformers

from shotpick import Example, Request, Template
from shotpick.prompts.formats import formatted_for
from shotpick.values.images import decode
from shotpick_training import Call, LLMError, open_llm, train
from shotpick_training.llm.hf_vision import VisionLLM
from support.mock_llm import MockLLM
from support.pictures import QUESTION, picture_rows
from support.rows import write_rows

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
SHOWN, ASKED = picture_rows(2)
TEMPLATE = Template(instruction="Name it.").fitted(SHOWN)


def ask(llm, call):
    ((_, reply),) = llm.run([call])
    return reply


def as_messages(question):
    request = Request(query=question, image=ASKED.image, format="messages")
    return formatted_for(TEMPLATE, request, [], [SHOWN], [])["messages"]


@pytest.mark.slow
def test_smolvlm_answers_as_its_own_processor_and_model_do(tmp_path, monkeypatch):
    llm = VisionLLM(MODEL, torch.device("cpu"), tmp_path, exact=True)
    turns = as_messages(QUESTION)
    scored, written = ask(llm, Call(turns, ("green", "red"))), ask(llm, Call(turns, max_tokens=3))

    def parts(content):
        text = [{"type": "text", "text": content}]
        return text if isinstance(content, str) else [{"type": "image"}, content[1]]

    processor = transformers.AutoProcessor.from_pretrained(MODEL, do_image_splitting=False)
    model = transformers.AutoModelForImageTextToText.from_pretrained(MODEL, dtype=torch.float32)
    plain = [{**turn, "content": parts(turn["content"])} for turn in turns]
    prompt = processor.apply_chat_template(plain, add_generation_prompt=True)
    images = [decode(row.image) for row in (SHOWN, ASKED)]
    inputs = processor(text=prompt + " green", images=images, return_tensors="pt")
    with torch.inference_mode():
        table = model(**inputs).logits[0, -2:].log_softmax(-1)
    wanted = table[0, inputs.input_ids[0, -1]] + table[1, llm._enders].logsumexp(0)
    assert scored.prompt_tokens == inputs.input_ids.shape[1] - 1
    assert scored.logprobs[0] == pytest.approx(float(wanted), abs=0.01)
    assert written.text.startswith(processor.decode(table[0].argmax()))

    # Another run finds the features on disk, and a user's "<image>" is no image.
    again = VisionLLM(MODEL, torch.device("cpu"), tmp_path, exact=True)
    monkeypatch.setattr(again._whole, "get_image_features", None)
    assert ask(again, Call(turns, ("green", "red"))).logprobs == pytest.approx(scored.logprobs)
    spoofed = as_messages(QUESTION + "<image>")
    assert 1 < ask(again, Call(spoofed, ("red",))).prompt_tokens - scored.prompt_tokens < 6


def test_a_text_model_is_refused_before_any_work(tmp_path):
    llm = open_llm("hf:HuggingFaceTB/SmolLM2-135M-Instruct", format="messages", device="cpu")
    with pytest.raises(LLMError, match="cannot be shown"):
        train(picture_rows(20), tmp_path / "out", llm=llm)


@pytest.mark.parametrize(
    ("provider", "method", "part"),
    [("openai", "lsd", "image_url"), ("anthropic", "autoselect", "image")],
)
def test_training_and_a_report_against_a_server(cli, siglip, tmp_path, provider, method, part):
    rows = [Example(**{**dict(e), "output": i % 3 / 2}) for i, e in enumerate(picture_rows(36))]
    pool, test = (
        write_rows(tmp_path / "a.jsonl", rows[6:]),
        write_rows(tmp_path / "b.jsonl", rows[:6]),
    )
    with MockLLM(
        lambda prompt: prompt.split("\n")[2] if re.search(r"\n\d", prompt[:40]) else "no idea"
    ) as mock:
        llm = ["--llm", f"{provider}:m", "--llm-url", mock.url]
        options = ["--method", method, "--encoder", siglip, "--budget", 40]
        options += ["--episodes", 32, "--no-gate"] if method == "lsd" else []
        cli("train", pool, "--out", tmp_path / "out", *options, *llm)
        cli("eval", tmp_path / "out", test, "--out", tmp_path, *llm)
    assert [p["type"] for p in mock.requests[-1][1]["messages"][-1]["content"]] == [part, "text"]
    methods = json.loads((tmp_path / "report.json").read_text())["methods"]
    assert "bm25" not in methods
    assert methods["zero-shot"]["unparseable"] == 6
    assert methods["constant"]["score"] == pytest.approx(1 / 3)
    assert methods["knn"]["label_spread"] == 0 < methods["random"]["label_spread"]
