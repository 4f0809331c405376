"""Counts a batch once when a gateway reports its sum and its results are imported too.

The results do not name their batch. So `import` sends the sum of each file of results, which is never booked.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable
from functools import partial

from msgspec import Struct

from spanledger.counting.gateways import outcome_of, uncached_outcome_of
from spanledger.counting.tree import Node
from spanledger.counting.twins import Twins, in_order, name_two_models
from spanledger.model.span import Span
from spanledger.usage.doubts import Doubt

_DAY_NS = 86400 * 10**9
# A gateway reports a batch when it fetches the results, which are kept for a month. A user may misdate them a little.
_LONGEST_BEFORE_NS, _LONGEST_AFTER_NS = 3 * _DAY_NS, 31 * _DAY_NS
_MOST_FILES = 256  # on each side of a report, so that many batches are not quadratic
ITEMISED = "itemised"  # in place of the tier, on an expired report that has no entry


class Batches(Struct):
    itemised: dict[Node, Node] = {}  # each span of a gateway's report that is not counted, with its results' sum
    doubled: list[Node] = []  # the sums of results that may repeat a report whose entry is sealed


def is_gateway_s_sum(span: Span) -> bool:
    return span.at_gateway and span.tier in ("batch", ITEMISED) and span.role == "call" and span.usage is not None


def times_of_reports(results: Span) -> tuple[int, int]:
    """Return the period in which a gateway may have reported the batch of these results."""
    return results.start_ns - _LONGEST_BEFORE_NS, results.end_ns + _LONGEST_AFTER_NS


def match_batches(results: list[Node], calls: list[Node], twins: Twins) -> Batches:
    """Pair gateways' reports with equal sums of results. Doubt a report that is left if other results may be its."""
    reports = {
        twins.first(node): node
        for node in sorted(calls, key=in_order, reverse=True)
        if is_gateway_s_sum(node.span) and all(twin.span.origin.source != "batch" for twin in twins.of(node))
    }
    results = sorted(results, key=in_order)
    alike: dict[Hashable, list[Node]] = defaultdict(list)
    for node in results:
        for outcome in {outcome_of(node.span), uncached_outcome_of(node.span)} - {None}:
            alike[outcome].append(node)
    pairs = (
        (report, each)
        for report in reports.values()
        for each in _near(report, alike[outcome_of(report.span)])
        if not name_two_models(report.span, each.span)
    )
    found, paired = Batches(), set[Node]()

    def has_expired_as(tier: str, report: Node) -> bool:
        return any(twin.span.sealed and twin.span.tier == tier for twin in twins.of(report))

    def rank(pair: tuple[Node, Node]) -> tuple[object, ...]:
        """A report that expired without an entry keeps its results."""
        return not has_expired_as(ITEMISED, pair[0]), _apart_ns(*pair), *map(in_order, pair)

    for report, each in sorted(pairs, key=rank):
        if paired.isdisjoint((report, each)):
            paired.update((report, each))
            if has_expired_as("batch", report):
                found.doubled.append(each)
            else:
                found.itemised |= dict.fromkeys(twins.of(report), each)
    left = [node for node in results if node not in paired]
    for report in sorted(reports.values(), key=in_order):
        if report in paired or has_expired_as(ITEMISED, report):
            continue
        equal = alike[outcome_of(report.span)]  # its model may be an alias
        if near := [n for n in _near(report, left) if not name_two_models(report.span, n.span) or n in equal]:
            twins.doubt(report, Doubt.BATCH_MAYBE_DOUBLED)
            found.doubled += near[:1] if has_expired_as("batch", report) and near[0] not in found.doubled else []
    return found


def _apart_ns(report: Node, results: Node) -> int:
    return abs(report.span.start_ns - results.span.start_ns)


def _near(report: Node, results: list[Node]) -> list[Node]:
    """Return the sums whose batch the report may be, by its time, the closest first. They must be sorted."""
    at = bisect_left(results, time_ns := report.span.start_ns, key=lambda node: node.span.start_ns)
    around = ((each, *times_of_reports(each.span)) for each in results[max(0, at - _MOST_FILES) : at + _MOST_FILES])
    return sorted((each for each, first, last in around if first <= time_ns <= last), key=partial(_apart_ns, report))
