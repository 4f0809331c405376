"""Hot response ids: when over 100 spans share one, a new span is compared with only some of their traces.

A pin makes the index always return a given trace for a hot key. Two kinds of trace are pinned: those that decide the
call's entry, or the call would be booked again, and those that show whether the id is reused for other replies.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from operator import attrgetter

from spanledger.counting.count import Counting, entry_span_of
from spanledger.counting.links import response_key_of
from spanledger.counting.response_ids import description_of
from spanledger.counting.tree import Node
from spanledger.counting.twins import in_order, sender_of
from spanledger.model.span import Link
from spanledger.store.index import MOST_WITH_ONE_KEY, Pin, Verdict

_MOST_SENDERS = 16


def hot_keys(links: Iterable[Link]) -> set[int]:
    counts = Counter(map(attrgetter("response_key"), links))
    return {key for key, count in counts.items() if count >= MOST_WITH_ONE_KEY and key is not None}


def pins_of(counting: Counting, hot: set[int]) -> Iterator[Pin]:
    by_key: dict[int, list[Node]] = defaultdict(list)
    for node in counting.nodes:
        response_id = node.span.response_id or counting.reused_ids.get(node)
        if response_id is not None and node.span.usage is not None and (key := response_key_of(response_id)) in hot:
            by_key[key].append(node)
    for key, nodes in by_key.items():
        is_reused = nodes[0] in counting.reused_ids
        deciding = [] if is_reused else list(_deciding_spans(nodes, counting))
        verdict = Verdict.REUSED if is_reused else Verdict.ONE_CALL if deciding else Verdict.ONLY_HITS
        for node in _examples(nodes) + deciding or [min(nodes, key=in_order)]:
            yield Pin(key, node.span.trace_id, verdict)


def _examples(nodes: list[Node]) -> list[Node]:
    """Return spans that show the first two different ways in which each sender describes the reply."""
    by_sender: dict[Hashable, dict[Hashable, Node]] = defaultdict(dict)
    for node in sorted(nodes, key=in_order):
        span = node.span
        if not (span.failed or span.gateway_hit) and len(ways := by_sender[sender_of(span), span.role]) < 2:
            ways.setdefault(description_of(span), node)
    most_ways_first = sorted(by_sender.values(), key=len, reverse=True)
    return [node for ways in most_ways_first[:_MOST_SENDERS] for node in ways.values()]


def _deciding_spans(nodes: list[Node], counting: Counting) -> Iterator[Node]:
    """Yield, for each call, the span that has its entry, the earliest span, and a sealed span if there is one."""
    for call in {counting.twins.first(node) for node in nodes if node not in counting.repeats}:
        twins = counting.twins.of(call)
        if not any(twin.span.gateway_hit for twin in twins):
            sealed = [twin for twin in twins if twin.span.sealed]
            yield from (entry_span_of(twins), min(twins, key=in_order), *sealed[:1])
