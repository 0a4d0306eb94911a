"""Shotpick inside other frameworks: `langchain`, `dspy` and `llamaindex`."""
