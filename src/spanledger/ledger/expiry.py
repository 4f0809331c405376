"""Expiry: a trace's spans go, and its entries are sealed.

What stays of a span is its identity: enough to know it if it is sent again, and to know a late twin of its call.
A trace with hosted work in it is left as it is, because OpenAI may revise that work's usage at any time.
"""

from spanledger.ledger.counting import is_marked
from spanledger.model.span import Context, Origin, Span
from spanledger.model.usage import Usage
from spanledger.store import index
from spanledger.store.batches import unpack
from spanledger.store.store import Store

_BATCHES_AT_ONCE = 50


def expire_oldest(store: Store, received_before: float) -> int | None:
    """Expire the traces of the oldest batches, each whole. Returns how many, or None if nothing is due."""
    with store.database.transaction() as transaction:
        due = store.journal.received_before(received_before, index.settled_batch(transaction), _BATCHES_AT_ONCE)
        if not due:
            return None
        batches = {batch: unpack(body) for batch, body in store.journal.bodies(due)}
        trace_ids = {id for traces in batches.values() for id, spans in traces.items() if not spans[0].sealed}
        indexed = set(index.batches_of(transaction, trace_ids))
        batches |= {batch: unpack(body) for batch, body in store.journal.bodies(sorted(indexed - batches.keys()))}

        trace_ids -= {id for traces in batches.values() for id, spans in traces.items() if any(s.hosted for s in spans)}
        booked = {id for traces in batches.values() for id, spans in traces.items() if any(map(_is_booked, spans))}
        for batch, traces in batches.items():
            for trace_id in trace_ids.intersection(traces):
                # A batch that the index does not name holds only repeats.
                if trace_id in booked and batch in indexed:
                    traces[trace_id] = [_identity(span) for span in traces[trace_id]]
                else:
                    del traces[trace_id]
        store.journal.rewrite(batches, expired=due)
        index.drop_traces(transaction, trace_ids - booked)
    return len(trace_ids)


def _is_booked(span: Span) -> bool:
    return span.role != "other" or span.sealed or span.cache_result is not None or is_marked(span)


def _identity(span: Span) -> Span:
    origin, usage, own = span.origin, span.usage, span.context
    return Span(
        span.trace_id,
        span.span_id,
        span.parent_id,
        span.start_ns,
        span.end_ns,
        span.role,
        Origin(origin.emitter, service=origin.service),
        context=own and Context(workflow=own.workflow, agent=own.agent, agent_version=own.agent_version),
        usage=usage and Usage(usage.input_tokens, usage.output_tokens),
        model=span.model,
        response_id=span.response_id,
        tool=span.tool,
        failed=span.failed,
        gateway_hit=span.gateway_hit,
        ends_stream=span.ends_stream,
        sealed=True,
    )
