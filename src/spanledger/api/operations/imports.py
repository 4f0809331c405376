from msgspec import Struct

from spanledger.api.operation import Nothing, operation
from spanledger.books import Books
from spanledger.ledger.intake import Receipt, Signal
from spanledger.model.errors import BadInputError
from spanledger.otlp import Encoding


class SavedRequest(Struct, forbid_unknown_fields=True):
    place: str  # the file, and the line or byte in it
    signal: Signal
    encoding: Encoding
    body: bytes


class Imported(Struct):
    receipt: Receipt
    faults: list[str]  # the requests that could not be read; they never cost the others


@operation("/api/import", "ingest")
def import_requests(books: Books, query: list[SavedRequest]) -> Imported:
    """Many requests in one commit."""
    books.intake.wait_for_room()
    deliveries, faults = [], []
    for request in query:
        try:
            deliveries.append(books.intake.read(request.signal, request.body, request.encoding))
        except BadInputError as error:
            faults.append(f"{request.place}: {error}")
    return Imported(books.intake.commit(deliveries), faults)


@operation("/api/settle", "ingest")
def settle(books: Books, query: Nothing) -> None:
    """Returns when all that was acknowledged before is in the entries."""
    books.settler.catch_up()
