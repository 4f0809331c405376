"""Replies that so many traces report that a new report is not held against them all.

The few that it is held against must include those that decide the call's entry, or the call would be entered again.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from operator import attrgetter

from spanledger.ledger.counting import Counting, home_of
from spanledger.ledger.links import response_key_of
from spanledger.ledger.tree import Node
from spanledger.ledger.twins import in_order
from spanledger.model.link import Link
from spanledger.store.index import MOST_WITH_ONE_KEY


def crowded_keys(links: Iterable[Link]) -> set[int]:
    counts = Counter(map(attrgetter("response_key"), links))
    return {key for key, count in counts.items() if count >= MOST_WITH_ONE_KEY and key is not None}


def holders(counting: Counting, crowded: set[int]) -> Iterator[tuple[int, str]]:
    """Each crowded key with the traces that hold its call's entry, its time and any seal."""
    calls: set[tuple[int, Node]] = set()
    for node in counting.nodes:
        span = node.span
        if span.response_id is None or span.usage is None or node in counting.repeats:
            continue
        is_call = span.role == "call" or node in counting.rollups.counted
        if is_call and (key := response_key_of(span.response_id, span.usage)) in crowded:
            calls.add((key, counting.twins.first(node)))
    for key, call in calls:
        twins = counting.twins.of(call)
        if not any(twin.span.gateway_hit for twin in twins):
            sealed = [twin for twin in twins if twin.span.sealed]
            for node in home_of(twins), min(twins, key=in_order), *sealed[:1]:
                yield key, node.span.trace_id
