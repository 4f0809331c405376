"""Settling: the journal's next batches become entries, in one transaction."""

from collections.abc import Sequence

from msgspec import json

from spanledger.ledger.counting import add_span, count_traces
from spanledger.ledger.links import links_of
from spanledger.ledger.neighbourhood import Traces, load_neighbours, load_traces, spans_of, start_times_us
from spanledger.ledger.pricing import price_entries
from spanledger.model.span import Span
from spanledger.prices import PriceBook
from spanledger.store import index
from spanledger.store.batches import unpack
from spanledger.store.entries import delete_entries, insert_entries, save_rates
from spanledger.store.store import Store


def settle(store: Store, book: PriceBook, batches: Sequence[tuple[int, bytes]]) -> None:
    """Count again every trace that the batches change, and those that may hold its twins. Repeats change nothing."""
    arrived = [(batch, unpack(body)) for batch, body in batches]
    with store.database.transaction() as transaction:
        stored = load_traces(store, transaction, {trace_id for _, traces in arrived for trace_id in traces})
        changed: Traces = {}
        new: list[Span] = []
        places = []
        for batch, traces in arrived:
            for trace_id, spans in traces.items():
                trace = changed.get(trace_id) or dict(stored.get(trace_id, ()))
                if added := [span for span in spans if add_span(trace, span)]:
                    new += added
                    changed[trace_id] = trace
                    places.append((trace_id, batch))

        revised = {trace_id: trace for trace_id, trace in stored.items() if trace_id in changed}
        linked = index.linked_traces(transaction, links_of(new), then_add=True)
        neighbours, outermost = load_neighbours(store, transaction, changed, linked, spans_of(revised))
        counting = count_traces((changed | neighbours).values())
        entries = [e for e in counting.entries if e.trace_id not in outermost] if outermost else counting.entries
        cards = price_entries(entries, book)

        if earlier := revised | neighbours:
            times = start_times_us(spans_of(earlier))
            delete_entries(transaction, earlier.keys() - outermost, times, except_spans=counting.settled)
        insert_entries(transaction, entries)
        save_rates(transaction, {card_id: json.encode(card) for card_id, card in cards.items()})
        index.add_places(transaction, places)
        index.mark_settled(transaction, batches[-1][0])
