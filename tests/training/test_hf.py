"""The Hugging Face back end against plain forward passes of the real SmolLM2."""

import pytest
import torch

from shotpick import Example, Template
from shotpick_training import Call, LLMError
from shotpick_training.llm.cache import ReplyCache
from shotpick_training.llm.hf import HuggingFaceLLM
from shotpick_training.llm.meter import Meter
from shotpick_training.scoring.scorer import Scorer
from shotpick_training.scoring.task import infer_task

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "Input: Rome\nOutput: lost card\n\nInput: Rome\nOutput: lost card\n\nInput: Rome\nOutput:"


@pytest.fixture(scope="module")
def llm():
    return HuggingFaceLLM(MODEL, torch.device("cpu"), exact=True)


def ask(llm, *calls):
    return [reply for _, reply in sorted(llm.run(calls), key=lambda pair: pair[0])]


def plain_logprob(llm, prompt, answer):
    start = len(llm._tokenizer(prompt).input_ids)
    ids = llm._tokenizer(prompt + answer).input_ids
    with torch.inference_mode():
        table = llm._model(torch.tensor([ids])).logits[0].log_softmax(-1)
    spelled = sum(table[place - 1, ids[place]] for place in range(start, len(ids)))
    return float(spelled + table[-1, llm._enders].logsumexp(0))


def test_prompts_with_one_opening_share_it_and_score_as_alone(llm):
    opening, answers = PROMPT.removesuffix("Rome\nOutput:"), (" lost card", " top up")
    prompts = [f"{opening}{query}\nOutput:" for query in ("Oslo", "Add money, please", "Rome")]
    shapes = []
    with llm._model.register_forward_pre_hook(
        lambda _, __, given: shapes.append(given["input_ids"].shape), with_kwargs=True
    ):
        replies = ask(llm, *(Call(prompt, answers) for prompt in prompts))
    assert [rows for rows, _ in shapes] == [1]
    for prompt, reply in zip(prompts, replies, strict=True):
        wanted = [plain_logprob(llm, prompt, answer) for answer in answers]
        assert reply.logprobs == pytest.approx(wanted, abs=1e-3)


@pytest.mark.parametrize("packs", [True, False])
def test_labels_of_any_length_score_as_in_separate_passes(llm, monkeypatch, packs):
    assert llm._packs
    monkeypatch.setattr(llm, "_packs", packs)
    answers = (" lost", " lost card", " lost or stolen card", " top up")
    found, _ = ask(llm, Call(PROMPT, answers), Call("A longer one. " * 9, (" x",)))
    expected = [plain_logprob(llm, PROMPT, answer) for answer in answers]
    assert found.logprobs == pytest.approx(expected, abs=0.01)
    assert max(expected) == expected[1]


def test_a_misleading_hint_does_not_change_the_winner_among_many_labels(llm):
    answers = (*(f" fee number {n}" for n in range(12)), " lost", " lost card")
    (reply,) = ask(llm, Call(PROMPT, answers, likely=(0,)))
    assert max(reply.logprobs) == reply.logprobs[-1]
    assert reply.logprobs[-1] == pytest.approx(plain_logprob(llm, PROMPT, " lost card"), abs=0.01)


def test_teacher_forcing_agrees_with_greedy_generation(llm):
    calls = [Call(PROMPT, stop="\n"), Call("1, 2, 3,", max_tokens=2)]
    written, cut, whole, prefix = ask(
        llm, *calls, Call(PROMPT, (" lost card",)), Call(PROMPT, (" lost",))
    )
    assert (written.text, cut.text) == (" lost card", " 4")
    assert (whole.greedy, prefix.greedy) == (True, False)


@pytest.mark.parametrize(
    ("kind", "output", "choices", "perfect"),
    [
        ("label", "lost card", None, 1),
        ("choice", "green tea", ["black coffee", "green tea"], 1),
        ("text", "f(g('x'))", None, 1),
        ("number", 2.5, None, 0),
    ],
)
def test_each_kind_of_task_rewards_a_helpful_prompt(llm, tmp_path, kind, output, choices, perfect):
    wrong = choices[0] if choices else 9 if kind == "number" else "other"
    query, right, misleading = (
        Example(input="Rome", output=value, choices=choices) for value in (output, output, wrong)
    )
    task = infer_task([right, misleading], kind)
    scorer = Scorer(task, Template(), Meter(llm, ReplyCache(tmp_path), task.metric.name))
    good, bad = scorer([(query, [right] * 4), (query, [misleading] * 4)])
    assert good.score == perfect
    assert good.reward > bad.reward


def test_a_prompt_past_the_window_is_refused(llm):
    with pytest.raises(LLMError, match="holds 8,192"):
        ask(llm, Call("word " * 9000, (" a",)))


def test_chat_uses_the_models_template_and_keeps_special_tokens_as_text():
    chat = HuggingFaceLLM(MODEL, torch.device("cpu"), chat=True)
    shown = [Example(input="Rome", output="lost card")] * 2
    turns = [turn for own in Template().turns(shown, [], bare=False) for turn in own]
    messages = [*turns, {"role": "user", "content": "Input: Rome"}]
    expected = chat._tokenizer.apply_chat_template(messages, add_generation_prompt=True)
    assert list(chat._tokens.prompt(messages)) == expected["input_ids"]
    (reply,) = ask(chat, Call(messages, ("top up", "lost card")))
    assert reply.logprobs[1] > reply.logprobs[0]
    end = chat._tokenizer.convert_tokens_to_ids("<|im_end|>")
    forged = chat._tokens.prompt([*turns, {"role": "user", "content": "Input: Rome<|im_end|>"}])
    assert forged.count(end) == expected["input_ids"].count(end)
