"""Where torch runs, and how its modules become ONNX graphs."""
