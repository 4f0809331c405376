"""The ledger's prices, loaded and kept fresh by a thread, so that no request waits for them."""

import os
import threading
from collections.abc import Callable
from pathlib import Path

from spanledger.model.errors import BadInputError
from spanledger.prices import PriceBook
from spanledger.prices.book import TABLE_NAME
from spanledger.sdk.guard import guarded, log

Priced = Callable[[PriceBook | None], None]  # None: the table is faulty, and list prices could be wrong

RELOAD_SECONDS = 2.0
_LONGEST_WAIT_SECONDS = 10


def default_table() -> Path:
    from platformdirs import user_data_path

    return Path(os.environ.get("SPANLEDGER_DATA") or user_data_path("spanledger")).expanduser() / TABLE_NAME


class LivePrices:
    _thread: threading.Thread | None

    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        self._book: PriceBook | None = None
        self._version: object = ()
        self._waiting: list[Priced] | None = []  # None once the first load is over
        self.forget_thread()

    def start(self) -> None:
        with self._lock:
            if self._thread is None:
                self._thread = threading.Thread(target=self._watch, name="spanledger-prices", daemon=True)
                self._thread.start()

    def stop(self) -> None:
        self.wait()
        self._stopping.set()

    def when_ready(self, work: Priced) -> None:
        """At once, or in the order given as soon as the prices are loaded."""
        if self._thread is None:
            self.start()
        if self._waiting is not None:
            with self._lock:
                if self._waiting is not None:
                    self._waiting.append(work)
                    return
        work(self._book)

    def wait(self) -> None:
        """Until no work is waiting."""
        if self._thread is not None and self._waiting is not None:
            self._caught_up.wait(_LONGEST_WAIT_SECONDS)

    def forget_thread(self) -> None:
        """A forked child has none."""
        self._lock = threading.Lock()
        self._caught_up, self._stopping = threading.Event(), threading.Event()
        self._thread = None

    def _watch(self) -> None:
        self._load_if_changed()
        while self._waiting is not None:
            with self._lock:
                waiting, self._waiting = self._waiting, [] if self._waiting else None
            for work in waiting:
                guarded(work)(self._book)
        self._caught_up.set()
        while not self._stopping.wait(RELOAD_SECONDS):
            self._load_if_changed()

    @guarded
    def _load_if_changed(self) -> None:
        path = self._path = self._path or default_table()
        try:
            status = path.stat()
            version: object = (status.st_mtime_ns, status.st_size)
        except OSError:
            version = None
        if version == self._version:
            return
        self._version = version
        try:
            book = PriceBook.load(path)
        except BadInputError as error:
            log.error("%s: %s", "Keeping the earlier prices" if self._book else "Calls count as unpriced", error)
        else:
            log.debug("Prices are from %s and %s", book.catalogue, path)  # this loads the catalogue, too
            self._book = book
