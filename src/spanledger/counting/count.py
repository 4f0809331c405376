"""Counts each call once. The result depends only on the set of spans, never on their order or batching."""

from collections.abc import Iterable

from msgspec import Struct

from spanledger.counting.batch_sums import Batches, match_batches
from spanledger.counting.conversation_totals import excesses
from spanledger.counting.conversations import (
    adopt_conversations,
    calls_by_conversation,
    complete_from_ancestors,
    doubt_compactions,
    share_within_conversations,
)
from spanledger.counting.detached import doubt_lone_rollups
from spanledger.counting.exports import join_exports
from spanledger.counting.gateways import doubt_lookalikes, join_gateways
from spanledger.counting.hosted import rewrite_turns
from spanledger.counting.merging import describe_call, describe_origin, merged_report
from spanledger.counting.metric_sums import unexplained_sums
from spanledger.counting.response_ids import drop_reused_ids, share_an_id
from spanledger.counting.rollups import RollUps, judge_rollups
from spanledger.counting.running_totals import take_shares
from spanledger.counting.sources import join_calls
from spanledger.counting.span_ids import repeats_ids, sealed_ids, with_unique_ids
from spanledger.counting.tool_uses import repeated_uses
from spanledger.counting.tree import MOST_LABELS, Node, Trace, build_tree, within_label_limit
from spanledger.counting.twins import (
    CLOCK_SKEW_NS,
    Twins,
    doubt_snapshots,
    doubt_wrappers,
    in_order,
    join_same_response,
    join_stream_logs,
    join_wrappers,
    pair_by_time,
    wrappers_of,
)
from spanledger.counting.unreported import doubt_detached_rollups, doubt_uncorrected_inputs, missing_calls
from spanledger.model.entry import Entry, Kind
from spanledger.model.imported import BATCH_SUM, SOURCE_OF_EXPORT
from spanledger.model.span import Span
from spanledger.protocol.context import inherit
from spanledger.usage.doubts import Doubt

_ROUGHEST_NS = 26 * 3600 * 10**9  # a day with no time, in another zone


class Counting(Struct):
    """The entries, not yet priced, and what `explain` needs to say why."""

    entries: list[Entry]  # those of calls come first
    nodes: list[Node]
    twins: Twins
    rollups: RollUps
    repeats: set[Node]  # the roll-ups that are not counted, because they repeat the calls beneath
    sealed: dict[str, set[int]]  # by trace, the spans whose stored entries must not change
    reused_ids: dict[Node, str]  # the spans whose response id was dropped because it is reused
    repeated_tools: dict[Node, Node]  # each repeated tool span, with the span that has the entry
    missing: set[Node]  # the spans that show calls which no span reports
    batches: Batches


def count_traces(traces: Iterable[Trace]) -> Counting:
    sealed: dict[str, set[int]] = {}
    traces = [_split_repeated_ids(trace, sealed) if repeats_ids(trace) else trace for trace in traces]
    turns = rewrite_turns(traces)
    trees, nodes, running, tools, totals, expired = [], [], [], [], [], []
    calls, with_signs, without_calls = list[Node](), set[str](), list[list[Node]]()
    metric_sums, conversation_totals, batch_sums = list[Node](), list[Node](), list[Node]()
    for trace in turns.traces:  # one pass, because each extra pass would fetch every span from memory again
        trees.append(tree := build_tree(trace))
        nodes += tree
        calls_before = len(calls)
        for node in tree:
            span = node.span
            if span.role == "call":
                calls.append(node)
                if span.running_total is not None:
                    running.append(node)
                if span.model is None and span.parent_id and span.origin.coding_tool:
                    complete_from_ancestors(node, trace)
            elif span.role == "tool":
                tools.append(node)
                if span.origin.coding_tool and span.parent_id and not span.conversation_trace:
                    complete_from_ancestors(node, trace)
            elif (span.usage is not None or span.unmetered) and span.role in ("agent", "workflow"):
                totals.append(node)
            elif span.metric_sum is not None:
                metric_sums.append(node)
            elif span.conversation_total:
                conversation_totals.append(node)
            elif span.usage is not None and span.origin.emitter == BATCH_SUM:
                batch_sums.append(node)
            if span.sign:
                with_signs.add(span.trace_id)
            if span.sealed:
                expired.append(node)
        if len(calls) == calls_before:
            without_calls.append(tree)
    share_within_conversations(calls + tools)
    expired += take_shares(running)
    reported = turns.without_shares(calls)
    has_shared_ids = share_an_id(reported + totals)
    reused_ids = drop_reused_ids(reported + totals) if has_shared_ids else {}
    twins, sums = _join_twins(reported, has_shared_ids)
    if twins.sets:
        adopt_conversations(calls + tools, twins)
    doubt_snapshots(reused_ids, twins)
    doubt_compactions(reported, twins)
    doubt_uncorrected_inputs(reported, twins)

    rollups = RollUps()
    candidates = sums.union(totals)
    if candidates:
        for tree in trees:
            if not candidates.isdisjoint(tree):
                judge_rollups(tree, candidates, twins, rollups)
        calls = [node for node in calls if node not in sums]
    if rollups.counted:
        covered = {twin for below in rollups.counted.values() for node in below for twin in twins.of(node)}
        calls = [node for node in calls if node not in covered] + list(rollups.counted)
        replayed = {twin for node in calls if node.span.gateway_hit for twin in twins.of(node)}
        join_same_response((node for node in calls if node not in replayed), twins)
        doubt_detached_rollups(calls, rollups, twins)
        doubt_lone_rollups(traces, nodes, rollups, twins)
    batches = match_batches(batch_sums, calls, twins) if batch_sums else Batches()
    if batches.itemised:
        calls = [node for node in calls if node not in batches.itemised]

    repeats = candidates - rollups.counted.keys()
    missing = missing_calls(trees, with_signs, without_calls, rollups, twins)
    counting = Counting([], nodes, twins, rollups, repeats, sealed, reused_ids, repeated_uses(tools), missing, batches)
    _seal(expired, counting)
    _enter_calls(calls, counting)
    if conversation_totals:
        _enter_excesses(conversation_totals, counting)
    if metric_sums:
        missing.update(unexplained_sums(metric_sums, calls_by_conversation(nodes, counting.entries)))
    _enter_others(counting)
    turns.complete(counting.entries)
    if sealed:
        counting.entries = [entry for entry in counting.entries if entry.span_id not in sealed.get(entry.trace_id, ())]
    return counting


def _split_repeated_ids(trace: Trace, sealed: dict[str, set[int]]) -> Trace:
    if ids := set(sealed_ids(trace)):
        sealed[next(iter(trace.values())).trace_id] = ids
    return with_unique_ids(trace)


def _join_twins(calls: list[Node], has_shared_ids: bool) -> tuple[Twins, set[Node]]:
    """Return the twins among the calls, and the spans that turn out to be sums of the calls that they wrap.

    Within a trace, `calls` must have ancestors first.
    """
    twins = Twins()
    join_calls(calls, twins)
    join_stream_logs(calls, twins)
    wrappers = wrappers_of(calls)

    # A gateway's cache hit repeats the id and counts of the first call, and so does the client's span around it. Leave
    # both out when comparing ids.
    billed = calls
    if hits := [node for node in calls if node.span.gateway_hit]:
        join_wrappers(wrappers, twins)
        pair_by_time(calls, twins, hits_only=True)
        join_gateways(calls, twins, hits_only=True)
        replayed = {twin for hit in hits for twin in twins.of(hit)}
        billed = [node for node in calls if node not in replayed]

    if has_shared_ids:
        join_same_response(billed, twins)
    sums = join_wrappers(wrappers, twins)
    doubt_wrappers(wrappers, twins)
    single = [node for node in calls if node not in sums] if sums else calls
    join_exports(single, twins)
    pair_by_time(single, twins, hits_only=False)
    if len({node.span.origin.service for node in single}) > 1:
        join_gateways(single, twins, hits_only=False)
        doubt_lookalikes(single, twins)
    return twins, sums


def _seal(nodes: list[Node], counting: Counting) -> None:
    for node in nodes:
        counting.sealed.setdefault(node.span.trace_id, set()).add(node.span.span_id)


def entry_span_of(twins: list[Node]) -> Node:
    """Choose the twin that gets the call's entry: one in the first service to see it, inside an agent if possible."""
    twins = [node for node in twins if node.span.origin.emitter not in SOURCE_OF_EXPORT] or twins
    first = min(twins, key=lambda n: (n.span.start_ns + CLOCK_SKEW_NS * n.span.at_gateway, in_order(n)))
    service = first.span.origin.service
    return min(
        (node for node in twins if node.span.origin.service == service),
        key=lambda n: (n.context.agent is None, n.context.workflow is None, n.span.usage is None, in_order(n)),
    )


def _attribution_doubts(node: Node) -> int:
    """Doubt a call whose ancestor is missing. A remote one may never be sent, so only a gateway's call waits for it."""
    waits = node.awaits == "local" or (node.awaits == "remote" and node.span.at_gateway)
    return Doubt.NOT_YET_ATTRIBUTED * waits | Doubt.LABELS_LEFT_OFF * (not node.has_all_labels)


def _entry(kind: Kind, node: Node) -> Entry:
    span = node.span
    origin = span.origin
    entry = Entry(
        kind,
        span.trace_id,
        span.span_id,
        span.start_ns // 1000,
        (span.end_ns - span.start_ns) // 1000,
        origin.service,
        origin.environment,
        node.context,
        node.invocation,
        span.sampled,
        span.failed,
    )
    if origin.coding_tool or origin.billing or origin.source != "spans":
        entry.source, entry.coding_tool = origin.source, origin.coding_tool
        if origin.billing:
            entry.billing, entry.billing_stated = origin.billing, True
    return entry


def _enter_calls(calls: list[Node], counting: Counting) -> None:
    sets, doubts, rollups, done = counting.twins.sets, counting.twins.doubts, counting.rollups.counted, set()
    for node in calls:
        twins = sets.get(node)
        if twins is None:
            entry = _call_entry(node, node.span)
            if node.awaits or not node.has_all_labels:
                entry.doubts |= _attribution_doubts(node)
        elif twins[0] in done:
            continue
        else:
            done.add(twins[0])
            entry = _merged_entry(twins)
            if counting.sealed and any(twin.span.sealed for twin in twins):
                _seal(twins, counting)
        if doubts:
            for twin in twins or [node]:
                entry.doubts |= doubts.get(twin, 0)
        if rollups and all(twin in rollups for twin in twins or [node]):
            entry.summed = True
            if entry.model is None:
                entry.provider, entry.model = _only_model(call for twin in twins or [node] for call in rollups[twin])
        counting.entries.append(entry)


def _enter_excesses(totals: list[Node], counting: Counting) -> None:
    for excess in list(excesses(totals, counting.nodes, counting.entries)):
        if excess.usage is None:
            counting.missing.add(excess.total)
        else:
            entry = _call_entry(excess.total, excess.total.span)
            entry.usage, entry.summed = excess.usage, True
            counting.entries.append(entry)


def _call_entry(node: Node, report: Span) -> Entry:
    kind: Kind = ("refused" if report.refused else "failed") if report.failed else "call"
    entry = _entry("gateway_hit" if report.gateway_hit else kind, node)
    describe_call(entry, report)
    return entry


def _merged_entry(twins: list[Node]) -> Entry:
    home = entry_span_of(twins)
    ordered = sorted(twins, key=in_order)
    report = merged_report([node.span for node in ordered])
    entry = _call_entry(home, report)
    entry.failed = report.failed
    describe_origin(entry, [node.span.origin for node in ordered])
    entry.time_us = next(node for node in ordered if node is home or _dates_call(node.span, home)).span.start_ns // 1000
    if home.span.ends_stream:
        entry.duration_us = home.span.end_ns // 1000 - entry.time_us
    for node in ordered:
        if node.context is not home.context:
            entry.context = inherit(entry.context, node.context)
            if len(entry.context.labels or ()) > MOST_LABELS:
                entry.context = within_label_limit(entry.context, home.context)
                entry.doubts |= Doubt.LABELS_LEFT_OFF
        if (node.awaits or not node.has_all_labels) and node.span.origin.service == entry.service:
            entry.doubts |= _attribution_doubts(node)
    if entry.doubts and any(node.span.attributed for node in twins):
        entry.doubts &= ~Doubt.NOT_YET_ATTRIBUTED
    return entry


def _dates_call(span: Span, home: Node) -> bool:
    """An imported time may be rough. It counts only if it is too early for that, as when the span is a later poll."""
    return span.origin.emitter not in SOURCE_OF_EXPORT or span.end_ns + _ROUGHEST_NS < home.span.start_ns


def _only_model(calls: Iterable[Node]) -> tuple[str | None, str | None]:
    models = {(call.span.provider, call.span.model) for call in calls if call.span.model is not None}
    return models.pop() if len(models) == 1 else (None, None)


def _enter_others(counting: Counting) -> None:
    entries = counting.entries
    failed_uses = {first for repeat, first in counting.repeated_tools.items() if repeat.span.failed}
    for node in counting.nodes:
        span = node.span
        role, entry = span.role, None
        if role == "tool":
            if node not in counting.repeated_tools:
                entry = _entry("tool", node)
                entry.tool = span.tool
                if span.stated_usd and span.origin.source == "litellm":  # elsewhere it may repeat the calls beneath
                    entry.stated_usd = span.stated_usd
                if failed_uses and node in failed_uses:
                    entry.failed = True
                if node.awaits or not node.has_all_labels:
                    entry.doubts |= _attribution_doubts(node)
        elif role == "agent":
            if node.invocation == span.span_id:
                entry = _entry("agent", node)
        elif role == "workflow":
            entry = _entry("workflow", node)
        elif role == "retrieval":
            entry = _entry("retrieval", node)
            entry.data_source = span.data_source
        if entry is None and needs_mark(span):
            entry = _entry("mark", node)
        if entry is not None:
            if span.record_ids:
                entry.record_ids = span.record_ids
            entries.append(entry)
        if span.cache_result is not None:
            entry = _entry("cache_hit" if span.cache_result == "hit" else "cache_miss", node)
            entry.saved_usd = span.cache_saved_usd if span.cache_result == "hit" else None
            entries.append(entry)
        if node.in_cycle:
            entries.append(_entry("cycle", node))
    for node in sorted(counting.missing.union(counting.rollups.gaps), key=in_order):
        entries.append(entry := _entry("gap", node))
        if node in counting.missing:
            entry.provider, entry.model = node.span.provider, node.span.model
            entry.doubts = Doubt.ONLY_IN_METRICS if node.span.metric_sum else Doubt.CALL_NOT_REPORTED
    for node in counting.batches.doubled:
        entries.append(entry := _entry("gap", node))
        entry.provider, entry.model, entry.doubts = node.span.provider, node.span.model, Doubt.BATCH_MAYBE_DOUBLED


def needs_mark(span: Span) -> bool:
    """Return whether the span names a decision record, an outcome or an escalation, which needs an entry."""
    own = span.context
    return bool(span.record_ids) or (own is not None and (own.outcome is not None or own.escalated is True))
