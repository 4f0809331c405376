"""Entries get their cost here, when they are settled and when history is restated."""

from collections.abc import Iterable

from spanledger.model.entry import Entry
from spanledger.model.hosted import WEB_SEARCH
from spanledger.model.usage import Usage
from spanledger.prices import PriceBook, RateCard


def price_entries(entries: Iterable[Entry], book: PriceBook) -> dict[str, RateCard]:
    """Fill in each entry's cost. Returns the rate cards that were used, by id."""
    cards = {}
    for entry in entries:
        card = None
        if entry.usage is not None or entry.stated_usd is not None:
            card = _price_call(entry, book)
        elif entry.tool is not None and (card := book.tool_card(entry.tool, entry.time_us * 1000)):
            entry.cost_usd = card.use_cost()
        elif entry.tool == WEB_SEARCH and entry.model is not None:
            card = _price_search(entry, book)
        if card is not None:
            entry.rate_id = card.id
            cards[card.id] = card
    return cards


def _price_search(entry: Entry, book: PriceBook) -> RateCard | None:
    """A hosted agent's search, where the user has no price for it, costs what its model's rates say."""
    card = book.card(entry.provider, entry.model, entry.time_us * 1000, entry.tier)
    if card is None or card.rates.per_web_search is None:
        return None
    with_search, without = card.cost(Usage(0, 0, web_searches=1)), card.cost(Usage(0, 0))
    if with_search is None or without is None:
        return None
    entry.cost_usd = with_search.usd - without.usd
    return card


def _price_call(entry: Entry, book: PriceBook) -> RateCard | None:
    card = book.card(entry.provider, entry.model, entry.time_us * 1000, entry.tier)
    cost = None if card is None or entry.usage is None else card.cost(entry.usage, summed=entry.summed)
    if entry.kind == "gateway_hit":
        if entry.saved_usd is None and cost is not None:
            entry.saved_usd = cost.usd
        entry.usage = entry.stated_usd = None  # they are the first call's, and nobody bills them again
        return None
    if card is None or cost is None:
        entry.cost_usd = entry.stated_usd
        return None
    entry.cost_usd, entry.cache_saved_usd, entry.lower_bound = cost.usd, cost.cache_saved_usd, cost.lower_bound
    if entry.provider is None:
        entry.provider = card.provider
    return card
