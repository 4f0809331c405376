"""Loads the stored traces that must be counted together with some others, because their calls may be twins."""

from collections.abc import Collection, Iterable

from spanledger.counting.links import links_of
from spanledger.counting.span_ids import as_trace, with_unique_ids
from spanledger.counting.tree import Trace
from spanledger.model.span import Link, Span
from spanledger.store import index
from spanledger.store.batches import Piece, spans_in
from spanledger.store.database import Transaction
from spanledger.store.query import DAY_US
from spanledger.store.ranges import Range, clustered
from spanledger.store.store import Store

TracesById = dict[str, dict[int, Span]]

# A call's twin is one link away, and the twins of that trace's other calls are two. Longer chains come from overlapping
# calls that look alike, and on a busy service they never end.
_MOST_STEPS = 4


class Neighbourhood:
    """Stored traces, still encoded, with their links and the times at which their spans start."""

    def __init__(self) -> None:
        self.pieces: dict[str, list[Piece]] = {}
        self.links: list[Link] = []
        # The traces at which the search stopped early. Their own neighbours are not loaded, so they help to count the
        # others, but their entries must not be replaced.
        self.frontier: set[str] = set()
        self._starts_us: list[Range] = []

    def periods_us(self) -> list[Range]:
        """Return the periods that hold these traces' entries. An entry may have the time of a twin in another trace."""
        return clustered(self._starts_us, DAY_US)

    def add(self, trace_id: str, pieces: list[Piece], trace: Trace) -> None:
        self.pieces[trace_id] = pieces
        self.links += links_of(trace)
        self._starts_us.append(start_times_us(trace.values()))

    def load_linked(
        self,
        store: Store,
        transaction: Transaction,
        linked: set[str],
        known: Collection[str] = (),
        last_batch: int | None = None,
    ) -> None:
        """Load the `linked` traces and follow all links for a few steps. Skip the `known` traces."""
        followed, self.frontier = 0, set()
        for _ in range(_MOST_STEPS):
            linked |= index.linked_traces(transaction, self.links[followed:], last_batch, are_new=False)
            followed = len(self.links)
            wanted = {id for id in linked if id not in known and id not in self.pieces}
            if not (ring := store.settled_pieces(transaction, wanted, last_batch)):
                return
            for trace_id, pieces in ring.items():
                self.add(trace_id, pieces, decode_trace(pieces))
            linked = set()
        self.frontier = set(ring)


def decode_trace(pieces: Iterable[Piece]) -> dict[int, Span]:
    spans: list[Span] = []
    for piece in pieces:
        spans += spans_in(piece)
    return as_trace(spans)


def load_traces(store: Store, transaction: Transaction, trace_ids: Collection[str]) -> tuple[TracesById, TracesById]:
    """Return the settled traces with these ids, and separately their neighbours."""
    around, own = Neighbourhood(), {}
    for trace_id, pieces in store.settled_pieces(transaction, trace_ids).items():
        trace = decode_trace(pieces)
        around.add(trace_id, pieces, trace)
        own[trace_id] = dict(with_unique_ids(trace))
    around.load_linked(store, transaction, set())
    return own, {
        id: dict(with_unique_ids(decode_trace(pieces))) for id, pieces in around.pieces.items() if id not in own
    }


def spans_of(traces: TracesById) -> list[Span]:
    return [span for trace in traces.values() for span in trace.values()]


def start_times_us(spans: Iterable[Span]) -> Range:
    starts = [span.start_ns for span in spans]
    return min(starts) // 1000, max(starts) // 1000 + 1
