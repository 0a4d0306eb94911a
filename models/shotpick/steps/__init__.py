"""Picks for one step of an agent: which action comes next, and which tools it may need."""
