"""Cost per task. A task gathers all its runs, subagents, retries and failures.

An entry that names no task belongs to the task that its run names, and a run that names none is a task of its own.
A task's outcome is that of the last of its spans to end with one, so a retry that succeeds makes it a success.
"""

from collections.abc import Sequence
from decimal import Decimal

from msgspec import Struct

from spanledger.model.selection import Selection
from spanledger.store.database import Transaction
from spanledger.store.query import aggregate, grouping, where

Group = tuple[str | None, ...]

# One number that orders outcomes by their end, and whose last bit is the outcome.
VERDICT = "(time_us + duration_us) * 2 + (outcome = 'success')::BIGINT"
_FIGURES = "sum(tasks), sum(tasks * success), sum(tasks * (1 - success))"
_BITS = 63


class TaskCounts(Struct, frozen=True, gc=False):
    tasks: int = 0
    successful: int = 0
    failed: int = 0  # the others state no outcome

    def per_task(self, cost: Decimal | None) -> Decimal | None:
        return cost / self.tasks if self.tasks and cost is not None else None

    def per_successful_task(self, cost: Decimal | None) -> Decimal | None:
        """All the cost, that of failed tasks included, over the tasks that succeeded."""
        return cost / self.successful if self.successful and cost is not None else None


class TaskCost(Struct, frozen=True, gc=False):
    counts: TaskCounts
    cost_usd: Decimal | None  # None where no call could be priced
    calls_left_out: int  # unpriced, or with no usage

    @property
    def per_task_usd(self) -> Decimal | None:
        return self.counts.per_task(self.cost_usd)

    @property
    def per_successful_task_usd(self) -> Decimal | None:
        return self.counts.per_successful_task(self.cost_usd)


def task_costs(transaction: Transaction, selection: Selection, by: Sequence[str] = ()) -> dict[Group, TaskCost]:
    """For each group, and under `()` for all of them: its tasks and its inference cost."""
    counts = count_tasks(transaction, selection, by)
    measures = ["cost_usd", "priced_entries", "unpriced_calls", "unknown_usage_calls"]
    rows = aggregate(transaction, selection, by, measures)
    if by:
        rows.append(tuple(sum(row[position] for row in rows) for position in range(-len(measures), 0)))
    costs = {}
    for *group, cost, priced, unpriced, unknown in rows:
        known = Decimal(cost) if priced or not unpriced + unknown else None
        costs[tuple(group)] = TaskCost(counts.get(tuple(group), TaskCounts()), known, unpriced + unknown)
    return costs


def count_tasks(transaction: Transaction, selection: Selection, by: Sequence[str] = ()) -> dict[Group, TaskCounts]:
    """For each group, and under `()` for all of them. A task counts once in every group that worked on it."""
    groupings = [grouping(transaction, selection, name) for name in by]
    keys = "".join(f"key{number}, " for number in range(len(by)))
    work, parameters = _work(transaction, selection, [sql for sql, _ in groupings])
    if not by:
        sql = f"""SELECT true, {_FIGURES} FROM (
            SELECT max(verdict) & 1 AS success, 1 AS tasks FROM ({work}) GROUP BY task, run HAVING bool_or(chosen))"""
    else:
        chosen, _ = where(selection)
        named = ", ".join(f"{sql} AS key{number}" for number, (sql, _) in enumerate(groupings))
        groups = f"SELECT DISTINCT {named} FROM entries WHERE {chosen}"
        few = transaction.run(f"SELECT count(*) FROM ({groups})", parameters)[0][0] <= _BITS
        sql = _in_few_groups(work, groups, len(by)) if few else _in_many_groups(work, keys)
        sql += f"""SELECT true, {"NULL, " * len(by)} {_FIGURES} FROM overall
            UNION ALL SELECT false, {keys} {_FIGURES} FROM grouped GROUP BY ALL"""
    counts: dict[Group, TaskCounts] = {}
    for is_total, *values, tasks, successful, failed in transaction.run(sql, parameters):
        names = () if is_total else zip(values, groupings, strict=True)
        group = tuple(name_of(value) if name_of else value for value, (_, name_of) in names)
        counts[group] = TaskCounts(tasks or 0, successful or 0, failed or 0)
    return counts


def _work(transaction: Transaction, selection: Selection, keys: Sequence[str]) -> tuple[str, dict[str, object]]:
    """The period's entries, each with its task or else its run. Those that a filter leaves out still tell outcomes."""
    chosen, parameters = where(selection)
    period, _ = where(Selection(selection.since_us, selection.until_us))
    named, total = transaction.run(f"SELECT count(task), count(*) FROM entries WHERE {period}")[0]
    groups = "".join(f"{sql} AS key{number}, " for number, sql in enumerate(keys))
    columns = f"{groups} {chosen} AS chosen, {VERDICT} AS verdict"
    if named == total:
        return f"SELECT {columns}, task, false AS run FROM entries WHERE {period}", parameters
    with_task = f"entries WHERE {period} AND task IS NOT NULL"
    work = f"""SELECT {columns}, task, NULL::UUID AS run FROM {with_task} UNION ALL
        SELECT {columns}, task_of_run, CASE WHEN task_of_run IS NULL THEN trace_id END FROM entries
        LEFT JOIN (SELECT trace_id, min(task) AS task_of_run FROM {with_task} GROUP BY trace_id) USING (trace_id)
        WHERE {period} AND task IS NULL"""
    return work, parameters


def _in_few_groups(work: str, groups: str, dimensions: int) -> str:
    """With a bit for each group, one row a task is enough, which is several times faster than a row for each pair."""
    same = " AND ".join(f"work.key{number} IS NOT DISTINCT FROM bits.key{number}" for number in range(dimensions))
    place = f"row_number() OVER (ORDER BY {', '.join(f'key{number}' for number in range(dimensions))}) - 1"
    return f"""
        WITH bits AS MATERIALIZED (SELECT *, 1::UBIGINT << ({place})::UBIGINT AS flag FROM ({groups})),
        overall AS MATERIALIZED (
            SELECT flags, success, count(*) AS tasks FROM (
                SELECT bit_or(CASE WHEN chosen THEN flag END) AS flags, max(verdict) & 1 AS success
                FROM ({work}) AS work LEFT JOIN bits ON {same} GROUP BY task, run)
            WHERE flags IS NOT NULL GROUP BY ALL),
        grouped AS (FROM overall JOIN bits ON flags & flag > 0)"""


def _in_many_groups(work: str, keys: str) -> str:
    return f"""
        WITH pairs AS MATERIALIZED (
            SELECT {keys} coalesce(task, run::VARCHAR) AS name, bool_or(chosen) AS chosen, max(verdict) AS verdict
            FROM ({work}) GROUP BY {keys} task, run),
        overall AS MATERIALIZED (
            SELECT name, max(verdict) & 1 AS success, 1 AS tasks FROM pairs GROUP BY name HAVING bool_or(chosen)),
        grouped AS (FROM pairs JOIN overall USING (name) WHERE chosen)"""
