from concurrent.futures import ThreadPoolExecutor

from msgspec import Struct

from spanledger.api.operation import Nothing, operation
from spanledger.audit.retention import expire_spans
from spanledger.books import Books
from spanledger.ledger.delivery import Delivery, Receipt
from spanledger.model.errors import BadInputError
from spanledger.otlp import Encoding, Signal

_MOST_IN_THREADS = 100  # more in one commit are small ones, which gain nothing from another core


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

    def read(request: SavedRequest) -> Delivery | str:
        try:
            return books.intake.read(request.signal, request.body, request.encoding)
        except BadInputError as error:
            return f"{request.place}: {error}"

    books.intake.wait_for_room()
    with ThreadPoolExecutor(3) as threads:
        results = list((threads.map if len(query) <= _MOST_IN_THREADS else map)(read, query))
    receipt = books.intake.commit(result for result in results if not isinstance(result, str))
    return Imported(receipt, [result for result in results if isinstance(result, str)])


@operation("/api/settle", "ingest")
def settle(books: Books, query: Nothing) -> None:
    """Returns when all that was acknowledged before is in the entries. Old spans expire, as on a server's timer."""
    books.settler.catch_up()
    expire_spans(books)
