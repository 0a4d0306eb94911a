"""Cutting a long answer into pages that are bounded in bytes."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

PAGE_BYTES = 4 << 20


def pages(items: Iterable[T], size: Callable[[T], int], most: int) -> Iterator[list[T]]:
    """Yield lists of up to `most` items. A list ends with the item that fills `PAGE_BYTES`."""
    page, used = [], 0
    for item in items:
        page.append(item)
        if len(page) == most or (used := used + size(item)) >= PAGE_BYTES:
            yield page
            page, used = [], 0
    if page:
        yield page


def first_page(items: Iterable[T], size: Callable[[T], int], most: int) -> list[T]:
    return next(pages(items, size, most), [])
