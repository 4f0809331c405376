"""The first half of settling: finds which traces some batches change, and which stored traces that involves."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from spanledger.counting.links import links_of
from spanledger.counting.span_ids import add_span, as_trace
from spanledger.model.span import Link
from spanledger.pipeline.long_traces import Addition, Arrivals, LongTraces
from spanledger.pipeline.neighbourhood import Neighbourhood, decode_trace
from spanledger.store import index
from spanledger.store.batches import Piece, outline, spans_in
from spanledger.store.database import Transaction
from spanledger.store.index import Pin, TraceInBatch, Verdict
from spanledger.store.store import Store


class Changes:
    """What some batches add to the stored traces. A span that is already stored adds nothing.

    Finding this also adds the batches to the index, so the index runs ahead of the watermark. A look-up stops at the
    watermark, or here at the batch before these, which may be counted and not yet posted.
    """

    def __init__(
        self,
        store: Store,
        transaction: Transaction,
        batches: Sequence[tuple[int, bytes]],
        long_traces: LongTraces | None,
    ) -> None:
        self._store, self._long_traces = store, long_traces
        self._last_counted, last = batches[0][0] - 1, batches[-1][0]
        self.stored_traces = Neighbourhood()
        self.pieces: dict[str, list[Piece]] = {}  # every piece, old and new, of each trace that is counted whole
        self.links: list[Link] = []  # of their new spans

        arrived: dict[str, list[tuple[int, Piece]]] = defaultdict(list)
        for batch, body in batches:
            for trace_id, piece in outline(body).items():
                arrived[trace_id].append((batch, piece))
        self.additions: dict[str, Addition] = {}  # to the long traces that are not counted whole
        if long_traces:
            self.additions = long_traces.additions(transaction, arrived, self._last_counted)
        self._of_long_traces = {trace_id: arrived.pop(trace_id) for trace_id in self.additions}
        additions = list(self.additions.values())

        index.add_links(transaction, [link for each in additions for link in each.new_links], last)
        places = self._take_whole(transaction, arrived, add_links_to=last)
        index.add_places(transaction, places + [place for each in additions for place in each.places])
        links = [link for each in additions for link in each.window_links]
        self._take_linked_long_traces(transaction, index.linked_to_others(transaction, links))
        if long_traces:
            long_traces.make_outlines(transaction, last)

    def load_changed_hot_keys(self, transaction: Transaction, pins: Collection[Pin]) -> bool:
        """Load every trace of a hot key when this count changes what its id stands for.

        Return whether that added traces, in which case the settlement must be counted again.
        """
        stored = self.stored_traces
        before = index.verdicts_of(transaction, {pin.response_key for pin in pins}, self._last_counted)
        changed = {pin.response_key for pin in pins if pin.verdict != before.get(pin.response_key, Verdict.ONE_CALL)}
        if not changed:
            return False
        links = [link for link in self.links + stored.links if link.response_key in changed]
        traces = index.traces_with_response(transaction, links) - self.pieces.keys()
        if traces <= stored.pieces.keys() - stored.frontier:
            return False
        loaded = len(stored.pieces), len(stored.frontier)
        stored.load_linked(self._store, transaction, traces, self.pieces, self._last_counted)
        self._take_linked_long_traces(transaction)
        return loaded != (len(stored.pieces), len(stored.frontier))

    def _take_linked_long_traces(self, transaction: Transaction, linked: Collection[str] = ()) -> None:
        """A long trace that may have a twin in another trace is counted whole after all."""
        while traces := [id for id in self.additions if id in linked or id in self.stored_traces.pieces]:
            for trace_id in traces:
                del self.additions[trace_id]
            self._take_whole(transaction, {trace_id: self._of_long_traces[trace_id] for trace_id in traces})

    def _take_whole(
        self, transaction: Transaction, arrived: Mapping[str, Arrivals], add_links_to: int | None = None
    ) -> list[TraceInBatch]:
        """Load these traces and those that are linked to them. Return their new rows of `trace_batches`."""
        stored, places, known = (
            self._store.settled_pieces(transaction, arrived, self._last_counted),
            [],
            len(self.links),
        )
        for trace_id, arrivals in arrived.items():
            old = stored.get(trace_id, [])
            if not old and len(arrivals) == 1:  # the usual case: a new trace in one piece, which repeats nothing
                [(batch, piece)] = arrivals
                self.pieces[trace_id] = [piece]
                self.links += links_of(as_trace(spans_in(piece)))
                places.append(TraceInBatch(trace_id, batch))
            else:
                places += self._add_pieces(trace_id, old, arrivals)
        linked = index.linked_traces(transaction, self.links[known:], self._last_counted, add_to=add_links_to)
        self.stored_traces.load_linked(self._store, transaction, linked, self.pieces, self._last_counted)
        return places

    def _add_pieces(self, trace_id: str, old: list[Piece], arrivals: Arrivals) -> list[TraceInBatch]:
        trace = decode_trace(old)
        earlier, new, places = dict(trace), [], []
        for batch, piece in arrivals:
            if [span for span in spans_in(piece) if add_span(trace, span)]:
                new.append(piece)
                places.append(TraceInBatch(trace_id, batch))
        if new:
            self.pieces[trace_id] = old + new
            self.links += links_of(trace, earlier)
            if old:
                self.stored_traces.add(trace_id, old, earlier)
            if self._long_traces:
                self._long_traces.note_counted_whole(trace_id, trace)
        return places
