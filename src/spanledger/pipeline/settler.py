"""The thread that settles new batches of the journal as they arrive."""

import logging
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager, suppress
from math import inf

from spanledger.errors import UnavailableError
from spanledger.pipeline.long_traces import LongTraces
from spanledger.pipeline.set_aside import clear_booked
from spanledger.pipeline.settle import BatchSettlement, count_batches, post
from spanledger.pipeline.triage import is_fault_of_spans, settle_around_faults
from spanledger.pipeline.upkeep import Upkeep
from spanledger.pipeline.workers import Workers
from spanledger.prices.price_file import PriceFile
from spanledger.store.store import Store

log = logging.getLogger(__name__)

_SETTLEMENTS_BEHIND = 3  # a few seconds' work, which is the longest that a report should wait
_SETTLEMENTS_IN_A_ROW = 6  # then other writers get their turn
_RETRY_SECONDS = 1
_IDLE_SECONDS = 1
_POLL_SECONDS = 0.02
_HEAVY_SHARE = 6  # the load is heavy when a sixth of a full settlement is waiting


class Settler:
    spans_at_once = 120_000  # their entries just fill one of DuckDB's row groups, which is then written only once
    _gather_seconds = 1.5  # each settlement scans the index, so let spans gather unless a report is waiting

    def __init__(self, store: Store, prices: PriceFile, workers: Workers, upkeep: Upkeep | None = None) -> None:
        self._store, self._prices, self._workers, self._upkeep = store, prices, workers, upkeep
        self._long_traces = LongTraces(store)
        self.writing = threading.RLock()  # held by whoever changes a table
        self.fault: str | None = None
        self._changed = threading.Condition()
        self._waiting = self._attempts = 0
        self._stopping = False
        self._settled = self.backlog = 0
        self._requeued = 0  # the last batch that may hold spans which triage put back in the journal
        self._note_progress()
        self._thread = threading.Thread(target=self._run, name="settler", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Stop the thread. Unsettled batches stay in the journal for the next start."""
        with self._changed:
            self._stopping = True
            self._changed.notify_all()
        self._thread.join()

    @contextmanager
    def leading(self) -> Iterator[None]:
        """Hold the lock for changing entries or stored spans."""
        with self.writing:
            try:
                yield
            finally:
                if self._upkeep:
                    self._upkeep.note_change()

    def finish_upkeep(self) -> None:
        """Make the summaries that are due now, as a command does before it ends."""
        with self.writing:
            if self._upkeep:
                self._upkeep.finish()

    @property
    def most_backlog(self) -> int:
        return self.spans_at_once * _SETTLEMENTS_BEHIND

    def make_room(self, timeout: float) -> None:
        with self._changed:
            if not self._changed.wait_for(lambda: self.backlog < self.most_backlog, timeout):
                raise UnavailableError(self.fault or f"{self.backlog:,} spans are waiting to be settled")

    def note_arrival(self, spans: int) -> None:
        with self._changed:
            before, self.backlog = self.backlog, self.backlog + spans
            if before == 0 or before < self.spans_at_once <= self.backlog:
                self._changed.notify_all()

    def catch_up(self, seconds: float = inf) -> None:
        """Wait, for at most `seconds`, until every span acknowledged so far is settled."""
        target, deadline = self._store.journal.last_batch(), time.monotonic() + seconds
        with self._changed:
            first_attempt = self._attempts
            self._waiting += 1
            try:
                self._changed.notify_all()
                while self._settled < max(target, self._requeued) and (left := deadline - time.monotonic()) > 0:
                    if self._stopping or (self.fault is not None and self._attempts > first_attempt):
                        raise UnavailableError(self.fault or "the ledger is closing")
                    self._changed.wait(min(left, threading.TIMEOUT_MAX))
            finally:
                self._waiting -= 1

    def _run(self) -> None:
        while True:
            with self._changed:
                idle_seconds = _POLL_SECONDS if self._upkeep and self._upkeep.is_due else _IDLE_SECONDS
                has_work = self._changed.wait_for(lambda: self.backlog > 0 or self._stopping, idle_seconds)
                if has_work:
                    self._changed.wait_for(self._is_urgent, self._gather_seconds)
                if self._stopping:
                    return
            fault = self._attempt(has_work)
            with self._changed:
                self.fault, self._attempts = fault, self._attempts + 1
                self._changed.notify_all()
                if fault is not None:
                    self._changed.wait_for(lambda: self._stopping, _RETRY_SECONDS)
            if fault is None and self._upkeep:
                self._upkeep.take_turn(self.writing, self._needs_the_time)

    def _needs_the_time(self) -> bool:
        is_heavy = self.backlog * _HEAVY_SHARE >= self.spans_at_once
        return self._stopping or is_heavy or bool(self.backlog and self._waiting)

    def _is_urgent(self) -> bool:
        return self._stopping or self._waiting > 0 or self.backlog >= self.spans_at_once

    def _attempt(self, has_work: bool) -> str | None:
        try:
            with self.writing:
                self._work(has_work)
        except Exception as error:
            fault = f"settling is held up: {error}"
            if fault != self.fault:
                log.error("%s", fault, exc_info=not isinstance(error, UnavailableError))
            return fault
        return None

    def _work(self, has_work: bool) -> None:
        if has_work:
            self._settle_next()
        else:
            self._tidy()

    def _settle_next(self) -> None:
        if self.fault is not None:
            self._note_progress()  # a commit that reported a failure may have gone through
        try:
            self._settle_in_a_row()
            return
        except Exception as error:
            self._long_traces.clear()
            if not is_fault_of_spans(error):
                raise
            log.warning("A settlement failed with %s, so its traces are tried apart", type(error).__name__)
        self._note_progress()
        journal = self._store.journal
        if batches := journal.batches_after(self._settled, self.spans_at_once):
            if settle_around_faults(self._store, self._prices.book(), batches):
                self._requeued = journal.last_batch()
            self._note_progress()

    def _settle_in_a_row(self) -> None:
        journal, counted = self._store.journal, self._settled
        with ExitStack() as spools, ThreadPoolExecutor(1, "poster") as poster:
            posting: Future[None] | None = None
            for _ in range(_SETTLEMENTS_IN_A_ROW):
                if not (batches := journal.batches_after(counted, self.spans_at_once)):
                    break
                settlement = count_batches(self._store, self._prices.book(), batches, self._long_traces, self._workers)
                spools.enter_context(closing(settlement))  # even if it is never posted
                if posting is not None:
                    posting.result()
                posting, counted = poster.submit(self._post, settlement, batches), settlement.last_batch
                if not self._is_next_due(counted, posting):
                    break
            if posting is None:
                self._note_progress()
            else:
                posting.result()
        self._store.database.shed_memory()

    def _is_next_due(self, counted: int, posting: Future[None]) -> bool:
        """Return whether enough spans gather for another settlement while the last one is being posted."""
        while not self._stopping:
            enough = self.spans_at_once // 20 if self._waiting else self.spans_at_once
            if self._store.journal.spans_after(counted) >= enough:
                return True
            if wait([posting], _POLL_SECONDS).done:
                break
        return False

    def _post(self, settlement: BatchSettlement, batches: list[tuple[int, bytes]]) -> None:
        post(self._store, settlement)
        clear_booked(self._store, batches)
        if self._upkeep:
            self._upkeep.note_settled(batches[0][0])
        self._note_progress()

    def _tidy(self) -> None:
        with suppress(UnavailableError):  # a long report may block it; try again when idle
            self._store.tidy()

    def _note_progress(self) -> None:
        with self._store.database.transaction() as transaction:
            settled = transaction.settled_batch()
        with self._changed:
            self._settled, self.backlog = settled, self._store.journal.spans_after(settled)
            self._changed.notify_all()
