"""The way to earlier spans: which batches hold a trace, and which traces may hold a call's twin."""

from collections.abc import Collection, Sequence

from msgspec import Struct

from spanledger.model.link import Link
from spanledger.store.database import Transaction
from spanledger.store.entries import TRACE_HEX, TRACE_LIST

PLACE_TYPES = {"trace_id": "UUID", "batch": "BIGINT"}
LINK_TYPES = {
    "trace_id": "UUID",
    "response_key": "BIGINT",
    "id_key": "INTEGER",
    "shape_key": "INTEGER",
    "emitter_key": "UINTEGER",
    "start_ms": "BIGINT",
    "length_ms": "BIGINT",
}

# A cache or a mock repeats one reply without end. Its first reports hold the call, and the rest need no new count.
_MOST_WITH_ONE_KEY = 100

_OVERLAP = """near.emitter_key != probe.emitter_key
    AND near.start_ms <= probe.start_ms + probe.length_ms AND probe.start_ms <= near.start_ms + near.length_ms"""
_LINKED_TRACES = f"""
WITH probe AS MATERIALIZED (SELECT * FROM {{probe}}),
near AS MATERIALIZED (
    SELECT * FROM links WHERE start_ms <= $last AND start_ms + length_ms >= $first AND emitter_key != $only_emitter
)
SELECT {TRACE_HEX} FROM (
    SELECT trace_id FROM (
        SELECT trace_id, row_number() OVER (PARTITION BY response_key ORDER BY start_ms) AS place
        FROM links WHERE response_key IN (SELECT response_key FROM probe)
    ) WHERE place <= {_MOST_WITH_ONE_KEY}
    UNION SELECT near.trace_id FROM near JOIN probe USING (id_key) WHERE {_OVERLAP}
    UNION SELECT near.trace_id FROM near JOIN probe USING (shape_key) WHERE {_OVERLAP}
)"""


class Place(Struct, gc=False):
    trace_id: str
    batch: int


def batches_of(transaction: Transaction, traces: Collection[str], last_batch: int | None = None) -> list[int]:
    """Up to `last_batch`, by default the last one settled: the index may be a step ahead of the entries."""
    if not traces:
        return []
    query = f"SELECT DISTINCT batch FROM trace_batches WHERE trace_id IN {TRACE_LIST} AND batch <= $last ORDER BY batch"
    last = transaction.settled_batch() if last_batch is None else last_batch
    return [batch for (batch,) in transaction.run(query, {"traces": ",".join(traces), "last": last})]


def add_places(transaction: Transaction, places: Sequence[Place]) -> None:
    if places:
        with transaction.rows(places, PLACE_TYPES) as table:
            transaction.run(f"INSERT INTO trace_batches SELECT * FROM {table}")


def drop_traces(transaction: Transaction, traces: Collection[str]) -> None:
    if traces:
        transaction.run(f"DELETE FROM trace_batches WHERE trace_id IN {TRACE_LIST}", {"traces": ",".join(traces)})


def linked_traces(transaction: Transaction, links: Sequence[Link], *, then_add: bool = False) -> set[str]:
    """The traces that hold a stored link which matches one of these."""
    if not links:
        return set()
    emitters = {link.emitter_key for link in links}
    bounds = {
        "first": min([link.start_ms for link in links]),
        "last": max([link.start_ms + link.length_ms for link in links]),
        "only_emitter": emitters.pop() if len(emitters) == 1 else -1,
    }
    with transaction.rows(links, LINK_TYPES) as table:
        rows = transaction.run(_LINKED_TRACES.format(probe=table), bounds)
        if then_add:
            transaction.run(f"INSERT INTO links SELECT * FROM {table}")
    return {trace for (trace,) in rows}
