"""Tokenizing prompts and answers for a Hugging Face model."""

import re
from functools import lru_cache
from typing import Any

from shotpick.template import Message
from shotpick_training.errors import LLMError
from shotpick_training.llm.trie import END, Tokens


class PromptTokenizer:
    """Text that looks like a special token stays text, even inside a chat template."""

    def __init__(self, tokenizer: Any, eos: list[int], *, chat: bool) -> None:
        self._tokenizer = tokenizer
        self._chat = chat
        self._special = re.compile("|".join(map(re.escape, tokenizer.all_special_tokens)) or "$^")
        self.eos = eos
        self.enders = set(eos)
        if not chat:
            pieces = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])
            self.enders |= {i for i, piece in enumerate(pieces) if piece.startswith("\n")}
        self._answer = lru_cache(maxsize=65_536)(self._tokenize_answer)

    def prompt(self, prompt: str | list[Message]) -> Tokens:
        if isinstance(prompt, str):
            ids = self._encode(prompt, plain=True)
            opening = self._tokenizer("")["input_ids"][:1]
            return (*opening, *ids) if opening == [self._tokenizer.bos_token_id] else ids
        if not any(self._special.search(message["content"]) for message in prompt):
            return self._encode(self._render(prompt), plain=False)
        marked = [{**message, "content": f"\0{i}\0"} for i, message in enumerate(prompt)]
        return tuple(
            token
            for i, piece in enumerate(self._render(marked).split("\0"))
            for token in self._encode(prompt[int(piece)]["content"] if i % 2 else piece, i % 2 > 0)
        )

    def answer(self, prompt: str | list[Message], answer: str) -> Tokens:
        """An answer's tokens as they come after this prompt, up to the one that ends it."""
        return self._answer(prompt[-16:] if isinstance(prompt, str) else "", answer)

    def _tokenize_answer(self, before: str, answer: str) -> Tokens:
        if self._chat:
            return (*self._encode(answer, plain=True), END)
        head = self._encode(before, plain=True)
        whole = self._encode(f"{before}{answer}\n\nA", plain=True)
        rest = whole[len(head) :]
        if whole[: len(head)] != head:  # The answer's first characters merged with the prompt.
            rest = self._encode(f"{answer}\n\nA", plain=True)
        # Some tokenizers join closing punctuation and the newline into one token.
        for end, token in enumerate(rest, 1):
            if self._tokenizer.decode(rest[:end]).count("\n") > answer.count("\n"):
                return (*rest[: end - 1], END if token in self.enders else token)
        return (*self._encode(answer, plain=True), END)

    def _render(self, messages: list[Message]) -> str:
        try:
            return str(
                self._tokenizer.apply_chat_template(
                    messages, tokenize=False, add_generation_prompt=True
                )
            )
        except Exception as error:  # Templates raise whatever their authors chose.
            raise LLMError(f"the model's chat template refused the messages: {error}") from None

    def _encode(self, text: str, plain: bool) -> Tokens:
        encoded = self._tokenizer(text, add_special_tokens=False, split_special_tokens=plain)
        return tuple(encoded["input_ids"])
