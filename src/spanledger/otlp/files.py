"""Files of OTLP requests, recognised by content and read as a stream."""

import codecs
import re
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO

from msgspec import Struct

from spanledger.model.errors import BadInputError
from spanledger.otlp.compression import MAX_BODY_BYTES, check_size, decompress, inflate, join_within_limit
from spanledger.otlp.hosted_exports import requests_in_export
from spanledger.otlp.json_repair import STRING
from spanledger.otlp.raw import Encoding, Signal
from spanledger.otlp.requests import detect_signal

_CHUNK_BYTES = 2**16
_HEAD_BYTES = 1024
_GZIP_MAGIC = b"\x1f\x8b"
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_LENGTH_BYTES = 4
# A protobuf request starts with a newline byte and may go on with `{` and `"`, but then with a control character.
_JSON_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*(?:\{\s*(?:"[^\x00-\x1f]|\}|\Z)|\[\s*[{\]]|\Z)')
_STRING = re.compile(STRING)


class FileRequest(Struct, frozen=True):
    body: bytes
    encoding: Encoding
    signal: Signal
    place: str  # "line 12" or "byte 4096"; in a compressed file, counted after decompression


def read_requests(file: BinaryIO, name: str) -> Iterator[FileRequest]:
    """Yield each request of a file, then raise BadInputError at the first place that is cut short or not OTLP."""
    source = _Source(iter(partial(file.read, _CHUNK_BYTES), b""))
    found = False
    try:
        for magic, compression in ((_GZIP_MAGIC, "gzip"), (_ZSTD_MAGIC, "zstd")):
            if source.peek(len(magic)) == magic:
                source = _Source(inflate(source.rest(), compression))
        if source.peek(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):  # as PowerShell redirects output
            source = _Source(text.encode() for text in codecs.iterdecode(source.rest(), "utf-16", "replace"))
        for request in _requests(source):
            found = True
            yield request
    except BadInputError as error:
        raise type(error)(f"{name}, {source.place}: {error}") from None
    if not found:
        raise BadInputError(f"{name}: the file is empty")


class _Source:
    """Buffers a stream of chunks. Unlike io's readers it gives all the good bytes before it raises for a bad chunk."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._buffer = bytearray()
        self.place = "byte 0"  # of the request being read

    def peek(self, size: int) -> bytes:
        while len(self._buffer) < size and self._fill():
            pass
        return bytes(self._buffer[:size])

    def head(self) -> bytes:
        """Enough of the start to tell the format."""
        size = 8
        while len(b"".join((head := self.peek(size)).split())) < 8 and len(head) == size < _HEAD_BYTES:
            size *= 2
        return head

    def read(self, size: int) -> bytes:
        data = self.peek(size)
        del self._buffer[:size]
        return data

    def line(self) -> bytes:
        searched = 0
        while (end := self._buffer.find(b"\n", searched)) < 0:
            searched = len(self._buffer)
            check_size(searched)
            if not self._fill():
                return self.read(searched)
        return self.read(end + 1)

    def rest(self) -> Iterator[bytes]:
        yield self.read(len(self._buffer))
        yield from self._chunks

    def _fill(self) -> bool:
        chunk = next(self._chunks, None)
        self._buffer += chunk or b""
        return chunk is not None


def _requests(source: _Source) -> Iterator[FileRequest]:
    head = source.head()
    if _JSON_START.match(head):
        yield from _json_documents(source)
    elif int.from_bytes(head[:_LENGTH_BYTES]) <= MAX_BODY_BYTES:
        yield from _prefixed_messages(source)
    elif head.startswith(b"\n"):
        yield _request(join_within_limit(source.rest()), "protobuf", source.place)
    else:
        raise BadInputError("not OTLP: expected a protobuf or JSON request, or a file from the Collector's exporter")


def _request(body: bytes, encoding: Encoding, place: str) -> FileRequest:
    check_size(len(body))
    return FileRequest(body, encoding, detect_signal(body, encoding), place)


def _prefixed_messages(source: _Source) -> Iterator[FileRequest]:
    offset = 0
    while prefix := source.read(_LENGTH_BYTES):
        size = int.from_bytes(prefix)
        if len(prefix) == _LENGTH_BYTES and not 0 < size <= MAX_BODY_BYTES:
            raise BadInputError(f"not OTLP: a record claims a length of {size:,} bytes")
        body = source.read(size)
        if len(prefix) < _LENGTH_BYTES or len(body) < size:
            raise BadInputError("the file is cut short inside a record, or is not OTLP")
        if body.startswith(_ZSTD_MAGIC):
            body = decompress(body, "zstd")
        yield _request(body, "json" if _JSON_START.match(body) else "protobuf", source.place)
        offset += _LENGTH_BYTES + size
        source.place = f"byte {offset}"


def _json_documents(source: _Source) -> Iterator[FileRequest]:
    """Each request starts on a line of its own, and may run over many."""
    number, depth, document = 0, 0, bytearray()
    while True:
        number += 1
        if not document:
            source.place = f"line {number}"
        if not (line := source.line()):
            break
        line = line.removeprefix(codecs.BOM_UTF8)
        if not document and (requests := _whole_line(line.strip(), source.place)):
            yield from requests
        elif document and line.startswith(b'{"resource'):
            break  # the next request of a file with one a line, so the last was cut
        elif document or line.strip():
            document += line
            check_size(len(document))
            outside_strings = _STRING.sub(b"", line)
            depth += sum(map(outside_strings.count, b"{[")) - sum(map(outside_strings.count, b"}]"))
            if depth <= 0:
                yield from _in_document(bytes(document), source.place)
                depth, document = 0, bytearray()
    if document:
        raise BadInputError("the JSON that starts here is cut short")


def _in_document(document: bytes, place: str) -> list[FileRequest]:
    exported = requests_in_export(document)
    return [_request(body, "json", place) for body in ([document] if exported is None else exported)]


def _whole_line(line: bytes, place: str) -> list[FileRequest] | None:
    """The usual case, found without counting braces."""
    try:
        return _in_document(line, place) if line.endswith(b"}") else None
    except BadInputError:
        return None
