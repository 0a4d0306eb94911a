"""From a trained policy to the ONNX graphs of a bundle."""

from shotpick_training.export.policy import WEIGHTS, check_export, export_policy

__all__ = ["WEIGHTS", "check_export", "export_policy"]
