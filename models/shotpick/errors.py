"""The exception tree. Every message names the cause and, where there is one, the remedy."""

from typing import Any, get_args

from pydantic import ValidationError


class ShotpickError(Exception):
    """Base of every error that Shotpick raises on purpose."""


class DataError(ShotpickError):
    """Examples, a template or a setting cannot be used."""


class RequestError(ShotpickError):
    """One field of a request cannot be served."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(field, problem)
        self.field = field
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.field}: {self.problem}"


class BundleError(ShotpickError):
    """A bundle cannot be read or written."""


class EncoderError(ShotpickError):
    """A sentence encoder cannot be found or run."""


class DeviceError(ShotpickError):
    """The requested device is not usable."""


class ServiceError(ShotpickError):
    """A server gave no selection. `status` is that of its last answer, if there was one."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class AuthenticationError(ServiceError):
    """The key is missing or wrong, or the server takes no writes."""


class NotFoundError(ServiceError):
    """There is no such selector or example."""


class UnavailableError(ServiceError):
    """The server could not be reached, or stayed busy through every retry."""


class ServiceTimeoutError(UnavailableError):
    """The server did not answer in time."""


def first_problem(error: ValidationError) -> tuple[str, str]:
    """Return the field and the plain message of a validation error's first entry."""
    entry = error.errors(include_url=False, include_input=False)[0]
    field = ".".join(str(part) for part in entry["loc"])
    return field, entry["msg"].removeprefix("Value error, ")


def expect(name: str, value: object, kind: Any, *more: object) -> None:
    """Refuse an argument of the wrong type by its name, before it fails somewhere deeper."""
    for one in (value, *more):
        if not isinstance(one, kind):
            wanted = " or ".join(t.__name__ for t in get_args(kind) or [kind])
            raise DataError(f"{name} must be {wanted}, not {type(one).__name__}")
