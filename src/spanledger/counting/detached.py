"""Doubts a roll-up whose calls are not beneath it, because the trace's context was lost or a gateway reports them.

A roll-up is lone if no call beneath it has usage. A call is loose if no agent is above it. These are the spans'
standings, and each depends on its own trace alone, so that links can carry it.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable

from spanledger.counting.exports import slack_of_export
from spanledger.counting.gateways import may_be_gateway
from spanledger.counting.rollups import LOCAL_WORK, RollUps
from spanledger.counting.tree import Node, Trace
from spanledger.counting.twins import Twins, in_order, name_two_models
from spanledger.model.coding import SERVICES
from spanledger.model.imported import SOURCE_OF_EXPORT
from spanledger.model.span import CLOCK_SKEW_MS, MOST_LOOSE_TRACES, Span, Standing

_MOST_SUMS = 2048


def standings_in(trace: Trace) -> dict[int, Standing]:
    """Return the standing of each span that has one, by span id. The trace's ids must be unique."""
    standings: dict[int, Standing] = {}
    calls, rollups, is_loose = [], [], dict[int, bool]()
    for span in trace.values():
        if span.usage is None or span.hosted is not None:
            continue
        if span.role == "call":
            calls.append(span)
            if not span.usage.output_tokens or span.origin.source == "batch":
                continue  # an agent's sum has no embeddings or batches
            if span.origin.coding_tool == "claude-code":  # its own agent spans may lie between it and the SDK's
                standings[span.span_id] = Standing.LOOSE
            elif (above := trace.get(span.parent_id)) is not None and above.role == "agent":
                continue  # the usual case
            elif may_be_gateway(span):
                standings[span.span_id] = Standing.AT_GATEWAY
            elif _is_loose(span, trace, is_loose):
                is_exported = span.origin.emitter in SOURCE_OF_EXPORT
                standings[span.span_id] = Standing.EXPORTED if is_exported else Standing.LOOSE
        elif span.role in ("agent", "workflow") and (span.usage.input_tokens or span.usage.output_tokens):
            rollups.append(span.span_id)
    if rollups:
        standings |= dict.fromkeys(set(rollups) - _above(calls, trace), Standing.LONE_ROLLUP)
    return standings


def _is_loose(span: Span, trace: Trace, known: dict[int, bool]) -> bool:
    """Return whether all that is above the span in its process has arrived, and is no agent."""
    path = []
    while (verdict := known.get(span.span_id)) is None:
        known[span.span_id] = False  # this ends a cycle
        path.append(span.span_id)
        if span.role == "agent" or (above := trace.get(span.parent_id)) is None:
            verdict = span.role != "agent" and (span.remote_parent or not span.parent_id)
            break
        span = above
    if verdict:
        known.update(dict.fromkeys(path, True))
    return verdict


def _above(calls: list[Span], trace: Trace) -> set[int]:
    """Return the ids of the spans that have one of these calls beneath them, with no tool or retrieval between."""
    found: set[int] = set()
    for span in calls:
        while span.parent_id not in found and (above := trace.get(span.parent_id)) and above.role not in LOCAL_WORK:
            found.add(span.parent_id)
            span = above
    return found


def service_of(call: Span) -> str | None:
    """Return the service whose roll-ups may repeat a loose call. A coding agent's is its own, whatever it is named."""
    origin = call.origin
    return SERVICES.get(origin.coding_tool or "", origin.service)


def services_of(rollup: Span) -> set[str | None]:
    """Return the services that may report a roll-up's calls. The Claude Agent SDK has Claude Code make them."""
    may_be_claude = "claude" in rollup.model if rollup.model else rollup.provider in (None, "anthropic")
    return {service_of(rollup), *[SERVICES["claude-code"]] * (may_be_claude or _runs_claude_code(rollup))}


def _runs_claude_code(rollup: Span) -> bool:
    return "claude_agent_sdk" in rollup.origin.emitter.replace("-", "_")


def doubt_lone_rollups(traces: Iterable[Trace], nodes: list[Node], rollups: RollUps, twins: Twins) -> None:
    """Doubt each counted roll-up that may include some of the loose calls of its time."""
    if not any(node.span.usage is not None for node in rollups.counted):
        return
    standings = {
        (trace[span_id].trace_id, span_id): standing
        for trace in traces
        for span_id, standing in standings_in(trace).items()
    }
    lone, of_service, by_skew = [], defaultdict[str | None, list[Node]](list), defaultdict[int, list[Node]](list)
    for node in nodes:
        span = node.span
        if (standing := standings.get((span.trace_id, span.span_id))) is Standing.LONE_ROLLUP:
            lone += [node] * all(twin in rollups.counted for twin in twins.of(node))
        elif standing is Standing.LOOSE:
            of_service[service_of(span)].append(node)
        elif standing is not None:
            by_skew[CLOCK_SKEW_MS if standing is Standing.AT_GATEWAY else slack_of_export(span) // 10**6].append(node)
    for calls in *of_service.values(), *by_skew.values():
        calls.sort(key=_middle_ms)
    for node in lone:
        own = [(0, of_service[service]) for service in services_of(node.span)]
        calls, are_all = _calls_during(node.span, [*own, *by_skew.items()])
        if are_all:
            calls = _possible_parts(node, calls)
        if calls:
            twins.doubt_doubled(node, min(calls, key=lambda call: (twins.is_sealed(call), in_order(call))))


def _middle_ms(call: Node) -> int:
    return (call.span.start_ns + call.span.end_ns) // (2 * 10**6)


def _calls_during(rollup: Span, pools: list[tuple[int, list[Node]]]) -> tuple[list[Node], bool]:
    """Return the calls of the roll-up's time, and whether these are all of them.

    Each pool is sorted by the calls' middle, and comes with the milliseconds by which its times may be off.
    """
    calls, traces = [], set()
    for skew_ms, pool in pools:
        first_ms, last_ms = rollup.start_ns // 10**6 - skew_ms, rollup.end_ns // 10**6 + skew_ms
        for at in range(bisect_left(pool, first_ms, key=_middle_ms), bisect_right(pool, last_ms, key=_middle_ms)):
            calls.append(pool[at])
            traces.add(pool[at].span.trace_id)
            if len(traces) > MOST_LOOSE_TRACES:
                return calls, False
    return calls, True


def _possible_parts(rollup: Node, calls: list[Node]) -> list[Node]:
    """Return the calls that the roll-up may include: any that is probably its own, or else some that add up to it."""
    calls = [call for call in calls if not call.invocation or call.span.origin.coding_tool]
    fitting = [call for call in calls if _may_be_part(call, rollup)]
    if own := [call for call in fitting if _is_its_own(call, rollup)]:
        return own
    total = _counts(rollup.span)
    if sum(_counts(call.span)[1] for call in fitting) == total[1]:  # a gateway may count the input otherwise
        return fitting
    adds_up = _adds_up(sorted(_counts(call.span) for call in calls), total)
    return fitting if adds_up is None else calls if adds_up else []


def _may_be_part(call: Node, rollup: Node) -> bool:
    """Inputs are not compared, since a roll-up may leave the cache out."""
    if call.context.conversation and rollup.context.conversation:
        return call.context.conversation == rollup.context.conversation
    may_be_its_model = not name_two_models(call.span, rollup.span) or call.span.origin.coding_tool is not None
    return may_be_its_model and _counts(call.span)[1] <= _counts(rollup.span)[1]


def _is_its_own(call: Node, rollup: Node) -> bool:
    """Return whether a call that fits also has the roll-up's conversation or service, or was made by its SDK."""
    origin = call.span.origin
    return (
        bool(call.context.conversation and rollup.context.conversation)
        or origin.service == rollup.span.origin.service
        or (origin.coding_tool == "claude-code" and _runs_claude_code(rollup.span))
    )


def _counts(span: Span) -> tuple[int, int]:
    return (span.usage.input_tokens or 0, span.usage.output_tokens or 0) if span.usage else (0, 0)


def _adds_up(counts: list[tuple[int, int]], total: tuple[int, int]) -> bool | None:
    """Return whether some of the inputs and outputs add up to the total, or None if there are too many ways to try."""
    fitting = [(input, output) for input, output in counts if input <= total[0] and output <= total[1]]
    if sum(input for input, _ in fitting) < total[0] or sum(output for _, output in fitting) < total[1]:
        return False
    left = {total}
    for input, output in reversed(fitting):
        left |= {(ins - input, outs - output) for ins, outs in left if ins >= input and outs >= output}
        if (0, 0) in left:
            return True
        if len(left) > _MOST_SUMS:
            return None
    return False
