"""What the two clients send and how they read the answers, with no I/O of its own."""

import json
import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, SupportsFloat, TypeVar
from urllib.parse import quote

import httpx
from pydantic import ValidationError

from shotpick import errors
from shotpick.client.retrying import RETRIED
from shotpick.errors import expect
from shotpick.reading import ExampleSource, as_examples
from shotpick.schema.examples import Example
from shotpick.schema.outcome import Feedback, Outcome
from shotpick.schema.request import Options, Query, Request, make_request, make_requests
from shotpick.schema.selection import Selection

T = TypeVar("T")
_ERRORS = {
    401: errors.AuthenticationError,
    403: errors.AuthenticationError,
    404: errors.NotFoundError,
    **dict.fromkeys(RETRIED, errors.UnavailableError),
}
_BATCH, _BATCH_BYTES = 64, 1 << 20
_READ_OWN_EDIT_SECONDS = 30.0  # Not for ever: a wiped store would never reach that revision.


class ServedOptions(Options, total=False):
    """Selection options, plus those that only a server takes, such as `unit` and `version`."""

    unit: str | None
    version: str | None
    record: bool


@dataclass(frozen=True)
class Call(Generic[T]):
    """One HTTP request, with the function that reads its answer."""

    method: str
    path: str
    read: Callable[[httpx.Response], T]
    body: Any = None
    params: dict[str, Any] | None = None
    any_status: bool = False
    """A refusal is an answer too, so it is neither raised nor tried again."""

    def result(self, response: httpx.Response) -> T:
        if not (response.is_success or self.any_status):
            raise _refusal(response)
        return self.read(response)


class Routes:
    """Makes the calls of one client, and remembers its last edit."""

    def __init__(self, selector: str | None, namespace: str | None = None) -> None:
        self.selector = selector
        self._within = {"namespace": namespace} if namespace else {}
        self._revision, self._edited = 0, 0.0

    def select(self, query: Query, options: ServedOptions) -> Call[Selection]:
        usual, routing = _apart(options)
        body = self._body(make_request(query, usual)) | routing
        return Call("POST", "select", lambda answer: _selection(_json(answer)), body)

    def select_many(
        self, queries: Iterable[Query], options: ServedOptions
    ) -> list[Call[list[Selection]]]:
        def read(answer: httpx.Response) -> list[Selection]:
            return [_selection(body) for body in _json(answer)["results"]]

        usual, routing = _apart(options)
        bodies = [self._body(request) | routing for request in make_requests(queries, usual)]
        return [Call("POST", "select/batch", read, {"requests": b}) for b in _batches(bodies)]

    def describe(self) -> Call[dict[str, Any]]:
        def read(answer: httpx.Response) -> dict[str, Any]:
            served: list[dict[str, Any]] = _json(answer)["selectors"]
            found = [entry for entry in served if self.selector in (None, entry["name"])]
            if len(found) != 1:
                names = [entry["name"] for entry in served]
                raise errors.NotFoundError(f"pass selector= with one of {names}", 404)
            return found[0]

        return Call("GET", "selectors", read)

    def add(
        self,
        name: str,
        examples: ExampleSource,
        replace_answers: bool,
        expected_revision: int | None,
    ) -> Call[list[str]]:
        given = as_examples([examples] if isinstance(examples, Example) else examples)
        body: dict[str, Any] = {"examples": [example.model_dump() for example in given]}
        body |= {"replace_answers": True} if replace_answers else {}
        body |= {} if expected_revision is None else {"expected_revision": expected_revision}
        return Call("POST", _path(name, "examples"), self._edited_ids, body, self._within)

    def update(self, name: str, example_id: str, fields: dict[str, Any]) -> Call[list[str]]:
        path = _path(name, "examples", example_id)
        return Call("PATCH", path, self._edited_ids, fields, self._within)

    def make_default(self, name: str, version: str) -> Call[dict[str, Any]]:
        return Call("PUT", _path(name, "default"), _reported, {"version": version})

    def model_file(self, name: str, version: str, file: Path) -> Call[int]:
        path = _path(name, "versions", version, file.name)
        return Call("GET", path, lambda answer: file.write_bytes(answer.content))

    def fine_examples(self, name: str) -> Call[list[str]]:
        return Call("GET", _path(name, "audit", "fine"), _field("ids"), params=self._within)

    def get(self, name: str, example_id: str) -> Call[Example]:
        return Call(
            "GET",
            _path(name, "examples", example_id),
            lambda a: Example(**_json(a)),
            params=self._within,
        )

    def examples(self, name: str, offset: int, limit: int) -> Call[list[Example]]:
        def read(answer: httpx.Response) -> list[Example]:
            return [Example(**row) for row in _json(answer)["examples"]]

        return Call(
            "GET",
            _path(name, "examples"),
            read,
            params={"offset": offset, "limit": limit, **self._within},
        )

    def export(self, name: str, path: str | os.PathLike[str]) -> Call[int]:
        return Call(
            "GET",
            _path(name, "export"),
            lambda answer: Path(path).write_bytes(answer.content),
            params=self._within,
        )

    def reload(self, name: str, force: bool) -> Call[dict[str, Any]]:
        return Call(
            "POST", _path(name, "reload"), _reported, params={"force": True} if force else None
        )

    def purge(self, name: str) -> Call[Any]:
        return Call("POST", _path(name, "purge"), _reported)

    def namespaces(self, name: str) -> Call[dict[str, int]]:
        return Call("GET", _path(name, "namespaces"), _field("namespaces"))

    def delete_namespace(self, name: str, namespace: str) -> Call[list[str]]:
        return Call("DELETE", _path(name, "namespaces", namespace), self._edited_ids)

    def feedback(
        self, selection_id: str, score: float, answer: Any, correction: Any
    ) -> Call[dict[str, Any]]:
        if selection_id is None:
            raise errors.RequestError("selection_id", "is None; start the server with --record")
        expect("score", score, SupportsFloat)
        try:
            body = Feedback(
                selection_id=selection_id, score=float(score), answer=answer, correction=correction
            )
        except ValidationError as error:
            raise errors.RequestError(*errors.first_problem(error)) from None
        return Call("POST", "feedback", _json, body.model_dump(exclude_defaults=True))

    def outcomes(self, name: str) -> Call[dict[str, Any]]:
        return Call("GET", _path(name, "outcomes"), _field("versions"), params=self._within)

    def export_outcomes(self, name: str) -> Call[list[Outcome]]:
        def read(answer: httpx.Response) -> list[Outcome]:
            return [Outcome.model_validate_json(line) for line in answer.content.splitlines()]

        return Call("GET", _path(name, "outcomes", "export"), read, params=self._within)

    def recorded_queries(self, name: str) -> Call[list[dict[str, Any]]]:
        return Call("GET", _path(name, "queries"), _field("queries"), params=self._within)

    def purge_outcomes(self, name: str) -> Call[Any]:
        return Call("DELETE", _path(name, "outcomes"), _json, params=self._within)

    def proposals(self, name: str, after: str, limit: int) -> Call[list[dict[str, Any]]]:
        page = {"after": after, "limit": limit, **self._within}
        return Call("GET", _path(name, "proposals"), _field("proposals"), params=page)

    def accept(self, name: str, proposal_id: str, fields: dict[str, Any]) -> Call[list[str]]:
        path = _path(name, "proposals", proposal_id, "accept")
        return Call("POST", path, self._edited_ids, fields or None, self._within)

    def dismiss(self, name: str, proposal_id: str) -> Call[Any]:
        return Call("DELETE", _path(name, "proposals", proposal_id), _json, params=self._within)

    def audit(self, name: str, limit: int) -> Call[list[dict[str, Any]]]:
        return Call(
            "GET", _path(name, "audit"), _field("findings"), params={"limit": limit, **self._within}
        )

    def metadata(self, name: str) -> Call[dict[str, list[Any]]]:
        return Call("GET", _path(name, "metadata"), _field("metadata"), params=self._within)

    def versions(self, name: str) -> Call[list[dict[str, Any]]]:
        return Call("GET", _path(name, "versions"), _field("versions"))

    def traffic(self, name: str) -> Call[dict[str, Any]]:
        return Call("GET", _path(name, "traffic"), _json)

    def set_traffic(
        self, name: str, weights: dict[str, float], guard: bool
    ) -> Call[dict[str, Any]]:
        return Call("PUT", _path(name, "traffic"), _json, {"weights": weights, "guard": guard})

    def selectors(self) -> Call[list[dict[str, Any]]]:
        return Call("GET", "selectors", _field("selectors"))

    def probe(self, path: str) -> Call[bool]:
        return Call("GET", path, lambda answer: answer.is_success, any_status=True)

    def calls(self, before: str) -> Call[dict[str, Any]]:
        return Call("GET", "calls/export", _json, params=self._within | {"before": before})

    def metrics(self) -> Call[str]:
        return Call("GET", "metrics", lambda answer: answer.text)

    def remove(self, name: str, example_id: str) -> Call[list[str]]:
        return Call(
            "DELETE", _path(name, "examples", example_id), self._edited_ids, params=self._within
        )

    def _edited_ids(self, answer: httpx.Response) -> list[str]:
        edited = _reported(answer)
        self._revision, self._edited = edited["pool_revision"], time.monotonic()
        return list(edited.get("ids", ()))

    def _body(self, request: Request) -> dict[str, Any]:
        recent = time.monotonic() - self._edited < _READ_OWN_EDIT_SECONDS
        routing = {
            "selector": self.selector,
            **self._within,
            "min_revision": recent and self._revision,
        }
        return request.body() | {k: v for k, v in routing.items() if v}


def _apart(options: ServedOptions) -> tuple[Any, dict[str, Any]]:
    """Return a request's own options, and those that only a server takes."""
    served = ServedOptions.__optional_keys__ - Options.__optional_keys__
    usual = {name: value for name, value in options.items() if name not in served}
    return usual, {n: value for n, value in options.items() if n in served and value is not None}


def _reported(answer: httpx.Response) -> Any:
    """Read the answer to a change, and log its warnings."""
    for warning in (body := _json(answer)).get("warnings", ()):
        logging.getLogger("shotpick").warning("%s", warning)
    return body


def _field(name: str) -> Callable[[httpx.Response], Any]:
    return lambda answer: _json(answer)[name]


def _path(name: str, *parts: str) -> str:
    expect("an id", name, str, *parts)
    # An escaped dot keeps an id such as ".." from being read as a path.
    return "/".join(quote(p, safe="").replace(".", "%2E") for p in ("selectors", name, *parts))


def _batches(bodies: list[dict[str, Any]]) -> Iterator[list[dict[str, Any]]]:
    batch: list[dict[str, Any]] = []
    size = 0
    for body in bodies:
        size += (own := len(json.dumps(body)))
        if batch and (len(batch) == _BATCH or size > _BATCH_BYTES):
            yield batch
            batch, size = [], own
        batch.append(body)
    if batch:
        yield batch


def _json(response: httpx.Response) -> Any:
    try:
        return response.json()
    except ValueError:
        message = "the answer is not JSON; is this a Shotpick server?"
        raise errors.ServiceError(message, response.status_code) from None


def _selection(body: Any) -> Selection:
    try:
        return Selection.model_validate(body)
    except ValueError:
        raise errors.ServiceError(
            "the answer is no selection; is this a Shotpick server?"
        ) from None


def _refusal(response: httpx.Response) -> errors.ShotpickError:
    status = response.status_code
    try:
        detail = response.json()["detail"]
        if status == 422:
            field = ".".join(map(str, detail[0]["loc"][1:]))
            return errors.RequestError(field, detail[0]["msg"].removeprefix(f"{field}: "))
    except (ValueError, LookupError, TypeError):
        detail = response.text[:200]
    return _ERRORS.get(status, errors.ServiceError)(f"HTTP {status}: {detail}", status)
