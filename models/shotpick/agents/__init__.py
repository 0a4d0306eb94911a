"""What is particular to agents: their episodes, their next action, and their tools."""
