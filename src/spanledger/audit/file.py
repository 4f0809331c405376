"""Reading the log's file. Nothing that comes from here is to be believed until it is checked."""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import json

from spanledger.audit import search_keys
from spanledger.audit.entries import read_envelope
from spanledger.audit.merkle import Tree
from spanledger.model.errors import BadInputError, UnavailableError

LOG_NAME = "audit.sqlite"
FORMAT_VERSION = 1

# Whatever was written into a column comes back as bytes.
_BLOBS = ", ".join(f"CAST(coalesce({name}, '') AS BLOB)" for name in ("hashes", "envelope", "salt", "body"))
_KEYS = ", ".join(f"search.{name}" for name in search_keys.COLUMNS)
_ROW = f"CAST(coalesce(idx, -1) AS INTEGER), CAST(id AS BLOB), target, {_BLOBS}, {_KEYS}"
_ROWS = f"SELECT {_ROW} FROM entries LEFT JOIN search USING (idx)"


class Row(NamedTuple):
    idx: int
    id: bytes | None
    target: int | None
    hashes: bytes
    envelope: bytes
    salt: bytes
    body: bytes
    keys: search_keys.Keys

    @property
    def record_index(self) -> int:
        return self.target if isinstance(self.target, int) else self.idx

    @property
    def has_body(self) -> bool:
        return bool(self.body.strip(b"\0"))


class DamagedLogError(UnavailableError):
    """The file is not as the log left it."""


class LogFile:
    """One state of the log."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self.tree = Tree(self._hashes)

    def checkpoint(self) -> str:
        return "".join(self._notes("SELECT CAST(coalesce(note, '') AS BLOB) FROM checkpoint"))

    def handovers(self) -> list[str]:
        return self._notes("SELECT CAST(coalesce(note, '') AS BLOB) FROM handovers ORDER BY number")

    def handed_out(self, most: int) -> list[int]:
        return [size for (size,) in self.run("SELECT size FROM handed_out ORDER BY size DESC LIMIT ?", most)]

    def last_index(self) -> int:
        return int(self.run("SELECT CAST(coalesce(max(idx), -1) AS INTEGER) FROM entries").fetchone()[0])

    def row(self, index: int) -> Row | None:
        return next(self._rows("WHERE idx = ?", index), None)

    def row_with_id(self, record_id: str) -> Row | None:
        return next(self._rows("WHERE id = CAST(? AS TEXT)", record_id.encode(errors="replace")), None)

    def rows_about(self, index: int) -> list[Row]:
        return list(self._rows("WHERE target = ? ORDER BY idx", index))

    def has_tombstone(self, index: int) -> bool:
        later = (read_envelope(row.envelope) for row in self.rows_about(index))
        return any(envelope and envelope.kind == "tombstone" for envelope in later)

    def rows(self) -> Iterator[Row]:
        return self._rows("ORDER BY idx")

    def envelopes(self, first: int = 0) -> Iterator[tuple[int, bytes]]:
        return self.run("SELECT idx, CAST(envelope AS BLOB) FROM entries WHERE idx >= ? ORDER BY idx", first)

    def known_ids(self, ids: Sequence[str]) -> set[str]:
        query = "SELECT id FROM entries WHERE id IN (SELECT value FROM json_each(?))"
        return {found for (found,) in self.run(query, json.encode(ids).decode())}

    def matching(self, criteria: search_keys.Criteria, limit: int | None = None, offset: int = 0) -> list[int]:
        """The indexes of records, the latest decision first."""
        condition, parameters = search_keys.condition(criteria)
        query = f"SELECT idx FROM search WHERE {condition} ORDER BY occurred_us DESC, idx DESC LIMIT ? OFFSET ?"
        return [index for (index,) in self.run(query, *parameters, -1 if limit is None else limit, offset)]

    def records_naming(self, values: Iterable[str]) -> list[str]:
        query = """SELECT id FROM entries WHERE idx IN (
                       SELECT coalesce(target, idx) FROM entries WHERE instr(body, ?) OR instr(body, ?))"""
        quoted = map(json.encode, values)
        return sorted({found for text in quoted for (found,) in self.run(query, text, b":" + text[1:])})

    def stray_search_rows(self) -> list[int]:
        query = "SELECT idx FROM search WHERE idx NOT BETWEEN 0 AND ?"
        return [index for (index,) in self.run(query, self.last_index())]

    def structural_faults(self) -> list[str]:
        """What SQLite finds wrong with its pages, such as an index that leaves a row out."""
        return [fault for (fault,) in self.run("PRAGMA integrity_check") if fault != "ok"]

    def run(self, query: str, *parameters: object) -> sqlite3.Cursor:
        return self._connection.execute(query, parameters)

    def _rows(self, clause: str, *parameters: object) -> Iterator[Row]:
        return map(_as_row, self.run(f"{_ROWS} {clause}", *parameters))

    def _notes(self, query: str) -> list[str]:
        return [note.decode(errors="replace") for (note,) in self.run(query)]

    def _hashes(self, index: int) -> bytes:
        found = self.run("SELECT CAST(coalesce(hashes, '') AS BLOB) FROM entries WHERE idx = ?", index).fetchone()
        return bytes(found[0]) if found else b""


def _as_row(values: tuple[Any, ...]) -> Row:
    return tuple.__new__(Row, (*values[:7], values[7:]))


@contextmanager
def reading_file(path: Path) -> Iterator[LogFile]:
    """Works beside the writer, and changes nothing."""
    # On read-only media SQLite cannot make the side files that it wants even for reading.
    frozen = not os.access(path.parent, os.W_OK) and not path.with_name(f"{path.name}-wal").exists()
    address = f"{path.resolve().as_uri()}?mode=ro{'&immutable=1' if frozen else ''}"
    with translated_errors(path), closing(sqlite3.connect(address, uri=True, isolation_level=None)) as connection:
        connection.execute("BEGIN")
        check_format(connection, path)
        yield LogFile(connection)


def check_format(connection: sqlite3.Connection, path: Path) -> None:
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if version > FORMAT_VERSION:
        raise BadInputError(f"{path} has format {version}, and this release reads {FORMAT_VERSION}: upgrade spanledger")


@contextmanager
def translated_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, UnicodeDecodeError) as error:  # SQLite's message may quote a damaged schema
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF
        damaged = code in (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
        raise (DamagedLogError if damaged else UnavailableError)(f"cannot use {path}: {error}") from error
