import gzip
import tracemalloc
import zlib

import pytest
import zstandard

from spanledger.model.errors import BadInputError, TooLargeError
from spanledger.otlp import MAX_BODY_BYTES, decompress

BODY = bytes(range(256)) * 400
COMPRESSORS = {"gzip": gzip.compress, "deflate": zlib.compress, "zstd": zstandard.compress}


@pytest.mark.parametrize("name", COMPRESSORS)
def test_reads_one_member_or_many(name):
    packed = COMPRESSORS[name](BODY)
    assert decompress(packed, name.upper()) == BODY
    assert decompress(packed * 3, name) == BODY * 3


@pytest.mark.parametrize("name", COMPRESSORS)
def test_refuses_cut_and_corrupt_data(name):
    packed = COMPRESSORS[name](BODY)
    with pytest.raises(BadInputError, match="cut short"):
        decompress(packed[:-3], name)
    with pytest.raises(BadInputError, match="corrupt"):
        decompress(b"plain text", name)


@pytest.mark.parametrize("name", ["gzip", "zstd"])
def test_stops_inflating_at_the_limit(name):
    member = COMPRESSORS[name](bytes(MAX_BODY_BYTES // 2))
    tracemalloc.start()
    with pytest.raises(TooLargeError):
        decompress(member * 40, name)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * MAX_BODY_BYTES


def test_the_limit_holds_without_compression():
    assert len(decompress(bytes(MAX_BODY_BYTES), "")) == MAX_BODY_BYTES
    with pytest.raises(TooLargeError):
        decompress(bytes(MAX_BODY_BYTES + 1), "identity")


def test_names_an_unknown_encoding():
    with pytest.raises(BadInputError, match="'br'"):
        decompress(b"x", "br")
