"""Makes the summaries and the index's blocks, a step at a time, between settlements.

Both only save reading. So a step can be put off or interrupted, and the ledger answers rightly meanwhile.
"""

import logging
import time
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager
from datetime import tzinfo

from spanledger.store import index_blocks
from spanledger.store.database import Database
from spanledger.store.summaries import MINUTE_US, segments
from spanledger.store.summarising import Stretch, entries_due, stretches_due, summarise, summarise_up_to

log = logging.getLogger(__name__)

LEAST_ENTRIES = 50_000  # fewer are scanned in a few milliseconds
LEAST_AT_FIRST = 500_000  # a smaller ledger is scanned whole in about the time that one day takes to summarise
QUIET_SECONDS = 3.0  # a trace that changed more recently will probably change again
_CURRENT_MINUTES = 10  # runs that began so recently may still be open
_TURN_SECONDS, _STARVED_SECONDS, _RETRY_SECONDS = 1, 10, 60
_PROGRESS_SECONDS, _LONG_WORK_ENTRIES = 5, 2_000_000


class Upkeep:
    """A step must be taken under the settler's lock."""

    def __init__(self, database: Database, zone: tzinfo) -> None:
        self._database, self._zone = database, zone
        self._recent: deque[tuple[float, int]] = deque()  # when each recent settlement was posted, and its first batch
        self._due: list[Stretch] = []
        self._plan_at = self._reported_at = self._retry_at = 0.0
        self._put_off_at: float | None = None
        self._is_stale = self._may_lack_block = True

    def note_change(self) -> None:
        self._is_stale = True

    def note_settled(self, first_batch: int) -> None:
        self._recent.append((time.monotonic(), first_batch))
        self._is_stale = True

    @property
    def has_work(self) -> bool:
        return bool(self._due) or self._may_lack_block or (self._is_stale and time.monotonic() >= self._plan_at)

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._retry_at and self.has_work

    def take_turn(self, lock: AbstractContextManager[object], should_give_way: Callable[[], bool]) -> None:
        """Take steps for about a second. They give way to settling, unless they have done so for long."""
        began = time.monotonic()
        is_starved = began - (self._put_off_at or began) > _STARVED_SECONDS
        while self.is_due and time.monotonic() - began < _TURN_SECONDS:
            if should_give_way() and not is_starved:
                self._put_off_at = self._put_off_at or began
                return
            self._put_off_at = None
            try:
                with lock:
                    self.step()
            except Exception as error:
                log.warning("Reports may be slow, since the ledger could not be summarised: %s", error)
                self._retry_at = time.monotonic() + _RETRY_SECONDS

    def finish(self) -> None:
        """Do all that is due, without waiting for recent traces to fall quiet."""
        self._recent.clear()
        self._plan_at = 0
        while self.has_work:
            self.step()

    def step(self) -> None:
        if self._may_lack_block:
            self._may_lack_block = False
            self._may_lack_block = self._add_block()
        elif self._due:
            self._report_progress()
            stretch = self._due.pop()  # the latest first, as those are the most asked for
            with self._database.transaction() as transaction:
                summarise(transaction, stretch[:2])
        else:
            self._plan()

    def _plan(self) -> None:
        now, this_minute = time.monotonic(), time.time_ns() // 1000 // MINUTE_US
        while self._recent and now - self._recent[0][0] > QUIET_SECONDS:
            self._recent.popleft()
        self._is_stale, self._plan_at, self._reported_at = bool(self._recent), now + QUIET_SECONDS, now
        self._may_lack_block = True
        current = range(this_minute - _CURRENT_MINUTES, this_minute + 2)
        with self._database.transaction() as transaction:
            batch = self._recent[0][1] - 1 if self._recent else transaction.settled_batch()
            least = LEAST_ENTRIES if segments(transaction) else LEAST_AT_FIRST
            if entries_due(transaction, current, batch) < least:
                return
            summarise_up_to(transaction, batch)
            due = stretches_due(transaction, self._zone, current)
        self._due = due

    def _add_block(self) -> bool:
        files = self._database.key_files
        with self._database.transaction() as transaction:
            index_blocks.drop_unusable_blocks(transaction, files)
            is_added = index_blocks.add_block(transaction, files)
            in_use = index_blocks.files_in_use(transaction)
        files.keep_only(in_use)
        return is_added

    def _report_progress(self) -> None:
        left = sum(stretch.entries for stretch in self._due)
        if left > _LONG_WORK_ENTRIES and time.monotonic() - self._reported_at > _PROGRESS_SECONDS:
            self._reported_at = time.monotonic()
            log.warning("Summarising the ledger: %s entries are left. It is safe to stop this.", f"{left:,}")
