"""A data folder, open. One process holds it at a time; `api.client` finds that process or becomes it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self, TypeVar

from spanledger.dialects import Reader
from spanledger.ledger.expiry import expire_oldest
from spanledger.ledger.forget import Forgetter
from spanledger.ledger.intake import Intake
from spanledger.ledger.readers import Readers
from spanledger.ledger.settler import Settler
from spanledger.model.errors import BadInputError
from spanledger.prices.price_file import PriceFile
from spanledger.settings import load_settings
from spanledger.store.database import Transaction
from spanledger.store.store import Store

T = TypeVar("T")


class Books:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.settings = load_settings(folder)
        self.prices = PriceFile(folder / "prices.toml")
        try:
            readers = Readers(Reader(self.settings.labels, self.settings.keys))
        except BadInputError as error:
            raise BadInputError(f"{folder / 'spanledger.toml'}: {error}") from error
        self._parts: dict[object, Any] = {}
        self._opening = threading.RLock()
        with ExitStack() as stack:
            self.store = Store(folder, self.settings.store.memory_mb)
            stack.callback(self.store.close)
            self.settler = Settler(self.store, self.prices)
            stack.callback(self.settler.stop)
            stack.callback(readers.close)
            self.forgetter = Forgetter(self.store, self.settler)
            self.intake = Intake(self.store.journal, self.settler, readers, self.forgetter)
            self._open = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._open.close()

    def part(self, opener: Callable[["Books"], AbstractContextManager[T]]) -> T:
        """Something else that lives as long as the books are open, such as the audit log. Opened at first use."""
        with self._opening:
            if opener not in self._parts:
                self._parts[opener] = self._open.enter_context(opener(self))
            part: T = self._parts[opener]
            return part

    @contextmanager
    def reading(self) -> Iterator[Transaction]:
        """One state of the tables, which accounts for every span acknowledged before now."""
        self.settler.catch_up()
        with self.store.database.transaction() as transaction:
            yield transaction

    @contextmanager
    def writing(self) -> Iterator[Transaction]:
        """The same, with settling and other writers held off. Do not call `reading` inside it."""
        self.settler.catch_up()
        with self.settler.writing, self.store.database.transaction() as transaction:
            yield transaction

    def expire_spans(self, received_before: float) -> int:
        """Seal the traces that began to arrive before a Unix time. Returns how many."""
        self.settler.catch_up()
        total = 0
        while True:
            with self.settler.writing:
                traces = expire_oldest(self.store, received_before)
            if traces is None:
                return total
            total += traces
