"""Shotpick inside other frameworks: `langchain`, `dspy` and `llamaindex`."""

from shotpick.adapters.tracking import Tracked, tracked

__all__ = ["Tracked", "tracked"]
