"""`Client` and `AsyncClient`."""

import asyncio
import time
from collections.abc import Iterable
from typing import Any, Self, Unpack, cast

import httpx

from shotpick.client.exchange import Exchange, Exchanges, T
from shotpick.errors import ServiceError
from shotpick.examples import Example, Input
from shotpick.request import Options
from shotpick.selection import Selection


def _connection(url: str, api_key: str | None, timeout: float) -> dict[str, Any]:
    if not url.startswith(("http://", "https://")):
        raise ServiceError("the URL must look like http://127.0.0.1:8000")
    key = (api_key or "").strip()
    if not key.isprintable():
        raise ServiceError("api_key holds characters that no key has")
    headers = {"Authorization": f"Bearer {key}".encode()} if key else {}
    return {"base_url": url, "headers": headers, "timeout": timeout}


class Client:
    """Selects through a server, as `Selector` does in process. Safe to share between threads.

    A time-out, a failed connection, 429 and 503 are tried again `retries` times, honouring
    `Retry-After`. `timeout` is in seconds, for each try. To edit, `api_key` must be the admin key.
    """

    def __init__(
        self,
        url: str,
        *,
        selector: str | None = None,
        api_key: str | None = None,
        timeout: float = 10.0,
        retries: int = 3,
    ) -> None:
        self._http = httpx.Client(**_connection(url, api_key, timeout))
        self._exchanges = Exchanges(self._http, selector, retries)

    def select(self, query: Input, **options: Unpack[Options]) -> Selection:
        return self._run(self._exchanges.select(query, options))

    def select_many(self, queries: Iterable[Input], **options: Unpack[Options]) -> list[Selection]:
        """Any number of queries, sent in batches."""
        return self._run(self._exchanges.select_many(queries, options))

    def describe(self) -> dict[str, Any]:
        """The selector's entry in `GET /selectors`."""
        return self._run(self._exchanges.describe())

    def add(self, examples: Iterable[Example]) -> list[str]:
        """Add or replace examples, and return their ids. This client's next selections see them."""
        return self._run(self._exchanges.add(examples))

    def remove(self, example_id: str) -> None:
        self._run(self._exchanges.remove(example_id))

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, exchange: Exchange[T]) -> T:
        answer = None
        try:
            while True:
                answer = self._take(exchange.send(answer))
        except StopIteration as end:
            return cast(T, end.value)

    def _take(self, step: httpx.Request | float) -> httpx.Response | httpx.HTTPError | None:
        if not isinstance(step, httpx.Request):
            time.sleep(step)
            return None
        try:
            return self._http.send(step)
        except httpx.HTTPError as error:
            return error


class AsyncClient:
    """`Client` for asyncio. Use it within one event loop."""

    def __init__(
        self,
        url: str,
        *,
        selector: str | None = None,
        api_key: str | None = None,
        timeout: float = 10.0,
        retries: int = 3,
    ) -> None:
        self._http = httpx.AsyncClient(**_connection(url, api_key, timeout))
        self._exchanges = Exchanges(self._http, selector, retries)

    async def select(self, query: Input, **options: Unpack[Options]) -> Selection:
        return await self._run(self._exchanges.select(query, options))

    async def select_many(
        self, queries: Iterable[Input], **options: Unpack[Options]
    ) -> list[Selection]:
        return await self._run(self._exchanges.select_many(queries, options))

    async def describe(self) -> dict[str, Any]:
        return await self._run(self._exchanges.describe())

    async def add(self, examples: Iterable[Example]) -> list[str]:
        return await self._run(self._exchanges.add(examples))

    async def remove(self, example_id: str) -> None:
        await self._run(self._exchanges.remove(example_id))

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _run(self, exchange: Exchange[T]) -> T:
        answer = None
        try:
            while True:
                answer = await self._take(exchange.send(answer))
        except StopIteration as end:
            return cast(T, end.value)

    async def _take(self, step: httpx.Request | float) -> httpx.Response | httpx.HTTPError | None:
        if not isinstance(step, httpx.Request):
            await asyncio.sleep(step)
            return None
        try:
            return await self._http.send(step)
        except httpx.HTTPError as error:
            return error
