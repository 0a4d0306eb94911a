"""The rows of a training run: split, embedded, and compared with each other."""
