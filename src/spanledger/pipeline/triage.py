"""Recovers from a failed settlement: finds the traces that caused it, sets them aside, and books the rest."""

import logging
import traceback
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing, suppress

from spanledger.counting.count import count_traces
from spanledger.counting.pricing import price_entries
from spanledger.counting.span_ids import as_trace, sealed_ids, with_unique_ids
from spanledger.errors import UnavailableError
from spanledger.model.span import Span
from spanledger.pipeline import set_aside
from spanledger.pipeline.neighbourhood import decode_trace
from spanledger.pipeline.set_aside import NEEDS_DAMAGED_BATCH, UNCOUNTABLE, Records
from spanledger.pipeline.settle import count_batches, post, write_settlement
from spanledger.present.wording import counted, first_few
from spanledger.prices import PriceBook
from spanledger.store import index
from spanledger.store.batches import DamagedBatchError, Traces, by_trace, pack, unpack
from spanledger.store.database import QueryMemoryError
from spanledger.store.entry_writer import delete_entries
from spanledger.store.ranges import WHOLE
from spanledger.store.store import Store

log = logging.getLogger(__name__)

_HEAVY_ENTRY_BYTES = 4 << 20  # with less to write, it is not the entries that used up the store's memory
_MOST_TRACES_LOGGED = 5


class _TrialEndedError(Exception):
    """Raised to roll back a trial posting."""


def is_fault_of_spans(error: Exception) -> bool:
    """Return whether the spans may have caused the error. Other faults, such as a full disk, are waited out."""
    return isinstance(error, DamagedBatchError | QueryMemoryError) or not isinstance(error, UnavailableError | OSError)


def settle_around_faults(store: Store, book: PriceBook, batches: Sequence[tuple[int, bytes]]) -> bool:
    """Settle the batches, or only the first of them if memory is short.

    Return whether earlier spans were put back at the end of the journal.
    """
    while True:
        try:
            return _Triage(store, book, batches).settle()
        except QueryMemoryError:
            if len(batches) == 1:
                raise
            batches = batches[: len(batches) // 2]


class _Triage:
    def __init__(self, store: Store, book: PriceBook, batches: Sequence[tuple[int, bytes]]) -> None:
        self._store, self._book, self._settled = store, book, batches[0][0] - 1
        self._batches: dict[int, Traces] = {}
        self._arrived: Traces = defaultdict(list)
        self._damaged: dict[int, bytes] = {}
        self._faults: dict[str, tuple[str, str]] = {}  # by trace, the detail of its loss and its cause
        for batch, body in batches:
            try:
                self._batches[batch] = unpack(body)
            except DamagedBatchError:
                self._batches[batch], self._damaged[batch] = {}, body
            for trace_id, spans in self._batches[batch].items():
                self._arrived[trace_id] += spans

    def settle(self) -> bool:
        store = self._store
        self._try_to_book([])  # if even this fails, no trace is at fault
        with store.database.transaction() as transaction:
            stored, broken = store.sound_pieces(transaction, self._arrived, self._settled)
        for trace_id, batch in broken.items():
            self._blame(trace_id, DamagedBatchError(batch))
        self._count_each_alone()
        while self._bisect(self._sound_traces(), []):
            pass

        self._resume()
        set_aside.add_records(store, self._records())
        set_aside.note_damage(store, set(broken.values()))
        with store.database.transaction() as transaction:
            index.drop_traces(transaction, self._faults, after_batch=self._settled)
        sound = self._packed(self._sound_traces())
        post(store, count_batches(store, self._book, sound))
        set_aside.clear_booked(store, sound)
        return self._rebook_whole({trace_id: decode_trace(stored.get(trace_id, ())).values() for trace_id in broken})

    def _sound_traces(self) -> list[str]:
        return [trace_id for trace_id in self._arrived if trace_id not in self._faults]

    def _count_each_alone(self) -> None:
        """Blame each trace that fails on its own. This needs no store, so it is far faster than bisecting."""
        for trace_id in self._sound_traces():
            try:
                price_entries(count_traces([as_trace(self._arrived[trace_id])]).entries, self._book)
            except Exception as error:
                self._blame(trace_id, error)

    def _bisect(self, suspects: list[str], beside: list[str]) -> bool:
        """Blame the suspects that cannot be booked together with the sound traces `beside`. Return whether any were."""
        try:
            if suspects:
                self._try_to_book(beside + suspects)
            return False
        except Exception as error:
            if not is_fault_of_spans(error) or isinstance(error, QueryMemoryError):
                raise
            if len(suspects) == 1:
                self._blame(suspects[0], error)
                return True
        left, right = suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]
        found = [self._bisect(left, beside), self._bisect(right, beside)]
        return any(found) or self._bisect(right, beside + left)  # they fail only together

    def _try_to_book(self, traces: Collection[str]) -> None:
        self._resume()
        with closing(count_batches(self._store, self._book, self._packed(traces))) as settlement:
            try:
                with suppress(_TrialEndedError), self._store.database.transaction() as transaction:
                    write_settlement(transaction, settlement)
                    raise _TrialEndedError
            except QueryMemoryError as error:
                size = sum(part.stat().st_size for part in settlement.calls.parts + settlement.others.parts)
                if len(self._batches) == 1 and size > _HEAVY_ENTRY_BYTES:
                    raise MemoryError(str(error)) from error
                raise

    def _resume(self) -> None:
        self._store.resume_writing()
        with self._store.database.transaction() as transaction:
            if transaction.settled_batch() > self._settled:
                raise UnavailableError("another process has settled these spans meanwhile")

    def _packed(self, traces: Collection[str]) -> list[tuple[int, bytes]]:
        """Return the batches with only these traces in them."""
        wanted = set(traces)
        return [
            (batch, pack({trace_id: spans for trace_id, spans in own.items() if trace_id in wanted}))
            for batch, own in self._batches.items()
        ]

    def _blame(self, trace_id: str, error: Exception) -> None:
        if isinstance(error, DamagedBatchError):
            self._faults[trace_id] = NEEDS_DAMAGED_BATCH, f"batch {error.batch} is damaged"
        else:
            # The error's message is left out, because it may quote the spans.
            [where] = traceback.extract_tb(error.__traceback__, limit=-1)
            self._faults[trace_id] = UNCOUNTABLE, f"{type(error).__name__} in {where.name}, line {where.lineno}"

    def _records(self) -> Records:
        records: Records = {}
        for batch, body in self._damaged.items():
            records |= set_aside.record_of_damage(self._store, batch, body)
            log.error("Batch %d of the journal is damaged, so its spans are set aside", batch)
        seen: set[tuple[str, int, int]] = set()
        for batch, traces in reversed(self._batches.items()):
            by_detail: dict[str, list[Span]] = defaultdict(list)
            for trace_id in traces.keys() & self._faults.keys():
                new = [span for span in traces[trace_id] if (trace_id, span.span_id, span.start_ns) not in seen]
                seen.update((trace_id, span.span_id, span.start_ns) for span in new)
                by_detail[self._faults[trace_id][0]] += new
            for detail, spans in by_detail.items():
                records |= set_aside.records_of_spans(batch, spans, detail)
        if faults := [f"{trace_id} ({cause})" for trace_id, (_, cause) in self._faults.items()]:
            named = ", ".join(first_few(faults, _MOST_TRACES_LOGGED))
            log.error("The new spans of %s are set aside: %s", counted(len(faults), "trace"), named)
        return records

    def _rebook_whole(self, broken: dict[str, Collection[Span]]) -> bool:
        """Book again each damaged trace whose entries all have their spans back. Return whether there was one.

        `broken` holds the readable spans of each damaged trace.
        """
        if not broken:
            return False
        store = self._store
        waiting = list(set_aside.spans_set_aside(store, NEEDS_DAMAGED_BATCH))
        waiting_in = by_trace(waiting)
        traces = {trace_id: as_trace([*spans, *waiting_in[trace_id]]) for trace_id, spans in broken.items()}
        at_hand = {(trace_id, span_id) for trace_id, trace in traces.items() for span_id in with_unique_ids(trace)}
        with store.database.transaction() as transaction:
            lacking = {booked[0] for booked in index.booked_spans(transaction, broken) if booked not in at_hand}
        if not (whole := broken.keys() - lacking):
            return False
        # Spans that were waiting for a twin's trace may now be countable too.
        again = [span for span in waiting if span.trace_id not in lacking]
        rebook(store, {trace_id: broken[trace_id] for trace_id in whole}, again)
        return True


def rebook(store: Store, traces: Mapping[str, Collection[Span]], more: Sequence[Span] = ()) -> None:
    """Queue these traces to be booked as if they were new. The caller must keep settling paused.

    The spans are appended to the journal before the old entries are deleted, so a crash between the two loses nothing.
    """
    if not traces:
        return
    store.journal.append([*more, *(span for spans in traces.values() for span in spans)], Counter())
    sealed = {
        trace_id: [*(span.span_id for span in spans if span.sealed), *sealed_ids(as_trace(spans))]
        for trace_id, spans in traces.items()
    }
    with store.database.transaction() as transaction:
        if unsealed := [trace_id for trace_id in traces if not sealed[trace_id]]:
            delete_entries(transaction, unsealed, WHOLE, except_spans=())
        for trace_id in traces.keys() - unsealed:
            delete_entries(transaction, [trace_id], WHOLE, except_spans=sealed[trace_id])
        index.drop_traces(transaction, traces)
