"""Decompression in small steps, so that a body never grows far past the limit."""

import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import zstandard

from spanledger.model.errors import BadInputError, TooLargeError

MAX_BODY_BYTES = 64 * 2**20
CONTENT_ENCODINGS = frozenset({"", "identity", "gzip", "x-gzip", "deflate", "zstd"})

# Deflate expands at most 1,032 times and zstd 32,768 times, so one step gives 8 MiB at most.
_ZLIB_STEP = 8192
_ZSTD_STEP = 256


def decompress(body: bytes, content_encoding: str) -> bytes:
    name = content_encoding.strip().lower()
    if name not in CONTENT_ENCODINGS:
        raise BadInputError(f"unknown content encoding {content_encoding[:40]!r}: use gzip, deflate, zstd or none")
    return join_within_limit([body] if name in ("", "identity") else inflate([body], name))


def join_within_limit(chunks: Iterable[bytes]) -> bytes:
    kept, size = [], 0
    for chunk in chunks:
        size += len(chunk)
        check_size(size)
        kept.append(chunk)
    return b"".join(kept)


def check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise TooLargeError(f"a request is larger than {MAX_BODY_BYTES // 2**20} MiB, uncompressed")


def inflate(chunks: Iterable[bytes], name: str) -> Iterator[bytes]:
    """Decompress a stream of any number of members or frames."""
    zstd = zstandard.ZstdDecompressor() if name == "zstd" else None
    step = _ZSTD_STEP if zstd else _ZLIB_STEP
    window = zlib.MAX_WBITS if name == "deflate" else zlib.MAX_WBITS | 16
    member: Any = None
    for piece in (chunk[start : start + step] for chunk in chunks for start in range(0, len(chunk), step)):
        while piece:
            member = member or (zstd.decompressobj() if zstd else zlib.decompressobj(window))
            try:
                output = member.decompress(piece)
            except (zlib.error, zstandard.ZstdError) as error:
                raise BadInputError(f"the {name} data is corrupt: {error}") from None
            if output:
                yield output
            piece, member = (member.unused_data, None) if member.eof else (b"", member)
    if member is not None:
        raise BadInputError(f"the {name} data is cut short")
