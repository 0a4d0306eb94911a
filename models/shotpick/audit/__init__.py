"""Finding the examples of a pool that are probably wrong or harmful. It needs no LLM."""

from shotpick.audit.ranking import Finding, audit

__all__ = ["Finding", "audit"]
