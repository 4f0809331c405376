"""Explain one run, span by span: what was counted, at which rate, and why the rest was not."""

import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal
from typing import Literal

from msgspec import Struct, json

from spanledger.api.callers import caller
from spanledger.api.operation import operation
from spanledger.books import Books
from spanledger.counting.count import Counting, count_traces, entry_span_of
from spanledger.counting.hosted.rewriting import booked_elsewhere
from spanledger.counting.tree import Node, Trace, build_tree
from spanledger.counting.twins import in_order
from spanledger.errors import BadInputError, NotFoundError
from spanledger.features.audit.decisions import DecisionRow, decisions_of_run
from spanledger.features.report.report import REPORTED_KINDS
from spanledger.model.entry import CALL_KINDS, Entry
from spanledger.model.imported import BATCH_SUM
from spanledger.model.selection import Condition, Selection
from spanledger.model.span import Role, StatedAs
from spanledger.pipeline.neighbourhood import spans_of, start_times_us
from spanledger.present.amounts import CostStatus, status_of_sum
from spanledger.present.reasons import CallDoubt, doubts_of_call, reasons_of_doubts
from spanledger.prices import CostLine, RateCard
from spanledger.protocol.context import Context
from spanledger.protocol.keys import LABEL_PREFIX
from spanledger.protocol.time import from_us
from spanledger.store.database import Transaction
from spanledger.store.entries import entries_of_traces
from spanledger.store.hosted import session_of
from spanledger.store.rates import read_rates
from spanledger.totals.filters import whole_trace_id
from spanledger.totals.sums import Totals, measure_totals
from spanledger.usage.counts import Usage
from spanledger.usage.money import ZERO

CallState = Literal["priced", "stated", "unpriced", "unknown_usage", "failed", "refused", "gateway_hit"]

_USES_OF_STATED_COST = {
    "price": ", and is used because there is no rate",
    "charge": ", and is used because it is what the seller charged",
    "estimate": ", and is used as an estimate",
}


class ExplainQuery(Struct, forbid_unknown_fields=True):
    trace_id: str


class CallCharge(Struct):
    """A counted call, or a tool use that has a price."""

    state: CallState
    provider: str | None
    model: str | None
    usage: Usage | None
    cost_usd: Decimal | None
    stated_usd: Decimal | None
    rate_id: str | None
    lines: list[CostLine]
    lower_bound_reasons: list[str]
    status: CostStatus = "complete"  # the status of `cost_usd`
    doubts: list[CallDoubt] = []
    stated_as: StatedAs = "price"

    def use_of_stated_cost(self) -> str:
        """Return the end of the sentence that gives the stated cost."""
        return _USES_OF_STATED_COST[self.stated_as] if self.state == "stated" else ""


class ExplainedSpan(Struct):
    span_id: str
    depth: int
    role: Role
    name: str | None  # of the workflow, agent, model, tool or data source
    emitter: str
    start_us: int  # from the start of the run
    duration_us: int
    failed: bool
    context: Context
    reported_usage: Usage | None  # what this span's emitter wrote
    left_out: str | None  # why its usage, or the span itself, is in no total
    notes: list[str]
    charge: CallCharge | None
    record_ids: tuple[str, ...]
    subtotal_usd: Decimal = ZERO  # includes everything beneath this span
    uncosted_calls: int = 0  # calls that the subtotal leaves out
    subtotal_status: CostStatus = "complete"


class AgentTotals(Struct):
    agent: str | None
    totals: Totals


class Explanation(Struct):
    trace_id: str
    started: datetime
    expired: bool  # the spans have expired, and the entries are sealed
    spans: list[ExplainedSpan]  # each span comes before those beneath it
    other_spans: int  # spans that have nothing to do with agents or models
    agents: list[AgentTotals]
    total: Totals
    rates: dict[str, RateCard]
    records: list[DecisionRow]
    missing_records: list[str]  # named by a span, and not in the audit log
    dimensions: dict[str, list[str]] = {}  # its users, conversations, tasks, labels, services and the like
    session: str | None = None  # the hosted session that it is a turn of


def _find_trace_id(transaction: Transaction, text: str) -> str:
    if trace_id := whole_trace_id(transaction, text):
        return trace_id
    if re.fullmatch(r"[0-9a-fA-F]{4,32}", text.strip().rstrip(".…")):
        raise NotFoundError(f"no trace id in this ledger begins with {text.strip()}. `report --by run` lists them")
    raise BadInputError(
        f"{text[:80]!r} is not a trace id: give its 32 hex digits, or the first 4 or more. See `report --by run`"
    )


@operation("/api/explain", "read")
def explain_trace(books: Books, query: ExplainQuery) -> Explanation:
    """Return a run's tree of spans, with each call's arithmetic and rate.

    Only a caller who may read decision records is told their ids.
    """
    with_records = caller().may("records")
    with books.reading() as transaction:
        trace_id = _find_trace_id(transaction, query.trace_id)
        own, neighbours = books.load_traces(transaction, {trace_id})
        if not own:
            decided = decisions_of_run(books, trace_id, [])[0] if with_records else []
            ids = ", ".join(row.record_id for row in decided[:20])
            hint = f"`audit show` has its decisions: {ids}" if ids else "`report --by run` lists them"
            raise NotFoundError(f"no trace {trace_id} is in this ledger. {hint}")
        times_us = start_times_us(spans_of(own | neighbours))
        entries = entries_of_traces(transaction, own, times_us)
        if not with_records:
            for entry in entries:
                entry.record_ids = ()
        cards = read_rates(transaction, {entry.rate_id for entry in entries if entry.rate_id})
        run = Selection(*times_us, (Condition("run", (trace_id,)),), REPORTED_KINDS)
        by_agent, total, _ = measure_totals(books, transaction, run, ["agent"])
        session = session_of(transaction, entries)
    rates = {rate_id: json.decode(card, type=RateCard) for rate_id, card in cards.items()}
    counting = count_traces((own | neighbours).values())
    nodes = [node for node in counting.nodes if node.span.trace_id == trace_id]
    started_us = min(node.span.start_ns for node in nodes) // 1000
    moved = booked_elsewhere((own | neighbours).values(), trace_id)
    if moved:
        _restore(nodes, {span_id: own[trace_id][span_id] for span_id in moved})
    spans = _Explainer(counting, entries, rates, started_us, moved).explain(nodes)
    agents = [AgentTotals(agent, totals) for (agent,), totals in by_agent]
    named = dict.fromkeys(record_id for entry in entries for record_id in entry.record_ids)
    records, missing = decisions_of_run(books, trace_id, list(named)) if with_records else ([], [])
    return Explanation(
        trace_id=trace_id,
        started=from_us(started_us),
        expired=any(span.sealed for span in spans_of(own)),
        spans=spans,
        other_spans=len(nodes) - len(spans),
        agents=sorted(agents, key=lambda row: (-row.totals.cost_usd, row.agent or "")),
        total=total,
        rates=rates,
        records=records,
        missing_records=missing,
        dimensions=_dimensions(entries),
        session=session,
    )


def _dimensions(entries: list[Entry]) -> dict[str, list[str]]:
    """Return the values that the run shares with other runs, each dimension's in order of time."""
    found: dict[str, dict[str, None]] = defaultdict(dict)
    for entry in sorted(entries, key=lambda entry: entry.time_us):
        context = entry.context
        values = {"user": context.user, "conversation": context.conversation, "task": context.task}
        values |= {LABEL_PREFIX + name: value for name, value in (context.labels or {}).items()}
        values |= {"workflow": context.workflow, "service": entry.service, "environment": entry.environment}
        for name, value in values.items():
            found[name].update({value: None} if value else {})
    return {name: list(values) for name, values in found.items() if values}


def _restore(nodes: list[Node], originals: Trace) -> None:
    """Put back the spans that counting emptied and took out of the tree."""
    by_id = {node.span.span_id: node for node in nodes}
    for placed in build_tree({id: originals.get(id, node.span) for id, node in by_id.items()}):
        node = by_id[placed.span.span_id]
        node.span, node.parent = placed.span, placed.parent and by_id[placed.parent.span.span_id]


class _Explainer:
    def __init__(
        self,
        counting: Counting,
        entries: list[Entry],
        rates: dict[str, RateCard],
        started_us: int,
        moved: dict[int, str],
    ) -> None:
        self._moved = moved
        self._counting, self._rates, self._started_us = counting, rates, started_us
        self._entries: dict[int, list[Entry]] = defaultdict(list)
        for entry in entries:
            self._entries[entry.span_id].append(entry)
        self._stood_for = {
            twin: rollup
            for rollup, calls in counting.rollups.counted.items()
            for call in calls
            for twin in counting.twins.of(call)
        }
        self._homes: dict[Node, Node] = {}

    def explain(self, nodes: list[Node]) -> list[ExplainedSpan]:
        children: dict[Node | None, list[Node]] = defaultdict(list)
        for node in sorted(nodes, key=in_order, reverse=True):
            if node.span.role != "other" or node.span.span_id in self._entries:
                children[node.parent].append(node)
        explained: dict[Node, ExplainedSpan] = {}
        waiting = [(node, 0) for node in children[None]]
        while waiting:
            node, depth = waiting.pop()
            explained[node] = self._explain(node, depth)
            waiting += [(child, depth + 1) for child in children.get(node, ())]
        for node, span in reversed(explained.items()):
            if node.parent is not None:
                above = explained[node.parent]
                above.subtotal_usd += span.subtotal_usd
                above.uncosted_calls += span.uncosted_calls
                above.subtotal_status = status_of_sum((above.subtotal_status, span.subtotal_status))
        return list(explained.values())

    def _explain(self, node: Node, depth: int) -> ExplainedSpan:
        span, entries = node.span, self._entries.get(node.span.span_id, [])
        billed = next((e for e in entries if e.kind in CALL_KINDS or e.cost_usd is not None), None)
        charge = self._charge(billed) if billed else None
        uncosted = charge is not None and charge.state in ("unpriced", "unknown_usage")
        is_short = uncosted or node in self._counting.missing
        context = entries[0].context if entries else node.context
        names = {
            "workflow": context.workflow,
            "agent": context.agent,
            "call": billed.model if billed else span.model,
            "tool": span.tool,
            "retrieval": next((entry.data_source for entry in entries if entry.data_source), None),
        }
        return ExplainedSpan(
            span_id=f"{span.span_id:016x}",
            depth=depth,
            role=span.role,
            name=names.get(span.role),
            emitter=span.origin.emitter,
            start_us=span.start_ns // 1000 - self._started_us,
            duration_us=(span.end_ns - span.start_ns) // 1000,
            failed=span.failed,
            context=context,
            reported_usage=span.reported_usage or span.usage or (span.hosted.total if span.hosted else None),
            left_out=None if billed else self._why_left_out(node),
            notes=list(self._notes(node, entries)),
            charge=charge,
            record_ids=tuple(record for entry in entries for record in entry.record_ids),
            subtotal_usd=(billed and billed.cost_usd) or ZERO,
            uncosted_calls=int(uncosted),
            subtotal_status="lower_bound" if is_short else charge.status if charge else "complete",
        )

    def _charge(self, entry: Entry) -> CallCharge:
        card, usage = self._rates.get(entry.rate_id or ""), entry.usage
        lines, reasons = [], []
        if card is not None and usage is not None:
            lines = card.lines(usage, summed=entry.summed)
            reasons = card.lower_bound_reasons(usage, summed=entry.summed)
        return CallCharge(
            _state(entry),
            entry.provider,
            entry.model,
            usage,
            entry.cost_usd,
            entry.stated_usd,
            entry.rate_id,
            lines,
            reasons,
            _status(entry),
            doubts_of_call(entry.doubts),
            entry.stated_as or "price",
        )

    def _why_left_out(self, node: Node) -> str | None:
        span, twins = node.span, self._counting.twins
        if run := self._moved.get(span.span_id):
            return f"the same hosted turn is in run {run}, and counted there"
        if span.role == "tool":
            if (holder := self._counting.repeated_tools.get(node)) is None:
                return None
            return (
                f"the same use of the tool as {'the span around it' if holder is node.parent else _place(holder, node)}"
            )
        if span.role != "call" and span.usage is None:
            return None
        if span.conversation_total:
            return "it is the tool's running total, and only repeats the conversation's calls"
        if span.origin.emitter == BATCH_SUM:
            return "it is the sum of a file of batch results, which are counted one by one"
        if node in self._counting.batches.itemised:
            return "it is the sum of a batch whose results were imported, and are counted one by one"
        if node in self._stood_for:
            return f"the usage of {_place(self._stood_for[node], node)} stands for it"
        if node in self._counting.repeats:
            excess = self._counting.rollups.gaps.get(node)
            gap = f"; it reports {excess:,} more input tokens than they do, so spans may be missing" if excess else ""
            return f"its usage is a roll-up of the calls beneath it{gap}"
        first = twins.first(node)
        if first not in self._homes:
            self._homes[first] = entry_span_of(twins.of(node))
        if self._homes[first] is not node:
            return f"the same call as {_place(self._homes[first], node)}, and counted there"
        return "counted before the trace's spans expired"

    def _notes(self, node: Node, entries: list[Entry]) -> Iterator[str]:
        span = node.span
        for entry in entries:
            if entry.kind in CALL_KINDS and (others := len(self._counting.twins.of(node)) - 1):
                yield f"merged with {others:,} other span{'s' * (others > 1)} of the same call"
            if entry.summed and span.unmetered:
                yield "it ran at a provider and nothing reports its usage, so it is one call of unknown cost"
            elif entry.summed and span.conversation_total:
                yield "it is what the tool's running total has beyond the conversation's calls, such as a title"
            elif entry.summed:
                yield "nothing beneath it reports usage, so its own is billed as one call"
            if entry.kind in ("cache_hit", "cache_miss"):
                yield f"response cache {entry.kind.removeprefix('cache_')}"
            if entry.kind == "cycle":
                yield "it is its own ancestor, so it is taken as a root"
        if lookalike := self._counting.twins.lookalikes.get(node):
            service = lookalike.span.origin.service or "a service with no name"
            yield f"it looks like {_place(lookalike, node)}, from {service}"
        if node in self._counting.missing and span.metric_sum:
            yield "it is a metric, which counts more tokens than the conversation's calls report"
        elif node in self._counting.missing and node not in self._counting.rollups.gaps:
            yield "it shows that a model was called, but no span in this trace reports that call"
        if node in self._counting.reused_ids:
            yield "its response id is also on a different reply, so it identifies nothing"
        if node.is_share:
            yield "its emitter reports the running total of a tool loop, so the earlier calls' usage is taken off"
        elif span.reported_usage is not None and span.role == "call":
            reported = span.reported_usage
            counts = (("input", reported.input_tokens), ("output", reported.output_tokens))
            said = " and ".join(f"{count:,} {name}" for name, count in counts if count is not None)
            yield f"its emitter reports {said or 'its'} tokens in a way of its own, which is corrected here"


def _status(entry: Entry) -> CostStatus:
    effects: list[CostStatus] = [reason.effect for reason in reasons_of_doubts(entry.doubts, entry.cost_usd)]
    return status_of_sum([*effects, "lower_bound" if entry.lower_bound else "complete"])


def _state(entry: Entry) -> CallState:
    if entry.kind == "gateway_hit" or entry.kind == "refused":
        return entry.kind
    if entry.cost_usd is not None:
        return "priced" if entry.rate_id else "stated"
    if entry.usage is not None:
        return "unpriced"
    return "failed" if entry.kind == "failed" else "unknown_usage"


def _place(node: Node, seen_from: Node) -> str:
    span = node.span
    return f"span {span.span_id:016x}" + (
        f" in trace {span.trace_id}" if span.trace_id != seen_from.span.trace_id else ""
    )
