"""Damaged requests raise BadInputError or give sound spans, and nothing else."""

import gzip
import io
import json
import os
import random
from contextlib import suppress
from pathlib import Path

import msgspec
import zstandard

from spanledger.dialects import Reader
from spanledger.model.errors import BadInputError
from spanledger.otlp import count_items, read_requests, read_scopes
from tests.otlp.bodies import METRICS, METRICS_PROTOBUF, any_value, request, span

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "3000"))
FILES = sorted((Path(__file__).parents[1] / "cases").glob("*/traces-*"))
BODIES = [(file.read_bytes(), "json" if file.suffix == ".json" else "protobuf") for file in FILES]
ODD = [
    None,
    True,
    0,
    -1,
    1.5,
    7,
    10**6,
    10**10,
    10**30,
    "",
    "x",
    "\0",
    "\ud800",
    "NaN",
    "=",
    "{",
    "9" * 5000,
    [],
    [[]],
    {},
]
ODD += [{"a": 1}, [{"type": []}], float("nan"), '"\\u0000"']
READER = Reader()


def check(body, encoding):
    try:
        spans = READER.read_spans(body, encoding).spans
    except BadInputError:
        return 0
    for found in spans:
        assert b"\\u0000" not in msgspec.json.encode(found).replace(b"\\\\", b"")
        assert 0 < found.start_ns <= found.end_ns < 2**63
        if found.usage:
            assert found.usage == found.usage.within_totals()
            assert all(
                count is None or (type(count) is int and count >= 0) for count in msgspec.structs.astuple(found.usage)
            )
    return len(spans)


def damage_bytes(rng, body):
    body = bytearray(body)
    for _ in range(rng.randint(1, 6)):
        start = rng.randrange(len(body))
        body[start : start + rng.choice([1, 1, 1, 1, 1, 9])] = rng.randbytes(1)
    return bytes(body)


def damage_values(rng, value, chance):
    """Also reaches into the JSON inside strings."""
    if rng.random() < chance:
        return rng.choice(ODD)
    if isinstance(value, dict):
        return {key: damage_values(rng, item, chance) for key, item in value.items()}
    if isinstance(value, list):
        return [damage_values(rng, item, chance) for item in value]
    if isinstance(value, str) and value.startswith("{"):
        with suppress(ValueError):
            return json.dumps(damage_values(rng, json.loads(value), chance))
    return value


def test_damaged_bytes():
    rng, kept = random.Random(1), 0
    for _ in range(ROUNDS):
        body, encoding = rng.choice([*BODIES, (METRICS_PROTOBUF, "protobuf"), (json.dumps(METRICS).encode(), "json")])
        kept += check(damaged := damage_bytes(rng, body), encoding)
        with suppress(BadInputError):
            count_items("metrics", damaged, encoding)
        packed = rng.choice([bytes, gzip.compress, zstandard.compress, lambda data: len(data).to_bytes(4) + data])(body)
        with suppress(BadInputError):
            list(read_requests(io.BytesIO(damage_bytes(rng, packed)), "f"))
    assert kept > ROUNDS / 2


def test_damaged_values_never_cost_a_neighbour():
    rng = random.Random(2)
    spans = [(scope.name, raw) for body in BODIES for scope in read_scopes(*body) for raw in scope.spans]
    for _ in range(ROUNDS):
        scope, raw = rng.choice(spans)
        attributes = [{"key": key, "value": any_value(value)} for key, value in raw.attributes.items() if value]
        damaged = damage_values(rng, span(name=raw.name) | {"attributes": attributes}, rng.choice([0.01, 0.05]))
        assert check(json.dumps(request(damaged, span(), scope=scope)).encode(), "json") >= 1
