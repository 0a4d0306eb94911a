"""Embeds texts that come again and again, such as a conversation's turns, only once."""

import threading
from collections.abc import Sequence

import numpy as np
from cachetools import LRUCache

from shotpick.encoders.base import Encoder
from shotpick.runtime.arrays import Floats
from shotpick.values import digest

_REMEMBERED = 8192


class Remembering:
    """Wraps an encoder, and keeps its latest vectors under a hash of their text."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder, self._lock = encoder, threading.Lock()
        self._known = LRUCache[bytes, Floats](_REMEMBERED)

    def keep(self, text: str, vector: Floats) -> None:
        with self._lock:
            self._known[digest(text)] = vector.copy()

    def vectors(self, texts: Sequence[str]) -> Floats:
        with self._lock:
            found = [self._known.get(digest(text)) for text in texts]
        if new := [i for i, vector in enumerate(found) if vector is None]:
            for i, vector in zip(new, self._encoder.encode([texts[i] for i in new]), strict=True):
                found[i] = vector
                self.keep(texts[i], vector)
        return np.array(found)
