"""The examples that can be picked, with their keys and the index over them."""

from shotpick.pool.pool import Pool
from shotpick.pool.segment import Segment

__all__ = ["Pool", "Segment"]
