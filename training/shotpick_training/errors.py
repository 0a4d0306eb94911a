"""Errors of training and evaluation."""

from shotpick import ShotpickError


class TrainingError(ShotpickError):
    """Training cannot start or finish."""


class LLMError(ShotpickError):
    """The LLM cannot be loaded, or a call to it failed for good."""


class BudgetError(ShotpickError):
    """The next calls would go over the budget. None of them was made."""
