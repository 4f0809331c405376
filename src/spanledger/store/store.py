"""The files of one data folder, opened together."""

from collections.abc import Collection, Iterator
from pathlib import Path

from spanledger.model.span import Span
from spanledger.store import index
from spanledger.store.batches import unpack
from spanledger.store.database import Database, Transaction
from spanledger.store.journal import Journal
from spanledger.store.migrate import claim_format


class Store:
    def __init__(self, folder: Path, memory_mb: int) -> None:
        claim_format(folder)
        self.journal = Journal(folder / "spans.journal")
        self.database = Database(folder / "ledger.duckdb", memory_mb)

    def close(self) -> None:
        self.database.close()
        self.journal.close()

    def settled_spans(
        self, transaction: Transaction, traces: Collection[str], last_batch: int | None = None
    ) -> Iterator[tuple[str, list[Span]]]:
        """The traces' spans, a piece at a time. A span that was sent again may come more than once."""
        for _, body in self.journal.bodies(index.batches_of(transaction, traces, last_batch)):
            yield from unpack(body, traces).items()
