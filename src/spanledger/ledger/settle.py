"""Settling: the journal's next batches become entries.

It has two steps, so that DuckDB can post one settlement while Python counts the next. Only posting moves the mark of
what is settled. After a crash between the two, the same batches are counted again.
"""

from collections.abc import Sequence

from msgspec import Struct, json

from spanledger.ledger.counting import add_span, count_traces
from spanledger.ledger.links import links_of
from spanledger.ledger.neighbourhood import Traces, load_neighbours, load_traces, spans_of, start_times_us
from spanledger.ledger.pricing import price_entries
from spanledger.model.entry import Entry
from spanledger.model.span import Span
from spanledger.prices import PriceBook, RateCard
from spanledger.store import index
from spanledger.store.batches import unpack
from spanledger.store.entries import delete_entries, insert_entries, save_rates
from spanledger.store.store import Store


class Settlement(Struct):
    last_batch: int
    entries: list[Entry]
    cards: dict[str, RateCard]
    restated: set[str]  # the traces whose earlier entries these replace
    restated_times_us: tuple[int, int]
    sealed: dict[str, set[int]]  # the spans whose entries stay all the same


def count_batches(store: Store, book: PriceBook, batches: Sequence[tuple[int, bytes]]) -> Settlement:
    """Count again every trace that the batches change, and those that may hold its twins. Repeats change nothing."""
    arrived = [(batch, unpack(body)) for batch, body in batches]
    counted = batches[0][0] - 1
    with store.database.transaction() as transaction:
        stored = load_traces(store, transaction, {id for _, traces in arrived for id in traces}, counted)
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
        neighbours, outermost = load_neighbours(store, transaction, changed, linked, spans_of(revised), counted)
        index.add_places(transaction, places)

    counting = count_traces((changed | neighbours).values())
    entries = [e for e in counting.entries if e.trace_id not in outermost] if outermost else counting.entries
    earlier = revised | neighbours
    times = start_times_us(spans_of(earlier)) if earlier else (0, 0)
    cards = price_entries(entries, book)
    return Settlement(batches[-1][0], entries, cards, earlier.keys() - outermost, times, counting.sealed)


def post(store: Store, settlement: Settlement) -> None:
    with store.database.transaction() as transaction:
        times, sealed = settlement.restated_times_us, settlement.sealed
        if whole := settlement.restated - sealed.keys():
            delete_entries(transaction, whole, times, except_spans=())
        for trace_id in settlement.restated & sealed.keys():
            delete_entries(transaction, [trace_id], times, except_spans=sealed[trace_id])
        insert_entries(transaction, settlement.entries)
        save_rates(transaction, {card_id: json.encode(card) for card_id, card in settlement.cards.items()})
        transaction.mark_settled(settlement.last_batch)
