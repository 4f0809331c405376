"""Counts tasks. A task gathers all its runs, subagents, retries and failures.

An entry that names no task belongs to the task that its run names, and a run that names none is a task of its own. A
task's outcome is that of the last of its spans to end with one, so a retry that succeeds makes it a success.
"""

from collections.abc import Sequence
from decimal import Decimal

from msgspec import Struct

from spanledger.model.selection import Group, Selection
from spanledger.store.database import Transaction
from spanledger.store.query import grouping, has_more_groups, named, source, where
from spanledger.store.task_summaries import TASK_FIGURES, VERDICT, summarised_tasks

_BITS = 63


class TaskCounts(Struct, frozen=True, gc=False):
    tasks: int = 0
    successful: int = 0
    failed: int = 0  # the others state no outcome

    def per_task(self, cost: Decimal | None) -> Decimal | None:
        return cost / self.tasks if self.tasks and cost is not None else None

    def per_successful_task(self, cost: Decimal | None) -> Decimal | None:
        """Divide the whole cost, that of failed tasks included, by the number of tasks that succeeded."""
        return cost / self.successful if self.successful and cost is not None else None


def count_tasks(transaction: Transaction, selection: Selection, by: Sequence[str] = ()) -> dict[Group, TaskCounts]:
    """Count the tasks of each group, and under `()` of all. A task counts once in every group that worked on it."""
    if (summarised := summarised_tasks(transaction, selection, by)) is not None:
        return {group: TaskCounts(*figures) for group, figures in summarised.items()}
    groupings = [grouping(transaction, selection, name) for name in by]
    keys = [f"key{number}" for number in range(len(by))]
    columns = [f"{sql} AS {key}" for key, (sql, _) in zip(keys, groupings, strict=True)]
    chosen, parameters = where(selection)
    work, identity = _work(transaction, selection, [*columns, f"{chosen} AS chosen", f"{VERDICT} AS verdict"])
    if not by:
        [figures] = transaction.run(f"SELECT {TASK_FIGURES} FROM ({_tasks(work, identity)})", parameters)
        return {(): TaskCounts(*figures)}
    # The summaries usually know the whole period's groups, where those that pass a filter may take a scan.
    period = Selection(selection.since_us, selection.until_us, zone=selection.zone)
    few = next((each for each in (period, selection) if not has_more_groups(transaction, each, by, _BITS)), None)
    if few is None:
        tables = _in_many_groups(work, identity, keys)
    else:
        table = "entries" if "task" in by else source(transaction, few, by).table
        groups = f"SELECT DISTINCT {', '.join(columns)} FROM {table} WHERE {where(few)[0]}"
        tables = _in_few_groups(work, identity, keys, groups)
    rows = transaction.run(
        f"""{tables} SELECT {"NULL, " * len(by)} {TASK_FIGURES}, true FROM overall
            UNION ALL SELECT {", ".join(keys)}, {TASK_FIGURES}, false FROM grouped GROUP BY {", ".join(keys)}""",
        parameters,
    )
    total = rows.pop(next(position for position, row in enumerate(rows) if row[-1]))
    counts = {row[:-4]: TaskCounts(*row[-4:-1]) for row in named(rows, groupings)}
    counts[()] = TaskCounts(*total[-4:-1])
    return counts


def _work(transaction: Transaction, selection: Selection, columns: Sequence[str]) -> tuple[str, list[str]]:
    """Return SQL for the period's entries, and the columns that identify their task.

    Entries that fail the filter are included, because they can still decide a task's outcome.
    """
    period, _ = where(Selection(selection.since_us, selection.until_us))
    with_task, total = transaction.run(f"SELECT count(task), count(*) FROM entries WHERE {period}")[0]
    select = f"SELECT {', '.join(columns)}"
    if with_task in (total, 0):
        identity = "task" if with_task else "trace_id"
        return f"{select}, {identity} FROM entries WHERE {period}", [identity]
    of_tasks = f"entries WHERE {period} AND task IS NOT NULL"
    work = f"""{select}, task, NULL::UUID AS run FROM {of_tasks} UNION ALL
        {select}, task_of_run, CASE WHEN task_of_run IS NULL THEN trace_id END FROM entries
        LEFT JOIN (SELECT trace_id, min(task) AS task_of_run FROM {of_tasks} GROUP BY trace_id) USING (trace_id)
        WHERE {period} AND task IS NULL"""
    return work, ["task", "run"]


def _tasks(work: str, identity: Sequence[str]) -> str:
    return f"""SELECT {", ".join(identity)}, max(verdict) & 1 AS success, 1 AS tasks FROM ({work})
        GROUP BY {", ".join(identity)} HAVING bool_or(chosen)"""


def _same(columns: Sequence[str], table: str) -> str:
    return " AND ".join(f"work.{name} IS NOT DISTINCT FROM {table}.{name}" for name in columns)


def _in_few_groups(work: str, identity: Sequence[str], keys: Sequence[str], groups: str) -> str:
    """Keep one row for each task, with a bit for each group. That is several times faster than a row for each pair."""
    place = f"row_number() OVER (ORDER BY {', '.join(keys)}) - 1"
    return f"""
        WITH bits AS MATERIALIZED (SELECT *, 1::UBIGINT << ({place})::UBIGINT AS flag FROM ({groups})),
        overall AS MATERIALIZED (
            SELECT flags, success, count(*) AS tasks FROM (
                SELECT bit_or(CASE WHEN chosen THEN flag END) AS flags, max(verdict) & 1 AS success
                FROM ({work}) AS work LEFT JOIN bits ON {_same(keys, "bits")} GROUP BY {", ".join(identity)})
            WHERE flags IS NOT NULL GROUP BY ALL),
        grouped AS (FROM overall JOIN bits ON flags & flag > 0)"""


def _in_many_groups(work: str, identity: Sequence[str], keys: Sequence[str]) -> str:
    """Build the pairs of task and group once and with no other columns, because there can be millions."""
    pairs = f"SELECT DISTINCT {', '.join([*identity, *keys])} FROM ({work}) WHERE chosen"
    return f"""
        WITH overall AS MATERIALIZED ({_tasks(work, identity)}),
        grouped AS (
            SELECT {", ".join(keys)}, success, tasks
            FROM ({pairs}) AS work JOIN overall ON {_same(identity, "overall")})"""
