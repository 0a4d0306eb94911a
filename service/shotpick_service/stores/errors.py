"""What a store raises."""

from shotpick import ShotpickError


class StoreError(ShotpickError):
    """A store cannot be reached or read."""
