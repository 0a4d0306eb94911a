"""LSD, a dueling DQN. It learns from real LLM rewards alone."""
