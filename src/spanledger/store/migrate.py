"""Checks a data folder's format version, and migrates older formats.

A migration is a file `migrations/NNNN_name.ENGINE.sql`. The highest number is the format version.
"""

from collections.abc import Iterator
from pathlib import Path

from spanledger.errors import BadInputError, UnavailableError
from spanledger.files import write_durably

_MIGRATIONS = sorted((int(path.name[:4]), path) for path in Path(__file__).with_name("migrations").glob("*.sql"))
FORMAT_VERSION = _MIGRATIONS[-1][0]


def check_format(folder: Path) -> int:
    """Return a folder's format, or 0 if it is new. Refuse a newer release's folder before anything is touched."""
    marker = folder / "FORMAT"
    found = marker.read_text(errors="replace").strip() if marker.exists() else "0"
    if not found.isdecimal() or len(found) > 9:
        raise BadInputError(f"{marker} should hold the folder's format version, not {found[:40]!r}")
    if int(found) > FORMAT_VERSION:
        raise BadInputError(
            f"{folder} has format {found}, by its file {marker.name}, and this release reads formats up to "
            f"{FORMAT_VERSION}: upgrade spanledger"
        )
    return int(found)


def claim_format(folder: Path) -> None:
    if check_format(folder) < FORMAT_VERSION:
        try:
            write_durably(folder / "FORMAT", f"{FORMAT_VERSION}\n".encode())
        except OSError as error:
            raise UnavailableError(f"cannot write in {folder}: {error.strerror}") from error


def migrations_of(engine: str) -> dict[int, str]:
    return {number: path.read_text() for number, path in _MIGRATIONS if path.name.endswith(f".{engine}.sql")}


def pending_migrations(engine: str, applied: set[int]) -> Iterator[str]:
    """Yield the script of each migration that a database lacks. Each runs and records itself in one transaction."""
    for number, script in migrations_of(engine).items():
        if number not in applied:
            yield f"BEGIN;\n{script}\nINSERT INTO migrations VALUES ({number});\nCOMMIT;"


APPLIED_TABLE = "CREATE TABLE IF NOT EXISTS migrations (number INTEGER NOT NULL)"
APPLIED_QUERY = "SELECT number FROM migrations"
