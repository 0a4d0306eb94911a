"""What LLMs behind HTTP share: concurrency, time-outs, retries, and keeping the key secret."""

import os
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from typing import Any

import httpx

from shotpick.client.retrying import backoff, retry_after
from shotpick.prompts.tokens import estimate_tokens
from shotpick_training.errors import LLMError
from shotpick_training.llm.base import LLM, Call, Reply

_LONGEST_WAIT = 120.0
_RETRIED = (408, 409, 429)


@dataclass(frozen=True)
class Connection:
    url: str | None = None
    concurrency: int = 8
    timeout: float = 60.0
    retries: int = 6
    backoff: float = 0.5
    """Seconds before the first retry. It doubles each time, with jitter."""


class RefusedError(LLMError):
    """The server rejected the request as it stands; sending it again cannot help."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class EmptyReplyError(Exception):
    """A reply with no text. `deliberate` holds it if the model itself chose to write nothing."""

    def __init__(self, reason: object, deliberate: Reply | None = None) -> None:
        super().__init__(f"an empty reply (finish reason: {reason})")
        self.deliberate = deliberate


class RemoteLLM(LLM):
    """A call ends in a real answer or in an `LLMError`, never in a stand-in."""

    def __init__(self, name: str, connection: Connection, default_url: str, variable: str) -> None:
        self.name, self._connection = name, connection
        self._key = os.environ.get(variable, "").strip()
        if not (self._key or connection.url):
            raise LLMError(f"{name} needs {variable}, or --llm-url for a server of your own")
        if not (self._key.isascii() and self._key.isprintable()):
            raise LLMError(f"{variable} holds characters that no key has")
        try:
            self._url = httpx.URL(connection.url or default_url)
        except httpx.InvalidURL:
            self._url = httpx.URL()
        if self._url.scheme not in ("http", "https") or not self._url.host:
            raise LLMError("--llm-url must look like http://127.0.0.1:8080/v1")
        if self._url.path == "/":
            self._url = self._url.copy_with(path="/v1")
        self._public_url = str(self._url.copy_with(userinfo=b"", query=None)).rstrip("/")
        self._http = httpx.Client(headers=self._headers(), timeout=connection.timeout)
        self.probes: list[Reply] = []

    @property
    def identity(self) -> str:
        return f"{self.name} {self._public_url} {self.scoring}"

    @abstractmethod
    def _headers(self) -> dict[str, str]: ...

    @abstractmethod
    def _answer(self, call: Call) -> Reply: ...

    def run(self, calls: Sequence[Call]) -> Iterator[tuple[int, Reply]]:
        """After a failure no new call starts, and those under way are still yielded."""
        failures: list[LLMError] = []

        def attempt(call: Call) -> Reply | None:
            try:
                return None if failures else self._answer(call)
            except LLMError as error:
                failures.append(error)
                return None

        threads = ThreadPoolExecutor(self._connection.concurrency)
        try:
            places = {threads.submit(attempt, call): i for i, call in enumerate(calls)}
            for future in as_completed(places):
                if reply := future.result():
                    yield places[future], reply
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
        if failures:
            raise failures[0]

    def _post(self, path: str, body: dict[str, Any], parse: Callable[[Any], Reply]) -> Reply:
        url = self._url.copy_with(path=self._url.path.rstrip("/") + path)
        settings, was_empty = self._connection, False
        for attempt in range(settings.retries + 1):
            wait = backoff(settings.backoff, attempt)
            try:
                response = self._http.post(url, json=body)
                if response.is_success:
                    return parse(response.json())
                problem = f"HTTP {response.status_code}: {self._redacted(response.text)[:300]}"
                if response.status_code < 500 and response.status_code not in _RETRIED:
                    message = f"{self._public_url}{path} answered {problem}"
                    raise RefusedError(message, response.status_code)
                wait = max(wait, retry_after(response))
            except EmptyReplyError as error:
                if error.deliberate and was_empty:
                    return error.deliberate
                problem, was_empty = str(error), True
            except httpx.HTTPError as error:
                problem = self._redacted(f"{type(error).__name__}: {error}")
            except (ValueError, LookupError, TypeError, AttributeError):
                problem = "a reply that is not in this API's format"
            if attempt < settings.retries:
                time.sleep(min(wait, _LONGEST_WAIT))
        raise LLMError(
            f"{self._public_url}{path} failed {settings.retries + 1} times, last with {problem}. "
            "Finished calls are cached, so running the command again goes on from here"
        )

    def _redacted(self, text: str) -> str:
        for secret in (self._key, self._url.password, *self._url.params.values()):
            text = text.replace(secret, "[redacted]") if secret else text
        return text


def counted(call: Call, text: str, prompt: int | None, written: int | None) -> Reply:
    """A reply with the server's token counts, or with estimates where it gave none."""
    prompt = int(prompt or estimate_tokens(call.text))
    return Reply(prompt, prompt + int(written or estimate_tokens(text)), text)
