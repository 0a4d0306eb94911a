"""The connections that edits, outcomes and the cache are stored through."""
