"""Choosing the unlabelled queries that are most worth a person's time."""
