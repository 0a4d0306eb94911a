"""From requests to their examples: what a request is about, and what the loop is asked for."""
