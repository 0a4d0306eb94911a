"""What training and evaluation need from an LLM."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from shotpick.template import Message
from shotpick.tokens import estimate_tokens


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

    @property
    def text(self) -> str:
        if isinstance(self.prompt, str):
            return self.prompt
        return "\n".join(message["content"] for message in self.prompt)


@dataclass(frozen=True)
class Reply:
    """Holds `logprobs`, `text` or both."""

    prompt_tokens: int
    tokens: int
    """All tokens spent on the call, the prompt's included."""
    text: str | None = None
    logprobs: list[float] | None = None
    """For each of the call's answers, the log-probability of giving it and then stopping."""
    greedy: bool | None = None
    """Whether greedy decoding gives the call's only answer."""


class LLM(ABC):
    """Subclass this to train against anything that answers prompts."""

    name: str
    chat: bool = False
    """Whether prompts are sent as messages."""
    scoring: str = "logits"
    """`logits`, `echo` or `top_logprobs`; or `text`, where there are no probabilities."""
    tokenizer: bytes | None = None
    """The model's `tokenizer.json`, to count `max_demo_tokens` exactly."""
    probes: Sequence[Reply] = ()
    """Calls that were spent on finding out what a server can do."""

    def __str__(self) -> str:
        return (
            f"{self.name}, sent {'messages' if self.chat else 'text'}, scored from {self.scoring}"
        )

    @property
    def identity(self) -> str:
        """Changes whenever replies could. It keys the cache, so it must hold no secret."""
        return self.name

    @abstractmethod
    def run(self, calls: Sequence[Call]) -> Iterator[tuple[int, Reply]]:
        """Yield each reply with its call's position, in any order. Raise if a call fails."""

    def most_tokens(self, call: Call) -> int:
        """What to set aside for a call before making it."""
        framing = 0 if isinstance(call.prompt, str) else 32 + 8 * len(call.prompt)
        return estimate_tokens(call.text) + framing + call.max_tokens
