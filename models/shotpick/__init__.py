"""Shotpick picks which few-shot examples go into a prompt, in what order, and how many."""

from shotpick.bundle.build import build_index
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
from shotpick.prompts.template import Template
from shotpick.reading import Columns, ExampleFile, read_examples
from shotpick.schema.examples import Example
from shotpick.schema.request import Request
from shotpick.schema.selection import Demonstration, Selection
from shotpick.selector import Selector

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
