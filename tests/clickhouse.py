"""ClickHouse for tests: the server that TEST_CLICKHOUSE_URL names, or else chdb."""

import os
import secrets
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

_IN_MEMORY = Path("/dev/shm")  # on a disk, most of a test's time would go to fsync
SERVER = os.environ.get("TEST_CLICKHOUSE_URL")


@contextmanager
def empty_clickhouse():
    """The URL of a store with nothing in it."""
    from spanledger.store.binding import locate
    from spanledger.store.clickhouse.connection import Connection

    if not SERVER:
        with TemporaryDirectory(dir=_IN_MEMORY if _IN_MEMORY.is_dir() else None) as folder:
            yield f"chdb://{folder}"
        return
    name = f"spanledger_test_{secrets.token_hex(6)}"
    url = f"{SERVER.rstrip('/')}/{name}"
    yield url
    with closing(Connection(locate(url))) as connection:
        connection.command(f"DROP DATABASE IF EXISTS {name} SYNC")


def tables_holding(connection, text):
    """In any row, whether or not it counts or is masked."""
    import zstandard

    found = []
    for (table,) in connection.query("SHOW TABLES"):
        rows = connection.query(f"SELECT * FROM {table} SETTINGS apply_deleted_mask = 0")
        bodies = [zstandard.decompress(cell) for row in rows for cell in row if isinstance(cell, bytes) and cell]
        if text in repr([rows, bodies]):
            found.append(table)
    return found
