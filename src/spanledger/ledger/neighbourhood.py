"""The stored traces that have to be counted together with some others, because their calls may be twins."""

from collections.abc import Collection, Iterable

from spanledger.ledger.counting import add_span
from spanledger.ledger.links import links_of
from spanledger.model.span import Span
from spanledger.store import index
from spanledger.store.database import Transaction
from spanledger.store.store import Store

Traces = dict[str, dict[int, Span]]

# A call's twin is one step away, and the twins of that trace's other calls two. Longer chains are overlapping calls
# that look alike, which on a busy service have no end.
_MOST_STEPS = 4


def load_traces(
    store: Store, transaction: Transaction, trace_ids: Collection[str], last_batch: int | None = None
) -> Traces:
    traces: Traces = {}
    for trace_id, spans in store.settled_spans(transaction, trace_ids, last_batch):
        trace = traces.setdefault(trace_id, {})
        for span in spans:
            add_span(trace, span)
    return traces


def load_neighbours(
    store: Store,
    transaction: Transaction,
    known: Collection[str],
    linked: set[str],
    stored: Iterable[Span],
    last_batch: int | None = None,
) -> tuple[Traces, set[str]]:
    """Follow the links of `stored` spans, and go on from the `linked` traces, to all that are not `known`.

    Returns the traces found, and the ids of the outermost ones if the chain goes on: their own neighbours are missing,
    so they help to count the others but must not be restated themselves.
    """
    found: Traces = {}
    for _ in range(_MOST_STEPS):
        linked |= index.linked_traces(transaction, links_of(stored))
        ring = load_traces(store, transaction, {id for id in linked if id not in known and id not in found}, last_batch)
        if not ring:
            return found, set()
        found |= ring
        linked, stored = set(), spans_of(ring)
    return found, set(ring)


def spans_of(traces: Traces) -> list[Span]:
    return [span for trace in traces.values() for span in trace.values()]


def start_times_us(spans: Iterable[Span]) -> tuple[int, int]:
    starts = [span.start_ns for span in spans]
    return min(starts) // 1000, max(starts) // 1000
