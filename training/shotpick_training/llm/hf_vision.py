"""A local vision-language model of the Idefics3 family, such as SmolVLM.

Its text model is run as a causal model of its own, with further token ids that stand for images'
features. So the vision tower sees each image once, and scoring works as it does for text.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
import transformers
from torch import Tensor, nn

from shotpick.conversations.turns import Message, text_of
from shotpick.conversations.writing import image_of
from shotpick.values import digest
from shotpick.values.images import decode
from shotpick_training.llm.hf import HuggingFaceLLM
from shotpick_training.llm.hf_tokens import PromptTokenizer
from shotpick_training.llm.trie import Tokens

FORMAT = 1
FAMILY = "idefics3"
_FEATURES_IN_MEMORY = 1024


class VisionLLM(HuggingFaceLLM):
    """A local model that also reads images. It takes each image as one tile."""

    vision = True

    def __init__(
        self, model: str, device: torch.device, cache_dir: Path, *, exact: bool = False
    ) -> None:
        self._folder = cache_dir / "image-features" / f"v{FORMAT}"
        self._numbers: dict[str, int] = {}
        self._images: list[str] = []
        super().__init__(model, device, chat=True, exact=exact)

    def _load(self, model: str, dtype: torch.dtype) -> tuple[Any, Any]:
        self._processor = transformers.AutoProcessor.from_pretrained(model)
        self._whole = transformers.AutoModelForImageTextToText.from_pretrained(model, dtype=dtype)
        self._whole.to(self._device).eval()
        with torch.device("meta"):
            causal = transformers.AutoModelForCausalLM.from_config(self._whole.config.text_config)
        causal.model, causal.lm_head = self._whole.model.text_model, self._whole.lm_head
        causal.config._commit_hash = getattr(self._whole.config, "_commit_hash", "")
        causal.generation_config = self._whole.generation_config
        features = lru_cache(_FEATURES_IN_MEMORY)(self._features)
        table = _Embedding(causal.get_input_embeddings(), self._processor.image_seq_len, features)
        causal.set_input_embeddings(table)
        self._processor.tokenizer.chat_template = self._processor.chat_template
        return self._processor.tokenizer, causal

    def _prompt_tokenizer(self, eos: list[int]) -> PromptTokenizer:
        return _VisionTokenizer(self._processor, eos, self._image_tokens)

    def _image_tokens(self, image: str) -> Tokens:
        if (number := self._numbers.setdefault(image, len(self._images))) == len(self._images):
            self._images.append(image)
        table = self._model.get_input_embeddings()
        first = len(table.weight) + number * table.per_image
        return tuple(range(first, first + table.per_image))

    def _features(self, number: int) -> Tensor:
        image = self._images[number]
        path = self._folder / f"{digest([self.identity, image]).hex()}.safetensors"
        with suppress(OSError, safetensors.SafetensorError):
            return safetensors.torch.load(path.read_bytes())["features"].to(self._device)
        prepared = self._processor.image_processor(
            [[decode(image)]], do_image_splitting=False, return_tensors="pt"
        ).to(self._device)
        found = self._whole.get_image_features(
            prepared["pixel_values"].to(self._whole.dtype), prepared["pixel_attention_mask"]
        )
        features: Tensor = found.pooler_output[0]
        with suppress(OSError):  # It only saves time.
            self._folder.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(f".{os.getpid()}")
            partial.write_bytes(safetensors.torch.save({"features": features.cpu().contiguous()}))
            partial.replace(path)
        return features


class _Embedding(nn.Module):
    def __init__(
        self, words: nn.Embedding, per_image: int, features: Callable[[int], Tensor]
    ) -> None:
        super().__init__()
        self.weight, self.per_image, self._features = words.weight, per_image, features

    def forward(self, ids: Tensor) -> Tensor:
        beyond = ids - len(self.weight)
        vectors = self.weight[ids * (beyond < 0)]
        for number in (beyond[beyond >= 0] // self.per_image).unique().tolist():
            here = beyond // self.per_image == number
            vectors[here] = self._features(number)[beyond[here] % self.per_image]
        return vectors


class _VisionTokenizer(PromptTokenizer):
    def __init__(self, processor: Any, eos: list[int], image: Callable[[str], Tokens]) -> None:
        super().__init__(processor.tokenizer, eos, chat=True)
        self._mark, self._image = processor.image_token, image
        self._closing = self._encode(processor.fake_image_token, plain=False)
        self._opening = self._closing + self._encode(processor.global_image_tag, plain=False)

    def answer(self, prompt: str | list[Message], answer: str) -> Tokens:
        """Tokenize an answer. The template's prompt ends in "Assistant:"."""
        return super().answer(prompt, f" {answer}")

    def _messages(self, turns: list[Message]) -> Tokens:
        marked = []
        for i, turn in enumerate(turns):
            parts = [{"type": "image"}] if image_of(turn) else []
            marked.append({**turn, "content": [*parts, {"type": "text", "text": f"\0{i}\0"}]})
        images = (found[1] for found in map(image_of, turns) if found)
        texts, tokens = [text_of(turn) for turn in turns], []
        for i, piece in enumerate(self._render(marked).split(self._mark)):
            tokens += [*self._opening, *self._image(next(images)), *self._closing] if i else []
            tokens += self._filled(piece, texts)
        return tuple(tokens)
