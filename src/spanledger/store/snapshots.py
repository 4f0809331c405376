"""Copies of databases that are in use. Each holds one state, and writers go on meanwhile."""

import sqlite3
from contextlib import closing
from pathlib import Path

from spanledger.model.errors import UnavailableError


def copy_sqlite(source: Path, copy: Path) -> None:
    try:
        with (
            closing(sqlite3.connect(f"{source.resolve().as_uri()}?mode=ro", uri=True)) as original,
            closing(sqlite3.connect(copy)) as duplicate,
        ):
            original.backup(duplicate)
    except sqlite3.Error as error:
        raise UnavailableError(f"cannot copy {source} to {copy}: {error}") from error
