"""Live edits: a durable, ordered log for each selector. An edit's place in it is its revision."""
