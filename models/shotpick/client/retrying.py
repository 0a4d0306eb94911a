"""When an HTTP request is sent again."""

from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

import httpx
import tenacity

from shotpick.errors import ServiceTimeoutError, UnavailableError

RETRIED = (408, 429, 502, 503, 504)
_FIRST_WAIT, _LONGEST_WAIT = 0.1, 60.0


def rules(retries: int) -> dict[str, Any]:
    """Make tenacity's settings for retrying a request.

    After the last try, its answer is returned.
    """

    def busy(response: httpx.Response) -> bool:
        return response.status_code in RETRIED and retry_after(response) <= _LONGEST_WAIT

    def wait(state: Any) -> float:
        asked = 0.0 if state.outcome.failed else retry_after(state.outcome.result())
        return max(asked, backoff(_FIRST_WAIT, state.attempt_number - 1))

    return {
        "retry": tenacity.retry_if_exception_type(httpx.HTTPError) | tenacity.retry_if_result(busy),
        "stop": tenacity.stop_after_attempt(max(0, retries) + 1),
        "wait": wait,
        "retry_error_callback": _give_up,
    }


def _give_up(state: Any) -> Any:
    if (error := state.outcome.exception()) is None:
        return state.outcome.result()
    kind = ServiceTimeoutError if isinstance(error, httpx.TimeoutException) else UnavailableError
    where = state.args[0].url.copy_with(userinfo=b"")
    raise kind(f"{where} gave no answer in {state.attempt_number} tries: {error!r}") from error


def backoff(first: float, attempt: int) -> float:
    """Choose a wait that doubles with each attempt, with jitter so that clients spread out."""
    state = tenacity.RetryCallState(tenacity.Retrying(), None, (), {})
    state.attempt_number = attempt + 1
    return tenacity.wait_random_exponential(first, _LONGEST_WAIT, min=first / 2)(state)


def retry_after(response: httpx.Response) -> float:
    """Return the seconds that `Retry-After` asks for, as a number or a date; else 0."""
    value = response.headers.get("Retry-After", "0")
    try:
        return float(value)
    except ValueError:
        try:
            return (parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds()
        except (ValueError, TypeError):
            return 0.0
