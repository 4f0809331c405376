"""Finds the part of a long trace that its new spans can affect, so that the rest need not be counted again.

Within a trace, the rules relate two spans only if one is beneath the other, if they are near in time, or if they share
an id of a response or a tool call. A window has the new spans, two rings of those near them in time, and a few that
stand for the whole trace. It is counted with and without the new spans, so what its edge distorts cancels out.

A new rule that relates spans in another way must be added here, or its spans refused in `has_windows`.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray

from spanledger.counting.count import Counting, count_traces
from spanledger.counting.gateways import WORST_SKEW_NS
from spanledger.counting.links import response_key_of
from spanledger.counting.tree import Trace
from spanledger.counting.twins import CLOCK_SKEW_NS
from spanledger.counting.unreported import leaves_out_cache
from spanledger.model.entry import Entry
from spanledger.model.imported import SOURCE_OF_EXPORT
from spanledger.model.span import Span

Mask = NDArray[numpy.bool_]

_MOST_DEPTH = 64
_FOREVER_MS = 1 << 60
_ROW = numpy.dtype(
    [
        ("id", "u8"),
        ("parent", "u8"),
        ("batch", "i8"),
        ("start_ms", "i8"),
        ("end_ms", "i8"),
        ("shared_id", "i8"),  # a hash of its response's or tool call's id, or 0
        ("is_timed", "?"),  # it is compared with the calls of its time
        ("gathers", "?"),  # its entry depends on the spans beneath it
        ("is_rollup", "?"),
        ("is_witness", "?"),  # it shows something that holds for the whole trace
    ]
)


def has_windows(spans: Collection[Span], source: str) -> bool:
    """Return whether only the rules above apply to these spans, which the whole trace's `source` must have sent."""
    return not any(
        span.sealed
        or span.hosted
        or span.running_total
        or span.ends_stream
        or span.metric_sum
        or span.conversation_total
        or span.sign == "counts"
        or span.origin.source != source
        or span.origin.coding_tool == "copilot-cli"
        or span.origin.emitter in SOURCE_OF_EXPORT
        for span in spans
    )


class Window(NamedTuple):
    batches: list[int]  # those that hold its earlier spans
    spans: set[int]  # the ids of its earlier spans
    inner: set[int]  # the spans, old and new, that have all their relations in it
    outer: set[int]  # those and their relations


class Difference(NamedTuple):
    """What the new spans change in a trace's entries."""

    removed: list[Entry]
    added: list[Entry]  # those of calls come first
    counting: Counting  # of the window, with the new spans


class TraceOutline:
    """An outline has a few numbers for each span of a trace: enough to choose a window."""

    def __init__(self, source: str) -> None:
        self.source = source
        self._rows = numpy.empty(0, _ROW)
        self._facts: set[Hashable] = set()
        self._slack_ms = CLOCK_SKEW_NS // 10**6

    def __len__(self) -> int:
        return len(self._rows)

    def batches_with(self, ids: Collection[int]) -> list[int]:
        return _batches(self._rows[numpy.isin(self._rows["id"], numpy.fromiter(ids, "u8"))])

    def extend(self, spans: Sequence[tuple[int, Span]]) -> None:
        """Add spans whose ids are new, each with the batch that holds it."""
        if any(span.at_gateway for _, span in spans):
            self._slack_ms = WORST_SKEW_NS // 10**6
        self._rows = numpy.concatenate([self._rows, numpy.array([self._row(*each) for each in spans], _ROW)])

    def _row(self, batch: int, span: Span) -> tuple[Any, ...]:
        is_call = span.role == "call"
        fact = is_call and ((span.origin.emitter, span.model) if leaves_out_cache(span) else "has a call")
        if is_witness := bool(fact) and fact not in self._facts:
            self._facts.add(fact)
        reports = is_call or span.usage is not None or span.unmetered
        return (
            span.span_id,
            span.parent_id,
            batch,
            span.start_ns // 10**6,
            span.end_ns // 10**6 + 1,
            span.tool_call_key % _FOREVER_MS or (response_key_of(span.response_id) + 1 if span.response_id else 0),
            reports or span.sign == "request",
            reports or span.role == "tool",
            reports and not is_call,
            is_witness,
        )

    def window(self, new: int) -> Window | None:
        """Return the window of the last `new` spans, or None if they may affect most of the trace."""
        rows = self._rows
        is_new = numpy.arange(len(rows)) >= len(rows) - new
        if not self._facts or rows["is_witness"][is_new].any():
            return None
        try:
            touched = self._family(is_new, is_new)
            is_placed = self._followed(is_new, "id", "parent")  # these may get another agent
            inner = self._family(self._with_near(touched, is_placed), is_new)
            outer = self._family(self._with_near(inner, is_placed), is_new)
            whole = outer | self._family(rows["is_witness"], is_new)
        except RecursionError:
            return None
        if 2 * len(earlier := rows[whole & ~is_new]) > len(rows) - new:
            return None
        return Window(
            _batches(earlier), set(earlier["id"].tolist()), *(set(rows["id"][ring].tolist()) for ring in (inner, outer))
        )

    def _family(self, chosen: Mask, is_new: Mask) -> Mask:
        """Add the spans above the chosen, all beneath those that are new or gather, and all that share their ids."""
        rows = self._rows
        for _ in range(_MOST_DEPTH):
            chosen = self._followed(chosen, "parent", "id")
            chosen = chosen | self._followed(chosen & (is_new | rows["gathers"]), "id", "parent")
            ids = rows["shared_id"][chosen]
            if not (more := numpy.isin(rows["shared_id"], ids[ids != 0]) & ~chosen).any():
                return chosen
            chosen = chosen | more
        raise RecursionError

    def _followed(self, chosen: Mask, own: str, other: str) -> Mask:
        latest = chosen
        for _ in range(_MOST_DEPTH):
            latest = numpy.isin(self._rows[other], self._rows[own][latest]) & ~chosen
            if not latest.any():
                return chosen
            chosen = chosen | latest
        raise RecursionError

    def _with_near(self, chosen: Mask, is_placed: Mask) -> Mask:
        rows = self._rows
        if not (timed := chosen & rows["is_timed"]).any():
            return chosen
        # A roll-up that arrives late, or whose agent does, may explain what any later one has carried over.
        ends = numpy.where((rows["is_rollup"] & is_placed)[timed], _FOREVER_MS, rows["end_ms"][timed])
        order = rows["start_ms"][timed].argsort()
        starts, latest_ends = rows["start_ms"][timed][order], numpy.maximum.accumulate(ends[order])
        before = starts.searchsorted(rows["end_ms"] + self._slack_ms, "right")
        overlaps: Mask = (before > 0) & (latest_ends[before - 1] + self._slack_ms >= rows["start_ms"])
        overlaps &= rows["is_timed"]
        return chosen | overlaps


def _batches(rows: NDArray[numpy.void]) -> list[int]:
    return sorted(set(rows["batch"].tolist()))


def difference(earlier: Trace, new: Trace, inner: Collection[int]) -> Difference | None:
    """Count a window with and without its new spans. Return None if the change may reach beyond it."""
    before, counting = count_traces([earlier]).entries, count_traces([{**earlier, **new}])
    old, now = _by_span(before), _by_span(counting.entries)
    changed = {span_id for span_id in old.keys() | now.keys() if old.get(span_id) != now.get(span_id)}
    removed, added = ([each for each in entries if each.span_id in changed] for entries in (before, counting.entries))
    # Whether a gap is doubted depends on all the trace's earlier roll-ups.
    if not changed.issubset(inner) or any(entry.kind == "gap" for entry in removed + added):
        return None
    return Difference(removed, added, counting)


def _by_span(entries: list[Entry]) -> dict[int, list[Entry]]:
    by_span = defaultdict(list)
    for entry in entries:
        by_span[entry.span_id].append(entry)
    return by_span
