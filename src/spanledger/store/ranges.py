"""Reads only some ranges of a table, in a form that lets DuckDB skip the row groups outside them."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

Range = tuple[int, int]  # a start and an exclusive end

FIRST, LAST = -(1 << 62), 1 << 62
WHOLE: Range = FIRST, LAST

_MOST_CLUSTERS = 6


def within(table: str, column: str, ranges: Iterable[Range], columns: str = "*") -> str:
    """Return a table of the rows in these ranges. Each is a scan of its own, since an OR would read every row."""
    tests = [_test(column, *each) for each in ranges] or ["false"]
    return f"({' UNION ALL '.join(f'SELECT {columns} FROM {table} WHERE {test}' for test in tests)})"


def _test(column: str, start: int, end: int) -> str:
    tests = [f"{column} >= {start}"] * (start > FIRST) + [f"{column} < {end}"] * (end < LAST)
    return " AND ".join(tests) or "true"


def between(ranges: Sequence[Range], whole: Range = WHOLE) -> list[Range]:
    """Return the parts of `whole` that are outside the ranges, which must be in order."""
    pairs = pairwise([(FIRST, whole[0]), *ranges, (whole[1], LAST)])
    gaps = ((max(start, whole[0]), min(end, whole[1])) for (_, start), (end, _) in pairs)
    return [(start, end) for start, end in gaps if start < end]


def merged(ranges: Iterable[Range], near: int = 0) -> list[Range]:
    """Join the ranges that overlap, adjoin, or are this near to each other."""
    joined: list[Range] = []
    for start, end in sorted(ranges):
        if joined and start <= joined[-1][1] + near:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined


def clustered(ranges: Iterable[Range], near: int) -> list[Range]:
    """Return a few ranges that include all of these, so that one late span does not make a scan of all history."""
    return widened(merged(ranges, near), _MOST_CLUSTERS)


def widened(ranges: Sequence[Range], most: int) -> list[Range]:
    """Return at most so many ranges that include all of these, by closing the narrowest gaps."""
    if not ranges:
        return []
    whole = ranges[0][0], ranges[-1][1]
    widest = sorted(between(ranges, whole), key=lambda gap: gap[0] - gap[1])[: most - 1]
    return between(sorted(widest), whole)
