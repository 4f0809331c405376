"""The records of hosted sessions."""

from collections.abc import Iterable, Sequence

from msgspec import Struct, json

from spanledger.store.database import Transaction

_TYPES = {
    "id": "VARCHAR",
    "last_active_at": "BIGINT",
    "fingerprint": "VARCHAR",
    "unsettled": "BOOLEAN",
    "untraced": "BOOLEAN",
    "record": "VARCHAR",
}
_AMONG = "id IN (SELECT unnest(from_json(?, '[\"VARCHAR\"]')))"
_MATCHING = "contains(lower(id), lower(?))"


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
    query = f"SELECT id, fingerprint, unsettled, untraced FROM hosted_sessions WHERE {_AMONG}"
    return {row[0]: row[1:] for row in transaction.run(query, [_listed(ids)])}


def read_records(transaction: Transaction, ids: Iterable[str]) -> dict[str, str]:
    return dict(transaction.run(f"SELECT id, record FROM hosted_sessions WHERE {_AMONG}", [_listed(ids)]))


def latest_records(transaction: Transaction, id_contains: str, limit: int, offset: int) -> tuple[int, list[str]]:
    """How many sessions match, and a page of them, the last active first."""
    count = transaction.run(f"SELECT count(*) FROM hosted_sessions WHERE {_MATCHING}", [id_contains])[0][0]
    query = f"SELECT record FROM hosted_sessions WHERE {_MATCHING} ORDER BY last_active_at DESC, id LIMIT ? OFFSET ?"
    return count, [record for (record,) in transaction.run(query, [id_contains, limit, offset])]


def _listed(ids: Iterable[str]) -> str:
    return json.encode(list(ids)).decode()
