"""What LLMs behind HTTP share. Transport, retries and error types are their SDKs'."""

import json
import os
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import httpx
import tenacity

from shotpick.conversations.turns import text_of
from shotpick.prompts.tokens import estimate_tokens
from shotpick.values import digest
from shotpick_training.errors import BudgetError, LLMError
from shotpick_training.llm.base import LLM, Call, Reply
from shotpick_training.llm.replies import label_form
from shotpick_training.llm.spending import Slack
from shotpick_training.llm.thinking import thinks_aloud

_FIRST_ROOM, _GROWTH, _MOST_ROOM = 2048, 4, 32_768
_SECONDS_PER_THOUGHT_TOKEN = 0.05
_LEAST_TO_JUDGE = 50  # Words. With fewer, a server's count of tokens says little.
_FILTERED = (
    "content_filter",
    "content_policy_violation",
    "invalid_prompt",
    "content filtering policy",
)
_RESUME = "Finished calls are cached, so running the command again goes on from here"


@dataclass(frozen=True)
class Connection:
    """Where a hosted model is, and how it is called."""

    url: str | None = None
    concurrency: int = 8
    timeout: float = 60.0
    """Seconds. A call that may think gets more, in step with its room."""
    retries: int = 6
    backoff: float = 0.5
    """Seconds before an empty or garbled reply is first asked for again."""
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """Fields for every request. They override Shotpick's own, and None removes one."""


class RefusedError(LLMError):
    """The server rejected the request as it stands; sending it again cannot help."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class UnreachableError(LLMError):
    """Every try failed. `status` is that of the last, if it got an answer."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class EmptyReplyError(Exception):
    """A reply with no text. `deliberate` holds it if the model itself chose to write nothing."""

    def __init__(self, reason: object, deliberate: Reply | None = None) -> None:
        super().__init__(f"an empty reply (finish reason: {reason})")
        self.deliberate = deliberate


class OutOfRoomError(Exception):
    """The model was still thinking when its tokens ran out. `spent` is None if nobody said."""

    def __init__(self, spent: Reply | None = None) -> None:
        super().__init__()
        self.spent = spent


class RemoteLLM(LLM):
    """A model behind an HTTP API.

    A call ends in a real answer, a named refusal or an `LLMError`, never in a stand-in.
    """

    _sdk: Any
    _client: Any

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
        self._thinks, self._growing = False, threading.Lock()
        self.probes: list[Reply] = []

    @property
    def identity(self) -> str:
        options = self._connection.options
        mark = f" {digest(dict(options)).hex()}" if options else ""
        return f"{self.name} {self._public_url} {self.scoring}{mark}"

    def trusts(self, call: Call, cached: Reply) -> bool:
        """Refuse a reply from a cache of format 1 that may have taken thinking for the answer."""
        if cached.answer_only or cached.text is None:
            return True
        labels = [label_form(answer) for answer in call.answers]
        if (
            cached.logprobs
            and label_form(cached.text) != labels[cached.logprobs.index(max(cached.logprobs))]
        ):
            return False
        return not (self._thinks or thinks_aloud(cached.text))

    @abstractmethod
    def _answer(self, call: Call, room: int) -> Reply:
        """Answer a call, with `room` tokens to think in."""

    def _client_settings(self) -> dict[str, Any]:
        return {
            "api_key": self._key or "none",
            "max_retries": self._connection.retries,
            "default_query": dict(self._url.params),
            "http_client": self._sdk.DefaultHttpxClient(
                event_hooks={"response": [_stop_if_unpaid]}
            ),
        }

    def run(self, calls: Sequence[Call]) -> Iterator[tuple[int, Reply]]:
        return self.run_within(calls, Slack())

    def run_within(self, calls: Sequence[Call], slack: Slack) -> Iterator[tuple[int, Reply]]:
        """Run calls in parallel.

        After a failure no new call starts, and those under way are still yielded.
        """
        failures: list[Exception] = []
        room = self.thinking_room

        def attempt(call: Call) -> Reply | None:
            try:
                return None if failures else self._whole_answer(call, room, slack)
            except (LLMError, BudgetError) as error:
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

    def _whole_answer(self, call: Call, room: int, slack: Slack) -> Reply:
        try:
            reply = self._with_room(lambda given: self._answer(call, given), call, room, slack)
        except RefusedError as error:
            if error.status != 400 or not any(word in str(error) for word in _FILTERED):
                raise
            return Reply(0, 0, refused="the provider's content filter", answer_only=True)
        turns = [{"content": call.prompt}] if isinstance(call.prompt, str) else call.prompt
        words = sum(len(text_of(turn).split()) for turn in turns)
        if words > _LEAST_TO_JUDGE and _LEAST_TO_JUDGE / 2 < reply.prompt_tokens < 0.9 * words:
            raise LLMError(
                f"{self._public_url} counted {reply.prompt_tokens:,} tokens for a prompt of "
                f"{words:,} words, so it dropped examples that did not fit its context. Raise "
                f"that (for Ollama, OLLAMA_CONTEXT_LENGTH), or lower --max-shots"
            )
        return replace(reply, answer_only=True)

    def _with_room(self, ask: Callable[[int], Reply], call: Call, room: int, slack: Slack) -> Reply:
        """Ask again with more room for as long as the model runs out while it thinks."""
        read = self.most_tokens(call) - call.max_tokens - self.thinking_room
        if self.thinking_room > room:  # Another call has found the room too small already.
            with suppress(BudgetError):
                slack.take(0, (wider := self.thinking_room) - room, calls=0)
                room = wider
        while True:
            try:
                return ask(room)
            except OutOfRoomError as error:
                spent = error.spent or Reply(read, read + room + call.max_tokens)
            slack.wasted.append((spent.prompt_tokens, spent.tokens - spent.prompt_tokens))
            if room >= _MOST_ROOM:
                raise LLMError(
                    f"{self.name} was still thinking after {room:,} tokens; make it think less, "
                    """as with --llm-option 'reasoning_effort="low"'"""
                )
            room = max(_FIRST_ROOM, _GROWTH * room)
            with self._growing:
                self._thinks, self.thinking_room = True, max(room, self.thinking_room)
            slack.take(read, room + call.max_tokens)

    def _probing(self, ask: Callable[[int], Reply], call: Call) -> None:
        slack = Slack()
        self.probes.append(self._with_room(ask, call, self.thinking_room, slack))
        self.probes += [Reply(read, read + written) for read, written in slack.wasted]

    def _post(
        self,
        path: str,
        body: dict[str, Any],
        parse: Callable[[Any], Reply],
        retries: int | None = None,
    ) -> Reply:
        """Send one request.

        The SDK repeats what failed on the way. This repeats what arrived empty or garbled.
        """
        settings = self._connection
        tries = 1 + (settings.retries if retries is None else retries)
        body = {
            name: value
            for name, value in (body | dict(settings.options)).items()
            if value is not None
        }
        timeout = settings.timeout + _SECONDS_PER_THOUGHT_TOKEN * self.thinking_room
        options, empties = {"max_retries": tries - 1, "timeout": timeout}, []

        def once() -> Reply:
            try:
                return parse(
                    json.loads(self._client.post(path, cast_to=bytes, body=body, options=options))
                )
            except EmptyReplyError as error:
                empties.append(error)
                if error.deliberate and len(empties) > 1:
                    return error.deliberate
                raise

        garbled = (ValueError, LookupError, TypeError, AttributeError)
        status = None
        try:
            return tenacity.Retrying(
                retry=tenacity.retry_if_exception_type((EmptyReplyError, *garbled)),
                stop=tenacity.stop_after_attempt(tries),
                wait=tenacity.wait_random_exponential(settings.backoff, 30),
                reraise=True,
            )(once)
        except self._sdk.APIStatusError as error:
            status, said = error.status_code, self._redacted(error.response.text)
            problem = f"HTTP {status}: {said[:400]}"
            if status == 400 and "output limit was reached" in said:
                raise OutOfRoomError from None
            if _unpaid(error.response) or (status < 500 and status not in (408, 409, 429)):
                raise RefusedError(f"{self._public_url}{path} answered {problem}", status) from None
        except (self._sdk.APIError, EmptyReplyError) as error:
            problem = self._redacted(f"{error} {error.__cause__ or ''}".strip())
        except garbled:
            problem = "a reply that is not in this API's format"
        raise UnreachableError(
            f"{self._public_url}{path} failed {tries} times, last with {problem}. {_RESUME}", status
        )

    def _redacted(self, text: str) -> str:
        for secret in (self._key, self._url.password, *self._url.params.values()):
            text = text.replace(secret, "[redacted]") if secret else text
        return text


def _unpaid(response: Any) -> bool:
    return bool(response.status_code == 429 and b"insufficient_quota" in response.read())


def _stop_if_unpaid(response: Any) -> None:
    """Tell the SDK not to retry when an account has no credit left."""
    if _unpaid(response):
        response.headers["x-should-retry"] = "false"


def counted(call: Call, text: str, prompt: int | None, written: int | None) -> Reply:
    """Return a reply with the server's token counts, or with estimates where it gave none."""
    prompt = int(prompt or estimate_tokens(call.text))
    return Reply(prompt, prompt + int(written or estimate_tokens(text)), text)


def cut_short(call: Call, text: str) -> bool:
    """Tell whether an answer that hit the cap had less than its own room, because of thinking."""
    return len(text.split()) < call.max_tokens
