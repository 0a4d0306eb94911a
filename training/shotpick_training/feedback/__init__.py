"""Learning from the LLM's feedback: AutoSelect's Algorithms 1 and 2, and a reward model."""
