"""`shotpick learn`: from recorded calls to a bundle for each kind, with no LLM call."""
