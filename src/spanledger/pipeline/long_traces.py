"""Counts only what the new spans of a long trace change, by the windows of `counting.windows`.

A trace gets its outline when it is counted whole, and loses it when anything is unusual. So this only ever saves work.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from spanledger.counting.detached import standings_in
from spanledger.counting.links import links_of, links_of_spans
from spanledger.counting.span_ids import add_span, as_trace, repeats_ids
from spanledger.counting.tree import Trace
from spanledger.model.span import Link, Span
from spanledger.pipeline.hot_keys import hot_keys
from spanledger.store import index
from spanledger.store.batches import DamagedBatchError, Piece, outline, spans_in
from spanledger.store.database import Transaction
from spanledger.store.index import TraceInBatch
from spanledger.store.store import Store

if TYPE_CHECKING:  # it imports NumPy, which most processes never need
    from spanledger.counting.windows import Difference, TraceOutline

Arrivals = Sequence[tuple[int, Piece]]  # a trace's pieces in some batches

LONG_SPANS = 1000  # a shorter trace is counted whole in a few milliseconds
_MOST_SPANS = 1_000_000  # in all outlines, at 52 bytes each


class Addition(NamedTuple):
    """What some batches add to a long trace."""

    difference: "Difference"
    window_links: list[Link]  # if any matches another trace, the trace must be counted whole after all
    new_links: list[Link]
    places: list[TraceInBatch]


class _Known(NamedTuple):
    outline: "TraceOutline"
    batches: set[int]


class LongTraces:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: dict[str, _Known] = {}  # the least recently used comes first
        self._wanted: set[str] = set()

    def clear(self) -> None:
        self._known, self._wanted = {}, set()

    def additions(
        self, transaction: Transaction, arrived: Mapping[str, Arrivals], last_counted: int
    ) -> dict[str, Addition]:
        """Return what arrived for each trace that need not be counted whole."""
        if not (traces := self._known.keys() & arrived.keys()):
            return {}
        places, found = index.count_places(transaction, traces, last_counted), {}
        for trace_id in traces:
            known = self._known.pop(trace_id)
            if places.get(trace_id) == len(known.batches):  # or else another process has settled some of it
                with suppress(DamagedBatchError):
                    if addition := self._add(trace_id, known, arrived[trace_id]):
                        found[trace_id] = addition
        return found

    def _add(self, trace_id: str, known: _Known, arrivals: Arrivals) -> Addition | None:
        from spanledger.counting.windows import difference, has_windows

        arriving = [(batch, span) for batch, piece in arrivals for span in spans_in(piece)]
        ids = {span.span_id for _, span in arriving}
        repeated = self._load(trace_id, known.outline.batches_with(ids), ids)
        trace = dict(repeated)
        added = [(batch, span) for batch, span in arriving if add_span(trace, span)]
        new = {span.span_id: span for _, span in added}
        is_revised = len(new) < len(added) or not new.keys().isdisjoint(repeated)
        if is_revised or not has_windows(trace.values(), known.outline.source):
            return None
        known.outline.extend(added)
        known.batches.update(batch for batch, _ in added)
        self._known[trace_id] = known
        if (window := known.outline.window(len(new))) is None:
            return None
        earlier = self._load(trace_id, window.batches, window.spans)
        if len(earlier) != len(window.spans) or not has_windows(earlier.values(), known.outline.source):
            del self._known[trace_id]  # it has expired, or lost a batch
            return None
        new_links = links_of(earlier | new, earlier)
        around = (span for span in earlier.values() if span.span_id in window.outer)
        links = links_of_spans(around, standings_in(earlier)) + new_links
        if hot_keys(links) or (change := difference(earlier, new, window.inner)) is None:
            return None
        return Addition(change, links, new_links, [TraceInBatch(trace_id, n) for n in {batch for batch, _ in added}])

    def note_counted_whole(self, trace_id: str, trace: Trace) -> None:
        if len(trace) >= LONG_SPANS and trace_id not in self._known and not repeats_ids(trace):
            from spanledger.counting.windows import has_windows

            if has_windows(trace.values(), next(iter(trace.values())).origin.source):
                self._wanted.add(trace_id)

    def make_outlines(self, transaction: Transaction, last_batch: int) -> None:
        """Outline the long traces that have just been counted whole. The index must have all their batches."""
        if not self._wanted:
            return
        from spanledger.counting.windows import TraceOutline

        wanted, self._wanted = self._wanted, set()
        places = index.places_of(transaction, wanted, last_batch)
        for trace_id in wanted:
            batches = {batch for batch, traces in places.items() if trace_id in traces}
            trace: dict[int, Span] = {}
            spans = {span.span_id: (n, span) for n, span in self._spans(trace_id, batches) if add_span(trace, span)}
            if spans:
                self._known[trace_id] = _Known(TraceOutline(next(iter(trace.values())).origin.source), batches)
                self._known[trace_id].outline.extend(list(spans.values()))
        total = sum(len(known.outline) for known in self._known.values())
        while total > _MOST_SPANS and len(self._known) > 1:
            total -= len(self._known.pop(next(iter(self._known))).outline)

    def _load(self, trace_id: str, batches: Collection[int], ids: Collection[int]) -> dict[int, Span]:
        return as_trace([span for _, span in self._spans(trace_id, batches) if span.span_id in ids])

    def _spans(self, trace_id: str, batches: Collection[int]) -> Iterator[tuple[int, Span]]:
        for batch, body in self._store.journal.bodies(sorted(batches)):
            if (piece := outline(body).get(trace_id)) is not None:
                yield from ((batch, span) for span in spans_in(piece))
