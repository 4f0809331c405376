"""Reads the `entries` table, whose columns are the fields of Entry, with its context and usage flattened."""

from collections.abc import Iterable, Iterator
from typing import Any

from spanledger.model.entry import Entry
from spanledger.protocol.context import Context
from spanledger.store.database import MONEY, Parameters, Transaction
from spanledger.store.ranges import Range
from spanledger.usage.counts import Usage

_CONTEXT = dict.fromkeys(Context.__struct_fields__, "VARCHAR") | {
    "escalated": "BOOLEAN",
    "labels": "MAP(VARCHAR, VARCHAR)",
}
_USAGE = dict.fromkeys(Usage.__struct_fields__, "BIGINT")
FLAG_FIELDS = ("sampled", "failed", "summed", "lower_bound", "billing_stated")
NESTED_FIELDS = {"context": _CONTEXT, "usage": _USAGE}
JSON_TYPES = (
    dict.fromkeys(Entry.__struct_fields__, "VARCHAR")
    | {"trace_id": "UUID", "span_id": "UBIGINT", "invocation": "UBIGINT", "time_us": "BIGINT", "duration_us": "BIGINT"}
    | {"record_ids": "VARCHAR[]", "doubts": "INTEGER"}
    | dict.fromkeys(FLAG_FIELDS, "BOOLEAN")
    | dict.fromkeys(("stated_usd", "saved_usd", "cost_usd", "cache_saved_usd"), MONEY)
    | {
        name: "STRUCT(" + ", ".join(f'"{field}" {kind}' for field, kind in fields.items()) + ")"
        for name, fields in NESTED_FIELDS.items()
    }
)
FLAT_FIELDS = [name for name in Entry.__struct_fields__ if name not in NESTED_FIELDS]
COLUMN_TYPES = {name: JSON_TYPES[name] for name in FLAT_FIELDS} | _CONTEXT | _USAGE

IN_PERIOD = "time_us >= $since AND time_us < $until"
TRACE_HEX = "replace(trace_id::VARCHAR, '-', '')"
_SELECTED = ", ".join(TRACE_HEX if name == "trace_id" else f'"{name}"' for name in (*FLAT_FIELDS, *_CONTEXT, *_USAGE))

# A list goes in as one string: DuckDB converts a Python list item by item, a hundred times slower.
TRACE_LIST = "(SELECT unnest(string_split($traces, ','))::UUID)"


def read_entries(transaction: Transaction, condition: str, parameters: Parameters) -> Iterator[list[Entry]]:
    for rows in transaction.stream(f"SELECT {_SELECTED} FROM entries WHERE {condition}", parameters):
        yield [_entry(row) for row in rows]


def entries_of_traces(transaction: Transaction, traces: Iterable[str], times_us: Range) -> list[Entry]:
    pieces = read_entries(
        transaction,
        f"{IN_PERIOD} AND trace_id IN {TRACE_LIST}",
        {"since": times_us[0], "until": times_us[1], "traces": ",".join(traces)},
    )
    return [entry for piece in pieces for entry in piece]


def _entry(row: tuple[Any, ...]) -> Entry:
    fields = dict(zip(FLAT_FIELDS, row, strict=False))
    fields["record_ids"] = tuple(fields["record_ids"] or ())
    usage = Usage(*row[-len(_USAGE) :])
    known = usage.input_tokens is not None or usage.output_tokens is not None
    context = Context(*row[len(FLAT_FIELDS) : -len(_USAGE)])
    context.labels = context.labels or None
    return Entry(**fields, context=context, usage=usage if known else None)
