"""What the two clients say and how they read answers, with no I/O of its own.

An exchange is a generator. It yields a request to send or seconds to wait, and is sent the
response or the transport's error.
"""

import json
import time
from collections.abc import Generator, Iterable, Iterator
from typing import Any, TypeVar
from urllib.parse import quote

import httpx

from shotpick import errors
from shotpick.examples import Example, Input
from shotpick.request import Options, make_request, make_requests
from shotpick.retrying import backoff, retry_after
from shotpick.selection import Selection

T = TypeVar("T")
Exchange = Generator[httpx.Request | float, httpx.Response | httpx.HTTPError | None, T]

_PASSING = (408, 429, 502, 503, 504)
_ERRORS = {
    401: errors.AuthenticationError,
    403: errors.AuthenticationError,
    404: errors.NotFoundError,
    **dict.fromkeys(_PASSING, errors.UnavailableError),
}
_FIRST_WAIT, _LONGEST_WAIT = 0.1, 60.0
_BATCH, _BATCH_BYTES = 64, 1 << 20
_READ_OWN_EDIT_SECONDS = 30.0  # Not for ever: a wiped store would never reach that revision.


class Exchanges:
    def __init__(
        self, http: httpx.Client | httpx.AsyncClient, selector: str | None, retries: int
    ) -> None:
        self._http, self._selector, self._retries = http, selector, max(0, retries)
        self._revision, self._edited = 0, 0.0

    def select(self, query: Input, options: Options) -> Exchange[Selection]:
        body = make_request(query, options).model_dump(exclude_defaults=True)
        return _selection((yield from self._call("POST", "select", body | self._routing())))

    def select_many(self, queries: Iterable[Input], options: Options) -> Exchange[list[Selection]]:
        bodies = [r.model_dump(exclude_defaults=True) for r in make_requests(queries, options)]
        selections: list[Selection] = []
        for batch in _batches([body | self._routing() for body in bodies]):
            answer = yield from self._call("POST", "select/batch", {"requests": batch})
            selections += map(_selection, answer["results"])
        return selections

    def describe(self) -> Exchange[dict[str, Any]]:
        served = (yield from self._call("GET", "selectors"))["selectors"]
        found: list[dict[str, Any]] = [s for s in served if self._selector in (None, s["name"])]
        if len(found) != 1:
            names = [selector["name"] for selector in served]
            raise errors.NotFoundError(f"pass selector= with one of {names}", 404)
        return found[0]

    def add(self, examples: Iterable[Example]) -> Exchange[list[str]]:
        body = {"examples": [example.model_dump() for example in examples]}
        return (yield from self._edit("POST", "", body))

    def remove(self, example_id: str) -> Exchange[None]:
        # An escaped dot keeps an id such as ".." from being read as a path.
        yield from self._edit("DELETE", "/" + quote(example_id, safe="").replace(".", "%2E"))

    def _edit(self, method: str, tail: str, body: Any = None) -> Exchange[list[str]]:
        name = self._selector or (yield from self.describe())["name"]
        answer = yield from self._call(method, f"selectors/{quote(name)}/examples{tail}", body)
        self._revision, self._edited = answer["pool_revision"], time.monotonic()
        return list(answer["ids"])

    def _routing(self) -> dict[str, Any]:
        recent = time.monotonic() - self._edited < _READ_OWN_EDIT_SECONDS
        fields = {"selector": self._selector, "min_revision": recent and self._revision}
        return {name: value for name, value in fields.items() if value}

    def _call(self, method: str, path: str, body: Any = None) -> Exchange[Any]:
        request = self._http.build_request(method, path, json=body)
        for attempt in range(self._retries + 1):
            answer, wait = (yield request), backoff(_FIRST_WAIT, attempt)
            if isinstance(answer, httpx.Response):
                if answer.is_success:
                    return _json(answer)
                wait = max(wait, retry_after(answer))
                if answer.status_code not in _PASSING or wait > _LONGEST_WAIT:
                    break
            if attempt < self._retries:
                yield wait
        if isinstance(answer, httpx.Response):
            raise _refusal(answer)
        late = isinstance(answer, httpx.TimeoutException)
        kind = errors.ServiceTimeoutError if late else errors.UnavailableError
        where = request.url.copy_with(userinfo=b"")
        raise kind(f"{where} gave no answer in {attempt + 1} tries: {answer!r}") from answer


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
