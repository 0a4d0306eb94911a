"""What a person decides on: feedback, the examples that it proposes, and suspect examples."""
