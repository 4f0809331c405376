"""Deleting the rows that no longer count. No figure waits for this: it saves room, and keeps `removed` short."""

import time

from spanledger.store.clickhouse.commits import VERSIONED, Commits, State
from spanledger.store.clickhouse.connection import Connection
from spanledger.store.clickhouse.draft import drafting

_ROWS_AT_ONCE = 20_000  # on a cluster each statement goes through Keeper, which takes a megabyte


def sweep(connection: Connection, commits: Commits, past: State, *, thoroughly: bool = False) -> None:
    """Delete what had stopped counting by a past commit. All later ones agree on that, whoever makes them.

    A plain sweep masks rows, and merges drop them. A thorough one writes their parts anew.
    """
    with drafting(connection, commits) as draft:
        draft.change(oldest=max(past.version, draft.writable().oldest))
    since = 0 if thoroughly else past.swept
    for table in "inbox", *VERSIONED:
        if table in VERSIONED:
            void = f"version > {since} AND version <= {past.version} AND NOT ({past.counts()})"
            if connection.query(f"SELECT 1 FROM {table} WHERE {void} LIMIT 1"):
                connection.command(f"DELETE FROM {table} WHERE {void}")
        if past.removed.get(table, 0) > past.swept:
            _delete_removed(connection, table, past)
        if thoroughly:
            connection.command(f"ALTER TABLE {table} APPLY DELETED MASK")
    connection.command(f"ALTER TABLE removed DELETE WHERE removed_in <= {past.swept}")
    connection.command(f"ALTER TABLE commits DELETE WHERE term < {len(past.steps)}")
    with drafting(connection, commits) as draft:
        state = draft.writable()
        draft.change(swept=max(past.version, state.swept), next_sweep=state.version, next_sweep_since=time.time())


def _delete_removed(connection: Connection, table: str, past: State) -> None:
    """The rows are spelled out, because each replica would answer a subquery at a moment of its own."""
    query = f"{past.removed_from(table)} ORDER BY version, row SETTINGS max_block_size = {_ROWS_AT_ONCE}"
    statement = None
    for rows in connection.stream(query):
        if statement:  # deletions run in order, and those that wait together share one pass
            connection.command(f"{statement} SETTINGS lightweight_deletes_sync = 0")
        among = f"version BETWEEN {rows[0][0]} AND {rows[-1][0]} AND (version, row) IN {rows}"
        statement = f"DELETE FROM {table} WHERE {among}"
    if statement:
        connection.command(statement)
