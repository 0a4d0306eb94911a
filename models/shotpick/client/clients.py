"""`Client` and `AsyncClient`."""

import os
from collections.abc import Iterable
from typing import Any, Generic, Self, TypeVar, Unpack

import httpx
import tenacity

from shotpick.client import retrying
from shotpick.client.routes import Call, Routes, T
from shotpick.errors import ServiceError, expect
from shotpick.reading import Rows
from shotpick.schema.examples import Example
from shotpick.schema.request import Options, Query
from shotpick.schema.selection import Selection

Http = TypeVar("Http", httpx.Client, httpx.AsyncClient)


def _unpickled(kind: Any, url: str, settings: dict[str, Any]) -> Any:
    return kind(url, api_key=os.environ.get("SHOTPICK_API_KEY"), **settings)


class _Connection(Generic[Http]):
    _opened_by: type[Http]

    def __init__(
        self,
        url: str,
        *,
        selector: str | None = None,
        api_key: str | None = None,
        timeout: float = 10.0,
        retries: int = 3,
        namespace: str | None = None,
    ) -> None:
        """
        Args:
            url: The server's address, such as `http://127.0.0.1:8000`.
            selector: Its name, if the server has several.
            api_key: To edit, it must be the admin key.
            timeout: In seconds, for each try.
            retries: How often a time-out, a failed connection or a busy server is tried again.
            namespace: Select from, and edit, this customer's examples.
        """
        expect("url", url, str)
        self._url = url
        self._settings = {
            "selector": selector,
            "timeout": timeout,
            "retries": retries,
            "namespace": namespace,
        }
        if not url.startswith(("http://", "https://")):
            raise ServiceError("the URL must look like http://127.0.0.1:8000")
        key = (api_key or "").strip()
        if not key.isprintable():
            raise ServiceError("api_key holds characters that no key has")
        headers = {b"Authorization": f"Bearer {key}".encode()} if key else {}
        self._http: Http = self._opened_by(base_url=url, headers=headers, timeout=timeout)
        self._routes, self._retries = Routes(selector, namespace), retries

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the key. Where it is unpickled, that is `SHOTPICK_API_KEY`."""
        return _unpickled, (type(self), self._url, self._settings)

    def _request(self, call: Call[T]) -> httpx.Request:
        return self._http.build_request(call.method, call.path, json=call.body, params=call.params)


class Client(_Connection[httpx.Client]):
    """Selects through a server, as `Selector` does in process. Safe to share between threads."""

    _opened_by = httpx.Client

    def select(self, query: Query = None, **options: Unpack[Options]) -> Selection:
        """As `Selector.select`."""
        return self._send(self._routes.select(query, options))

    def select_many(self, queries: Iterable[Query], **options: Unpack[Options]) -> list[Selection]:
        """Any number of queries, sent in batches."""
        return [s for call in self._routes.select_many(queries, options) for s in self._send(call)]

    def describe(self) -> dict[str, Any]:
        """The selector's entry in `GET /selectors`."""
        return self._send(self._routes.describe())

    def add(self, examples: Rows, *, replace_answers: bool = False) -> list[str]:
        """Add or replace examples, and return their ids. This client's next selections see them."""
        return self._send(self._routes.add(self._name(), examples, replace_answers))

    def remove(self, example_id: str) -> None:
        """Raises `NotFoundError` if there is no such example."""
        self._send(self._routes.remove(self._name(), example_id))

    def get(self, example_id: str) -> Example:
        """One example, as it was given."""
        return self._send(self._routes.get(self._name(), example_id))

    def examples(self, offset: int = 0, limit: int = 100) -> list[Example]:
        """A page of the pool."""
        return self._send(self._routes.examples(self._name(), offset, limit))

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write the whole pool as JSON Lines, ready for training."""
        self._send(self._routes.export(self._name(), path))

    def reload(self, *, force: bool = False) -> dict[str, Any]:
        """Load the bundle's folder again."""
        return self._send(self._routes.reload(self._name(), force))

    def selectors(
        self,
    ) -> list[dict[str, Any]]:
        """Every selector that the server has."""
        return self._send(self._routes.selectors())

    def healthy(
        self,
    ) -> bool:
        """Whether the process is alive."""
        return self._send(self._routes.probe("healthz"))

    def ready(
        self,
    ) -> bool:
        """Whether it has caught up with its edits."""
        return self._send(self._routes.probe("readyz"))

    def metrics(
        self,
    ) -> str:
        """In Prometheus's text format."""
        return self._send(self._routes.metrics())

    def purge(
        self,
    ) -> None:
        """Clear removed and replaced examples from the server's store."""
        self._send(self._routes.purge(self._name()))

    def namespaces(
        self,
    ) -> dict[str, int]:
        """How many examples each has."""
        return self._send(self._routes.namespaces(self._name()))

    def delete_namespace(self, namespace: str) -> None:
        """With all its examples."""
        self._send(self._routes.delete_namespace(self._name(), namespace))

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _name(self) -> str:
        return self._routes.selector or str(self.describe()["name"])

    def _send(self, call: Call[T]) -> T:
        tries = tenacity.Retrying(**retrying.rules(0 if call.any_status else self._retries))
        return call.result(tries(self._http.send, self._request(call)))


class AsyncClient(_Connection[httpx.AsyncClient]):
    """`Client` for asyncio. Use it within one event loop."""

    _opened_by = httpx.AsyncClient

    async def select(self, query: Query = None, **options: Unpack[Options]) -> Selection:
        return await self._send(self._routes.select(query, options))

    async def select_many(
        self, queries: Iterable[Query], **options: Unpack[Options]
    ) -> list[Selection]:
        calls = self._routes.select_many(queries, options)
        return [selection for call in calls for selection in await self._send(call)]

    async def describe(self) -> dict[str, Any]:
        return await self._send(self._routes.describe())

    async def add(self, examples: Rows, *, replace_answers: bool = False) -> list[str]:
        return await self._send(self._routes.add(await self._name(), examples, replace_answers))

    async def remove(self, example_id: str) -> None:
        await self._send(self._routes.remove(await self._name(), example_id))

    async def get(self, example_id: str) -> Example:
        return await self._send(self._routes.get(await self._name(), example_id))

    async def examples(self, offset: int = 0, limit: int = 100) -> list[Example]:
        return await self._send(self._routes.examples(await self._name(), offset, limit))

    async def export(self, path: str | os.PathLike[str]) -> None:
        await self._send(self._routes.export(await self._name(), path))

    async def reload(self, *, force: bool = False) -> dict[str, Any]:
        return await self._send(self._routes.reload(await self._name(), force))

    async def selectors(
        self,
    ) -> list[dict[str, Any]]:
        return await self._send(self._routes.selectors())

    async def healthy(
        self,
    ) -> bool:
        return await self._send(self._routes.probe("healthz"))

    async def ready(
        self,
    ) -> bool:
        return await self._send(self._routes.probe("readyz"))

    async def metrics(
        self,
    ) -> str:
        return await self._send(self._routes.metrics())

    async def purge(
        self,
    ) -> None:
        await self._send(self._routes.purge(await self._name()))

    async def namespaces(
        self,
    ) -> dict[str, int]:
        return await self._send(self._routes.namespaces(await self._name()))

    async def delete_namespace(self, namespace: str) -> None:
        await self._send(self._routes.delete_namespace(await self._name(), namespace))

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _name(self) -> str:
        return self._routes.selector or str((await self.describe())["name"])

    async def _send(self, call: Call[T]) -> T:
        tries = tenacity.AsyncRetrying(**retrying.rules(0 if call.any_status else self._retries))
        return call.result(await tries(self._http.send, self._request(call)))
