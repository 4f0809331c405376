"""Load spans, and other tools' exports of calls, from files and folders."""

import os
import time
from collections.abc import Iterator
from hashlib import blake2b
from math import inf
from pathlib import Path
from typing import Annotated

import typer
from rich.progress import Progress

from spanledger.api.client import call_when_free
from spanledger.api.operation import Nothing
from spanledger.cli.inputs import input_name, open_input
from spanledger.cli.main import EXIT_BAD_INPUT
from spanledger.cli.options import Data, Url, command_app, connect
from spanledger.cli.output import complain, errors, say
from spanledger.cli.table_options import DateOrderOption, DecimalOption, EncodingOption, Sheet
from spanledger.errors import BadInputError
from spanledger.features.imports.formats import note_batch_objects, read_file
from spanledger.features.imports.importing import (
    ImportedFile,
    SavedRequest,
    import_requests,
    note_files,
    settle,
)
from spanledger.features.imports.options import ReadingOptions
from spanledger.model.periods import time_zone
from spanledger.otlp.files import TornFileError
from spanledger.otlp.glimpse import fingerprint
from spanledger.pipeline.delivery import Receipt
from spanledger.present.wording import counted, first_few

app = command_app()

_COMMIT_BYTES = 2 << 20
_MOST_FAULTS_SHOWN = 20


@app.command()
def import_(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Load these files or folders; - is standard input.")
    ],
    column: Annotated[
        list[str] | None,
        typer.Option(metavar="FIELD=NAME", help="Read a table's field from this column, as in time=Started."),
    ] = None,
    tz: Annotated[
        str, typer.Option(metavar="ZONE", help="Read a table's times in this zone, if they name none.")
    ] = "UTC",
    date: Annotated[
        str | None, typer.Option(metavar="DAY", help="Give this day or time to batch results that have none.")
    ] = None,
    date_order: DateOrderOption = None,
    decimal: DecimalOption = None,
    sheet: Sheet = None,
    encoding: EncodingOption = None,
    data: Data = None,
    url: Url = None,
) -> None:
    """Load OTLP files, LiteLLM's or Langfuse's exports, batch results or a table of calls. Nothing counts twice."""
    options = ReadingOptions(_columns(column or []), sheet=sheet, encoding=encoding, zone=time_zone(tz))
    options.date_order = None if date_order is None else "dmy" if date_order.value == "dmy" else "mdy"
    options.decimal = None if decimal is None else "." if decimal.value == "point" else ","
    options.batch_time_ns = None if date is None else _time_of(date, options)
    receipt = Receipt()
    faults: list[str] = []
    files = [file for path in paths for file in _files_in(path, faults)]
    note_batch_objects(files, options)
    endings: list[ImportedFile] = []
    with connect(data, url) as client, Progress(console=errors, transient=True, disable=not errors.is_terminal) as bar:
        for requests in _in_commits(_read(files, options, bar, faults, endings)):
            imported = call_when_free(client, import_requests, requests)
            receipt.add(imported.receipt)
            faults += imported.faults
        client.call(note_files, endings)
        client.call(settle, Nothing())
    say(f"Imported {counted(max(0, receipt.accepted - options.sums), 'span')} from {counted(len(files), 'file')}.")
    for verb, counts in ("Refused", receipt.rejected), ("Kept in part", receipt.repaired):
        for reason, count in counts.items():
            say(f"{verb} {counted(count, 'span')}: {reason}", "yellow")
    for signal, count in receipt.dropped.items():
        say(f"Passed over {count:,} {signal}: they report no call.")
    for what, count in options.passed_over.items():
        say(f"Passed over {counted(count, what)}, which no provider bills.")
    for note in dict.fromkeys(options.notes):
        say(note, "yellow")
    for fault in first_few(faults, _MOST_FAULTS_SHOWN):
        complain(fault)
    if faults:
        raise typer.Exit(EXIT_BAD_INPUT)


def _time_of(date: str, options: ReadingOptions) -> int:
    from spanledger.tables.dates import read_moment

    try:
        return read_moment(date, options.date_order, options.zone).time_ns
    except ValueError as error:
        raise BadInputError(f"--date: {error}") from None


def _columns(pairs: list[str]) -> dict[str, str]:
    if bad := [pair for pair in pairs if "=" not in pair]:
        raise BadInputError(f"--column: write {bad[0]!r} as FIELD=NAME, for example time=Started")
    return {field.strip(): name.strip() for field, _, name in (pair.partition("=") for pair in pairs)}


def _files_in(path: Path, faults: list[str]) -> list[Path]:
    """Return the files under a folder, except empty ones, hidden ones and the lock files of an open workbook."""
    if not path.is_dir():
        return [path]
    files = []
    for folder, folders, names in os.walk(
        path, onerror=lambda error: faults.append(f"{error.filename}: {error.strerror}")
    ):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        found = (Path(folder, name) for name in sorted(names) if not name.startswith((".", "~$")))
        files += [file for file in found if file.is_file() and file.stat().st_size]
    if not files:
        faults.append(f"{input_name(path)}: the folder has no file to import")
    return files


def _read(
    files: list[Path], options: ReadingOptions, bar: Progress, faults: list[str], endings: list[ImportedFile]
) -> Iterator[SavedRequest]:
    """Yield every readable request. A bad file adds to `faults`, and the import goes on with the next file."""
    task = bar.add_task("Importing", total=sum(path.stat().st_size for path in files if path.is_file()) or None)
    for path in files:
        name, first = input_name(path), None
        try:
            with open_input(path) as file:
                position = 0
                for request in read_file(file, path, name, options):
                    first = first or fingerprint(request.body)
                    yield SavedRequest(f"{name}, {request.place}", request.signal, request.encoding, request.body)
                    if file.seekable():
                        bar.advance(task, file.tell() - position)
                        position = file.tell()
        except BadInputError as error:
            faults.append(str(error))
            if isinstance(error, TornFileError):
                modified = min(path.stat().st_mtime if path.is_file() else inf, time.time())
                endings.append(ImportedFile(_fingerprints(path, first), error.start, max(modified, 0)))
        else:
            endings.append(ImportedFile(_fingerprints(path, first)))


def _fingerprints(path: Path, first_request: str | None) -> list[str]:
    """Identify a file by its name and first request, and by its name alone in case that request was cut short."""
    names = [f"{path.name}\0{first_request}"] * bool(first_request) + [path.name]
    return [blake2b(os.fsencode(name), digest_size=12).hexdigest() for name in names]


def _in_commits(requests: Iterator[SavedRequest]) -> Iterator[list[SavedRequest]]:
    commit: list[SavedRequest] = []
    size = 0
    for request in requests:
        if commit and size + len(request.body) > _COMMIT_BYTES:
            yield commit
            commit, size = [], 0
        commit.append(request)
        size += len(request.body)
    if commit:
        yield commit
