"""LLM back ends."""

from shotpick_training.errors import LLMError
from shotpick_training.llm.base import LLM, Call, Reply

__all__ = ["LLM", "Call", "Reply", "open_llm"]


def open_llm(spec: str, *, format: str | None = None, device: str = "auto") -> LLM | None:
    """The back end for `hf:MODEL_OR_FOLDER`; nothing for `none`."""
    provider, _, model = spec.partition(":")
    if spec == "none":
        return None
    if provider == "hf" and model:
        from shotpick_training.hardware import torch_device
        from shotpick_training.llm.hf import HuggingFaceLLM

        return HuggingFaceLLM(model, torch_device(device), chat=format == "messages")
    raise LLMError(f"unknown LLM {spec!r}; use hf:MODEL_OR_FOLDER or none")
