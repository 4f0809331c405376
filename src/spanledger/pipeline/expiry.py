"""Expiry deletes a trace's spans and seals its entries, so that they never change again.

A stub of each span stays: enough to recognise it if it is sent again, and to recognise a late twin of its call. OpenAI
may revise a hosted turn at any time, so the spans that it is booked from keep more.
"""

import pickle
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from tempfile import SpooledTemporaryFile

from msgspec.structs import replace

from spanledger.counting.batch_sums import ITEMISED, is_gateway_s_sum
from spanledger.counting.count import needs_mark
from spanledger.counting.hosted import revisable_spans
from spanledger.counting.span_ids import add_span, with_unique_ids
from spanledger.errors import UnavailableError
from spanledger.model.span import Origin, Span
from spanledger.pipeline.set_aside import note_damage
from spanledger.protocol.context import Context
from spanledger.store import index
from spanledger.store.batches import ERASED, DamagedBatchError, NewBody, Piece, outline, pack, pack_expired, spans_in
from spanledger.store.store import Store
from spanledger.usage.counts import Usage
from spanledger.usage.doubts import Doubt

_BATCHES_AT_ONCE = 50
_MOST_BYTES_HELD = 16 << 20


def expire_oldest(store: Store, received_before: float) -> int | None:
    """Expire every trace in the oldest due batches, whole. Return the number of traces, or None if nothing is due.

    A trace may be in any number of batches, so these are read one at a time, and only its own pieces are decoded.
    """
    with store.database.transaction() as transaction:
        due = store.journal.received_before(received_before, transaction.settled_batch(), _BATCHES_AT_ONCE)
        if not due:
            return None
        trace_ids = {id for _, pieces in _outlines(store, due) for id in pieces if not spans_in(pieces[id])[0].sealed}
        places = index.places_of(transaction, trace_ids)
        batches, sound, booked, hosted, with_sums = sorted({*due, *places}), set(), set(), set(), set()
        for batch, pieces in _outlines(store, batches):
            sound.add(batch)
            for trace_id in trace_ids.intersection(pieces):
                spans = spans_in(pieces[trace_id])
                booked.update([trace_id] if any(map(_is_booked, spans)) else [])
                hosted.update([trace_id] if any(span.hosted for span in spans) else [])
                with_sums.update([trace_id] if any(span.tier and is_gateway_s_sum(span) for span in spans) else [])
        # A damaged batch may hold spans that have entries. Keep those traces indexed, or they could be booked twice.
        unread = {id for batch in places.keys() - sound for id in places[batch]}
        booked.update(id for id, _ in index.booked_spans(transaction, unread))
        revisable, entered = _revisable(store, places, hosted), set(index.booked_spans(transaction, with_sums))

        def sealed(batch: int, pieces: dict[str, Piece]) -> bytes | None:
            # A piece that is not in the index is a duplicate, or was set aside.
            left: dict[str, list[Span] | Piece] = {id: piece for id, piece in pieces.items() if id not in trace_ids}
            for trace_id in sorted(booked & places.get(batch, set()) & pieces.keys()):
                if kept := _kept_spans(spans_in(pieces[trace_id]), revisable.get(trace_id, {}), entered):
                    left[trace_id] = kept
            in_order = {id: left[id] for id in pieces if id in left}
            return (pack_expired if batch in due else pack)(in_order) if left else None

        note_damage(store, damaged := set(due) - sound)
        bodies = ((batch, sealed(batch, pieces)) for batch, pieces in _outlines(store, batches))
        with _put_by(bodies, store.folder) as ready:
            store.journal.rewrite(chain(ready, ((batch, ERASED) for batch in damaged)), expired=due)
        index.drop_traces(transaction, trace_ids - booked)
    return len(trace_ids)


def _outlines(store: Store, batches: list[int]) -> Iterator[tuple[int, dict[str, Piece]]]:
    """Yield the pieces of each batch that is not damaged."""
    for batch, body in store.journal.bodies(batches):
        with suppress(DamagedBatchError):
            yield batch, outline(body)


@contextmanager
def _put_by(bodies: Iterable[NewBody], folder: Path) -> Iterator[Iterator[NewBody]]:
    """Make all the bodies first, so that intake waits only while they are written. Many go to a file, not to memory."""
    with SpooledTemporaryFile(_MOST_BYTES_HELD, dir=str(folder)) as file:
        count = 0
        try:
            for body in bodies:
                pickle.dump(body, file)
                count += 1
            file.seek(0)
        except OSError as error:
            raise UnavailableError(f"cannot write in {folder}: {error.strerror}") from error
        yield (pickle.load(file) for _ in range(count))


def _is_booked(span: Span) -> bool:
    return (
        span.role != "other"
        or span.sealed
        or bool(
            span.usage or span.cache_result or span.hosted or span.sign or span.metric_sum or span.conversation_total
        )
        or needs_mark(span)
    )


def _revisable(store: Store, places: dict[int, set[str]], hosted: set[str]) -> dict[str, dict[int, Span]]:
    whole: dict[str, dict[int, Span]] = {trace_id: {} for trace_id in hosted}
    for batch, pieces in _outlines(store, sorted(batch for batch, ids in places.items() if ids & hosted)):
        for trace_id in hosted & places[batch] & pieces.keys():
            for span in spans_in(pieces[trace_id]):
                add_span(whole[trace_id], span)
    return {trace_id: revisable_spans(with_unique_ids(trace)) for trace_id, trace in whole.items()}


def _kept_spans(spans: list[Span], revisable: dict[int, Span], entered: set[tuple[str, int]]) -> list[Span]:
    """Keep the current version of each revisable span, a stub of each ordinary span, and no earlier revision."""
    kept = []
    for span in spans:
        if revisable.get(span.span_id) == span:
            kept.append(span if span.sealed else replace(span, reported_usage=None, sealed=True, revisable=True))
        elif span.span_id not in revisable and span.hosted is None:
            kept.append(stub := _stub(span))
            if span.tier and is_gateway_s_sum(span):
                stub.tier = span.tier if (span.trace_id, span.span_id) in entered else ITEMISED
    return kept


def _stub(span: Span) -> Span:
    origin, usage, own = span.origin, span.usage, span.context
    return Span(
        span.trace_id,
        span.span_id,
        span.parent_id,
        span.start_ns,
        span.end_ns,
        span.role,
        Origin(origin.emitter, service=origin.service, source=origin.source, coding_tool=origin.coding_tool),
        context=own and Context(workflow=own.workflow, agent=own.agent, agent_version=own.agent_version),
        usage=usage and Usage(usage.input_tokens, usage.output_tokens),
        model=span.model,
        response_id=span.response_id,
        tool=span.tool,
        failed=span.failed,
        refused=span.refused,
        gateway_hit=span.gateway_hit,
        ends_stream=span.ends_stream,
        sealed=True,
        model_is_requested=span.model_is_requested,
        doubts=span.doubts & (Doubt.UNREAD_COUNTS | Doubt.COUNT_LEFT_OUT * bool(origin.coding_tool)),
        tool_call_key=span.tool_call_key,
        at_gateway=span.at_gateway,
        attributed=span.attributed,
        running_total=span.running_total,
        remote_parent=span.remote_parent,
        conversation_trace=span.conversation_trace,
        conversation_total=span.conversation_total,
        via_other_host=span.via_other_host,
    )
