"""Pairs a call from another tool's export with the other reports of it. They may share no trace, service or id."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterator

from spanledger.counting.gateways import FEW_TOKENS, name_two_replies, outcome_of, uncached_outcome_of
from spanledger.counting.tree import Node
from spanledger.counting.twins import CLOCK_SKEW_NS, MOST_CANDIDATES, Twins, ended_alike, in_order, model_of
from spanledger.model.imported import SOURCE_OF_EXPORT, TABLE, TABLE_OF_DAYS
from spanledger.model.span import Span
from spanledger.usage.doubts import Doubt

_MINUTE_NS = 60 * 10**9
_HALF_A_DAY_NS = 12 * 60 * _MINUTE_NS


def slack_of_export(span: Span) -> int:
    """Return how far an imported call's time may be from the true one, in nanoseconds."""
    if span.origin.emitter == TABLE_OF_DAYS:
        return _HALF_A_DAY_NS
    is_to_the_minute = span.origin.emitter == TABLE and span.start_ns % _MINUTE_NS == 0
    return CLOCK_SKEW_NS + _MINUTE_NS * is_to_the_minute


def join_exports(calls: list[Node], twins: Twins) -> None:
    """Join each imported call with the nearest call that has its id or its counts, and that its export lacks so far."""
    emitters = {node.span.origin.emitter for node in calls}
    if len(emitters) < 2 or emitters.isdisjoint(SOURCE_OF_EXPORT):
        return
    alike: dict[Hashable, list[Node]] = defaultdict(list)
    for node in sorted(calls, key=in_order):
        span = node.span
        for key in {outcome_of(span), uncached_outcome_of(span), span.response_id and (span.response_id,)} - {None}:
            alike[key].append(node)
    groups = [nodes for nodes in alike.values() if len(nodes) > 1]
    while _pair_off(groups, twins):
        pass


def _pair_off(groups: list[list[Node]], twins: Twins) -> bool:
    """Run one round of pairing, closest first. Return whether another round could find more."""
    pairs = [pair for nodes in groups for pair in _near_pairs(nodes, twins)]
    joined = False
    for record, other in sorted(pairs, key=_distance):
        if _is_one_call(record.span, other.span) and _sources(record, twins).isdisjoint(_sources(other, twins)):
            twins.join(record, other)
            joined = True
            outcome = outcome_of(record.span)
            if record.span.origin.emitter == TABLE_OF_DAYS and isinstance(outcome, tuple) and sum(outcome) < FEW_TOKENS:
                twins.doubt(record, Doubt.MAYBE_MERGED)
    return joined and max(map(len, groups)) > MOST_CANDIDATES


def _near_pairs(nodes: list[Node], twins: Twins) -> Iterator[tuple[Node, Node]]:
    """Yield each imported call with the calls around its time. `nodes` must be sorted."""
    for emitter in {node.span.origin.emitter for node in nodes}.intersection(SOURCE_OF_EXPORT):
        others = [node for node in nodes if SOURCE_OF_EXPORT[emitter] not in _sources(node, twins)]
        starts = [node.span.start_ns for node in others]
        records = (node for node in nodes if node.span.origin.emitter == emitter) if others else ()
        tied: dict[int, int] = {}
        for record in (node for node in records if "spans" not in _sources(node, twins)):
            span, slack = record.span, slack_of_export(record.span)
            # Rows with one time take successive candidates, so that many equal rows do not compete for the same few.
            rank = tied[span.start_ns] = tied.get(span.start_ns, -1) + 1
            middle = bisect_left(starts, span.start_ns) + (rank + 1) // 2 * (-1) ** rank
            for other in others[max(0, middle - MOST_CANDIDATES // 2) : max(0, middle + MOST_CANDIDATES // 2)]:
                if _gap_ns(span, other.span) <= slack:
                    yield record, other


def _sources(node: Node, twins: Twins) -> set[str]:
    """Return the exports that have the call, and `spans` if any report of it is not from an export."""
    return {SOURCE_OF_EXPORT.get(twin.span.origin.emitter, "spans") for twin in twins.of(node)}


def _gap_ns(one: Span, other: Span) -> int:
    return max(0, one.start_ns - other.end_ns, other.start_ns - one.end_ns)


def _distance(pair: tuple[Node, Node]) -> tuple[object, ...]:
    record, other = pair[0].span, pair[1].span
    has_same_id = record.response_id is not None and record.response_id == other.response_id
    apart = abs(record.start_ns - other.start_ns) + abs(record.end_ns - other.end_ns)
    return not has_same_id, _gap_ns(record, other), apart, in_order(pair[0]), in_order(pair[1])


def _is_one_call(record: Span, other: Span) -> bool:
    if not ended_alike(record, other) or name_two_replies(record, other):
        return False
    if record.gateway_hit != other.gateway_hit and record.at_gateway and other.at_gateway:
        return False  # a hit repeats the id and the counts of the call that it replays
    if (record.response_id is not None and record.response_id == other.response_id) or model_of(record) == model_of(
        other
    ):
        return True
    # One side may know only an alias. Small counts are often equal by chance, so the output has to agree as well.
    may_be_alias = (
        None in (record.model, other.model) or record.at_gateway or other.at_gateway or other.model_is_requested
    )
    has_output = record.usage is not None and bool(record.usage.output_tokens)
    return may_be_alias and has_output and record.origin.emitter != TABLE_OF_DAYS
