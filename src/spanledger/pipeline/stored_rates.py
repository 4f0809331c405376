"""A call that is counted again keeps the rate that it was booked at. Only `prices reprice` changes old rates."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from msgspec import json

from spanledger.counting.count import Counting
from spanledger.counting.pricing import price_entries
from spanledger.model.entry import CALL_KINDS, Entry
from spanledger.prices import PriceBook, RateCard
from spanledger.store.database import Transaction
from spanledger.store.query import RATE_SLOT_US
from spanledger.store.ranges import Range
from spanledger.store.rates import BookedRate, booked_in_traces, read_rates

_SpanKey = tuple[str, int]  # a trace id and a span id


class OneCard(PriceBook):
    """A price book that always gives one card, or None for a call that was booked without a price."""

    def __init__(self, card: RateCard | None) -> None:
        self._card = card

    def card(self, *_: object, **__: object) -> RateCard | None:
        return self._card

    tool_card = card


class StoredRates:
    def __init__(self, booked: dict[str, dict[int, BookedRate]], cards: dict[str | None, RateCard]) -> None:
        self._booked, self._cards = booked, cards

    @classmethod
    def read(cls, transaction: Transaction, traces: Collection[str], periods_us: list[Range]) -> "StoredRates":
        booked = booked_in_traces(transaction, traces, periods_us)
        ids = {rate.rate_id for rates in booked.values() for rate in rates.values() if rate.rate_id}
        stored = read_rates(transaction, ids) if ids else {}
        return cls(booked, {id: json.decode(card, type=RateCard) for id, card in stored.items()})

    def of(self, trace_ids: Iterable[str]) -> "StoredRates":
        return StoredRates({id: self._booked[id] for id in trace_ids if id in self._booked}, self._cards)

    def _of_span(self, key: _SpanKey) -> BookedRate | None:
        return rates.get(key[1]) if (rates := self._booked.get(key[0])) else None

    def covers_any(self, trace_ids: Iterable[str]) -> bool:
        return not self._booked.keys().isdisjoint(trace_ids)

    def price(self, entries: list[Entry], counting: Counting, book: PriceBook) -> dict[str, RateCard]:
        """Price known calls at their stored rate and new ones by `book`. Return the cards that may need saving."""
        moved = self._of_twins(counting)
        new: list[Entry] = []
        by_rate: dict[str | None, list[Entry]] = defaultdict(list)
        for entry in entries:
            key = entry.trace_id, entry.span_id
            booked = self._of_span(key) or moved.get(key)
            if booked is not None and _has_same_rate(entry, booked, book):
                by_rate[booked.rate_id].append(entry)
            else:
                new.append(entry)
        for rate_id, kept in by_rate.items():
            price_entries(kept, OneCard(self._cards.get(rate_id)))
        return price_entries(new, book)

    def _of_twins(self, counting: Counting) -> dict[_SpanKey, BookedRate]:
        """Map each twin to its call's stored rate, because the entry may move to a twin that arrives late."""
        found: dict[_SpanKey, BookedRate] = {}
        for node, twins in counting.twins.sets.items():
            if node is twins[0] and any(twin.span.trace_id in self._booked for twin in twins):
                keys = sorted((twin.span.trace_id, twin.span.span_id) for twin in twins)
                if booked := next(filter(None, map(self._of_span, keys)), None):
                    found.update(dict.fromkeys(keys, booked))
        return found


def _has_same_rate(entry: Entry, booked: BookedRate, book: PriceBook) -> bool:
    """Return False if a late span shows that another rate applies, by its model, seller, tier, region or time."""
    if entry.kind == "tool":
        return entry.tool == booked.tool
    if entry.kind not in CALL_KINDS or entry.kind == "gateway_hit":  # a hit costs nothing, so it stores no rate
        return False
    if (entry.tier, entry.region, entry.router) != (booked.tier, booked.region, booked.router):
        return False
    has_same_model = entry.model == booked.model and entry.provider in (None, booked.provider)
    if has_same_model and 0 <= entry.time_us - booked.slot_us < RATE_SLOT_US:
        return True
    now = book.card(
        booked.provider if has_same_model else entry.provider, entry.model, entry.time_us * 1000, entry.tier
    )
    before = book.card(booked.provider, booked.model, booked.slot_us * 1000, booked.tier)
    return now == before and (has_same_model or now is not None)
