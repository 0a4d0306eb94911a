"""Shotpick picks which few-shot examples go into a prompt, in what order, and how many."""

from shotpick.build import build_index
from shotpick.errors import (
    BundleError,
    DataError,
    DeviceError,
    EncoderError,
    RequestError,
    ShotpickError,
)
from shotpick.examples import Example
from shotpick.reading import ExampleFile, read_examples
from shotpick.request import Request
from shotpick.selection import Demonstration, Selection
from shotpick.selector import Selector
from shotpick.template import Template

__version__ = "0.1.0"

__all__ = [
    "BundleError",
    "DataError",
    "Demonstration",
    "DeviceError",
    "EncoderError",
    "Example",
    "ExampleFile",
    "Request",
    "RequestError",
    "Selection",
    "Selector",
    "ShotpickError",
    "Template",
    "build_index",
    "read_examples",
]
