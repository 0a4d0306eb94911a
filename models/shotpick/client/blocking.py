"""`Client`, which calls a server and waits for its answer."""

import os
from collections.abc import Iterable, Iterator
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


class Client(Connection[httpx.Client]):
    """Selects through a server, as `Selector` does in process. Safe to share between threads."""

    _opened_by = httpx.Client

    def select(self, query: Query = None, **options: Unpack[ServedOptions]) -> Selection:
        """Select for one query, as `Selector.select` does.

        It also takes `unit`, `version` and `record`.
        """
        return self._send(self._routes.select(query, options))

    def select_many(
        self, queries: Iterable[Query], **options: Unpack[ServedOptions]
    ) -> list[Selection]:
        """Select for any number of queries, sent in batches."""
        return [s for call in self._routes.select_many(queries, options) for s in self._send(call)]

    def describe(self) -> dict[str, Any]:
        """Return the selector's entry in `GET /selectors`."""
        return self._send(self._routes.describe())

    def add(
        self,
        examples: ExampleSource,
        *,
        replace_answers: bool = False,
        expected_revision: int | None = None,
    ) -> list[str]:
        """Add or overwrite examples, and return their ids. This client's next selections see them.

        Args:
            examples: Examples or dicts.
            replace_answers: Remove other answers to their questions, within their metadata's scope.
            expected_revision: Refuse if an example that changes was edited after this revision.
        """
        call = self._routes.add(self._name(), examples, replace_answers, expected_revision)
        return self._send(call)

    def update(self, example_id: str, **fields: Any) -> None:
        """Change some fields of an example. `expected_revision` may be among them."""
        self._send(self._routes.update(self._name(), example_id, fields))

    def remove(self, example_id: str) -> None:
        """Remove an example. Raises `NotFoundError` if there is none with this id."""
        self._send(self._routes.remove(self._name(), example_id))

    def get(self, example_id: str) -> Example:
        """Return one example, as it was given."""
        return self._send(self._routes.get(self._name(), example_id))

    def examples(self, offset: int = 0, limit: int = 100) -> list[Example]:
        """Return a page of the pool."""
        return self._send(self._routes.examples(self._name(), offset, limit))

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write the whole pool as JSON Lines, ready for training."""
        self._send(self._routes.export(self._name(), path))

    def reload(self, *, force: bool = False) -> dict[str, Any]:
        """Load the bundle's folder again."""
        return self._send(self._routes.reload(self._name(), force))

    def selectors(self) -> list[dict[str, Any]]:
        """Return every selector that the server has."""
        return self._send(self._routes.selectors())

    def healthy(self) -> bool:
        """Tell whether the process is alive."""
        return self._send(self._routes.probe("healthz"))

    def ready(self) -> bool:
        """Tell whether it has caught up with its edits."""
        return self._send(self._routes.probe("readyz"))

    def metrics(self) -> str:
        """Fetch the server's metrics, in Prometheus's text format."""
        return self._send(self._routes.metrics())

    def purge(self) -> None:
        """Clear removed and replaced examples from the server's store."""
        self._send(self._routes.purge(self._name()))

    def namespaces(self) -> dict[str, int]:
        """List the namespaces, with how many examples each has."""
        return self._send(self._routes.namespaces(self._name()))

    def delete_namespace(self, namespace: str) -> None:
        """Remove a namespace with all its examples."""
        self._send(self._routes.delete_namespace(self._name(), namespace))

    def feedback(
        self, selection_id: str, score: float, *, answer: Any = None, correction: Any = None
    ) -> dict[str, Any]:
        """Say how well the LLM answered with a selection, to a server that records.

        Args:
            selection_id: The selection's.
            score: From 0, wrong, to 1, right.
            answer: What the LLM said. A good one may be proposed as an example.
            correction: What it should have said, which is always proposed.
        """
        return self._send(self._routes.feedback(selection_id, score, answer, correction))

    def outcomes(self) -> dict[str, Any]:
        """Return each version's selections, feedback, score and interval."""
        return self._send(self._routes.outcomes(self._name()))

    def export_outcomes(self) -> list[Outcome]:
        """Return every selection that has feedback, oldest first."""
        return self._send(self._routes.export_outcomes(self._name()))

    def recorded_queries(self) -> list[dict[str, Any]]:
        """Return the latest recorded queries, each as an example's fields without an output."""
        return self._send(self._routes.recorded_queries(self._name()))

    def recorded_calls(self) -> Iterator[CallRecord]:
        """Yield the calls that the gateway has recorded for this namespace, a page at a time."""
        page: dict[str, Any] = {"next": ""}
        while page["next"] is not None:
            page = self._send(self._routes.calls(page["next"]))
            yield from map(CallRecord.model_validate, page["calls"])

    def purge_outcomes(self) -> None:
        """Erase this namespace's outcomes, or without one, everyone's."""
        self._send(self._routes.purge_outcomes(self._name()))

    def proposals(self, after: str = "", limit: int = 100) -> list[dict[str, Any]]:
        """Return a page of the examples that feedback suggests. `after` is the last one's id."""
        return self._send(self._routes.proposals(self._name(), after, limit))

    def accept(self, proposal_id: str, **fields: Any) -> list[str]:
        """Add a proposed example, with any `fields` changed, and return its ids in the pool."""
        return self._send(self._routes.accept(self._name(), proposal_id, fields))

    def dismiss(self, proposal_id: str) -> None:
        """Turn a proposal down."""
        self._send(self._routes.dismiss(self._name(), proposal_id))

    def audit(self, limit: int = 50) -> list[dict[str, Any]]:
        """Return the most suspect examples."""
        return self._send(self._routes.audit(self._name(), limit))

    def metadata(self) -> dict[str, list[Any]]:
        """Return the keys that a filter can use, each with some of its values."""
        return self._send(self._routes.metadata(self._name()))

    def versions(self) -> list[dict[str, Any]]:
        """Return the bundle's folder and its earlier versions."""
        return self._send(self._routes.versions(self._name()))

    def traffic(self) -> dict[str, Any]:
        """Return the split, and each version's score since it began."""
        return self._send(self._routes.traffic(self._name()))

    def set_traffic(self, weights: dict[str, float], *, guard: bool = True) -> dict[str, Any]:
        """Split traffic between versions and `knn`. With no weights, the split ends."""
        return self._send(self._routes.set_traffic(self._name(), weights, guard))

    def make_default(self, version: str) -> dict[str, Any]:
        """End any split, and let this version answer, also after restarts and new builds."""
        return self._send(self._routes.make_default(self._name(), version))

    def download_model(self, folder: Path, version: str) -> None:
        """Fetch all of a version's bundle but its pool, for `retrain`."""
        folder.mkdir(parents=True, exist_ok=True)
        self._send(self._routes.model_file(name := self._name(), version, folder / MANIFEST))
        for file in read_manifest(folder).files.keys() - POOL_FILES:
            self._send(self._routes.model_file(name, version, folder / file))

    def fine_examples(self) -> list[str]:
        """List the ids that a reviewer has told the audit to leave out."""
        return self._send(self._routes.fine_examples(self._name()))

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
