"""Sharing the server between namespaces, so that no customer can use it up."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from weakref import WeakValueDictionary

from shotpick_service.errors import try_later


class Share:
    """A bounded amount of something, such as places in a queue or bytes.

    Callers of the shared pool, whose namespace is "", have `capacity`. All namespaces together
    have as much again, and each may hold as much of that as it leaves free. So one alone gets a
    half, two get a third each, and a newcomer always finds room.
    """

    def __init__(self, capacity: int, refusal: str = "") -> None:
        self._capacity, self._refusal = capacity, refusal
        self._held: Counter[str] = Counter()
        self.total = 0

    def fits(self, namespace: str, amount: int, mine: int = 0) -> bool:
        """Tell whether a namespace may take more. `mine` is what this same request holds already.

        One that holds nothing else may take any amount, so that no request is refused for ever.
        """
        own, customers = self._held[namespace], self.total - self._held[""]
        if not namespace:
            return own == mine or own + amount <= self._capacity
        free = self._capacity - customers
        return (own == mine and free + own > 0) or own + amount <= free - amount

    def take(self, namespace: str, amount: int) -> None:
        """Count an amount as held, or give it back if it is negative."""
        self.total += amount
        self._held[namespace] += amount
        if not self._held[namespace]:
            del self._held[namespace]

    @contextmanager
    def holding(
        self, namespace: str, amount: int = 1, mine: int = 0, *, check: bool = True
    ) -> Iterator[None]:
        """Hold an amount for a block, or answer 429."""
        if check and not self.fits(namespace, amount, mine):
            raise try_later(429, f"{self._refusal}; retry shortly")
        self.take(namespace, amount)
        try:
            yield
        finally:
            self.take(namespace, -amount)


class Turns:
    """Lets slow jobs run one at a time, with the namespaces taking turns."""

    def __init__(self) -> None:
        self._own: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._all = asyncio.Lock()

    def within(self, namespace: str) -> asyncio.Lock:
        """Return the lock that orders one namespace's jobs only."""
        return self._own.setdefault(namespace, asyncio.Lock())

    @asynccontextmanager
    async def taking(self, namespace: str) -> AsyncIterator[None]:
        """Wait behind this namespace's earlier jobs, and then behind one of each other's."""
        async with self.within(namespace), self._all:
            yield
