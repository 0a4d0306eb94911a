"""How good a prompt is: the task, its metric, and asking the LLM."""
