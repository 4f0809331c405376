"""Queries about pricing: the stored rate cards, the entries that each one priced, and the history of repricings."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache
from typing import NamedTuple

from msgspec.structs import replace

from spanledger.model.entry import Entry
from spanledger.model.selection import Selection
from spanledger.protocol.context import Context
from spanledger.store.database import Transaction
from spanledger.store.entries import IN_PERIOD, TRACE_HEX, TRACE_LIST, read_entries
from spanledger.store.query import RATE_SLOT_US, where
from spanledger.store.ranges import Range
from spanledger.usage.counts import Usage

_PRICED_BY = "provider, model, tier, region, router, tool, rate_id"
_TEXT_COUNTS = (
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "cache_write_1h_tokens",
    "reasoning_tokens",
)
_PRICEABLE = "kind IN ('call', 'failed', 'tool')"


def save_rates(transaction: Transaction, cards: Mapping[str, bytes]) -> None:
    """Store rate cards as JSON, by id. A card that is already stored is never replaced."""
    if cards:
        rows = [{"id": card_id, "card": card.decode()} for card_id, card in cards.items()]
        with transaction.rows(rows, {"id": "VARCHAR", "card": "VARCHAR"}) as table:
            transaction.run(f"INSERT INTO rates SELECT * FROM {table} WHERE id NOT IN (SELECT id FROM rates)")


def read_rates(transaction: Transaction, ids: Iterable[str]) -> dict[str, str]:
    return dict(transaction.run("SELECT id, card FROM rates WHERE list_contains(?, id)", [list(ids)]))


def rates_in_use(transaction: Transaction) -> list[str]:
    return [card for (card,) in transaction.run("SELECT card FROM rates WHERE id IN (SELECT rate_id FROM entries)")]


class BookedRate(NamedTuple):
    provider: str | None
    model: str | None
    tier: str | None
    region: str | None
    router: str | None
    tool: str | None
    rate_id: str | None  # None where there was no rate
    slot_us: int  # the start of its quarter hour, within which no rate changes


def booked_in_traces(
    transaction: Transaction, traces: Collection[str], periods_us: list[Range]
) -> dict[str, dict[int, BookedRate]]:
    """Return the rates at which the calls and tool uses of these traces were priced, by trace and span.

    It leaves out a call that has no usage, or whose cost is a charge or an estimate that its span states.
    """
    if not traces:
        return {}
    query = f"""SELECT {TRACE_HEX}, span_id, {", ".join(BookedRate._fields[:-1])}, time_us - time_us % {RATE_SLOT_US}
        FROM entries WHERE {IN_PERIOD} AND trace_id IN {TRACE_LIST}
        AND (kind = 'tool' OR input_tokens IS NOT NULL OR output_tokens IS NOT NULL)
        AND (stated_as IS NULL OR rate_id IS NOT NULL)"""
    ids = ",".join(traces)
    rows = [
        row
        for since, until in periods_us
        for row in transaction.run(query, {"since": since, "until": until, "traces": ids})
    ]
    booked: dict[str, dict[int, BookedRate]] = {}
    shared = cache(BookedRate._make)  # the entries are many, and their rates few
    for row in rows:
        booked.setdefault(row[0], {})[row[1]] = shared(row[2:])
    return booked


class RateUse(NamedTuple):
    """This stands for the entries that were priced alike within one quarter of an hour."""

    key: int  # a hash of the fields from `provider` to `rate_id`
    provider: str | None
    model: str | None
    tier: str | None
    region: str | None
    router: str | None
    tool: str | None
    rate_id: str | None
    first_us: int
    last_us: int


def rate_uses(transaction: Transaction, selection: Selection) -> Iterator[RateUse]:
    condition, parameters = where(selection)
    query = f"""SELECT hash({_PRICED_BY}), {_PRICED_BY}, min(time_us), max(time_us) FROM entries
        WHERE {condition} AND {_PRICEABLE} GROUP BY {_PRICED_BY}, time_us // {RATE_SLOT_US}"""
    for rows in transaction.stream(query, parameters):
        yield from map(RateUse._make, rows)


class PlainCalls(NamedTuple):
    """This picks calls whose cost is proportional to their counts, so that they can be priced as one."""

    keys: Collection[int]  # of RateUse
    longest_input: int

    def test(self) -> str:
        none = " AND ".join(f"coalesce({name}, 0) = 0" for name in Usage.__struct_fields__ if name not in _TEXT_COUNTS)
        return f"""coalesce(hash({_PRICED_BY}) IN ({", ".join(map(str, self.keys)) or "NULL"})
            AND tool IS NULL AND kind != 'tool' AND stated_usd IS NULL AND NOT summed AND {none}
            AND input_tokens <= {self.longest_input}
            AND input_tokens >= coalesce(cache_read_tokens, 0) + coalesce(cache_write_tokens, 0)
            AND coalesce(cache_write_tokens, 0) >= coalesce(cache_write_1h_tokens, 0)
            AND output_tokens >= coalesce(reasoning_tokens, 0), false)"""


def entries_priced_by(
    transaction: Transaction, selection: Selection, keys: Iterable[int], but: PlainCalls | None = None
) -> Iterator[list[Entry]]:
    condition, parameters = priced_by(selection, keys)
    return read_entries(transaction, f"{condition} AND NOT {but.test()}" if but else condition, parameters)


def sums_of(transaction: Transaction, selection: Selection, calls: PlainCalls) -> Iterator[tuple[int, Entry]]:
    """Yield the number and the sum of the calls that were priced alike within each quarter of an hour."""
    condition, parameters = where(selection)
    keys, sums = f"{_PRICED_BY}, billing", ", ".join(f"sum({name})" for name in _TEXT_COUNTS)
    query = f"""SELECT count(*), min(time_us), sum(cost_usd), {keys}, {sums} FROM entries
        WHERE {condition} AND {_PRICEABLE} AND {calls.test()}
        GROUP BY {keys}, cost_usd IS NULL, time_us // {RATE_SLOT_US}"""
    names = keys.split(", ")
    for rows in transaction.stream(query, parameters):
        for count, time_us, cost_usd, *values in rows:
            usage = Usage(**dict(zip(_TEXT_COUNTS, values[len(names) :], strict=True)))
            entry = Entry("call", "", 0, time_us, 0, None, None, Context(), usage=usage, cost_usd=cost_usd)
            yield count, replace(entry, **dict(zip(names, values, strict=False)))


def priced_by(selection: Selection, keys: Iterable[int]) -> tuple[str, dict[str, object]]:
    condition, parameters = where(selection)
    listed = "(SELECT unnest(string_split($keys, ','))::UBIGINT)"
    parameters["keys"] = ",".join(map(str, keys))
    return f"{condition} AND {_PRICEABLE} AND hash({_PRICED_BY}) IN {listed}", parameters


def save_repricing(transaction: Transaction, time_us: int, record: bytes) -> None:
    transaction.run("INSERT INTO repricings VALUES (?, ?)", [time_us, record.decode()])


def read_repricings(transaction: Transaction) -> list[str]:
    return [record for (record,) in transaction.run("SELECT record FROM repricings ORDER BY time_us")]
