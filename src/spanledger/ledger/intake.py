"""Intake: OTLP requests to the journal, whichever way they came."""

import threading
from collections import Counter
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from spanledger.dialects import Reader
from spanledger.ledger.settler import Settler
from spanledger.model.span import Span
from spanledger.otlp import Encoding, count_items, decompress
from spanledger.store.journal import Journal, Tallies

Signal = Literal["traces", "metrics", "logs"]

# Topics of the journal's tallies.
ACCEPTED, REJECTED, REPAIRED, DROPPED, OTHER_KEYS = "accepted", "rejected", "repaired", "dropped", "other_keys"

_MOST_OTHER_KEYS = 2000
_ROOM_SECONDS = 2  # exporters give up after ten, retries included


class Receipt(Struct):
    """What became of one request or several."""

    accepted: int = 0
    rejected: dict[str, int] = {}  # spans by reason
    repaired: dict[str, int] = {}  # spans kept without a bad field, by reason
    dropped: dict[str, int] = {}  # metric points and log records

    def add(self, other: "Receipt") -> None:
        self.accepted += other.accepted
        for own, more in (
            (self.rejected, other.rejected),
            (self.repaired, other.repaired),
            (self.dropped, other.dropped),
        ):
            for name, count in more.items():
                own[name] = own.get(name, 0) + count


class Delivery(Struct):
    """A request that has been read and not yet committed."""

    receipt: Receipt
    spans: list[Span] = []
    other_keys: set[str] = set()


class Intake:
    def __init__(self, journal: Journal, settler: Settler, reader: Reader) -> None:
        self._journal, self._settler, self._reader = journal, settler, reader
        self._decoding = threading.Semaphore(2)  # more would only multiply the memory that large requests take
        self._other_keys = set(journal.tallies().get(OTHER_KEYS, ()))

    def receive(self, signal: Signal, body: bytes, encoding: Encoding, content_encoding: str = "identity") -> Receipt:
        """Returns once the spans are on disk."""
        self.wait_for_room()
        return self.commit([self.read(signal, body, encoding, content_encoding)])

    def wait_for_room(self) -> None:
        self._settler.make_room(_ROOM_SECONDS)

    def read(self, signal: Signal, body: bytes, encoding: Encoding, content_encoding: str = "identity") -> Delivery:
        with self._decoding:
            body = decompress(body, content_encoding)
            if signal != "traces":
                return Delivery(Receipt(dropped={signal: count_items(signal, body, encoding)}))
            reading = self._reader.read_spans(body, encoding)
        receipt = Receipt(len(reading.spans), dict(reading.rejected), dict(reading.repaired))
        return Delivery(receipt, reading.spans, reading.other_keys)

    def commit(self, deliveries: Iterable[Delivery]) -> Receipt:
        receipt, spans = Receipt(), []
        keys: set[str] = set()
        for delivery in deliveries:
            receipt.add(delivery.receipt)
            spans += delivery.spans
            keys |= delivery.other_keys
        new_keys = sorted(keys - self._other_keys)[: max(0, _MOST_OTHER_KEYS - len(self._other_keys))]
        tallies: Tallies = Counter({(ACCEPTED, "spans"): receipt.accepted})
        for topic, counts in (REJECTED, receipt.rejected), (REPAIRED, receipt.repaired), (DROPPED, receipt.dropped):
            tallies.update({(topic, name): count for name, count in counts.items()})
        tallies.update((OTHER_KEYS, key) for key in new_keys)
        self._journal.append(spans, tallies)
        self._other_keys.update(new_keys)
        self._settler.note_arrival(len(spans))
        return receipt
