"""Chat messages: each provider's form, which turns ask, episodes, and where additions go."""
