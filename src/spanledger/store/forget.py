"""Taking identifiers out of the tables."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from msgspec import json

from spanledger.model.keys import FORGOTTEN, LABEL_PREFIX
from spanledger.store.database import Transaction, quote
from spanledger.store.query import column

Identifier = tuple[str, str]  # a dimension, and its value

_AMONG = "IN (SELECT unnest(from_json(${}, '[\"VARCHAR\"]')))"


def read_forgotten(transaction: Transaction) -> tuple[str | None, dict[str, int]]:
    """The salt, and until when each digest applies."""
    rows = transaction.run("SELECT salt, digest, until_us FROM forgotten")
    return rows[0][0] if rows else None, {digest: until_us for _, digest, until_us in rows}


def save_forgotten(transaction: Transaction, salt: str, digests: Mapping[str, int]) -> None:
    rows = [{"salt": salt, "digest": digest, "until_us": until_us} for digest, until_us in digests.items()]
    with transaction.rows(rows, {"salt": "VARCHAR", "digest": "VARCHAR", "until_us": "BIGINT"}) as table:
        transaction.run(f"DELETE FROM forgotten WHERE digest IN (SELECT digest FROM {table})")
        transaction.run(f"INSERT INTO forgotten SELECT * FROM {table}")


def tied_identifiers(transaction: Transaction, named: Collection[Identifier]) -> set[Identifier]:
    """The conversations that are the named users' alone, and the named values where their entries repeat them."""
    tied: set[Identifier] = set()
    for dimension, value in named:
        own = f"FROM entries WHERE {_column(dimension)} = $value"
        fields = f"""SELECT DISTINCT list_filter(map_keys(labels), lambda name: labels[name] = $value),
                     task = $value, "user" = $value, conversation = $value {own}"""
        for labels, *repeats in transaction.run(fields, {"value": value}):
            tied.update((LABEL_PREFIX + name, value) for name in labels or ())
            tied.update(
                (name, value) for name, same in zip(("task", "user", "conversation"), repeats, strict=True) if same
            )
    if users := [value for dimension, value in named if dimension == "user"]:
        among = _AMONG.format("users")
        conversations = f"""SELECT conversation FROM entries
            WHERE conversation IN (SELECT conversation FROM entries WHERE "user" {among}) GROUP BY conversation
            HAVING bool_and("user" IS NULL OR "user" = {quote(FORGOTTEN)} OR "user" {among})"""
        tied.update(("conversation", value) for (value,) in transaction.run(conversations, {"users": _listed(users)}))
    return {identifier for identifier in tied if identifier[1] != FORGOTTEN}


def forget_in_entries(transaction: Transaction, identifiers: Iterable[Identifier]) -> int:
    """Returns how many entries changed. A task becomes none, which keeps runs apart."""
    values: dict[str, list[str]] = defaultdict(list)
    for dimension, value in identifiers:
        values[dimension].append(value)
    parameters = {f"values{number}": _listed(listed) for number, listed in enumerate(values.values())}
    matches = [
        f"{_column(dimension)} {_AMONG.format(name)}" for dimension, name in zip(values, parameters, strict=True)
    ]
    [(count,)] = transaction.run(f"SELECT count(*) FROM entries WHERE {' OR '.join(matches)}", parameters)
    for dimension, match, (name, listed) in zip(values, matches, parameters.items(), strict=True):
        change = "task = NULL" if dimension == "task" else f"{column(dimension)} = {quote(FORGOTTEN)}"
        if dimension.startswith(LABEL_PREFIX):
            label = quote(dimension.removeprefix(LABEL_PREFIX))
            change = f"labels = map_concat(labels, MAP {{{label}: {quote(FORGOTTEN)}}})"
        transaction.run(f"UPDATE entries SET {change} WHERE {match}", {name: listed})
    return int(count)


def tables_naming(transaction: Transaction, values: Iterable[str]) -> list[str]:
    """The other tables in which a value stands whole, in a column or as a JSON string."""
    texts = """SELECT table_name, column_name FROM duckdb_columns() WHERE NOT internal AND data_type = 'VARCHAR'
               AND table_name NOT IN ('entries', 'rates', 'forgotten')"""
    found = set()
    for value in values:
        for table, name in transaction.run(texts):
            query = f'SELECT 1 FROM "{table}" WHERE "{name}" = ? OR contains("{name}", ?) LIMIT 1'
            if transaction.run(query, [value, json.encode(value).decode()]):
                found.add(table)
    return sorted(found)


def _column(dimension: str) -> str:
    return "task" if dimension == "task" else column(dimension)


def _listed(values: list[str]) -> str:
    return json.encode(values).decode()
