"""The records of hosted sessions. One whose id was forgotten is kept under its alias, for the next sync."""

from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import Struct, json

from spanledger.model.hosted import ALIAS_PREFIX, session_alias
from spanledger.model.keys import FORGOTTEN, LABEL_PREFIX
from spanledger.store.database import Transaction
from spanledger.store.query import listed

_TYPES = {
    "id": "VARCHAR",
    "last_active_at": "BIGINT",
    "fingerprint": "VARCHAR",
    "unsettled": "BOOLEAN",
    "untraced": "BOOLEAN",
    "record": "VARCHAR",
}
# A share of a hosted turn, in a session that the spans name.
_SHARE = "summed AND substr(response_id, 1, 5) = 'turn_' AND substr(conversation, 1, 5) = 'sess_'"


class SessionRow(Struct):
    id: str
    last_active_at: int
    fingerprint: str
    unsettled: bool
    untraced: bool
    record: str


def save_sessions(transaction: Transaction, rows: Sequence[SessionRow]) -> None:
    if rows:
        with transaction.rows(rows, _TYPES) as table:
            transaction.run(f"INSERT OR REPLACE INTO hosted_sessions SELECT * FROM {table}")


def read_states(transaction: Transaction, ids: Iterable[str]) -> dict[str, tuple[str, bool, bool]]:
    """Each stored session's fingerprint, and whether it is unsettled and untraced."""
    return {row[0]: row[1:] for row in _read(transaction, "fingerprint, unsettled, untraced", ids)}


def read_records(transaction: Transaction, ids: Iterable[str]) -> dict[str, str]:
    return dict(_read(transaction, "record", ids))


def last_active(transaction: Transaction, id_contains: str) -> dict[str, int]:
    """The sessions that match, in seconds: those with a record, and those that only entries name."""
    booked = transaction.run(f"SELECT conversation, max(time_us) FROM entries WHERE {_SHARE} GROUP BY conversation")
    query = "SELECT id, last_active_at FROM hosted_sessions WHERE NOT starts_with(id, ?)"
    times = {id: time_us // 10**6 for id, time_us in booked} | dict(transaction.run(query, [ALIAS_PREFIX]))
    return {id: seconds for id, seconds in times.items() if id_contains.lower() in id.lower()}


def forget_in_sessions(transaction: Transaction, identifiers: Iterable[tuple[str, str]]) -> None:
    """Their ids, and the labels that their metadata gave."""
    for dimension, value in identifiers:
        if dimension != "conversation" and not dimension.startswith(LABEL_PREFIX):
            continue
        naming = "id = ?" if dimension == "conversation" else "contains(record, ?)"
        needle = value if dimension == "conversation" else json.encode(value).decode()
        rows = [SessionRow(*row) for row in transaction.run(f"SELECT * FROM hosted_sessions WHERE {naming}", [needle])]
        for row in rows:
            record, name = json.decode(row.record), dimension.removeprefix(LABEL_PREFIX)
            if dimension == "conversation":
                row.id = record["head"]["id"] = session_alias(value)
            elif record["head"].get("labels", {}).get(name) == value:
                record["head"]["labels"][name] = FORGOTTEN
            row.record = json.encode(record).decode()
        save_sessions(transaction, rows)
        if rows and dimension == "conversation" and value != session_alias(value):
            transaction.run("DELETE FROM hosted_sessions WHERE id = ?", [value])


def _read(transaction: Transaction, columns: str, ids: Iterable[str]) -> list[tuple[Any, ...]]:
    """Each row starts with the id that was asked for, also where it is stored under its alias."""
    asked = {stored: id for id in ids for stored in (id, session_alias(id))}
    query = f"SELECT id, {columns} FROM hosted_sessions WHERE id IN {listed(asked)}"
    return [(asked[row[0]], *row[1:]) for row in transaction.run(query)]
