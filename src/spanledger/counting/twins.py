"""Finds twins, which are spans that report the same model call."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from itertools import combinations

from spanledger.counting.tree import Node
from spanledger.counting.union_find import UnionFind
from spanledger.model.span import CLOCK_SKEW_MS, Span
from spanledger.usage.doubts import Doubt
from spanledger.usage.model_names import bare_model
from spanledger.usage.providers import BEDROCK

CLOCK_SLACK_NS = 2_000_000  # some emitters round their times to the millisecond
CLOCK_SKEW_NS = CLOCK_SKEW_MS * 10**6
LONGEST_STREAM_NS = 900 * 10**9
_INSTANT_NS = 50_000_000  # no model answers this fast, so such a span only records a call
_NEARLY_ALL = 0.9
MOST_CANDIDATES = 32  # candidates for one span in one round, so that a burst of identical calls is not quadratic


class Twins(UnionFind[Node]):
    """A union-find in which each set is the spans of one call."""

    def __init__(self) -> None:
        super().__init__()
        self.doubts: dict[Node, int] = {}  # on spans that may be one call or two
        self.lookalikes: dict[Node, Node] = {}  # each call that may be doubled, with the call that it may repeat
        self._inputs: dict[tuple[Node, int], int | None] = {}  # a cache, keyed by a set's first span and its size

    def doubt(self, node: Node, doubt: Doubt) -> None:
        self.doubts[node] = self.doubts.get(node, 0) | doubt

    def doubt_doubled(self, node: Node, lookalike: Node) -> None:
        if self.is_sealed(node) and not self.is_sealed(lookalike):  # a sealed entry takes no new doubt
            node, lookalike = lookalike, node
        self.doubt(node, Doubt.MAYBE_DOUBLED)
        self.lookalikes.setdefault(node, lookalike)

    def is_sealed(self, node: Node) -> bool:
        return any(twin.span.sealed for twin in self.of(node))

    def input_of(self, node: Node) -> int | None:
        """Return the largest input that any span of the call reports."""
        twins = self.of(node)
        if (key := (twins[0], len(twins))) not in self._inputs:
            self._inputs[key] = max(
                (twin.span.usage.input_tokens or 0 for twin in twins if twin.span.usage), default=None
            )
        return self._inputs[key]


def join_same_response(nodes: Iterable[Node], twins: Twins) -> None:
    """Join spans with the same response id, input and output. Reused ids must have been dropped first."""
    seen: dict[Hashable, Node] = {}
    for node in nodes:
        span = node.span
        if span.response_id is not None and (usage := span.usage) is not None:
            first = seen.setdefault((span.response_id, usage.input_tokens, usage.output_tokens), node)
            if first is not node:
                twins.join(first, node)


def span_order(span: Span) -> tuple[int, int, str, int]:
    """Return a sort key that puts the earliest and outermost span first, and never ties."""
    return span.start_ns, -span.end_ns, span.trace_id, span.span_id


def in_order(node: Node) -> tuple[int, int, str, int]:
    return span_order(node.span)


def sender_of(span: Span) -> tuple[str, str | None]:
    return span.origin.emitter, span.origin.service


def input_of(span: Span) -> int | None:
    return None if span.usage is None else span.usage.input_tokens


def uncached_input_of(span: Span) -> int | None:
    """Return Bedrock's or Claude's input without the cache, which is how several emitters report it."""
    usage = span.usage
    if usage is None or usage.input_tokens is None or not (span.provider == BEDROCK or "claude" in (span.model or "")):
        return None
    cached = (usage.cache_read_tokens or 0) + (usage.cache_write_tokens or 0)
    return usage.input_tokens - cached if cached else None


def model_of(span: Span) -> str | None:
    return None if span.model is None else bare_model(span.model)


def name_two_models(one: Span, other: Span) -> bool:
    return len({model_of(one), model_of(other)} - {None}) > 1


def awaits_stream_log(span: Span) -> bool:
    return span.usage is None and not span.failed and not span.ends_stream


def _agreement(one: Span, other: Span) -> int:
    """Count how many of response id, model and input the two spans agree on."""
    return (
        (one.response_id is not None and one.response_id == other.response_id)
        + (one.model is not None and model_of(one) == model_of(other))
        + (input_of(one) is not None and input_of(one) == input_of(other))
    )


def ended_alike(one: Span, other: Span) -> bool:
    """Return whether both failed or both succeeded, or else both report the same reply from before the error."""
    if one.failed == other.failed:
        return True
    if one.usage is None or other.usage is None:  # an instrumentor fails a stream that the program leaves unread
        return one.response_id is not None and one.response_id == other.response_id
    return input_of(one) == input_of(other) and one.usage.output_tokens == other.usage.output_tokens


def join_stream_logs(calls: list[Node], twins: Twins) -> None:
    """Join each stream's log to the latest request without usage under the same parent."""
    logs = [node for node in calls if node.span.ends_stream]
    if not logs:
        return
    waiting: dict[Hashable, list[Node]] = defaultdict(list)
    requests = [node for node in calls if awaits_stream_log(node.span)]
    for node in sorted(requests + logs, key=lambda node: (node.span.start_ns, node.span.ends_stream, in_order(node))):
        span = node.span
        siblings = waiting[span.origin.service, span.origin.emitter, span.parent_id and (span.trace_id, span.parent_id)]
        if not span.ends_stream:
            siblings.append(node)
        elif siblings and span.start_ns - siblings[-1].span.start_ns <= LONGEST_STREAM_NS:
            twins.join(siblings.pop(), node)


def wrappers_of(calls: list[Node]) -> list[tuple[Node, list[Node]]]:
    """Return each call span that has call spans beneath it, with the nearest of those. The innermost come first."""
    wrapped: dict[Node, list[Node]] = defaultdict(list)
    depths: dict[Node, int] = {}
    around: dict[Node, Node | None] = {}  # the nearest call span above each agent or tool
    for node in calls:
        above = node.parent
        if above is not None and above.span.role != "call":
            above = around[above] if above in around else _call_around(above, around)
        if above is not None:
            wrapped[above].append(node)
            depths[node] = depths.get(above, 0) + 1
    return sorted(wrapped.items(), key=lambda pair: (-depths.get(pair[0], 0), in_order(pair[0])))


def _call_around(node: Node | None, around: dict[Node, Node | None]) -> Node | None:
    path = []
    while node is not None and node.span.role != "call" and node not in around:
        path.append(node)
        node = node.parent
    found = None if node is None else around.get(node, node)
    for step in path:
        around[step] = found
    return found


def join_wrappers(wrappers: list[tuple[Node, list[Node]]], twins: Twins) -> set[Node]:
    """Join each span with the one call that it wraps. Return the spans that sum several calls instead."""
    sums: list[Node] = []
    for wrapper, beneath in wrappers:
        outer = wrapper.span
        if outer.doubts & Doubt.UNREAD_COUNTS or (len(beneath) > 1 and _is_exact_sum(wrapper, beneath, twins)):
            sums.append(wrapper)
            continue
        inner = [child for child in beneath if child.parent is wrapper and ended_alike(outer, child.span)]
        distinct = {twins.first(child) for child in inner}
        if not distinct or twins.first(wrapper) in distinct:
            continue
        says_nothing = outer.usage is None and outer.model is None
        related = says_nothing or any(_wraps_twin(outer, child.span) for child in inner)
        if len(distinct) == 1:
            if related:
                twins.join(wrapper, inner[0])
        elif related or outer.usage is None or input_of(outer) == sum(twins.input_of(call) or 0 for call in distinct):
            sums.append(wrapper)
    return {twin for wrapper in sums for twin in twins.of(wrapper)}


def doubt_wrappers(wrappers: list[tuple[Node, list[Node]]], twins: Twins) -> None:
    """Doubt a join whose spans differ in input and output and share no id: the inner one may be a separate call."""
    for wrapper, beneath in wrappers:
        outer, call = wrapper.span, twins.first(wrapper)
        inner = [node.span for node in beneath if twins.first(node) is call]
        if inner and all(outputs_differ(outer, span) and input_of(outer) != input_of(span) for span in inner):
            twins.doubt(wrapper, Doubt.MAYBE_MERGED)


def _is_exact_sum(wrapper: Node, beneath: list[Node], twins: Twins) -> bool:
    """Return whether the wrapper's input is exactly the sum of several calls beneath it, failed ones included."""
    inputs = [tokens for call in {twins.first(node) for node in beneath} if (tokens := twins.input_of(call))]
    return len(inputs) > 1 and input_of(wrapper.span) == sum(inputs)


def _wraps_twin(outer: Span, inner: Span) -> bool:
    if sender_of(outer) == sender_of(inner) and _are_two_replies(outer, inner) and input_of(outer) != input_of(inner):
        return False  # a guardrail's own call to the same model
    if inner.doubts & Doubt.UNREAD_COUNTS and inner.model is None:
        return True  # such as the HTTP request's span, with the reply's body
    # A span without usage may name an alias, which agrees with nothing.
    return _agreement(outer, inner) > 0 or (outer.usage is None and _fills(outer, inner))


def outputs_differ(one: Span, other: Span) -> bool:
    """Return whether two spans share no id, and report outputs that cannot be the same reply's."""
    if one.usage is None or other.usage is None or (one.response_id and one.response_id == other.response_id):
        return False
    if not one.usage.output_tokens or not other.usage.output_tokens:
        return False
    # An emitter may leave the reasoning out of the output.
    difference = abs(one.usage.output_tokens - other.usage.output_tokens)
    return difference not in (0, one.usage.reasoning_tokens, other.usage.reasoning_tokens)


def _fills(outer: Span, inner: Span) -> bool:
    """Return whether `inner` is another emitter's span and takes nearly all of `outer`'s time."""
    length = outer.end_ns - outer.start_ns
    return outer.origin.emitter != inner.origin.emitter and inner.end_ns - inner.start_ns > length * _NEARLY_ALL


def pair_by_time(calls: list[Node], twins: Twins, *, hits_only: bool) -> None:
    """Pair the spans of two emitters in one service, closest first, where one's time contains the other's."""
    if len({node.span.origin.emitter for node in calls}) < 2:
        return
    emitters: dict[str, dict[str, list[Node]]] = defaultdict(lambda: defaultdict(list))
    for node in calls:
        origin = node.span.origin
        emitters[origin.service or ""][origin.emitter].append(node)
    for _, by_emitter in sorted(emitters.items()):
        for one, other in combinations(sorted(by_emitter), 2):
            while _pair_off(by_emitter[one], by_emitter[other], twins, hits_only=hits_only):
                pass


def _pair_off(ones: list[Node], others: list[Node], twins: Twins, *, hits_only: bool) -> bool:
    """Run one round of pairing between two emitters. Return whether another round could find more."""
    one_emitter, other_emitter = ones[0].span.origin.emitter, others[0].span.origin.emitter
    if len(ones) > len(others):
        return _pair_off(others, ones, twins, hits_only=hits_only)

    def lacks(node: Node, emitter: str) -> bool:
        if node not in twins.sets:
            return node.span.origin.emitter != emitter
        return all(twin.span.origin.emitter != emitter for twin in twins.sets[node])

    def can_join(outer: Node, inner: Node) -> bool:
        return all(lacks(inner, twin.span.origin.emitter) for twin in twins.of(outer))

    left = _by_likeness(node for node in ones if lacks(node, other_emitter))
    right = _by_likeness(node for node in others if lacks(node, one_emitter)) if left else {}
    was_capped, pairs, groups = False, [], []
    for key in left.keys() & right.keys():
        sides = sorted(left[key], key=in_order), sorted(right[key], key=in_order)
        if isinstance(key, tuple) and len(key) == 2:  # a model and an input
            groups.append(sides)
        was_capped |= max(map(len, sides)) > MOST_CANDIDATES
        pairs += [*containing(sides[0], sides[1]), *containing(sides[1], sides[0])]
    joined, unclear = False, []
    for outer, inner in sorted(pairs, key=closeness):
        if hits_only and not any(twin.span.gateway_hit for node in (outer, inner) for twin in twins.of(node)):
            continue
        if _may_pair(outer.span, inner.span) and can_join(outer, inner):
            if not outputs_differ(outer.span, inner.span):
                twins.join(outer, inner)
                joined = True
            elif not hits_only and _fills(outer.span, inner.span):
                unclear.append((outer, inner))
    if joined and was_capped:
        return True
    for outer, inner in unclear:  # they are two calls, unless one emitter miscounts the output
        if can_join(outer, inner):
            twins.doubt_doubled(inner, outer)
    for one_side, other_side in () if hits_only else groups:
        firsts = [node for node in one_side if node.span.usage and lacks(node, other_emitter)]
        seconds = [node for node in other_side if node.span.usage and lacks(node, one_emitter)] if firsts else []
        for first, second in (*_following(firsts, seconds), *_following(seconds, firsts)):
            if in_order(first) < in_order(second) and _may_repeat(first.span, second.span) and can_join(first, second):
                twins.doubt_doubled(second, first)
    return False


def _following(firsts: list[Node], seconds: list[Node]) -> Iterator[tuple[Node, Node]]:
    """Yield each first span with those that start during it or just after it. Both lists must be sorted."""
    starts = [node.span.start_ns for node in seconds]
    for first in firsts:
        low, high = bisect_left(starts, first.span.start_ns), bisect_right(starts, first.span.end_ns + _INSTANT_NS)
        yield from ((first, second) for second in seconds[low : min(high, low + MOST_CANDIDATES)])


def _may_repeat(first: Span, second: Span) -> bool:
    """Return whether spans with one model and input may be one call, though neither contains the other."""
    if outputs_differ(first, second) or first.failed != second.failed or _have_two_ids(first, second):
        return False
    if first.trace_id == second.trace_id and is_logged_after(first, second):
        return True
    shortest = min(first.end_ns - first.start_ns, second.end_ns - second.start_ns)
    return first.end_ns - second.start_ns > max(shortest // 2, CLOCK_SLACK_NS)


def is_logged_after(call: Span, log: Span) -> bool:
    """Return whether a span that takes no time comes just after one that takes as long as a call."""
    is_instant = log.end_ns - log.start_ns < _INSTANT_NS <= call.end_ns - call.start_ns
    return is_instant and 0 <= log.start_ns - call.end_ns <= _INSTANT_NS


def _are_consecutive(outer: Span, inner: Span) -> bool:
    """Return whether one span ends before the other starts, so that only the slack makes one contain the other."""
    if outer.start_ns <= inner.start_ns and inner.end_ns <= outer.end_ns:
        return False
    has_same_id = outer.response_id is not None and outer.response_id == inner.response_id
    is_apart = max(outer.start_ns, inner.start_ns) >= min(outer.end_ns, inner.end_ns)
    return is_apart and not has_same_id and not is_logged_after(outer, inner)


def _have_two_ids(one: Span, other: Span) -> bool:
    return None not in (one.response_id, other.response_id) and one.response_id != other.response_id


def doubt_snapshots(reused_ids: dict[Node, str], twins: Twins) -> None:
    """Doubt spans with one id, start and input. Their outputs may be the growing count of one stream."""
    longest: dict[Hashable, Node] = {}
    for node in sorted(reused_ids, key=in_order):
        span = node.span
        first = longest.setdefault((reused_ids[node], span.trace_id, span.start_ns, input_of(span)), node)
        if span.end_ns < first.span.end_ns and outputs_differ(first.span, span):
            twins.doubt_doubled(node, first)


def _by_likeness(nodes: Iterable[Node]) -> dict[Hashable, list[Node]]:
    """Group the spans under keys, such that any two that may pair share a key."""
    alike: dict[Hashable, list[Node]] = defaultdict(list)
    for node in nodes:
        span = node.span
        alike[span.trace_id, None, None].append(node)
        if span.response_id is not None:
            alike[span.response_id].append(node)
        if span.model is not None and not node.is_share:
            alike[model_of(span), input_of(span)].append(node)
            if (uncached := uncached_input_of(span)) is not None:
                alike[model_of(span), uncached].append(node)
    return alike


def containing(outers: list[Node], inners: list[Node], slack_ns: int = CLOCK_SLACK_NS) -> Iterator[tuple[Node, Node]]:
    """Yield the pairs in which the first span's time contains the second's. Both lists must be sorted."""
    starts = [node.span.start_ns for node in inners]
    for rank, outer in enumerate(outers):
        end = outer.span.end_ns + slack_ns
        low, high = bisect_left(starts, outer.span.start_ns - slack_ns), bisect_right(starts, end)
        # In a burst, the n-th span of one emitter is most likely the n-th of the other.
        low = max(low, min(rank - MOST_CANDIDATES // 2, high - MOST_CANDIDATES))
        for inner in inners[low : min(high, low + MOST_CANDIDATES)]:
            if inner.span.end_ns <= end or _is_same_stream(outer.span, inner.span):
                yield outer, inner


def _is_same_stream(one: Span, other: Span) -> bool:
    """Return whether the spans share a trace and reply. The outer span of a stream may end before the inner one."""
    return (
        one.trace_id == other.trace_id
        and one.response_id is not None
        and one.response_id == other.response_id
        and (one.usage is None or other.usage is None or input_of(one) == input_of(other))
    )


def closeness(pair: tuple[Node, Node]) -> tuple[int, int, object, object]:
    outer, inner = pair[0].span, pair[1].span
    distance = abs(inner.start_ns - outer.start_ns) + abs(outer.end_ns - inner.end_ns)
    return -_agreement(outer, inner), distance, in_order(pair[0]), in_order(pair[1])


def _may_pair(outer: Span, inner: Span) -> bool:
    if not ended_alike(outer, inner) or _are_two_replies(outer, inner) or _are_consecutive(outer, inner):
        return False
    agreement = _agreement(outer, inner)
    if agreement >= 2 or (agreement and outer.usage is None and inner.usage is None):
        return True
    if not agreement:
        return False
    same_trace = outer.trace_id == inner.trace_id
    if outer.usage is None or inner.usage is None:
        return same_trace and not _have_two_ids(outer, inner) and _fills(outer, inner)
    if outer.usage.output_tokens != inner.usage.output_tokens:
        return False
    if input_of(outer) == input_of(inner):  # the models differ, so one has to be an alias or missing
        return (
            same_trace
            and any(span.model is None or span.model_is_requested for span in (outer, inner))
            and _fills(outer, inner)
        )
    return model_of(outer) == model_of(inner) and any(
        (tokens := uncached_input_of(one)) is not None and tokens == input_of(other)
        for one, other in ((outer, inner), (inner, outer))
    )


def _are_two_replies(one: Span, other: Span) -> bool:
    return (
        _have_two_ids(one, other)
        and one.usage is not None
        and other.usage is not None
        and one.usage.output_tokens != other.usage.output_tokens
    )
