"""Shotpick picks which few-shot examples go into a prompt, in what order, and how many."""

from shotpick.build import build_index
from shotpick.client import AsyncClient, Client
from shotpick.errors import (
    AuthenticationError,
    BundleError,
    DataError,
    DeviceError,
    EncoderError,
    NotFoundError,
    RequestError,
    ServiceError,
    ServiceTimeoutError,
    ShotpickError,
    UnavailableError,
)
from shotpick.examples import Example
from shotpick.reading import Columns, ExampleFile, read_examples
from shotpick.request import Request
from shotpick.selection import Demonstration, Selection
from shotpick.selector import Selector
from shotpick.template import Template

__version__ = "0.1.0"

__all__ = [
    "AsyncClient",
    "AuthenticationError",
    "BundleError",
    "Client",
    "Columns",
    "DataError",
    "Demonstration",
    "DeviceError",
    "EncoderError",
    "Example",
    "ExampleFile",
    "NotFoundError",
    "Request",
    "RequestError",
    "Selection",
    "Selector",
    "ServiceError",
    "ServiceTimeoutError",
    "ShotpickError",
    "Template",
    "UnavailableError",
    "build_index",
    "read_examples",
]
