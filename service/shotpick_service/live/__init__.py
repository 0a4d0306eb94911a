"""One served selector, kept in step with its edit log, its versions and its outcomes."""
