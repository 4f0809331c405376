"""Full load for long: memory must stay flat, and every span be counted once. Half an hour takes 20 GB of disk."""

import argparse
import re
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy

from benchmarks.harness import PROTOBUF, Results, make_workload, spanledger_server, truth_of
from benchmarks.interfaces import sender

_FRESH = re.compile(rb"(?<=\x0a\x10)(?=.{16}\x12\x08)|(?<=resp_)", re.DOTALL)  # where trace and response ids start


class Template:
    """A request that is new each round, because the round's number is written into its ids."""

    def __init__(self, body: bytes) -> None:
        self._bytes = numpy.frombuffer(bytearray(body), numpy.uint8)
        self._places = numpy.array([match.start() for match in _FRESH.finditer(body)])[:, None] + numpy.arange(4)

    def for_round(self, number: int) -> bytes:
        self._bytes[self._places] = list(f"{number:04x}".encode())
        return self._bytes.tobytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir(), "spanledger-benchmarks"))
    parser.add_argument("--minutes", type=float, default=30)
    options, results = parser.parse_args(), Results()
    workload = make_workload(options.cache, 300_000, "--seed=2")
    templates, truth = [Template(path.read_bytes()) for path in sorted(workload.glob("*.pb"))], truth_of(workload)
    with (
        tempfile.TemporaryDirectory(dir=options.cache) as data,
        spanledger_server(Path(data)) as server,
        sender(server.port, 0, PROTOBUF) as send,
        ThreadPoolExecutor(4) as threads,
    ):
        began, memory = time.perf_counter(), []
        while time.perf_counter() - began < options.minutes * 60 or len(memory) < 4:
            list(threads.map(send, map(partial(Template.for_round, number=len(memory)), templates)))
            memory.append(server.memory_mb())
        if server.get("/api/report?by=").json()["total"]["calls"] != truth["calls"] * len(memory):
            raise RuntimeError("the report has the wrong number of calls")
        spans, quarter = truth["spans"] * len(memory), len(memory) // 4
        results.add(f"Ingest of {spans:,} spans", spans / (time.perf_counter() - began), "spans/s")
        medians = [statistics.median(memory[part * quarter : (part + 1) * quarter]) for part in range(4)]
        for name, median in zip(("first", "second", "third"), medians, strict=False):
            results.add(f"Memory in the {name} quarter", median, "MB")
        results.add("Memory in the last quarter", medians[3], "MB", under=medians[1] * 1.1)
        results.add("Memory, at its highest", server.peak_mb, "MB", under=1000)
    results.exit()


if __name__ == "__main__":
    main()
