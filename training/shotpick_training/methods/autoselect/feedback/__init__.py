"""Learning from the LLM's feedback, by way of a reward model."""
