"""Calls to an LLM: what is recorded of them, their kinds, and when one may be skipped."""
