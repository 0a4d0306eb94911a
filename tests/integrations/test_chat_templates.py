"""Served prompts render whole in open models' chat templates, as the package `trl` ships them."""

import json
from importlib.metadata import distribution

import pytest
from jinja2 import TemplateError

from shotpick import Selector
from support.conversations import openai

LENIENT = ["llama3_1", "llama3_2", "qwen2_5", "qwen3", "qwen3_6", "gemma4", "gptoss"]
ALTERNATING = ["mistral_large_4", "mistral_medium_3_5"]
CALLS = [("lamp", {"room": "attic"}, "done"), ("timer", {"unit": "fortnights"}, "done")]
TOOLS = [
    {
        "name": name,
        "description": name,
        "parameters": {"properties": {key: {"type": "string", "description": key}}},
    }
    for name, (key,), _ in CALLS
]
OWN = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "dim the porch"}]


@pytest.fixture(scope="module")
def selector(encoder):
    log = [{"messages": openai([("dim and time it", CALLS, "Both are set.")]), "tools": TOOLS}]
    return Selector.from_examples(log, encoder=encoder, instruction="Use the tools")


def rendered(name, found):
    """As a server does it: it parses each call's arguments, and makes null content empty."""
    from transformers.utils.chat_template_utils import render_jinja_template

    turns = [turn | {"content": turn["content"] or ""} for turn in found.messages]
    for call in (call["function"] for turn in turns for call in turn.get("tool_calls", ())):
        call["arguments"] = json.loads(call["arguments"])
    path = distribution("trl").locate_file(f"trl/chat_templates/{name}.jinja")
    marks = {"bos_token": "", "eos_token": "", "add_generation_prompt": True}
    return render_jinja_template([turns], found.tools, chat_template=path.read_text(), **marks)[0][
        0
    ]


@pytest.mark.parametrize(
    ("name", "placement"),
    [
        *((n, "note") for n in LENIENT),
        *((n, "turns") for n in LENIENT + ALTERNATING),
        ("gemma3", "inline"),
    ],
)
def test_nothing_is_refused_or_dropped(selector, name, placement):
    options = {"context": "A plan", "parallel_calls": False, "min_shots": 2}
    found = selector.select(OWN, placement=placement, **options)
    prompt = rendered(name, found)
    for text in ("Be brief", "Use the tools", "A plan", "porch", "attic", "fortnights"):
        assert text in prompt


def test_a_template_that_insists_on_alternating_refuses_a_note(selector):
    with pytest.raises(TemplateError, match="alternate"):
        rendered("gemma3", selector.select(OWN, placement="note"))
