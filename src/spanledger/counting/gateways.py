"""Pairs a client's span with a gateway's span of the same call. They often share neither a trace nor an id."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import lru_cache

from spanledger.counting.tree import Node
from spanledger.counting.twins import (
    CLOCK_SKEW_NS,
    MOST_CANDIDATES,
    Twins,
    closeness,
    containing,
    ended_alike,
    in_order,
    input_of,
    model_of,
    uncached_input_of,
)
from spanledger.model.imported import SOURCE_OF_EXPORT
from spanledger.model.span import WORST_SKEW_MS, Span

_USUAL_SKEW_NS = 250_000_000  # two hosts' clocks differ, and a gateway may end its span after it has answered
WORST_SKEW_NS = WORST_SKEW_MS * 10**6
_MOST_OF_THE_TIME, _HALF = 0.8, 0.5
_RELAY_SHARE = 0.05  # a proxy that held a call up still passes the reply on within this share of the client's time
FEWEST_TELLING_TOKENS = 10  # smaller outputs are often equal by chance
FEW_TOKENS = 100  # so are the counts of calls that are smaller than this in all
_MAY_BE_A_PROXY = re.compile(r"proxy|gateway|relay|router|\bgw\b", re.IGNORECASE)
_ID_PREFIX = re.compile(r"^[A-Za-z]+[-_]")


def outcome_of(span: Span) -> tuple[int, int] | str | None:
    """Return what both ends of a call see: its counts, or its model if it failed. Return None if neither is known."""
    if (usage := span.usage) is not None and (usage.input_tokens or usage.output_tokens):
        return usage.input_tokens or 0, usage.output_tokens or 0
    return model_of(span) if span.failed else None


def uncached_outcome_of(span: Span) -> tuple[int, int] | None:
    """Return the counts as an emitter would report them if it left the cache out of the input."""
    if span.usage is None or (uncached := uncached_input_of(span)) is None:
        return None
    return uncached, span.usage.output_tokens or 0


def may_be_gateway(span: Span) -> bool:
    """Return whether the span is a known gateway's, or its service is named like a proxy. A table's row is neither."""
    return (span.at_gateway or is_named_like_a_proxy(span.origin.service)) and span.origin.source != "table"


@lru_cache(maxsize=1024)
def is_named_like_a_proxy(service: str | None) -> bool:
    return _MAY_BE_A_PROXY.search(service or "") is not None


def join_gateways(calls: list[Node], twins: Twins, *, hits_only: bool) -> None:
    """Pair each gateway's span with a span around it in another service, closest first."""
    if not any(node.span.at_gateway for node in calls):
        return
    alike = list(_across_services(calls))
    while _pair_off(alike, twins, hits_only=hits_only):
        pass


def doubt_lookalikes(calls: list[Node], twins: Twins) -> None:
    """Doubt each call that may be an unknown gateway's report of a call in another service."""
    for nodes in _across_services(calls):
        if len({twins.first(node) for node in nodes}) == 1:
            continue
        for outer, inner in containing(nodes, nodes, CLOCK_SKEW_NS):
            if _may_be_one(outer.span, inner.span) and _can_join(outer, inner, twins):
                twins.doubt_doubled(inner, outer)
        if alone := [node for node in nodes if node.span.at_gateway and not _has_client(node, twins)]:
            clients = [node for node in nodes if not any(twin.span.at_gateway for twin in twins.of(node))]
            for client, gateway in containing(clients, alone, WORST_SKEW_NS):
                if _lasts_as_long(client.span, gateway.span) and _can_join(client, gateway, twins):
                    twins.doubt_doubled(gateway, client)
    _doubt_changed_prompts(calls, twins)


def _doubt_changed_prompts(calls: list[Node], twins: Twins) -> None:
    """Doubt a gateway's call that has a client's time, model and output. The gateway may have added to the prompt."""
    alone = {_output_of(node) for node in calls if may_be_gateway(node.span) and not _has_client(node, twins)}
    alike: dict[int, list[Node]] = {output: [] for output in alone if output >= FEWEST_TELLING_TOKENS}
    for node in calls if alike else ():
        if node.span.hosted is None and not node.is_share:
            alike.get(_output_of(node), []).append(node)
    for nodes in alike.values():
        nodes.sort(key=in_order)
        clients = [node for node in nodes if not any(twin.span.at_gateway for twin in twins.of(node))]
        gateways = [node for node in nodes if may_be_gateway(node.span) and not _has_client(node, twins)]
        for client, gateway in containing(clients, gateways, _USUAL_SKEW_NS):
            if _ends_with(client.span, gateway.span) and _can_join(client, gateway, twins):
                twins.doubt_doubled(gateway, client)


def _output_of(node: Node) -> int:
    return (node.span.usage.output_tokens or 0) if node.span.usage else 0


def _ends_with(client: Span, gateway: Span) -> bool:
    may_be_alias = client.model_is_requested or None in (client.model, gateway.model)
    return (
        abs(client.end_ns - gateway.end_ns) <= _USUAL_SKEW_NS
        and client.origin.emitter not in SOURCE_OF_EXPORT
        and (may_be_alias or model_of(client) == model_of(gateway))
        and _lasts_as_long(client, gateway, share=0 if client.via_other_host else _HALF)
    )


def _lasts_as_long(client: Span, gateway: Span, share: float = _MOST_OF_THE_TIME) -> bool:
    """Return whether the spans could be one call, of whose time the gateway took at least this share."""
    if not (gateway.usage and gateway.usage.output_tokens) or gateway.gateway_hit or client.gateway_hit:
        return False
    length, served = client.end_ns - client.start_ns, gateway.end_ns - gateway.start_ns
    is_as_long = length * share - _USUAL_SKEW_NS <= served <= length + _USUAL_SKEW_NS
    return is_as_long and not name_two_replies(client, gateway)


def _across_services(calls: list[Node]) -> Iterator[list[Node]]:
    """Yield each group of spans that share an outcome or an id and come from several services, in time order."""
    if len({node.span.origin.service for node in calls}) < 2:
        return
    alike: dict[Hashable, list[Node]] = defaultdict(list)
    for node in calls:
        span = node.span
        if not node.is_share and (outcome := outcome_of(span)) is not None:
            alike[outcome].append(node)
            if uncached := uncached_outcome_of(span):
                alike[uncached].append(node)
        if span.response_id is not None:
            alike[span.response_id,].append(node)
    for nodes in alike.values():
        if len(nodes) > 1 and len({node.span.origin.service for node in nodes}) > 1:
            yield sorted(nodes, key=in_order)


def _pair_off(alike: list[list[Node]], twins: Twins, *, hits_only: bool) -> bool:
    """Run one round of pairing. Return whether another round could find more."""
    was_capped, pairs = False, list[tuple[Node, Node]]()
    for nodes in alike:
        if len({twins.first(node) for node in nodes}) == 1:
            continue
        waiting: dict[str, list[Node]] = defaultdict(list)
        for node in nodes:
            if node.span.at_gateway and not _has_client(node, twins):
                waiting[node.span.origin.emitter].append(node)
        for emitter, inners in waiting.items():
            outers = [node for node in nodes if not _went_through(node, emitter, twins)]
            was_capped |= max(len(outers), len(inners)) > MOST_CANDIDATES
            pairs += containing(outers, inners, _USUAL_SKEW_NS)
            notes = [node for node in outers if _is_a_note(node.span)]
            pairs += [(note, inner) for inner, note in containing(inners, notes, _USUAL_SKEW_NS)]
    joined = False
    for outer, inner in sorted(pairs, key=closeness):
        if hits_only and not inner.span.gateway_hit:
            continue
        if (
            _is_served_by(outer.span, inner.span)
            and _can_join(outer, inner, twins)
            and not _went_through(outer, inner.span.origin.emitter, twins)
        ):
            twins.join(outer, inner)
            joined = True
    return joined and was_capped


def _is_a_note(client: Span) -> bool:
    """Return whether the span's times may say only when the call was written down, as an event's or a file's do."""
    return client.origin.source in ("events", "files")


def _has_client(gateway: Node, twins: Twins) -> bool:
    service = gateway.span.origin.service
    return any(not twin.at_gateway and twin.origin.service != service for twin in _of_its_time(gateway, twins))


def _of_its_time(node: Node, twins: Twins) -> Iterator[Span]:
    """Yield the span and its twins, without those that only fetched the reply again later."""
    first_ns, last_ns = node.span.start_ns - WORST_SKEW_NS, node.span.end_ns + WORST_SKEW_NS
    return (twin.span for twin in twins.of(node) if twin.span.start_ns <= last_ns and first_ns <= twin.span.end_ns)


def _went_through(node: Node, emitter: str, twins: Twins) -> bool:
    """Return whether the call already has a span from this kind of gateway. It passes each kind only once."""
    return any(twin.span.at_gateway and twin.span.origin.emitter == emitter for twin in twins.of(node))


def _can_join(outer: Node, inner: Node, twins: Twins) -> bool:
    """Return whether no service reports both calls, and the inner one is not a gateway's that has found its client."""
    if twins.first(outer) is twins.first(inner) or (inner.span.at_gateway and _has_client(inner, twins)):
        return False
    services = {twin.origin.service for twin in _of_its_time(outer, twins)}
    return services.isdisjoint(twin.origin.service for twin in _of_its_time(inner, twins))


def _is_served_by(client: Span, gateway: Span) -> bool:
    """Return whether the spans are one call. Their models may differ, since a client often knows only an alias."""
    slack_ns = _USUAL_SKEW_NS if _is_a_note(client) else 0
    overlap = client.start_ns <= gateway.end_ns + slack_ns and gateway.start_ns <= client.end_ns
    if not overlap or not ended_alike(client, gateway) or name_two_replies(client, gateway):
        return False
    if client.response_id is not None and client.response_id == gateway.response_id:
        return True
    # Small counts are often equal by chance, so an alias needs an output that agrees as well.
    has_output = gateway.usage is not None and bool(gateway.usage.output_tokens)
    return has_output or None in (client.model, gateway.model) or model_of(client) == model_of(gateway)


def _may_be_one(outer: Span, inner: Span) -> bool:
    if not input_of(inner) or outer.usage is None or outer.gateway_hit or inner.gateway_hit:
        return False
    if outer.origin.emitter == inner.origin.emitter and inner.origin.emitter in SOURCE_OF_EXPORT:
        return False  # their links never match, so a doubt would depend on how they were batched
    if inner.at_gateway:
        return True
    if outer.at_gateway or name_two_replies(outer, inner):
        return False
    is_brief = inner.end_ns - inner.start_ns < (outer.end_ns - outer.start_ns) * _MOST_OF_THE_TIME
    is_one_emitter, has_output = outer.origin.emitter == inner.origin.emitter, bool(outer.usage.output_tokens)
    has_sign = outer.via_other_host or is_named_like_a_proxy(inner.origin.service)
    if is_one_emitter and outer.trace_id != inner.trace_id and not (has_sign or _is_relayed(outer, inner, is_brief)):
        return False  # one instrumentor in two services is more often two clients
    is_alias = has_output and (has_sign or (outer.model_is_requested and not is_brief and not is_one_emitter))
    if model_of(outer) != model_of(inner) and not is_alias:
        return False
    overhang_ns = max(outer.start_ns - inner.start_ns, inner.end_ns - outer.end_ns)
    is_shorter = inner.end_ns - inner.start_ns <= outer.end_ns - outer.start_ns
    return (
        is_shorter
        and inner.start_ns <= outer.end_ns
        and outer.start_ns <= inner.end_ns
        and overhang_ns <= (CLOCK_SKEW_NS if has_sign else _USUAL_SKEW_NS)
    )


def _is_relayed(outer: Span, inner: Span, is_brief: bool) -> bool:
    """Return whether the times suggest that the inner span is a proxy's, or the same emitter saw no id there."""
    if outer.response_id is not None and inner.response_id is None:
        return True
    if outer.usage is None or not (outer.usage.output_tokens or (outer.usage.input_tokens or 0) >= FEW_TOKENS):
        return False
    return not is_brief or abs(outer.end_ns - inner.end_ns) <= (outer.end_ns - outer.start_ns) * _RELAY_SHARE


def name_two_replies(one: Span, other: Span) -> bool:
    """Return whether the ids differ and are of one kind. A UUID beside `chatcmpl-…` may be the gateway's own id."""
    if one.response_id is None or other.response_id is None or one.response_id == other.response_id:
        return False
    return _ID_PREFIX.findall(one.response_id) == _ID_PREFIX.findall(other.response_id)
