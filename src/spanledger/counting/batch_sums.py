"""Counts a batch once when a gateway reports its sum and its results are imported too.

The results do not name their batch. So `import` sends the sum of each file of results, which is never booked.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable

from msgspec import Struct

from spanledger.counting.gateways import outcome_of
from spanledger.counting.tree import Node
from spanledger.counting.twins import MOST_CANDIDATES, Twins, in_order
from spanledger.model.span import Span
from spanledger.usage.doubts import Doubt

_DAY_NS = 86400 * 10**9
# How far a gateway's report may be from the results: they can be fetched for a month, and usually are at once.
SAME_SUM_NS, OTHER_SUM_NS = 31 * _DAY_NS, 3 * _DAY_NS
ITEMISED = "itemised"  # in place of the tier, on an expired report that has no entry


class Batches(Struct):
    itemised: dict[Node, Node] = {}  # each span of a gateway's report that is not counted, with its results' sum
    doubled: list[Node] = []  # the sums of results that may repeat a report whose entry is sealed


def is_gateway_s_sum(span: Span) -> bool:
    return span.at_gateway and span.tier in ("batch", ITEMISED) and span.role == "call" and span.usage is not None


def match_batches(results: list[Node], calls: list[Node], twins: Twins) -> Batches:
    """Pair gateways' reports with equal sums of results. Doubt a report that is left if other results are near it."""
    reports = {
        twins.first(node): node
        for node in sorted(calls, key=in_order, reverse=True)
        if is_gateway_s_sum(node.span) and all(twin.span.origin.source != "batch" for twin in twins.of(node))
    }
    alike: dict[Hashable, list[Node]] = defaultdict(list)
    for node in sorted(results, key=in_order):
        alike[outcome_of(node.span)].append(node)
    pairs = (
        (report, each)
        for report in reports.values()
        for each in _near(report, alike[outcome_of(report.span)], SAME_SUM_NS)
    )
    found, paired = Batches(), set[Node]()

    def is_sealed(report: Node) -> bool:
        return any(twin.span.sealed and twin.span.tier == "batch" for twin in twins.of(report))

    for report, each in sorted(pairs, key=lambda pair: (_apart_ns(*pair), *map(in_order, pair))):
        if paired.isdisjoint((report, each)):
            paired.update((report, each))
            if is_sealed(report):
                found.doubled.append(each)
            else:
                found.itemised |= dict.fromkeys(twins.of(report), each)
    left = sorted((node for node in results if node not in paired), key=in_order)
    for report in sorted(reports.values(), key=in_order):
        if report not in paired and (near := _near(report, left, OTHER_SUM_NS)):
            twins.doubt(report, Doubt.BATCH_MAYBE_DOUBLED)
            found.doubled += near[:1] if is_sealed(report) and near[0] not in found.doubled else []
    return found


def _apart_ns(report: Node, results: Node) -> int:
    return abs(report.span.start_ns - results.span.start_ns)


def _near(report: Node, results: list[Node], most_ns: int) -> list[Node]:
    """Return the sums that are closest to the report, the closest first. They must be sorted."""
    at = bisect_left(results, report.span.start_ns, key=lambda node: node.span.start_ns)
    around = results[max(0, at - MOST_CANDIDATES) : at + MOST_CANDIDATES]
    return sorted((each for each in around if _apart_ns(report, each) <= most_ns), key=lambda n: _apart_ns(report, n))
