"""Passes on what only some of a coding agent's spans say about a call, or about its whole conversation."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise
from typing import TypeVar

from msgspec.structs import replace

from spanledger.counting.tree import Node, Trace
from spanledger.counting.twins import Twins, in_order, input_of, model_of
from spanledger.model.coding import PROJECT, TEAM, conversation_of
from spanledger.model.entry import Entry
from spanledger.protocol.context import Context, inherit
from spanledger.usage.doubts import Doubt

T = TypeVar("T")

_MOST_ANCESTORS = 32
_COMPACTED_SHARE = 0.9  # a context also shrinks a little when a turn's reasoning is dropped
_SHARE_IN_OTHER_TOKENS = 0.65  # and another model may count the same text in fewer tokens


def complete_from_ancestors(call: Node, trace: Trace) -> None:
    """Give a coding agent's call or tool use the model and the conversation that only the spans above it name."""
    span = above = call.span
    model, conversation = span.model, span.conversation_trace
    for _ in range(_MOST_ANCESTORS):
        if (parent := trace.get(above.parent_id)) is None or parent.origin.coding_tool != span.origin.coding_tool:
            break
        above, model, conversation = parent, model or parent.model, conversation or parent.conversation_trace
    call.span = replace(span, model=model, model_is_requested=True, conversation_trace=conversation)


def share_within_conversations(reports: list[Node]) -> None:
    """Give each report the developer, team, project and billing on which the rest of its conversation agrees.

    Only files may know the project or the subscription, and a title's call may come only as an event.
    """
    if len({node.span.origin.source for node in reports}) < 2:
        return
    conversations: dict[str, list[Node]] = defaultdict(list)
    for node in reports:
        if node.span.origin.coding_tool:
            conversations[conversation_of(node.span)].append(node)
    for nodes in conversations.values():
        if len({node.span.origin.source for node in nodes}) < 2:
            continue
        labels = {name: _only((node.context.labels or {}).get(name) for node in nodes) for name in (TEAM, PROJECT)}
        shared = Context(
            user=_only(node.context.user for node in nodes),
            labels={name: value for name, value in labels.items() if value} or None,
        )
        billing = _only(node.span.origin.billing for node in nodes)
        for node in nodes:
            node.context = inherit(node.context, shared)
            if billing and not node.span.origin.billing:
                node.span = replace(node.span, origin=replace(node.span.origin, billing=billing))


def adopt_conversations(reports: list[Node], twins: Twins) -> None:
    """Give events that name no conversation that of the calls with which the events of their trace were paired."""
    strays: dict[str, list[Node]] = defaultdict(list)
    for node in reports:
        if node.span.origin.source == "events" and node.span.origin.coding_tool and not node.context.conversation:
            strays[node.span.trace_id].append(node)
    for nodes in strays.values():
        paired = (twin for node in nodes for twin in twins.of(node) if twin.context.conversation)
        if conversation := _only(conversation_of(twin.span) for twin in paired):
            for node in nodes:
                node.span = replace(node.span, conversation_trace=conversation)


def doubt_compactions(calls: list[Node], twins: Twins) -> None:
    """Doubt the call of Copilot CLI at which a context has shrunk. Only its files report the call that compacts one."""
    contexts: dict[tuple[str, int], list[Node]] = defaultdict(list)
    for node in calls:
        span = node.span
        if span.origin.coding_tool == "copilot-cli" and span.origin.source == "spans" and input_of(span):
            contexts[conversation_of(span), node.invocation if _is_in_subagent(node) else 0].append(node)
    for nodes in contexts.values():
        for before, node in pairwise(sorted(nodes, key=in_order)):
            share = _COMPACTED_SHARE if model_of(node.span) == model_of(before.span) else _SHARE_IN_OTHER_TOKENS
            has_shrunk = (input_of(node.span) or 0) < (input_of(before.span) or 0) * share
            if has_shrunk and all(twin.span.origin.source != "files" for twin in twins.of(node)):
                twins.doubt(node, Doubt.CALL_NOT_REPORTED)


def _is_in_subagent(call: Node) -> bool:
    """A subagent's span is beneath a tool's or another agent's, which may not have arrived."""
    agent = call.parent
    return agent is not None and (agent.parent is not None or agent.awaits == "local")


def calls_by_conversation(nodes: list[Node], calls: list[Entry]) -> dict[str, list[Entry]]:
    """Group the entries of coding agents' calls, each group in the order of time."""
    spans = {(node.span.trace_id, node.span.span_id): node.span for node in nodes if node.span.origin.coding_tool}
    groups: dict[str, list[Entry]] = defaultdict(list)
    for call in sorted(calls, key=lambda call: (call.time_us, call.span_id)):
        if span := spans.get((call.trace_id, call.span_id)):
            groups[conversation_of(span)].append(call)
    return groups


def _only(values: Iterable[T | None]) -> T | None:
    found = set(values) - {None}
    return found.pop() if len(found) == 1 else None
