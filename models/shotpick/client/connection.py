"""What `Client` and `AsyncClient` share: a server's address, its key, and the routes."""

import os
from typing import Any, Generic, TypeVar

import httpx

from shotpick.client.routes import Call, Routes, T
from shotpick.errors import ServiceError, expect

Http = TypeVar("Http", httpx.Client, httpx.AsyncClient)


def _unpickled(kind: Any, url: str, settings: dict[str, Any]) -> Any:
    return kind(url, api_key=os.environ.get("SHOTPICK_API_KEY"), **settings)


class Connection(Generic[Http]):
    """An HTTP connection to one server."""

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
        """Connect to a server.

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
        """Pickle the client without its key. Where it is unpickled, that is `SHOTPICK_API_KEY`."""
        return _unpickled, (type(self), self._url, self._settings)

    def _request(self, call: Call[T]) -> httpx.Request:
        return self._http.build_request(call.method, call.path, json=call.body, params=call.params)
