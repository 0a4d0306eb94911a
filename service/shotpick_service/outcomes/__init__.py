"""What happened after a selection: its record, its feedback, and the examples that they suggest."""
