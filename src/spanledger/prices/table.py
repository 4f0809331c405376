"""The user's price table, as plain values."""

from datetime import date
from decimal import Decimal

from msgspec import Struct

from spanledger.prices.rates import Tariff


class Entry(Struct, frozen=True, kw_only=True):
    place: str  # for messages
    name: str  # of a model, alias or tool, in lower case; empty in a discount on all models
    provider: str | None = None
    since: date | None = None


class ModelEntry(Entry, frozen=True, kw_only=True):
    tier: str | None
    tariff: Tariff


class Alias(Entry, frozen=True, kw_only=True):
    model: str


class Discount(Entry, frozen=True, kw_only=True):
    percent: Decimal
    until: date | None  # its last day


class ToolPrice(Entry, frozen=True, kw_only=True):
    per_use: Decimal


class Table(Struct, frozen=True):
    models: tuple[ModelEntry, ...] = ()
    aliases: tuple[Alias, ...] = ()
    discounts: tuple[Discount, ...] = ()
    tools: tuple[ToolPrice, ...] = ()
