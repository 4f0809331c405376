"""Forgetting a person: their identifiers leave spans and entries, and old files do not bring them back."""

import os
import threading
import time
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from hashlib import blake2b
from itertools import islice

import zstandard
from msgspec import Raw, Struct, msgpack
from msgspec.structs import replace

from spanledger.ledger.settler import Settler
from spanledger.model.hosted import session_alias
from spanledger.model.keys import FORGOTTEN, LABEL_PREFIX
from spanledger.model.span import Context, Span
from spanledger.store import forget as tables
from spanledger.store.batches import Packed, Traces, pack, unpack
from spanledger.store.forget import Identifier
from spanledger.store.hosted import forget_in_sessions
from spanledger.store.query import time_range
from spanledger.store.store import Store

_BATCHES_AT_ONCE = 50
_MOST_NEEDLES = 20  # with more, decoding every batch is quicker than searching it for each
_LONGEST_RUN_US = 3600 * 10**6


class _Start(Struct, array_like=True, gc=False):
    """The first fields of a Span."""

    trace_id: Raw
    span_id: Raw
    parent_id: Raw
    start_ns: int


_decode_starts = msgpack.Decoder(dict[str, list[_Start]]).decode


class Forgetting(Struct):
    identifiers: int  # those named, and those tied to them
    spans: int
    entries: int
    still_in: list[str]  # tables that name one and are not rewritten, such as closed statements


class Scrubber:
    def __init__(self, salt: str, digests: dict[str, int]) -> None:
        self.salt, self.digests = salt, digests
        self._until_ns = max(digests.values(), default=-1) * 1000

    def digest(self, dimension: str, value: str) -> str:
        return blake2b(f"{dimension}\0{value}".encode(), key=self.salt.encode(), digest_size=16).hexdigest()

    def spans(self, spans: list[Span]) -> list[Span]:
        """Those that do not change are the same objects."""
        return [self._span(span) if span.start_ns < self._until_ns else span for span in spans]

    def packed(self, batch: Packed) -> Packed:
        if not self.digests:
            return batch
        starts = _decode_starts(zstandard.decompress(batch[1]))
        if all(span.start_ns >= self._until_ns for spans in starts.values() for span in spans):
            return batch
        traces = unpack(batch[1])
        return (batch[0], pack(traces)) if self.traces(traces) else batch

    def traces(self, traces: Traces) -> int:
        """In place. Returns how many spans changed."""
        changed = 0
        for trace_id, spans in traces.items():
            traces[trace_id] = self.spans(spans)
            changed += sum(new is not old for new, old in zip(traces[trace_id], spans, strict=True))
        return changed

    def _span(self, span: Span) -> Span:
        if (mark := span.hosted) and mark.session and self._applies("conversation", mark.session, span):
            span = replace(span, hosted=replace(mark, session=session_alias(mark.session)))
        own, shared = self._context(span.context, span), self._context(span.origin.context, span)
        if own is span.context and shared is span.origin.context:
            return span
        return replace(span, context=own, origin=replace(span.origin, context=shared))

    def _context(self, context: Context | None, span: Span) -> Context | None:
        if context is None:
            return None
        changes: dict[str, object] = {}
        for name, value in ("user", context.user), ("conversation", context.conversation), ("task", context.task):
            if value is not None and self._applies(name, value, span):
                changes[name] = None if name == "task" else FORGOTTEN
        labels = context.labels or {}
        if gone := [name for name, value in labels.items() if self._applies(LABEL_PREFIX + name, value, span)]:
            changes["labels"] = labels | dict.fromkeys(gone, FORGOTTEN)
        return replace(context, **changes) if changes else context

    def _applies(self, dimension: str, value: str, span: Span) -> bool:
        return span.start_ns < self.digests.get(self.digest(dimension, value), 0) * 1000


class Forgetter:
    def __init__(self, store: Store, settler: Settler) -> None:
        self._store, self._settler = store, settler
        with store.database.transaction() as transaction:
            salt, digests = tables.read_forgotten(transaction)
        self._scrubber = Scrubber(salt or os.urandom(16).hex(), digests)
        self._forgetting = threading.Lock()
        self._changed = threading.Condition()
        self._in_use: Counter[Scrubber] = Counter()

    @contextmanager
    def scrubbed(self, spans: list[Span], packed: list[Packed]) -> Iterator[tuple[list[Span], list[Packed]]]:
        """For intake, which journals them inside the block."""
        with self._changed:
            scrubber = self._scrubber
            self._in_use[scrubber] += 1
        try:
            yield (scrubber.spans(spans), list(map(scrubber.packed, packed))) if scrubber.digests else (spans, packed)
        finally:
            with self._changed:
                self._in_use[scrubber] -= 1
                self._changed.notify_all()

    def forget(self, named: Collection[Identifier]) -> Forgetting:
        """Every step runs every time, so a second call finishes what a crash left half done."""
        database = self._store.database
        with self._forgetting:
            self._settler.catch_up()
            with self._settler.leading(), database.transaction() as transaction:
                identifiers = {*named, *tables.tied_identifiers(transaction, named)}
                # A sender's clock may be ahead, and a run may be under way.
                until_us = max(time.time_ns() // 1000, (time_range(transaction) or (0, 0))[1]) + _LONGEST_RUN_US
                old = self._scrubber
                digests = {old.digest(*identifier): until_us for identifier in identifiers}
                tables.save_forgotten(transaction, old.salt, digests)
            with self._changed:
                self._scrubber = Scrubber(old.salt, old.digests | digests)
                self._changed.wait_for(lambda: not self._in_use[old])
                del self._in_use[old]
            self._settler.catch_up()
            spans = self._rewrite_journal([value.encode() for _, value in identifiers])
            with self._settler.leading(), database.transaction() as transaction:
                entries = tables.forget_in_entries(transaction, identifiers)
                forget_in_sessions(transaction, identifiers)
                still_in = tables.tables_naming(transaction, {value for _, value in named})
            with self._settler.leading():
                self._store.compact()
        return Forgetting(len(identifiers), spans, entries, still_in)

    def _rewrite_journal(self, needles: list[bytes]) -> int:
        journal, changed = self._store.journal, 0
        waiting = iter(range(1, journal.last_batch() + 1))
        while batches := list(islice(waiting, _BATCHES_AT_ONCE)):
            with self._settler.leading():  # expiry rewrites batches too
                rewritten = {}
                for batch, body in journal.bodies(batches):
                    data = zstandard.decompress(body)
                    if len(needles) > _MOST_NEEDLES or any(needle in data for needle in needles):
                        traces = unpack(body)
                        if count := self._scrubber.traces(traces):
                            rewritten[batch], changed = traces, changed + count
                if rewritten:
                    journal.rewrite(rewritten, expired=[])
        return changed
