"""Spans as the journal holds them: grouped by trace, so that one trace can be read without decoding the others."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import zstandard
from msgspec import Raw, msgpack

from spanledger.model.span import Span

Traces = dict[str, list[Span]]
Piece = Raw  # the spans of one trace in one batch, encoded
Packed = tuple[int, bytes]  # how many spans, and the body

_BATCH_SPANS = 1024  # a look-up decompresses a whole batch, so they stay small

# Half of a batch is random ids. Short matches find the repeats between them, and higher levels only 3% more.
_COMPRESSION = zstandard.ZstdCompressionParameters.from_level(1, min_match=4, write_checksum=True)

_decode_all = msgpack.Decoder(Traces).decode
_decode_outline = msgpack.Decoder(dict[str, Piece]).decode
spans_in = msgpack.Decoder(list[Span]).decode


def by_trace(spans: Iterable[Span]) -> Traces:
    traces: Traces = defaultdict(list)
    for span in spans:
        traces[span.trace_id].append(span)
    return traces


def pack(traces: Mapping[str, list[Span]]) -> bytes:
    return zstandard.ZstdCompressor(compression_params=_COMPRESSION).compress(msgpack.encode(traces))


def pack_spans(spans: list[Span]) -> list[Packed]:
    chunks = (spans[start : start + _BATCH_SPANS] for start in range(0, len(spans), _BATCH_SPANS))
    return [(len(chunk), pack(by_trace(chunk))) for chunk in chunks]


def unpack(body: bytes) -> Traces:
    return _decode_all(zstandard.decompress(body))


def outline(body: bytes) -> dict[str, Piece]:
    """Each piece keeps the whole batch in memory, until it is copied."""
    return _decode_outline(zstandard.decompress(body))


def unpacked_bytes(body: bytes) -> int:
    return zstandard.frame_content_size(body)
