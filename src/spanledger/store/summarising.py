"""Makes the segments and their summaries. `store.summaries` explains both."""

from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from datetime import tzinfo
from itertools import groupby
from typing import NamedTuple

from spanledger.model.dimensions import COLUMN_OF
from spanledger.protocol.keys import LABEL_PREFIX
from spanledger.protocol.time import from_us
from spanledger.store.database import Transaction, quote
from spanledger.store.entry_writer import drop_segments, drop_segments_of
from spanledger.store.files import identifier
from spanledger.store.measures import FLAG_COLUMNS, FLAG_TESTS, SUMMED_COLUMNS, TESTED_NAMES
from spanledger.store.query import column
from spanledger.store.ranges import LAST, Range, between, widened, within
from spanledger.store.summaries import (
    BY_QUARTER,
    EVERY_LABEL,
    MINUTE_US,
    MOST_LABEL_NAMES,
    QUARTER_US,
    Segment,
    covered_by,
    segments,
    segments_during,
    summarised_batch,
    unsummarised,
)
from spanledger.store.task_summaries import summarise_tasks

MOST_ENTRIES = 500_000  # in a segment, unless one minute has more. Settling waits while a segment is made

_USUAL = ("service", "environment", "agent", "provider", "model", "source", "coding_tool")  # what most pages ask for
_FEW_VALUES = 50  # a dimension with more would multiply the rows of the others, so it gets a summary of its own
_MOST_OWN_SUMMARIES = 6
_MOST_LABELS_KEPT = 12
_SMALLER = 8  # a summary is kept if it is this many times smaller than its entries
_KINDS = 4  # the rows that one value of a dimension usually takes
_FEW_ROWS = 200  # a summary this small is always kept, so that quiet days leave no gaps


class Stretch(NamedTuple):
    """A stretch of time that is due to become a segment."""

    since_us: int
    until_us: int
    entries: int  # those that are in no segment yet


def entries_due(transaction: Transaction, current: Collection[int], batch: int) -> int:
    """Count the entries up to this batch that are in no summary, apart from those of the `current` minutes."""
    cover = covered_by(segments(transaction))
    old = f"time_us // {MINUTE_US} NOT BETWEEN {min(current)} AND {max(current)}"
    query = f"SELECT count(*) FROM {unsummarised(transaction, cover)} WHERE batch <= {batch} AND {old}"
    return int(transaction.run(query)[0][0])


def summarise_up_to(transaction: Transaction, batch: int) -> None:
    """Make the summaries stand for the entries up to this batch, by dropping the segments that lack any of those."""
    if batch > (last := summarised_batch(transaction)):
        drop_segments_of(transaction, f"batch > {last} AND batch <= {batch}")
        transaction.run(f"UPDATE progress SET summarised_batch = {batch}")


def _summarised_entries(transaction: Transaction, times_us: Sequence[Range]) -> str:
    return within(f"(FROM entries WHERE batch <= {summarised_batch(transaction)})", "time_us", times_us)


def stretches_due(transaction: Transaction, zone: tzinfo, current: Collection[int]) -> list[Stretch]:
    """Plan segments for the entries that are in none, apart from those of the `current` minutes."""
    known = segments(transaction)
    gaps = between([(each.since_us, each.until_us) for each in known])
    table = _summarised_entries(transaction, widened(gaps, 8))
    counts = transaction.run(f"SELECT time_us // {MINUTE_US}, count(*) FROM {table} GROUP BY 1 ORDER BY 1")
    due: list[Stretch] = []
    for since, until in gaps:
        first, last = (bisect_left(counts, (time_us // MINUTE_US,)) for time_us in (since, until))
        groups = list(_by_day(counts[first:last], zone, current))
        for group in groups:
            end = until if group is groups[-1] and until < LAST else (group[-1][0] + 1) * MINUTE_US
            if group[0][0] not in current:
                stretch = Stretch(since, end, sum(entries for _, entries in group))
                due.append(_with_rest_of_day(stretch, group[0][0] * MINUTE_US, known, zone, due))
            since = end
    return due


def _by_day(counts: list[tuple[int, int]], zone: tzinfo, current: Collection[int]) -> Iterator[list[tuple[int, int]]]:
    for _, minutes in groupby(counts, lambda each: (from_us(each[0] * MINUTE_US, zone).date(), each[0] in current)):
        group: list[tuple[int, int]] = []
        total = 0
        for minute, entries in minutes:
            if group and total + entries > MOST_ENTRIES:
                yield group
                group, total = [], 0
            group.append((minute, entries))
            total += entries
        yield group


def _with_rest_of_day(
    stretch: Stretch, time_us: int, known: Sequence[Segment], zone: tzinfo, earlier: Sequence[Stretch]
) -> Stretch:
    """Take in the small segments of the same day that adjoin it, unless an earlier stretch has taken them."""
    (since, until, total), day = stretch, from_us(time_us, zone).date()
    taken_until = earlier[-1].until_us if earlier else None
    for each in known:
        adjoins = each.since_us == until or (each.until_us == since != taken_until)
        if (
            adjoins
            and each.entries <= min(MOST_ENTRIES // 5, MOST_ENTRIES - total)
            and from_us(each.first_us, zone).date() == day
        ):
            since, until, total = min(since, each.since_us), max(until, each.until_us), total + each.entries
    return Stretch(since, until, stretch.entries)


def summarise(transaction: Transaction, times_us: Range) -> None:
    """Make one segment of the entries in this time, in place of any that overlap it."""
    since, until = times_us
    drop_segments(transaction, segments_during(transaction, since, until - 1))
    table = _summarised_entries(transaction, [times_us])
    [(entries, first_us, last_us)] = transaction.run(f"SELECT count(*), min(time_us), max(time_us) FROM {table}")
    if not entries:
        return
    query = f"SELECT DISTINCT unnest(map_keys(labels)) AS name FROM {table} ORDER BY name LIMIT {MOST_LABEL_NAMES}"
    labels = [name for (name,) in transaction.run(query)]
    transaction.run("INSERT INTO segments VALUES (?, ?, ?, ?, ?, ?)", [*times_us, first_us, last_us, entries, labels])
    every_label = {LABEL_PREFIX + name for name in labels}
    values = _count_values(transaction, table, labels[:_MOST_LABELS_KEPT])
    constant = {name: value for name, (count, value) in values.items() if count == 1}
    most_rows = max(entries // _SMALLER, _FEW_ROWS)
    for place, (name, dimensions) in enumerate(_summaries({n: count for n, (count, _) in values.items()}, most_rows)):
        varying = [each for each in dimensions if each not in constant]
        if _add_rows(transaction, table, name, varying, constant, most_rows):
            kept = {*varying, *constant}
            kept |= {EVERY_LABEL} if every_label <= kept else set()
            transaction.run("INSERT INTO summaries VALUES (?, ?, ?, ?)", [since, place, name, sorted(kept)])
    summarise_tasks(transaction, table, since)


def _count_values(transaction: Transaction, table: str, labels: Sequence[str]) -> dict[str, tuple[int, str | None]]:
    """Return about how many values each dimension has, and one of them. A count of 1 is exact, and none is a value."""
    columns = {name for name, *_ in transaction.run("DESCRIBE summary_rows")}
    names = [name for name, stored_as in COLUMN_OF.items() if stored_as in columns]
    names += [LABEL_PREFIX + name for name in labels]
    selected = ", ".join(f"{column(name)} AS value{at}" for at, name in enumerate(names))
    figures = (
        f"min({value}), max({value}), count({value}) < count(*), approx_count_distinct({value})"
        for value in (f"value{at}" for at in range(len(names)))
    )
    [row] = transaction.run(f"SELECT {', '.join(figures)} FROM (SELECT {selected} FROM {table})")
    counts = {}
    for at, name in enumerate(names):
        least, most, has_none, about = row[4 * at : 4 * at + 4]
        is_constant = least is None or (least == most and not has_none)
        counts[name] = 1 if is_constant else max(2, about), least
    return counts


def _summaries(values: dict[str, int], most_rows: int) -> Iterator[tuple[str, Sequence[str]]]:
    """Yield the name and the dimensions of each summary to try, in the order in which a query should prefer them."""
    yield "usual", _USUAL
    yield "detail", [name for name, count in values.items() if count <= _FEW_VALUES or name in _USUAL]
    yield BY_QUARTER, _USUAL
    many = [name for name, count in values.items() if _FEW_VALUES < count <= most_rows // _KINDS and name not in _USUAL]
    for name in sorted(many, key=values.__getitem__)[:_MOST_OWN_SUMMARIES]:
        yield name, [name]


def _add_rows(
    transaction: Transaction,
    table: str,
    summary: str,
    varying: Sequence[str],
    constant: dict[str, str | None],
    most_rows: int,
) -> bool:
    """Add up the entries by the varying dimensions. Return False, and store nothing, if that gives too many rows."""
    keys = {name: f"key{at}" for at, name in enumerate(varying) if COLUMN_OF.get(name) not in FLAG_COLUMNS}
    groups = [*keys.values(), *FLAG_COLUMNS, *FLAG_TESTS] + [f"time_us // {QUARTER_US}"] * (summary == BY_QUARTER)
    figures = {
        "time_us": "min(time_us)",
        "latest_us": "max(time_us)",
        "highest_usd": "max(cost_usd)",
        "entries": "count(*)",
        **{name: f"CASE WHEN count({name}) > 0 THEN '' END" for name in TESTED_NAMES},
        **{name: f"sum({name})" for name in SUMMED_COLUMNS},
    }
    selected = [*(f"{column(name)} AS {key}" for name, key in keys.items()), *FLAG_COLUMNS]
    selected += [f"{sql} AS of_{name}" for name, sql in figures.items()]

    values = {name: quote(value) for name, value in constant.items() if value is not None} | keys
    stored = {"summary": quote(summary), **{name: name for name in FLAG_COLUMNS}, **{n: f"of_{n}" for n in figures}}
    stored |= {COLUMN_OF[name]: sql for name, sql in values.items() if name in COLUMN_OF and name not in FLAG_COLUMNS}
    labels = (
        f"{quote(name.removeprefix(LABEL_PREFIX))}: {sql}" for name, sql in values.items() if name not in COLUMN_OF
    )
    stored["labels"] = f"MAP {{{', '.join(labels)}}}"
    [(rows,)] = transaction.run(f"""INSERT INTO summary_rows ({", ".join(map(identifier, stored))})
        WITH sums AS MATERIALIZED (SELECT {", ".join(selected)} FROM {table} GROUP BY {", ".join(groups)})
        SELECT {", ".join(stored.values())} FROM sums WHERE (SELECT count(*) FROM sums) <= {most_rows}""")
    return bool(rows)
