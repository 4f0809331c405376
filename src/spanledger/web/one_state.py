"""The books as one page reads them."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TypeVar

from spanledger.books import Books
from spanledger.store.database import Transaction

T = TypeVar("T")


class OneState(Books):
    """All of a page's reports share a transaction: their figures agree, and settling is waited for once."""

    def __init__(self, books: Books) -> None:
        vars(self).update(vars(books))
        self._books, self._held = books, ExitStack()
        self._transaction: Transaction | None = None

    def __exit__(self, *failure: object) -> None:
        """The store turns its own failures into ours as they leave the transaction."""
        self._held.__exit__(*failure)  # type: ignore[arg-type]

    def part(self, opener: Callable[[Books], AbstractContextManager[T]]) -> T:
        return self._books.part(opener)

    @contextmanager
    def reading(self) -> Iterator[Transaction]:
        self._transaction = self._transaction or self._held.enter_context(self._books.reading())
        yield self._transaction
