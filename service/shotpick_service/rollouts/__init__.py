"""Several versions of one selector at once: their shares of traffic, and the guard."""
