"""Learning from the LLM's feedback: one recipe, for any method that meets its protocol."""
