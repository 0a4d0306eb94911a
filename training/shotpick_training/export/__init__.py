"""From a trained policy to the ONNX graphs of a bundle."""

from shotpick_training.export.policy import check_export, export_policy

__all__ = ["check_export", "export_policy"]
