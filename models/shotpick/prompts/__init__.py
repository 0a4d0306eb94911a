"""From examples to prompt text and chat messages, and their length in tokens."""
