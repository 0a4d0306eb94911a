"""LLM back ends."""

from pathlib import Path

from shotpick_training.errors import LLMError
from shotpick_training.llm.anthropic import AnthropicLLM
from shotpick_training.llm.base import LLM, Call, Reply
from shotpick_training.llm.openai import OpenAILLM
from shotpick_training.llm.remote import Connection
from shotpick_training.settings import default_cache_dir

__all__ = ["LLM", "Call", "Connection", "Reply", "open_llm"]


def open_llm(
    spec: str,
    *,
    format: str | None = None,
    device: str = "auto",
    connection: Connection | None = None,
    cache_dir: Path | None = None,
) -> LLM | None:
    """Load a model, or probe a server. None for `none`.

    Args:
        spec: `hf:MODEL_OR_FOLDER`, `openai:MODEL`, `anthropic:MODEL` or `none`.
        format: `text` or `messages`. Default: text wherever answers can be scored exactly.
        device: Where a local model runs.
        connection: A server's address and limits.
        cache_dir: Where a local vision-language model keeps its images' features.
    """
    provider, _, model = spec.partition(":")
    connection = connection or Connection()
    if connection.url and provider in ("hf", "none"):
        raise LLMError(f"--llm-url is for openai: and anthropic: models, not for {spec}")
    if spec == "none":
        return None
    if provider == "hf" and model:
        from shotpick_training.hardware import torch_device
        from shotpick_training.llm.hf import HuggingFaceLLM, model_type
        from shotpick_training.llm.hf_vision import FAMILY, VisionLLM

        if model_type(model) == FAMILY:
            if format == "text":
                raise LLMError(f"{model} takes only messages; leave out --llm-format")
            return VisionLLM(model, torch_device(device), cache_dir or default_cache_dir())
        return HuggingFaceLLM(model, torch_device(device), chat=format == "messages")
    if provider == "openai" and model:
        return OpenAILLM(model, connection, format)
    if provider == "anthropic" and model:
        if format == "text":
            raise LLMError("Anthropic's API takes only messages; leave out --llm-format")
        return AnthropicLLM(model, connection)
    raise LLMError(
        f"unknown LLM {spec!r}; use hf:MODEL_OR_FOLDER, openai:MODEL, anthropic:MODEL or none"
    )
