"""Read the records of an export, as JSON or as a table, and hand each to the module of its format."""

import codecs
import csv
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from spanledger.errors import BadInputError
from spanledger.features.imports import batches, langfuse, litellm
from spanledger.features.imports.call_columns import CallColumns
from spanledger.features.imports.call_table import table_spans
from spanledger.features.imports.exported import ExportedSpan, Record, as_request
from spanledger.features.imports.json_records import read_objects
from spanledger.features.imports.options import KNOWN_FORMATS, BatchObject, ReadingOptions
from spanledger.otlp.files import FileRequest, TornFileError, plain_chunks
from spanledger.otlp.stream import Stream
from spanledger.tables.reading import MOST_BYTES, read_table, refuse, simplified

_SPANS_IN_A_REQUEST = 500
_TELLING_COLUMNS = frozenset(
    "id requestid starttime calltype spend traceid type usagedetails timestamp name datatype value".split()  # noqa: SIM905
)
_simplified = lru_cache(maxsize=4096)(simplified)


class UnknownFormatError(BadInputError):
    def __init__(self) -> None:
        super().__init__(f"its format is not known. `import` knows {KNOWN_FORMATS}")


def read_export(
    raw: Iterator[bytes], path: Path, name: str, options: ReadingOptions, *, is_json: bool
) -> Iterator[FileRequest]:
    faults: list[str] = []
    if is_json:
        spans = _spans_of(_json_records(raw, faults), path, options, faults)
    else:
        spans = _spans_of_table(raw, path, options, faults)
    first = None
    while True:
        group: list[ExportedSpan] = []
        try:
            group.extend(islice(spans, _SPANS_IN_A_REQUEST))
        except BadInputError as error:
            faults.append(str(error))
        if not group:
            break
        body = as_request(group)
        first = first or body
        yield FileRequest(body, "json", "traces", "its calls")
    if faults:
        message = f"{name}: {refuse(faults)}"
        raise TornFileError(message, first) if first else BadInputError(message)


def batch_objects_in(body: bytes, path: Path) -> list[BatchObject]:
    found = (batches.batch_object(each, path) for _, each in _json_records([body], []) if batches.is_batch_object(each))
    return list(filter(None, found))


def _json_records(raw: Iterable[bytes], faults: list[str]) -> Iterator[tuple[str, Record]]:
    for line, value in read_objects(codecs.iterdecode(plain_chunks(raw), "utf-8", "replace"), faults):
        is_page = isinstance(value, dict) and isinstance(value.get("data"), list)
        for number, item in enumerate(value["data"] if is_page else [value], 1):
            place = f"record {number} of the page at line {line}" if is_page else f"line {line}"
            record = _record(item)
            yield place, record
            if isinstance(observations := record.get("observations"), list):  # of a trace in Langfuse's API
                yield from ((place, _record(each)) for each in observations if isinstance(each, dict))


def _record(value: Any) -> Record:
    return {_simplified(key): part for key, part in value.items()} if isinstance(value, dict) else {}


def _spans_of_table(
    raw: Iterator[bytes], path: Path, options: ReadingOptions, faults: list[str]
) -> Iterator[ExportedSpan]:
    body = Stream(raw).read(MOST_BYTES + 1)  # `read_table` refuses any more
    columns = CallColumns(options.columns)

    def count_known(header: Sequence[str]) -> int:
        return max(columns.count_known(header), len(_TELLING_COLUMNS.intersection(map(simplified, header))))

    csv.field_size_limit(MOST_BYTES)  # an export's cell may hold a whole conversation
    try:
        table = read_table(body, count_known, sheet=options.sheet, encoding=options.encoding)
    except BadInputError as error:
        raise BadInputError(f"{error}. `import` knows {KNOWN_FORMATS}") from None
    keys = [simplified(name) for name in table.header]
    if not options.columns and _is_known(dict.fromkeys(keys)):
        records = ((table.place(line), dict(zip(keys, cells, strict=True))) for line, cells in table.rows)
        yield from _spans_of(records, path, options, faults)
    elif columns.is_table_of_calls(table.header):
        yield from table_spans(table, columns, options)
    else:
        raise UnknownFormatError


def _is_known(record: Record) -> bool:
    return any(
        test(record) for test in (litellm.is_litellm, langfuse.is_observation, langfuse.is_trace, langfuse.is_score)
    )


def _spans_of(
    records: Iterator[tuple[str, Record]], path: Path, options: ReadingOptions, faults: list[str]
) -> Iterator[ExportedSpan]:
    results = batches.ResultsSum()
    for number, (place, record) in enumerate(records):
        try:
            if batches.is_result(record):
                yield from batches.result_spans(record, path, options, results)
            elif litellm.is_litellm(record):
                yield from litellm.litellm_spans(record)
            elif langfuse.is_observation(record):
                yield from langfuse.observation_spans(record)
            elif langfuse.is_trace(record):
                yield from langfuse.trace_spans(record)
            elif langfuse.is_score(record):
                options.passed_over["Langfuse score"] += 1
            elif batches.is_request(record):
                options.passed_over["batch input line"] += 1
            elif not (batches.is_batch_object(record) or langfuse.is_manifest(record)):
                raise ValueError("it is not a record like those before it") if number else UnknownFormatError
        except ValueError as error:
            faults.append(f"{place}: {error}")
    yield from results.spans(options)
