"""The only module that changes the `entries` table.

A change to entries that are summarised also drops their segments.
tests/store/test_entry_writer.py fails if another module writes to the table.
"""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from spanledger.model.entry import Entry
from spanledger.model.selection import Selection
from spanledger.protocol.keys import FORGOTTEN, LABEL_PREFIX
from spanledger.store.database import Database, Parameters, Transaction, quote
from spanledger.store.entries import (
    FLAG_FIELDS,
    FLAT_FIELDS,
    IN_PERIOD,
    JSON_TYPES,
    NESTED_FIELDS,
    TRACE_HEX,
    TRACE_LIST,
)
from spanledger.store.files import identifier
from spanledger.store.query import column, listed, stored_column
from spanledger.store.ranges import WHOLE, Range, merged
from spanledger.store.rates import priced_by
from spanledger.store.spool import Spool
from spanledger.store.summaries import MINUTE_US, SUMMARY_TABLES, segments_during, summarised_batch

_DEFAULTS = dict.fromkeys(FLAG_FIELDS, "false") | {"invocation": "0", "doubts": "0"}
_DEFAULTS |= {"source": "'spans'", "billing": "'api'"}
_INSERTED = {name: f"coalesce({name}, {_DEFAULTS[name]})" if name in _DEFAULTS else name for name in FLAT_FIELDS} | {
    f'"{field}"': f'{name}."{field}"' for name, fields in NESTED_FIELDS.items() for field in fields
}
_DERIVED_TABLES = (*SUMMARY_TABLES, "index_blocks")


def insert_entries(transaction: Transaction, entries: Sequence[Entry] | Spool, batch: int | None = None) -> None:
    """A settlement gives its last `batch`. That is later than the summaries, so none of them is dropped."""
    if not entries:
        return
    if batch is None:
        assert not isinstance(entries, Spool)
        _drop_segments_with(transaction, {entry.time_us // MINUTE_US for entry in entries})
    columns = _INSERTED | ({"batch": str(batch or 0)} if transaction.has_summaries else {})
    with transaction.rows(entries, JSON_TYPES) as table:
        transaction.run(f"INSERT INTO entries ({', '.join(columns)}) SELECT {', '.join(columns.values())} FROM {table}")


def drop_segments(transaction: Transaction, dropped: Sequence[Range]) -> None:
    chosen = " OR ".join(f"time_us >= {since} AND time_us < {until}" for since, until in merged(dropped))
    for table in SUMMARY_TABLES if dropped else ():
        transaction.run(f"DELETE FROM {table} WHERE {chosen}")


def drop_segments_of(transaction: Transaction, condition: str, parameters: Parameters = ()) -> None:
    """Drop the segments in whose time an entry meets the condition."""
    rows = transaction.run(f"SELECT DISTINCT time_us // {MINUTE_US} FROM entries WHERE {condition}", parameters)
    _drop_segments_with(transaction, [minute for (minute,) in rows])


def _drop_segments_with(transaction: Transaction, minutes: Collection[int]) -> None:
    times = sorted(minute * MINUTE_US for minute in minutes)
    near = segments_during(transaction, times[0], times[-1]) if times else []
    touched = [(since, until) for since, until in near if bisect_left(times, since) < bisect_left(times, until)]
    drop_segments(transaction, touched)


def _change(
    transaction: Transaction,
    statement: str,
    condition: str,
    parameters: Parameters = (),
    times_us: Range = WHOLE,
) -> None:
    """Update or delete the entries that meet a condition. `times_us` bounds their times."""
    if segments_during(transaction, *times_us):
        drop_segments_of(transaction, f"batch <= {summarised_batch(transaction)} AND {condition}", parameters)
    transaction.run(f"{statement} WHERE {condition}", parameters)


def delete_entries(
    transaction: Transaction, traces: Iterable[str], times_us: Range, except_spans: Iterable[int]
) -> None:
    """Delete the entries of these traces. `times_us` bounds their times, so that only a few row groups are read."""
    _delete(transaction, traces, times_us, "NOT IN", (0, *except_spans))


def delete_entries_of_spans(transaction: Transaction, trace_id: str, times_us: Range, spans: Iterable[int]) -> None:
    _delete(transaction, [trace_id], times_us, "IN", spans)


def _delete(transaction: Transaction, traces: Iterable[str], times_us: Range, test: str, spans: Iterable[int]) -> None:
    condition = f"""{IN_PERIOD} AND trace_id IN {TRACE_LIST}
        AND span_id {test} (SELECT unnest(string_split($spans, ','))::UBIGINT)"""
    lists = {"traces": ",".join(traces), "spans": ",".join(map(str, spans))}
    _change(
        transaction, "DELETE FROM entries", condition, {"since": times_us[0], "until": times_us[1], **lists}, times_us
    )


def delete_priced_by(transaction: Transaction, selection: Selection, keys: Iterable[int]) -> None:
    _change(transaction, "DELETE FROM entries", *priced_by(selection, keys))


def forget_values(transaction: Transaction, dimension: str, places: Collection[tuple[str, str]]) -> None:
    """Remove values from one dimension. Each place is a trace id and the value to remove in that trace."""
    change = "task = NULL" if dimension == "task" else f"{column(dimension)} = {quote(FORGOTTEN)}"
    if dimension.startswith(LABEL_PREFIX):
        label = quote(dimension.removeprefix(LABEL_PREFIX))
        change = f"labels = map_concat(labels, MAP {{{label}: {quote(FORGOTTEN)}}})"
    chosen = (
        f"({TRACE_HEX} || {stored_column(dimension)}) IN {listed([trace_id + value for trace_id, value in places])}"
    )
    _change(transaction, f"UPDATE entries SET {change}", chosen)
    if dimension != "task":  # a closed month has only hashes of tasks
        transaction.run(f"UPDATE closed_entries SET {change} WHERE {chosen}")


def rename_label(transaction: Transaction, name: str, new_name: str, traces: Collection[str]) -> None:
    others = f"map_from_entries(list_filter(map_entries(labels), lambda pair: pair.key != {quote(name)}))"
    renamed = f"MAP {{{quote(new_name)}: {column(LABEL_PREFIX + name)}}}"
    chosen = f"trace_id IN {listed(traces, 'UUID')} AND map_contains(labels, {quote(name)})"
    change = f"labels = map_concat({others}, {renamed})"
    _change(transaction, f"UPDATE entries SET {change}", chosen)
    transaction.run(f"UPDATE closed_entries SET {change} WHERE {chosen}")


def has_stale_billing(transaction: Transaction, subscriptions: Collection[str]) -> bool:
    return bool(transaction.run(f"SELECT 1 FROM entries WHERE {_stale_billing(subscriptions)} LIMIT 1"))


def restate_billing(transaction: Transaction, subscriptions: Collection[str]) -> None:
    """Apply the setting `coding.subscriptions` to the entries whose input did not say how they are paid for."""
    other = "CASE WHEN billing = 'api' THEN 'subscription' ELSE 'api' END"
    _change(transaction, f"UPDATE entries SET billing = {other}", _stale_billing(subscriptions))


def _stale_billing(subscriptions: Collection[str]) -> str:
    wanted = (
        f"CASE WHEN coding_tool IN ({', '.join(map(quote, ('', *subscriptions)))}) THEN 'subscription' ELSE 'api' END"
    )
    return f"coding_tool IS NOT NULL AND NOT billing_stated AND billing != {wanted}"


def clear_tables(transaction: Transaction, tables: Iterable[str]) -> None:
    """Empty whole tables, of which `entries` may be one. What is derived from the entries and the index goes too."""
    for table in map(identifier, {*tables, *_DERIVED_TABLES}):
        transaction.run(f"DELETE FROM {table}")


def copy_tables(source: Path, target: Database, tables: Collection[str]) -> None:
    """Replace whole tables with those of another database file, which must be closed and of the same format."""
    with target.transaction() as transaction:
        transaction.run(f"ATTACH {quote(str(source))} AS old (READ_ONLY)")
        clear_tables(transaction, tables)
        for table in map(identifier, set(tables).difference(_DERIVED_TABLES)):
            transaction.run(f"INSERT INTO {table} FROM old.{table}")
