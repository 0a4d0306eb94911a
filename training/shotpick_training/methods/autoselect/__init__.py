"""The default method: a warm start without the LLM, and then its feedback."""
