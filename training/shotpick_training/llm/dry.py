"""`--dry-run`: the whole job against a stand-in that only counts."""

import re
from collections.abc import Callable, Iterator, Sequence

from shotpick.conversations.writing import image_of, spoken
from shotpick_training.errors import LLMError
from shotpick_training.llm.base import LLM, Call, Reply, as_plain_chat
from shotpick_training.llm.meter import Usage
from shotpick_training.llm.spending import Price, listed_price

# About what today's tokenizers make one token of.
_TOKEN = re.compile(
    r"[A-Z]?[a-z]{1,8}|[A-Z]{1,4}|[0-9]{1,3}|[!-/:-@\[-`{-~]{1,2}|\n+|[^\s\x00-\x7f]{1,2}"
)
_TURN_TOKENS, _IMAGE_TOKENS = 3, 1000


def usual_tokens(text: str) -> int:
    return len(_TOKEN.findall(text))


class DryLLM(LLM):
    """Stands in for an LLM in a dry run.

    It copies its last example's answer, so that training takes a likely path.
    """

    def __init__(self, spec: str, format: str | None, price: Price | None = None) -> None:
        provider, _, model = spec.partition(":")
        if provider not in ("hf", "openai", "azure", "anthropic") or not model:
            raise LLMError(f"--dry-run needs an LLM such as openai:MODEL, and not {spec!r}")
        self.name, self.price, self._local = spec, price or listed_price(spec), provider == "hf"
        self.chat = format == "messages" or (format is None and not self._local)
        self.scoring = "text" if provider == "anthropic" else "logits"
        self.counted = Usage()
        self._count: Callable[[Call], int] = (
            _local_counter(model, self.chat) if self._local else _estimate
        )

    def most_tokens(self, call: Call) -> int:
        return self._count(call) + call.max_tokens

    def run(self, calls: Sequence[Call]) -> Iterator[tuple[int, Reply]]:
        for position, call in enumerate(calls):
            shown = call.text
            scores = [float(shown.rfind(answer.strip())) for answer in call.answers]
            text = call.answers[scores.index(max(scores))] if scores else _last_answer(call)
            read = self._count(call)
            logprobs = [-0.1 if score == max(scores) >= 0 else -5.0 for score in scores]
            spent = read + min(call.max_tokens, 1 + usual_tokens(text))
            reply = Reply(
                read,
                spent,
                None if scores else text,
                logprobs or None,
                min(scores, default=-1) >= 0,
            )
            self.counted.add(reply)
            yield position, reply

    def estimate(self) -> str:
        used = self.counted
        usd = used.usd(self.price)
        money = "no price is known for it; give --price" if usd is None else f"${usd:,.4f}"
        return (
            f"Dry run for {self.name}: about {used.calls:,} calls, {used.input_tokens:,} input "
            f"tokens and {used.output_tokens:,} output tokens; {money}.\nNothing was sent. Cached "
            f"replies will be free. What a model spends on thinking comes on top; --budget-usd "
            f"caps it all."
        )


def _estimate(call: Call) -> int:
    turns = [] if isinstance(call.prompt, str) else call.prompt
    framing = sum(_TURN_TOKENS + _IMAGE_TOKENS * bool(image_of(turn)) for turn in turns)
    return usual_tokens(call.text) + framing


def _last_answer(call: Call) -> str:
    if isinstance(call.prompt, str):
        example = call.prompt.rpartition("\n\n")[0].rpartition("\n")[2]
        return example.partition(": ")[2]
    return next((spoken(t) for t in reversed(call.prompt) if t["role"] == "assistant"), "")


def _local_counter(model: str, chat: bool) -> Callable[[Call], int]:
    import transformers

    from shotpick_training.llm.hf_tokens import PromptTokenizer

    try:
        tokenizer = PromptTokenizer(
            transformers.AutoTokenizer.from_pretrained(model), [], chat=chat
        )
    except Exception as error:  # The hub, the file system and the loaders each have their own.
        raise LLMError(
            f"cannot load the tokenizer of {model}: {str(error).strip()[:200]}"
        ) from None

    def count(call: Call) -> int:
        pictured = not isinstance(call.prompt, str) and any(map(image_of, call.prompt))
        return _estimate(call) if pictured else len(tokenizer.prompt(as_plain_chat(call).prompt))

    return count
