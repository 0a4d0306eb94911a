"""LLM back ends."""

from pathlib import Path

from shotpick import Template
from shotpick.errors import expect
from shotpick_training.errors import LLMError
from shotpick_training.llm.anthropic import AnthropicLLM
from shotpick_training.llm.base import LLM, Call, Reply
from shotpick_training.llm.openai import AzureLLM, OpenAILLM
from shotpick_training.llm.remote import Connection
from shotpick_training.llm.spending import Price, listed_price
from shotpick_training.settings import default_cache_dir

__all__ = ["LLM", "Call", "Connection", "Price", "Reply", "open_llm"]


def open_llm(
    spec: str,
    *,
    format: str | None = None,
    device: str = "auto",
    connection: Connection | None = None,
    cache_dir: Path | None = None,
    price: Price | None = None,
) -> LLM | None:
    """Load a model, or probe a server. None for `none`.

    Args:
        spec: `hf:MODEL_OR_FOLDER`, `openai:MODEL`, `azure:DEPLOYMENT`,
            `anthropic:MODEL` or `none`.
        format: `text` or `messages`. Default: text wherever answers can be scored exactly.
        device: Where a local model runs.
        connection: A server's address and limits.
        cache_dir: Where a local vision-language model keeps its images' features.
        price: For `budget_usd` and the summary. Default: from a table that needs no network.
    """
    expect("llm", spec, str)
    if llm := _open(spec, format, device, connection or Connection(), cache_dir):
        llm.price = price or listed_price(spec)
    return llm


def llm_for(llm: LLM | str | None, template: Template, device: str = "auto") -> LLM | None:
    """Open an LLM if it is only named."""
    expect("llm", llm, LLM | str | None)
    if not isinstance(llm, str):
        return llm
    return open_llm(llm, format=template.llm_format, device=device)


def _open(
    spec: str, format: str | None, device: str, connection: Connection, cache_dir: Path | None
) -> LLM | None:
    provider, _, model = spec.partition(":")
    if (connection.url or connection.options) and provider in ("hf", "none"):
        raise LLMError(f"--llm-url and --llm-option are for models behind a server, not for {spec}")
    if spec == "none":
        return None
    if provider == "hf" and model:
        from shotpick_training.llm.hf import HuggingFaceLLM, model_type
        from shotpick_training.llm.hf_vision import FAMILY, VisionLLM
        from shotpick_training.runtime.hardware import torch_device

        if model_type(model) == FAMILY:
            if format == "text":
                raise LLMError(f"{model} takes only messages; leave out --llm-format")
            return VisionLLM(model, torch_device(device), cache_dir or default_cache_dir())
        return HuggingFaceLLM(model, torch_device(device), chat=format == "messages")
    if provider == "openai" and model:
        return OpenAILLM(model, connection, format)
    if provider == "azure" and model:
        return AzureLLM(model, connection, format or "messages")
    if provider == "anthropic" and model:
        if format == "text":
            raise LLMError("Anthropic's API takes only messages; leave out --llm-format")
        return AnthropicLLM(model, connection)
    raise LLMError(
        f"unknown LLM {spec!r}; use hf:MODEL_OR_FOLDER, openai:MODEL, azure:DEPLOYMENT, "
        "anthropic:MODEL or none"
    )
