"""`shotpick eval`: score against cost, for a bundle's policy and for the papers' baselines."""

from shotpick_training.evaluation.report import Report
from shotpick_training.evaluation.run import evaluate
from shotpick_training.settings import EvalSettings

__all__ = ["EvalSettings", "Report", "evaluate"]
