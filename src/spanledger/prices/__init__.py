"""From a call's usage to its cost: `book.card(provider, model, time_ns, tier).cost(usage)`. No store, no network."""

from spanledger.prices.book import PriceBook
from spanledger.prices.card import Cost, Line, RateCard
from spanledger.prices.catalogue import Edition
from spanledger.prices.rates import LongContext, Rates
from spanledger.prices.snippets import lines_to_add, model_entry

__all__ = [
    "Cost",
    "Edition",
    "Line",
    "LongContext",
    "PriceBook",
    "RateCard",
    "Rates",
    "lines_to_add",
    "model_entry",
]
