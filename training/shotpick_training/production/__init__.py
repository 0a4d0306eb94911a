"""Training from what a server recorded, with no LLM call."""
