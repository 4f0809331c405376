"""Settling turns the journal's next batches into entries. This package's docstring has the overview.

`count_batches` and `post` are separate steps, so that DuckDB can post one settlement while Python counts the next. Only
`post` moves the watermark. After a crash between the two, the same batches are counted again.

The store is fastest with many rows at once, but Python is twice as fast when its objects fit the CPU cache. So traces
stay encoded and are decoded a few at a time: once to find their links, and again to count them.
"""

from bisect import bisect
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, closing
from copy import copy
from pathlib import Path

from msgspec import Struct, json

from spanledger.counting.count import count_traces
from spanledger.counting.links import group_linked_traces
from spanledger.counting.pricing import price_entries
from spanledger.counting.tree import Trace
from spanledger.model.entry import CALL_KINDS, Entry
from spanledger.model.span import Link
from spanledger.pipeline.changes import Changes
from spanledger.pipeline.hot_keys import hot_keys, pins_of
from spanledger.pipeline.long_traces import LongTraces
from spanledger.pipeline.neighbourhood import decode_trace
from spanledger.pipeline.stored_rates import StoredRates
from spanledger.pipeline.workers import Workers
from spanledger.prices import PriceBook, RateCard
from spanledger.store import index
from spanledger.store.batches import Piece
from spanledger.store.database import Transaction
from spanledger.store.entry_writer import (
    delete_entries,
    delete_entries_of_spans,
    insert_entries,
)
from spanledger.store.index import Pin
from spanledger.store.ranges import Range
from spanledger.store.rates import save_rates
from spanledger.store.spool import Spool, encode_rows, write_part
from spanledger.store.store import Store

Group = dict[str, list[Piece]]  # traces that must be counted together

_SPANS_IN_CACHE = 700
_TASK_BYTES = 1 << 20  # of encoded spans: some 4,000, which take 20 ms to count


class BatchSettlement(Struct):
    """The entries that some batches produce, counted and priced but not yet posted."""

    last_batch: int
    # Calls and other entries are inserted apart, so that each kind's empty columns compress to nothing.
    calls: Spool
    others: Spool
    restated: set[str]  # the traces whose stored entries these replace
    restated_periods_us: list[Range]
    replaced: list[list[Entry]] = []  # for each long trace, the only entries that these replace
    cards: dict[str, bytes] = {}  # as JSON
    sealed: dict[str, set[int]] = {}  # by trace, the expired spans, whose entries must be kept

    def close(self) -> None:
        self.calls.delete()
        self.others.delete()

    def add(self, counted: "_Counted") -> None:
        self.calls.note_rows(counted.rows[0])
        self.others.note_rows(counted.rows[1])
        self.cards |= {
            card_id: json.encode(card) for card_id, card in counted.cards.items() if card_id not in self.cards
        }
        self.sealed |= counted.sealed


class _Task(Struct):
    """A share of a settlement's counting, with all that a worker process needs for it."""

    groups: list[Group]
    rates: StoredRates
    frontier: set[str]
    hot: set[int]
    subscriptions: Collection[str]
    files: tuple[Path, Path]  # for the calls and for the other entries
    appends: bool


class _Counted(Struct):
    rows: list[int]  # in each of the two files
    cards: dict[str, RateCard] = {}
    sealed: dict[str, set[int]] = {}
    pins: set[Pin] = set()  # of hot keys


def count_batches(
    store: Store,
    book: PriceBook,
    batches: Sequence[tuple[int, bytes]],
    long_traces: LongTraces | None = None,
    workers: Workers | None = None,
) -> BatchSettlement:
    """Count each trace that the batches change, together with the stored traces that may hold its twins."""
    with store.database.transaction() as transaction:
        changes = Changes(store, transaction, batches, long_traces)
    stored_traces = changes.stored_traces
    while True:
        periods_us = stored_traces.periods_us()
        with ExitStack() as on_failure:
            calls, others = (on_failure.enter_context(store.database.spool()) for _ in range(2))
            restated = stored_traces.pieces.keys() - stored_traces.frontier
            settlement = BatchSettlement(batches[-1][0], calls, others, restated, periods_us)
            with store.database.transaction() as transaction:
                rates = StoredRates.read(transaction, restated, periods_us)
                _book_additions(transaction, changes, book, settlement, store.subscriptions)
            helpers = workers if workers and workers.have_room else None
            tasks, pins = _tasks(changes, rates, settlement, store.subscriptions, apart=bool(helpers)), set[Pin]()
            for counted in helpers.map(_count, book, tasks) if helpers else (_count(book, task) for task in tasks):
                settlement.add(counted)
                pins |= counted.pins
            if pins:
                with store.database.transaction() as transaction:
                    if changes.load_changed_hot_keys(transaction, pins):
                        continue
                    index.add_pins(transaction, pins, settlement.last_batch)
            on_failure.pop_all()
        return settlement


def _tasks(
    changes: Changes, rates: StoredRates, settlement: BatchSettlement, subscriptions: Collection[str], *, apart: bool
) -> list[_Task]:
    """Tasks that are done `apart` each get their own files. Otherwise they share two, which load a sixth faster."""
    stored_traces = changes.stored_traces
    links = changes.links + stored_traces.links
    hot, tasks = hot_keys(links), list[_Task]()
    for groups in _shares(stored_traces.pieces | changes.pieces, links):
        traces = {trace_id for group in groups for trace_id in group} if stored_traces.pieces else set()
        appends = bool(tasks) and not apart
        files = tasks[0].files if appends else (settlement.calls.new_part(), settlement.others.new_part())
        tasks.append(
            _Task(groups, rates.of(traces), stored_traces.frontier & traces, hot, subscriptions, files, appends)
        )
    return tasks


def _shares(pieces: Group, links: list[Link]) -> Iterator[list[Group]]:
    """Split the traces into shares of about one size. Linked traces are always in the same group."""
    linked = group_linked_traces(links)
    groups: list[Group] = []
    size = 0
    for first in list(pieces):
        if first in pieces:
            groups.append(group := {})
            for trace_id in linked.of(first):
                group[trace_id] = own = pieces.pop(trace_id)
                size += sum(map(len, own))
        if size >= _TASK_BYTES or (groups and not pieces):
            yield groups
            groups, size = [], 0


def _count(book: PriceBook, task: _Task) -> _Counted:
    """Write the priced entries of some traces to the task's files."""
    written, rates, frontier = _Written(task.subscriptions), task.rates, task.frontier
    result = written.result
    for traces in _decoded(task.groups):
        counting = count_traces(traces.values())
        entries = [e for e in counting.entries if e.trace_id not in frontier] if frontier else counting.entries
        result.cards |= (
            rates.price(entries, counting, book) if rates.covers_any(traces) else price_entries(entries, book)
        )
        result.sealed |= counting.sealed
        written.add(entries)
        if task.hot:
            result.pins.update(pins_of(counting, task.hot))
    return written.save(task.files, appends=task.appends)


def _decoded(groups: list[Group]) -> Iterator[dict[str, Trace]]:
    """Yield decoded traces, a few groups at a time."""
    traces: dict[str, Trace] = {}
    spans = 0
    for group in groups:
        for trace_id, pieces in group.items():
            traces[trace_id] = trace = decode_trace(pieces)
            spans += len(trace)
        if spans >= _SPANS_IN_CACHE or group is groups[-1]:
            yield traces
            traces, spans = {}, 0


class _Written:
    """This gathers priced entries as lines of JSON, the calls apart from the others."""

    def __init__(self, subscriptions: Collection[str]) -> None:
        self.result, self._subscriptions = _Counted([0, 0]), subscriptions
        self._lines: tuple[list[bytes], list[bytes]] = [], []

    def add(self, entries: list[Entry]) -> None:
        for entry in entries if self._subscriptions else ():
            if entry.coding_tool in self._subscriptions and not entry.billing_stated:
                entry.billing = "subscription"
        first_other = bisect(entries, False, key=lambda entry: entry.kind not in CALL_KINDS)
        for number, rows in enumerate((entries[:first_other], entries[first_other:])):
            self._lines[number].append(encode_rows(rows))
            self.result.rows[number] += len(rows)

    def save(self, files: tuple[Path, Path], *, appends: bool = False) -> _Counted:
        for path, lines in zip(files, self._lines, strict=True):
            write_part(path, lines, appends=appends)
        return self.result


def _book_additions(
    transaction: Transaction,
    changes: Changes,
    book: PriceBook,
    settlement: BatchSettlement,
    subscriptions: Collection[str],
) -> None:
    if not changes.additions:
        return
    written, differences = _Written(subscriptions), [each.difference for each in changes.additions.values()]
    settlement.replaced = [each.removed for each in differences if each.removed]
    removed = [entry for entries in settlement.replaced for entry in entries]
    rates = StoredRates.read(transaction, {entry.trace_id for entry in removed}, [_times_of(removed)])
    for _, added, counting in differences:
        entries = list(map(copy, added))  # the settlement may be counted again
        written.result.cards |= rates.price(entries, counting, book)
        written.add(entries)
    settlement.add(written.save((settlement.calls.new_part(), settlement.others.new_part())))


def _times_of(entries: Sequence[Entry]) -> Range:
    times = [entry.time_us for entry in entries] or [0]
    return min(times), max(times) + 1


def post(store: Store, settlement: BatchSettlement) -> None:
    """Replace the traces' entries and move the watermark, in one transaction."""
    with closing(settlement), store.database.transaction() as transaction:
        write_settlement(transaction, settlement)


def write_settlement(transaction: Transaction, settlement: BatchSettlement) -> None:
    sealed = settlement.sealed
    for times_us in settlement.restated_periods_us:
        if whole := settlement.restated - sealed.keys():
            delete_entries(transaction, whole, times_us, except_spans=())
        for trace_id in settlement.restated & sealed.keys():
            delete_entries(transaction, [trace_id], times_us, except_spans=sealed[trace_id])
    for entries in settlement.replaced:
        delete_entries_of_spans(transaction, entries[0].trace_id, _times_of(entries), {e.span_id for e in entries})
    for spool in settlement.calls, settlement.others:
        insert_entries(transaction, spool, settlement.last_batch)
    save_rates(transaction, settlement.cards)
    transaction.mark_settled(settlement.last_batch)
