"""`AsyncClient`, which calls a server from asyncio."""

import os
from collections.abc import AsyncIterator, Iterable
from pathlib import Path
from typing import Any, Self, Unpack

import httpx
import tenacity

from shotpick.bundle.manifest import MANIFEST, POOL_FILES, read_manifest
from shotpick.client import retrying
from shotpick.client.connection import Connection
from shotpick.client.routes import Call, ServedOptions, T
from shotpick.reading import ExampleSource
from shotpick.schema.examples import Example
from shotpick.schema.outcome import Outcome
from shotpick.schema.request import Query
from shotpick.schema.selection import Selection
from shotpick.traffic.records import CallRecord


class AsyncClient(Connection[httpx.AsyncClient]):
    """`Client` for asyncio. Use it within one event loop."""

    _opened_by = httpx.AsyncClient

    async def select(self, query: Query = None, **options: Unpack[ServedOptions]) -> Selection:
        return await self._send(self._routes.select(query, options))

    async def select_many(
        self, queries: Iterable[Query], **options: Unpack[ServedOptions]
    ) -> list[Selection]:
        calls = self._routes.select_many(queries, options)
        return [selection for call in calls for selection in await self._send(call)]

    async def describe(self) -> dict[str, Any]:
        return await self._send(self._routes.describe())

    async def add(
        self,
        examples: ExampleSource,
        *,
        replace_answers: bool = False,
        expected_revision: int | None = None,
    ) -> list[str]:
        call = self._routes.add(await self._name(), examples, replace_answers, expected_revision)
        return await self._send(call)

    async def update(self, example_id: str, **fields: Any) -> None:
        await self._send(self._routes.update(await self._name(), example_id, fields))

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

    async def selectors(self) -> list[dict[str, Any]]:
        return await self._send(self._routes.selectors())

    async def healthy(self) -> bool:
        return await self._send(self._routes.probe("healthz"))

    async def ready(self) -> bool:
        return await self._send(self._routes.probe("readyz"))

    async def metrics(self) -> str:
        return await self._send(self._routes.metrics())

    async def purge(self) -> None:
        await self._send(self._routes.purge(await self._name()))

    async def namespaces(self) -> dict[str, int]:
        return await self._send(self._routes.namespaces(await self._name()))

    async def delete_namespace(self, namespace: str) -> None:
        await self._send(self._routes.delete_namespace(await self._name(), namespace))

    async def feedback(
        self, selection_id: str, score: float, *, answer: Any = None, correction: Any = None
    ) -> dict[str, Any]:
        return await self._send(self._routes.feedback(selection_id, score, answer, correction))

    async def outcomes(self) -> dict[str, Any]:
        return await self._send(self._routes.outcomes(await self._name()))

    async def export_outcomes(self) -> list[Outcome]:
        return await self._send(self._routes.export_outcomes(await self._name()))

    async def recorded_queries(self) -> list[dict[str, Any]]:
        return await self._send(self._routes.recorded_queries(await self._name()))

    async def recorded_calls(self) -> AsyncIterator[CallRecord]:
        page: dict[str, Any] = {"next": ""}
        while page["next"] is not None:
            page = await self._send(self._routes.calls(page["next"]))
            for call in page["calls"]:
                yield CallRecord.model_validate(call)

    async def purge_outcomes(self) -> None:
        await self._send(self._routes.purge_outcomes(await self._name()))

    async def proposals(self, after: str = "", limit: int = 100) -> list[dict[str, Any]]:
        return await self._send(self._routes.proposals(await self._name(), after, limit))

    async def accept(self, proposal_id: str, **fields: Any) -> list[str]:
        return await self._send(self._routes.accept(await self._name(), proposal_id, fields))

    async def dismiss(self, proposal_id: str) -> None:
        await self._send(self._routes.dismiss(await self._name(), proposal_id))

    async def audit(self, limit: int = 50) -> list[dict[str, Any]]:
        return await self._send(self._routes.audit(await self._name(), limit))

    async def metadata(self) -> dict[str, list[Any]]:
        return await self._send(self._routes.metadata(await self._name()))

    async def versions(self) -> list[dict[str, Any]]:
        return await self._send(self._routes.versions(await self._name()))

    async def traffic(self) -> dict[str, Any]:
        return await self._send(self._routes.traffic(await self._name()))

    async def set_traffic(self, weights: dict[str, float], *, guard: bool = True) -> dict[str, Any]:
        return await self._send(self._routes.set_traffic(await self._name(), weights, guard))

    async def make_default(self, version: str) -> dict[str, Any]:
        return await self._send(self._routes.make_default(await self._name(), version))

    async def download_model(self, folder: Path, version: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        name = await self._name()
        await self._send(self._routes.model_file(name, version, folder / MANIFEST))
        for file in read_manifest(folder).files.keys() - POOL_FILES:
            await self._send(self._routes.model_file(name, version, folder / file))

    async def fine_examples(self) -> list[str]:
        return await self._send(self._routes.fine_examples(await self._name()))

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
