"""How long to wait before an HTTP request is sent again."""

import random
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import httpx


def backoff(first: float, attempt: int) -> float:
    """Doubles with each attempt, with jitter so that clients do not return together."""
    return first * 2.0**attempt * random.uniform(0.5, 1)


def retry_after(response: httpx.Response) -> float:
    """The seconds that `Retry-After` asks for, as a number or a date; else 0."""
    value = response.headers.get("Retry-After", "0")
    try:
        return float(value)
    except ValueError:
        try:
            return (parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds()
        except (ValueError, TypeError):
            return 0.0
