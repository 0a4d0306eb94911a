"""Live edits: a durable, ordered log for each selector. An edit's place in it is its revision."""

from shotpick_service.edits.log import Edit, EditLog, StoreError, Tail

__all__ = ["Edit", "EditLog", "StoreError", "Tail"]
