"""The papers' own models. Each learns from real LLM rewards alone, with no warm start or gate."""
