"""The one query over entries, with its grouping and its measures as parameters."""

from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import Any

from spanledger.model.keys import LABEL_PREFIX
from spanledger.model.periods import PERIODS, from_us, offset_changes, parse_moment, period_around, to_us
from spanledger.model.selection import DIMENSIONS, Condition, Selection
from spanledger.store.database import Transaction, quote

_HOUR_US, _DAY_US = 3600 * 10**6, 86400 * 10**6
_COLUMNS = {name: f'"{name}"' for name in DIMENSIONS} | {
    "version": "agent_version",
    "run": "trace_id",
    "task": "coalesce(task, replace(trace_id::VARCHAR, '-', ''))",  # with no task, each run is one
}

_HAS_USAGE = "(input_tokens IS NOT NULL OR output_tokens IS NOT NULL)"
UNPRICED = f"cost_usd IS NULL AND {_HAS_USAGE}"

# Every measure adds up across groups.
MEASURES = {
    "calls": "count_if(kind = 'call')",
    "input_tokens": "sum(input_tokens)",
    "cache_read_tokens": "sum(cache_read_tokens)",
    "cache_write_tokens": "sum(cache_write_tokens)",
    "output_tokens": "sum(output_tokens)",
    "reasoning_tokens": "sum(reasoning_tokens)",
    "tool_calls": "count_if(kind = 'tool')",
    "failed_calls": "count_if(kind = 'failed')",
    "unknown_usage_calls": f"count_if(kind = 'call' AND NOT {_HAS_USAGE})",
    "unpriced_calls": f"count_if({UNPRICED})",
    "cost_usd": "sum(cost_usd)",
    "priced_entries": "count(cost_usd)",
    "lower_bound_calls": "count_if(lower_bound)",
    "stated_cost_calls": "count(cost_usd) - count(rate_id)",
    "stated_cost_usd": "sum(stated_usd)",
    "prompt_cache_saved_usd": "sum(cache_saved_usd)",
    "gateway_cache_hits": "count_if(kind = 'gateway_hit')",
    "response_cache_hits": "count_if(kind = 'cache_hit')",
    "response_cache_misses": "count_if(kind = 'cache_miss')",
    "response_cache_saved_usd": "sum(saved_usd)",
    "sampled_calls": "count_if(sampled AND kind = 'call')",
    "possible_gaps": "count_if(kind = 'gap')",
    "parent_cycles": "count_if(kind = 'cycle')",
    "retrievals": "count_if(kind = 'retrieval')",
    "invocations": "count_if(kind = 'agent' AND agent IS NOT NULL)",
}


def aggregate(
    transaction: Transaction,
    selection: Selection,
    by: Sequence[str],
    measures: Sequence[str],
    *,
    costliest: int | None = None,
    only: str = "true",
    having: Sequence[str] = (),
) -> list[tuple[Any, ...]]:
    """One row for each group: its dimensions as text, then its measures. With no dimensions, exactly one row.

    `having` keeps the groups in which any of those measures is above zero, and is faster than selecting kinds.
    """
    groupings = [grouping(transaction, selection, name) for name in by]
    condition, parameters = where(selection)
    keys = [sql for sql, _ in groupings]
    sql = f"SELECT {', '.join(keys + [f'coalesce({MEASURES[name]}, 0)' for name in measures])} FROM entries"
    sql += f" WHERE {condition} AND {only}"
    if by:
        positions = ", ".join(str(position + 1) for position in range(len(by)))
        sql += f" GROUP BY {positions}"
        if having:
            sql += f" HAVING {' OR '.join(f'{MEASURES[name]} > 0' for name in having)}"
        if costliest is not None:
            sql += f" ORDER BY sum(cost_usd) DESC NULLS LAST, sum(input_tokens) DESC NULLS LAST, {positions}"
            sql += f" LIMIT {int(costliest)}"
    rows = transaction.run(sql, parameters)
    for position, (_, name_of) in enumerate(groupings):
        if name_of is not None:
            names = {key: name_of(key) for key in {row[position] for row in rows}}
            rows = [(*row[:position], names[row[position]], *row[position + 1 :]) for row in rows]
    return rows


def where(selection: Selection) -> tuple[str, dict[str, object]]:
    """An SQL condition on `entries`. What users typed is in the parameters, never in the text."""
    clauses = ["true"]
    parameters: dict[str, object] = {}
    if selection.since_us is not None:
        clauses.append(f"time_us >= {int(selection.since_us)}")
    if selection.until_us is not None:
        clauses.append(f"time_us < {int(selection.until_us)}")
    if selection.kinds:
        clauses.append(f"kind IN ({', '.join(map(quote, selection.kinds))})")
    for condition in selection.conditions:
        matches = " OR ".join(_match(condition, value, selection.zone, parameters) for value in condition.values)
        clauses.append(f"({matches}) IS NOT TRUE" if condition.negated else f"({matches})")
    return " AND ".join(clauses), parameters


def _match(condition: Condition, value: str | None, zone: tzinfo, parameters: dict[str, object]) -> str:
    name = condition.dimension
    if name in PERIODS:
        start, end = period_around(parse_moment(value or "", zone, name), name, zone)
        return f"time_us >= {to_us(start)} AND time_us < {to_us(end)}"
    if value is None:
        return f"{column(name)} IS NULL"
    parameter = f"value{len(parameters)}"
    parameters[parameter] = value
    if name == "task":
        return f"task = ${parameter} OR task IS NULL AND trace_id = TRY_CAST(${parameter} AS UUID)"
    return f"trace_id = TRY_CAST(${parameter} AS UUID)" if name == "run" else f"{column(name)} = ${parameter}"


def column(dimension: str) -> str:
    if dimension.startswith(LABEL_PREFIX):
        return f"labels[{quote(dimension.removeprefix(LABEL_PREFIX))}]"
    return _COLUMNS[dimension]


def grouping(transaction: Transaction, selection: Selection, name: str) -> tuple[str, Callable[[Any], str] | None]:
    """The SQL to group by, and the function that names a group where its value is not text yet."""
    if name not in PERIODS:
        return column(name), (lambda trace_id: str(trace_id.hex)) if name == "run" else None
    zone, offset = selection.zone, _offset(transaction, selection)
    if name == "hour":
        # By the moment at which it starts, so that the hour which a clock change repeats is two rows.
        start = f"time_us - (time_us + {offset} + {_DAY_US}) % {_HOUR_US}"
        return start, lambda time_us: from_us(time_us, zone).isoformat(timespec="minutes")
    # A day is added and taken off again, because division rounds toward zero and a local time may precede 1970.
    day = f"((time_us + {offset} + {_DAY_US}) // {_DAY_US} - 1)::INTEGER"
    if name == "month":
        return f"date_trunc('month', DATE '1970-01-01' + {day})", lambda month: str(month.isoformat()[:7])
    return day if name == "day" else f"({day} + 3) // 7 * 7 - 3", _date_of_day


def _date_of_day(day: int) -> str:
    return (date(1970, 1, 1) + timedelta(days=day)).isoformat()


def _offset(transaction: Transaction, selection: Selection) -> str:
    """The zone's offset at an entry's time. Plain arithmetic is several times faster than DuckDB's time zones."""
    if selection.zone is UTC:
        return "0"
    first, last = time_range(transaction) or (to_us(datetime.now(UTC)),) * 2
    (_, earliest), *changes = offset_changes(selection.zone, first, last)
    cases = "".join(f" WHEN time_us >= {since} THEN {offset}" for since, offset in reversed(changes))
    return f"(CASE{cases} ELSE {earliest} END)" if changes else f"({earliest})"


def time_range(transaction: Transaction) -> tuple[int, int] | None:
    """The times of the first and the last entry."""
    first, last = transaction.run("SELECT min(time_us), max(time_us) FROM entries")[0]
    return None if first is None else (first, last)


def has_label(transaction: Transaction, name: str) -> bool:
    return bool(transaction.run("SELECT 1 FROM entries WHERE map_contains(labels, ?) LIMIT 1", [name]))


def label_names(transaction: Transaction, most: int = 100) -> list[str]:
    query = "SELECT DISTINCT unnest(map_keys(labels)) AS name FROM entries ORDER BY name LIMIT ?"
    return [name for (name,) in transaction.run(query, [most])]
