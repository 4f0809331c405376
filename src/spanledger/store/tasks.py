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
_VERDICT = "(time_us + duration_us) * 2 + (outcome = 'success')::BIGINT"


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
    named_keys = "".join(f"{sql} AS key{number}, " for number, (sql, _) in enumerate(groupings))
    chosen, parameters = where(selection)
    period, _ = where(Selection(selection.since_us, selection.until_us))
    figures = "count(*), count_if(verdict & 1 = 1), count_if(verdict & 1 = 0)"
    # Entries that a filter leaves out still tell the outcome.
    sql = f"""
        WITH parts AS MATERIALIZED (
            SELECT {named_keys} task, CASE WHEN task IS NULL THEN trace_id END AS run,
                bool_or({chosen}) AS chosen, max({_VERDICT}) AS verdict
            FROM entries WHERE {period} GROUP BY ALL),
        adopted AS (
            SELECT trace_id AS run, min(task) AS task FROM entries
            WHERE {period} AND task IS NOT NULL AND trace_id IN (SELECT run FROM parts WHERE run IS NOT NULL)
            GROUP BY ALL),
        named AS MATERIALIZED (
            SELECT {keys} coalesce(parts.task, adopted.task, run::VARCHAR) AS task, chosen, verdict
            FROM parts LEFT JOIN adopted USING (run)),
        tasks AS MATERIALIZED (
            SELECT task, max(verdict) AS verdict FROM named GROUP BY task HAVING bool_or(chosen))
        SELECT true, {"NULL, " * len(by)} {figures} FROM tasks"""
    if by:
        sql += f"""
        UNION ALL SELECT false, {keys} {figures}
        FROM (SELECT DISTINCT {keys} task FROM named WHERE chosen) JOIN tasks USING (task) GROUP BY ALL"""
    counts: dict[Group, TaskCounts] = {}
    for is_total, *values, tasks, successful, failed in transaction.run(sql, parameters):
        names = () if is_total else zip(values, groupings, strict=True)
        group = tuple(name_of(value) if name_of else value for value, (_, name_of) in names)
        counts[group] = TaskCounts(tasks, successful or 0, failed or 0)
    return counts
