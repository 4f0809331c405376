from pathlib import Path

from msgspec import Struct

from spanledger.api.operation import operation
from spanledger.backup import Backup, back_up
from spanledger.books import Books
from spanledger.model.errors import BadInputError


class BackupQuery(Struct, forbid_unknown_fields=True):
    folder: str  # new or empty, on the server's machine


@operation("/api/backup", "admin")
def backup(books: Books, query: BackupQuery) -> Backup:
    if "\0" in query.folder or not Path(query.folder).is_absolute():
        raise BadInputError(f"folder: {query.folder[:200]!r} must be an absolute path on the server's machine")
    return back_up(books, Path(query.folder))
