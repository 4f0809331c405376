"""A long list, a page at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")


@dataclass
class Page(Generic[T]):
    items: Sequence[T]
    number: int
    skipped: int
    has_next: bool
    count: int | None = None  # on all pages, where that is known


def page_of(items: Sequence[T], number: int, size: int, *, is_all: bool = True) -> Page[T]:
    """Past the end is the last page."""
    number = max(1, min(number, -(-len(items) // size)))
    skipped = (number - 1) * size
    count = len(items) if is_all else None
    return Page(items[skipped : skipped + size], number, skipped, skipped + size < len(items), count)
