"""Spans as the journal holds them: grouped by trace, so that one trace can be read without decoding the others."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping

import zstandard
from msgspec import Raw, msgpack

from spanledger.model.span import Span

Traces = dict[str, list[Span]]
Packed = tuple[int, bytes]  # how many spans, and the body

_BATCH_SPANS = 1024  # a look-up decompresses a whole batch, so they stay small

# Half of a batch is random ids. These settings find the short repeats between them, and higher levels find no more.
_COMPRESSION = zstandard.ZstdCompressionParameters.from_level(
    1, strategy=zstandard.STRATEGY_LAZY, min_match=5, search_log=1, write_checksum=True
)

_decode_all = msgpack.Decoder(Traces).decode
_decode_outline = msgpack.Decoder(dict[str, Raw]).decode
_decode_trace = msgpack.Decoder(list[Span]).decode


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


def unpack(body: bytes, only: Container[str] | None = None) -> Traces:
    data = zstandard.decompress(body)
    if only is None:
        return _decode_all(data)
    return {trace_id: _decode_trace(raw) for trace_id, raw in _decode_outline(data).items() if trace_id in only}
