"""Decides which roll-ups count. A roll-up is usage on a span that may only repeat the calls beneath it."""

from collections import defaultdict

from msgspec import Struct

from spanledger.counting.tree import Node
from spanledger.counting.twins import Twins, in_order

LOCAL_WORK = ("tool", "retrieval")  # a hosted agent cannot see the calls inside these


class RollUps(Struct):
    counted: dict[Node, list[Node]] = {}  # roll-ups that are the only report of their usage, with the calls they cover
    gaps: dict[Node, int] = {}  # uncounted roll-ups, with how far their input exceeds the calls beneath


class _Beneath(Struct):
    """Summarises the spans beneath one span. Only `input_tokens` looks inside its tools and retrievals."""

    input_tokens: int = 0
    usage: bool = False
    sealed_usage: bool = False
    answered: bool = False
    failed: bool = False
    agent: bool = False


def judge_rollups(tree: list[Node], rollups: set[Node], twins: Twins, verdicts: RollUps) -> None:
    """Add one trace's roll-ups to `verdicts`. `tree` has ancestors first."""
    beneath: dict[Node | None, _Beneath] = defaultdict(_Beneath)
    inputs = _inputs_once(tree, rollups, twins)
    for node in reversed(tree):
        span = node.span
        if span.role == "other":
            continue
        below, above = beneath[node], beneath[node.parent]
        reported: int | None = None
        if node in rollups:
            reported = _judge(node, below, verdicts)
        elif span.role == "call":
            reported = inputs.get(node)
            above.failed |= span.failed
            above.answered |= not span.failed
        above.input_tokens += below.input_tokens + (reported or 0)
        if span.role not in LOCAL_WORK:
            above.usage |= below.usage or reported is not None
            above.sealed_usage |= below.sealed_usage or (reported is not None and span.sealed)
            above.answered |= below.answered
            above.failed |= below.failed
            above.agent |= below.agent or span.role == "agent"
    _assign_calls(tree, rollups, verdicts)


def _inputs_once(tree: list[Node], rollups: set[Node], twins: Twins) -> dict[Node, int]:
    """Map each call span with known usage to its input. Of twins, one gets the input and the others get 0."""
    spans_of_call: dict[Node, list[Node]] = defaultdict(list)
    for node in tree:
        if node.span.role == "call" and node not in rollups:
            spans_of_call[twins.first(node)].append(node)
    inputs: dict[Node, int] = {}
    for call, nodes in spans_of_call.items():
        if (tokens := twins.input_of(call)) is not None:
            inputs |= dict.fromkeys(nodes, 0)
            inputs[min(nodes, key=lambda node: (node.parent is None, in_order(node)))] = tokens
    return inputs


def _judge(node: Node, below: _Beneath, verdicts: RollUps) -> int | None:
    """Record whether the roll-up counts. Return its input if it does, and None if not."""
    usage = node.span.usage
    if node.span.unmetered and not (below.usage or below.answered or below.failed or below.agent):
        verdicts.counted[node] = []  # nothing else reports its work, which was not free
    if usage is None or not (usage.input_tokens or usage.output_tokens):
        return None
    # A sealed roll-up keeps the verdict that it had, whatever arrives later.
    repeats = below.sealed_usage if node.span.sealed else below.usage
    # If it failed, as did every call beneath it, the usage is a total carried over from earlier invocations.
    if not repeats and not (node.span.failed and below.failed and not below.answered):
        verdicts.counted[node] = []
        return usage.input_tokens or 0
    if (excess := (usage.input_tokens or 0) - below.input_tokens) > 0:
        verdicts.gaps[node] = excess
    return None


def _assign_calls(tree: list[Node], rollups: set[Node], verdicts: RollUps) -> None:
    owners: dict[Node | None, Node] = {}
    for node in tree:
        span, owner = node.span, owners.get(node.parent)
        if owner is None:
            if node in verdicts.counted:
                owners[node] = node
        elif span.role not in LOCAL_WORK:
            owners[node] = owner
            if verdicts.counted.pop(node, None) is not None or (
                span.role == "call" and not span.failed and node not in rollups
            ):
                verdicts.counted[owner].append(node)
