"""Joins the reports of one call, or of one use of a tool, that came by different ways: as event, span or file.

They often share no id, and a file may be written long after the call. So reports that are alike are paired, nearest in
time first, and a call takes at most one report from each source.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from itertools import combinations

from msgspec.structs import astuple, replace

from spanledger.counting.tree import Node
from spanledger.counting.twins import (
    CLOCK_SKEW_NS,
    CLOCK_SLACK_NS,
    MOST_CANDIDATES,
    Twins,
    containing,
    ended_alike,
    in_order,
    input_of,
    name_two_models,
    outputs_differ,
)
from spanledger.counting.union_find import UnionFind
from spanledger.model.coding import conversation_of
from spanledger.model.span import Span
from spanledger.usage.counts import Usage
from spanledger.usage.doubts import Doubt

Distance = tuple[int, ...]  # the nearest pair is the smallest

_SOURCES = ("events", "spans", "files")
_LONGEST_DELAY_NS = 900 * 10**9  # a file may note a call only once its tools have run
_LONGEST_BLIND_DELAY_NS = 30 * 10**9  # with no counts to compare
_SAME_MOMENT_NS = 250_000_000
_NEIGHBOURS = 4  # the candidates on each side of a report, in one round


def join_calls(calls: list[Node], twins: Twins) -> None:
    if len({node.span.origin.source for node in calls}) < 2:
        return
    calls = [node for node in calls if node.span.origin.source in _SOURCES and not node.span.gateway_hit]
    _take_out_failed_attempts(calls)
    _take_out_attempts_without_counts(calls)
    _pair(calls, twins, lambda span: span.response_id and (span.origin.coding_tool, span.response_id), _by_id)
    _pair(calls, twins, _counted_alike, _by_counts)
    _pair(calls, twins, lambda span: (span.origin.coding_tool, conversation_of(span), span.failed), _by_time)


def join_tool_uses(tools: list[Node], uses: UnionFind[Node]) -> None:
    tools = [node for node in tools if node.span.origin.coding_tool]
    if len({node.span.origin.source for node in tools}) < 2:
        return
    _pair(tools, uses, lambda span: span.tool_call_key and (conversation_of(span), span.tool_call_key), _by_id)
    _pair(tools, uses, lambda span: (conversation_of(span), span.tool), _by_tool_time)


def slack_of(span: Span) -> int:
    """Return how long after its call a report from another trace may be dated, in nanoseconds."""
    return _SAME_MOMENT_NS if span.origin.source == "events" else 0


def _counted_alike(span: Span) -> Hashable:
    return input_of(span) and (span.origin.coding_tool or span.origin.service, input_of(span))


def _by_id(one: Span, other: Span) -> Distance | None:
    return (_apart(one, other),)


def _by_counts(one: Span, other: Span) -> Distance | None:
    is_elsewhere, differ = conversation_of(one) != conversation_of(other), outputs_differ(one, other)
    if _gap(one, other) > (slack_of(one) + slack_of(other) + CLOCK_SLACK_NS if is_elsewhere else _LONGEST_DELAY_NS):
        return None
    agree = ended_alike(one, other) and (not differ or (one.doubts | other.doubts) & Doubt.COUNT_LEFT_OUT)
    if not (agree or _is_cut_reply(one, other)) or _name_two_replies(one, other):
        return None
    if name_two_models(one, other) and (is_elsewhere or _gap(one, other) > CLOCK_SKEW_NS):
        return None
    if is_elsewhere and None in (one.model, other.model) and one.origin.coding_tool != "codex":
        return None  # their links would not match
    return is_elsewhere, differ, one.origin.emitter != other.origin.emitter, _apart(one, other)


def _is_cut_reply(failure: Span, line: Span) -> bool:
    """A file has a stream that was cut in the middle as a finished reply, with the output that was first announced."""
    is_alike = line.origin.source == "files" and conversation_of(failure) == conversation_of(line)
    return is_alike and failure.failed and not line.failed and _gap(failure, line) <= 0


def _by_time(one: Span, other: Span) -> Distance | None:
    """Pair a report that has no counts, such as that of a failure."""
    if (input_of(one) and input_of(other)) or _name_two_replies(one, other):
        return None
    is_blind = name_two_models(one, other) or not one.origin.coding_tool
    if _gap(one, other) > (_SAME_MOMENT_NS if is_blind else _LONGEST_BLIND_DELAY_NS):
        return None
    return name_two_models(one, other), _apart(one, other)


def _by_tool_time(one: Span, other: Span) -> Distance | None:
    have_two_ids = one.tool_call_key and other.tool_call_key and one.tool_call_key != other.tool_call_key
    return None if have_two_ids or _gap(one, other) > _LONGEST_DELAY_NS else (_apart(one, other),)


def _apart(one: Span, other: Span) -> int:
    return abs(one.end_ns - other.end_ns)


def _gap(one: Span, other: Span) -> int:
    return max(one.start_ns, other.start_ns) - min(one.end_ns, other.end_ns)


def _name_two_replies(one: Span, other: Span) -> bool:
    return len({one.response_id, other.response_id} - {None}) > 1


def _pair(
    nodes: list[Node],
    sets: UnionFind[Node],
    key_of: Callable[[Span], Hashable],
    distance: Callable[[Span, Span], Distance | None],
) -> None:
    """Pair the reports that share a key, source by source. A report whose key is empty takes no part."""
    groups: dict[Hashable, dict[str, list[Node]]] = defaultdict(lambda: defaultdict(list))
    for node in nodes:
        if key := key_of(node.span):
            groups[key][node.span.origin.source].append(node)
    for one, other in combinations(_SOURCES, 2):
        for group in groups.values():
            while one in group and other in group and _pair_off(group[one], group[other], sets, distance):
                pass


def _pair_off(
    ones: list[Node], others: list[Node], sets: UnionFind[Node], distance: Callable[[Span, Span], Distance | None]
) -> bool:
    """Run one round of pairing between two sources. Return whether it joined any."""

    def sources(node: Node) -> set[str]:
        return {twin.span.origin.source for twin in sets.of(node)}

    def waiting(nodes: list[Node], source: str) -> list[Node]:
        unpaired = (node for node in nodes if source not in sources(node))
        return sorted(unpaired, key=lambda node: (node.span.end_ns, in_order(node)))

    left, right = waiting(ones, others[0].span.origin.source), waiting(others, ones[0].span.origin.source)
    pairs = [
        (found, in_order(one), in_order(other), one, other)
        for one, other in _neighbours(left, right)
        if (found := distance(one.span, other.span)) is not None
    ]
    joined = False
    for *_, one, other in sorted(pairs, key=lambda pair: pair[:3]):
        if sources(one).isdisjoint(sources(other)):
            sets.join(one, other)
            joined = True
    return joined


def _neighbours(ones: list[Node], others: list[Node]) -> Iterator[tuple[Node, Node]]:
    """Yield each report with those of the other source that end nearest to it. Both lists must be sorted by end."""
    ends, taken = [node.span.end_ns for node in others], Counter[int]()
    for one in ones:
        place = bisect_left(ends, one.span.end_ns)
        # In a burst, the n-th report of one source is tried with the n-th of the other, so one round pairs them all.
        near = {*range(place - _NEIGHBOURS, place + _NEIGHBOURS), place + taken[place], place - 1 - taken[place]}
        taken[place] += 1
        yield from ((one, others[at]) for at in near if 0 <= at < len(others))


def _take_out_failed_attempts(calls: list[Node]) -> None:
    """Reduce a span that adds up a cut stream and its retry to the retry, where events report the two apart."""
    broken: dict[str, list[Node]] = defaultdict(list)
    for node in calls:
        if node.span.failed and node.span.origin.source == "events" and input_of(node.span):
            broken[conversation_of(node.span)].append(node)
    if not broken:
        return
    spans: dict[str, list[Node]] = defaultdict(list)
    answered = set()
    for node in calls:
        span = node.span
        if span.origin.source != "spans":
            answered.add((conversation_of(span), input_of(span), span.failed))
        elif span.origin.coding_tool and span.usage:
            spans[conversation_of(span)].append(node)
    for conversation, attempts in broken.items():
        inside: dict[Node, list[Usage]] = defaultdict(list)
        for outer, inner in containing(sorted(spans[conversation], key=in_order), sorted(attempts, key=in_order)):
            if inner.span.usage and not name_two_models(outer.span, inner.span):
                inside[outer].append(inner.span.usage)
        for node, usages in inside.items():
            # A subagent's failure may fall in the same time, so the sum has to come out exactly.
            for chosen in [], usages, *([usage] for usage in usages[:MOST_CANDIDATES]):
                rest = _without(node.span.usage or Usage(), chosen)
                if (conversation, rest.input_tokens, node.span.failed) in answered:
                    if chosen:
                        node.span = replace(node.span, usage=rest, stated_usd=None)
                    break


def _take_out_attempts_without_counts(calls: list[Node]) -> None:
    """Reduce such a span to the retry's line, where a file has the cut stream. The file's total has the rest."""
    lines = [node for node in calls if node.span.origin.source == "files"]
    cut = {conversation_of(node.span) for node in lines if node.span.failed and node.span.doubts & Doubt.COUNT_LEFT_OUT}
    if not cut:
        return
    retries = {node.span.response_id: node.span for node in lines if conversation_of(node.span) in cut}
    for node in calls:
        span = node.span
        line = retries.get(span.response_id) if span.response_id and span.origin.source == "spans" else None
        if line is not None and 0 < (input_of(line) or 0) < (input_of(span) or 0):
            node.span = replace(span, usage=line.usage, stated_usd=None)


def _without(usage: Usage, parts: list[Usage]) -> Usage:
    columns = zip(astuple(usage), *map(astuple, parts), strict=True)
    return Usage(*[whole and max(0, whole - sum(filter(None, counts))) for whole, *counts in columns])
