"""Tokenizing prompts and answers for a Hugging Face model."""

import re
from functools import lru_cache
from typing import Any

from shotpick.conversations.turns import Message
from shotpick_training.errors import LLMError
from shotpick_training.llm.trie import END, Tokens


class PromptTokenizer:
    """Turns prompts and answers into a local model's tokens.

    Text that looks like a special token stays text, even inside a chat template.
    """

    def __init__(self, tokenizer: Any, eos: list[int], *, chat: bool) -> None:
        self._tokenizer = tokenizer
        self._chat = chat
        added = [str(token) for token in tokenizer.added_tokens_decoder.values() if token.special]
        special = sorted({*tokenizer.all_special_tokens, *added}, key=len, reverse=True)
        self._special = re.compile(f"({'|'.join(map(re.escape, special)) or '$^'})")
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
        return self._messages(prompt)

    def _messages(self, turns: list[Message]) -> Tokens:
        texts = [turn["content"] for turn in turns]
        if not any(map(self._special.search, texts)):
            return self._encode(self._render(turns), plain=False)
        marked = [{**turn, "content": f"\0{i}\0"} for i, turn in enumerate(turns)]
        return self._filled(self._render(marked), texts)

    def _filled(self, rendered: str, texts: list[str]) -> Tokens:
        """Return a rendered template's tokens, with `texts` as plain text in place of their
        numbers.
        """
        tokens: list[int] = []
        for i, piece in enumerate(self._special.split(rendered)):
            filled = re.sub(r"\0(\d+)\0", lambda match: texts[int(match[1])], piece)
            tokens += self._encode(filled, plain=i % 2 == 0)
        return tuple(tokens)

    def answer(self, prompt: str | list[Message], answer: str) -> Tokens:
        """Return an answer's tokens as they come after this prompt, up to the one that ends it."""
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
                    messages, tokenize=False, add_generation_prompt=True, enable_thinking=False
                )
            )
        except Exception as error:  # Templates raise whatever their authors chose.
            raise LLMError(f"the model's chat template refused the messages: {error}") from None

    def _encode(self, text: str, plain: bool) -> Tokens:
        encoded = self._tokenizer(text, add_special_tokens=False, split_special_tokens=plain)
        return tuple(encoded["input_ids"])
