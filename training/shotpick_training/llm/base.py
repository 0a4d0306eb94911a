"""What training and evaluation need from an LLM."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from shotpick.conversations.turns import RESULT, Message
from shotpick.conversations.writing import CLOSING, image_of, spoken
from shotpick.prompts.tokens import estimate_tokens
from shotpick.values import as_text
from shotpick.values.tools import Tool
from shotpick_training.errors import LLMError
from shotpick_training.llm.spending import Price, Slack

_IMAGE_TOKENS = 1600  # What the hosted models count for a large image.


@dataclass(frozen=True)
class Call:
    """One prompt. A back end scores `answers` if it can, and otherwise generates text."""

    prompt: str | list[Message]
    answers: tuple[str, ...] = ()
    """Every possible answer; or the right one alone; or none, to ask for text."""
    likely: tuple[int, ...] = ()
    """Which of many answers the prompt shows. A hint for speed: the winner is the same."""
    max_tokens: int = 16
    stop: str | None = None
    tools: tuple[Tool, ...] = ()

    @property
    def text(self) -> str:
        if isinstance(self.prompt, str):
            return self.prompt
        return "\n".join([*map(spoken, self.prompt), *map(as_text, self.tools)])


@dataclass(frozen=True)
class Reply:
    """An LLM's reply to one call: `logprobs`, `text` or both."""

    prompt_tokens: int
    tokens: int
    """All tokens spent on the call, the prompt's included."""
    text: str | None = None
    logprobs: list[float] | None = None
    """For each of the call's answers, the log-probability of giving it and then stopping."""
    greedy: bool | None = None
    """Whether greedy decoding gives the call's only answer."""
    steps: list[tuple[int, float, bool]] | None = None
    """For each token of that answer, and then for its end: where in the answer it ends, its
    log-probability, and whether it was the likeliest."""
    refused: str | None = None
    """Why the provider would not answer."""
    answer_only: bool = False
    """Any thinking was kept out of `text` and `logprobs`. Early caches cannot promise that."""


class LLM(ABC):
    """A model that answers prompts. Subclass it to train against any back end."""

    name: str
    chat: bool = False
    """Whether prompts are sent as messages."""
    vision: bool = True
    """False if it is known not to read images."""
    scoring: str = "logits"
    """`logits`, `echo` or `top_logprobs`; or `text`, where there are no probabilities."""
    tokenizer: bytes | None = None
    """The model's `tokenizer.json`, to count `max_demo_tokens` exactly."""
    probes: Sequence[Reply] = ()
    """Calls that were spent on finding out what a server can do."""
    thinking_room: int = 0
    """The tokens that a call may spend before its answer. It is part of `most_tokens`."""
    price: Price | None = None

    def __str__(self) -> str:
        return (
            f"{self.name}, sent {'messages' if self.chat else 'text'}, scored from {self.scoring}"
        )

    @property
    def identity(self) -> str:
        """A name that changes whenever replies could. It keys the cache, so it holds no secret."""
        return self.name

    @abstractmethod
    def run(self, calls: Sequence[Call]) -> Iterator[tuple[int, Reply]]:
        """Yield each reply with its call's position, in any order. Raise if a call fails."""

    def run_within(self, calls: Sequence[Call], slack: Slack) -> Iterator[tuple[int, Reply]]:
        """Run calls that may need more than `most_tokens`, asking `slack` first."""
        return self.run(calls)

    def trusts(self, call: Call, cached: Reply) -> bool:
        return True

    def most_tokens(self, call: Call) -> int:
        """Return what to set aside for a call before making it."""
        turns = [] if isinstance(call.prompt, str) else call.prompt
        framing = sum(8 + _IMAGE_TOKENS * bool(image_of(turn)) for turn in turns) + 32 * bool(turns)
        return estimate_tokens(call.text) + framing + call.max_tokens + self.thinking_room

    def expect_tools(self) -> None:  # noqa: B027
        """Get ready for calls with tools. A server is asked now whether it takes them."""

    def check_images(self, images: bool) -> None:
        """Refuse a task with images, unless it can be sent them."""
        if images and not self.vision:
            raise LLMError(
                f"the examples have images, which {self.name} cannot be shown; use SmolVLM or "
                "another Idefics3 model, or serve any model behind openai:"
            )
        if images and not self.chat:
            raise LLMError("images are sent as messages; use --llm-format messages")


def as_plain_chat(call: Call) -> Call:
    """Rewrite a call for a model without native ones: tools in the system's turn, calls as JSON."""
    if isinstance(call.prompt, str) or not (
        call.tools
        or any("tool_calls" in t for t in call.prompt)
        or any(a["role"] == b["role"] for a, b in pairwise(call.prompt))
    ):
        return call
    listed = "\n".join(as_text(tool["function"]) for tool in call.tools)
    opening = [
        {"role": "system", "content": f"To call a tool, reply with JSON. The tools:\n{listed}"}
    ]
    turns: list[Message] = []
    skipped = False
    for turn in [*opening * bool(call.tools), *call.prompt]:
        role, text = "user" if turn["role"] == "tool" else turn["role"], spoken(turn)
        if skipped := (turn["role"] == "tool" and text == RESULT) or (skipped and text == CLOSING):
            continue
        if turns and turns[-1]["role"] == role and isinstance(turns[-1]["content"], str):
            text = f"{turns.pop()['content']}\n{text}"
        turns.append(turn if image_of(turn) else {"role": role, "content": text})
    return replace(call, prompt=turns, tools=())
