"""What the ledger has received and refused, and how current it is."""

from datetime import datetime

from msgspec import Struct

from spanledger.books import Books
from spanledger.ledger import intake
from spanledger.model.periods import from_us
from spanledger.store.migrate import FORMAT_VERSION
from spanledger.store.query import label_names, time_range


class Status(Struct):
    folder: str
    format_version: int
    accepted_spans: int  # repeats included
    rejected_spans: dict[str, int]
    repaired_spans: dict[str, int]
    dropped: dict[str, int]
    unsettled_spans: int
    first_entry: datetime | None
    last_entry: datetime | None
    labels: list[str]
    other_keys: list[str]  # of attributes that were seen and not kept
    faults: list[str]


def build_status(books: Books) -> Status:
    """Does not wait for settling, so that it answers when settling is what is wrong."""
    tallies = books.store.journal.tallies()
    with books.store.database.transaction() as transaction:
        times, labels = time_range(transaction), label_names(transaction)
    books.prices.book()
    return Status(
        folder=str(books.folder),
        format_version=FORMAT_VERSION,
        accepted_spans=sum(tallies.get(intake.ACCEPTED, {}).values()),
        rejected_spans=tallies.get(intake.REJECTED, {}),
        repaired_spans=tallies.get(intake.REPAIRED, {}),
        dropped=tallies.get(intake.DROPPED, {}),
        unsettled_spans=books.settler.backlog,
        first_entry=from_us(times[0]) if times else None,
        last_entry=from_us(times[1]) if times else None,
        labels=labels,
        other_keys=sorted(tallies.get(intake.OTHER_KEYS, ())),
        faults=[fault for fault in (books.settler.fault, books.prices.fault) if fault],
    )
