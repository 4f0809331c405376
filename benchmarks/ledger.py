"""Ingest, reports, disk and memory, beside MLflow in the same run."""

import argparse
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks import mlflow_peer
from benchmarks.harness import (
    Process,
    Results,
    folder_bytes,
    make_workload,
    median_seconds,
    send_workload,
    spanledger_server,
    spread_out,
    truth_of,
)

_CHECKED = {"calls": "calls", "tool_calls": "tool_calls", "input": "input_tokens", "output": "output_tokens"}


def ingest(server: Process, workload: Path) -> float:
    """Spans a second, from the first request until a report holds them all."""
    before, truth = server.get("/api/report?by=").json()["total"], truth_of(workload)
    began = time.perf_counter()
    send_workload(workload, server.port)
    after = server.get("/api/report?by=").json()["total"]
    seconds = time.perf_counter() - began
    if wrong := [key for key, reported in _CHECKED.items() if after[reported] - before[reported] != truth[key]]:
        raise RuntimeError(f"the report has the wrong {', '.join(wrong)}")
    return truth["spans"] / seconds


def ingest_when_empty(workload: Path, times: int = 3) -> float:
    rates = []
    for _ in range(times):
        with tempfile.TemporaryDirectory(dir=workload.parent) as data, spanledger_server(Path(data)) as server:
            rates.append(ingest(server, workload))
    return statistics.median(rates)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir(), "spanledger-benchmarks"))
    parser.add_argument("--spans", type=int, default=500_000, help="in each timed load")
    parser.add_argument("--stored", type=int, default=10_000_000, help="in the large ledger; 0 leaves it out")
    parser.add_argument("--peer-spans", type=int, default=50_000, help="for MLflow; 0 leaves it out")
    options = parser.parse_args()
    cache, results = options.cache, Results()
    plain = make_workload(cache, options.spans, "--seed=2")

    rate = ingest_when_empty(plain)
    results.add("Ingest, committed and visible", rate, "spans/s")
    peer = None
    if options.peer_spans:
        command, workload = mlflow_peer.install(cache), make_workload(cache, options.peer_spans, "--seed=2")
        peers = {workers: mlflow_peer.ingest(command, workload, workers) for workers in (1, 2)}
        for workers, (peer_rate, launch) in peers.items():
            results.add(f"MLflow, {workers} worker(s): ingest", peer_rate, "spans/s")
            results.add(f"MLflow, {workers} worker(s): launch to first accepted span", launch, "s")
        peer = max(peers.values())[0]
        results.add("Ingest against MLflow at its best", rate / peer, "times", at_least=50)
    twins = ingest_when_empty(make_workload(cache, options.spans, "--seed=2", "--twins"))
    results.add("Ingest with twins", 100 * twins / rate, "%", at_least=70)
    results.add("Ingest with each run spread over many requests", ingest_when_empty(spread_out(plain), 1), "spans/s")

    with tempfile.TemporaryDirectory(dir=cache) as empty, spanledger_server(Path(empty)) as server:
        results.add("Launch to first accepted span", server.first_span_seconds, "s", under=1.5)
        server.get("/api/report")
        results.add("Memory, idle", server.memory_mb(), "MB", under=200)
    if options.stored:
        _at_scale(cache, options.stored, plain, rate, peer, results)
    results.exit()


def _at_scale(cache: Path, stored: int, more: Path, rate: float, peer: float | None, results: Results) -> None:
    """Leaves its ledger in the cache, for the other benchmarks."""
    data, large = cache / f"ledger-{stored}", make_workload(cache, stored, "--customers=100000")
    shutil.rmtree(data, ignore_errors=True)
    with spanledger_server(data) as server:
        results.add(f"Ingest of {stored:,} spans", sustained := ingest(server, large), "spans/s")
        if peer:
            results.add("The same against MLflow at its best", sustained / peer, "times")
        results.add(f"Ingest with {stored:,} stored", 100 * ingest(server, more) / rate, "%", at_least=70)
        time.sleep(5)
        seconds = median_seconds(lambda: server.get("/api/report?by=day,model"))
        results.add("Cost by day and model", 1000 * seconds, "ms", under=150)
        for query in "by=agent", "by=day,agent&tz=Europe/Paris", "by=customer&limit=50", "by=run&limit=50":
            seconds = median_seconds(lambda query=query: server.get(f"/api/report?{query}"), 3)
            results.add(f"Report {query}", 1000 * seconds, "ms", under=1000)
        results.add("Memory, at its highest", server.peak_mb, "MB", under=1000)
        spans = truth_of(large)["spans"] + truth_of(more)["spans"]
        results.add("Disk", folder_bytes(data) / spans, "B/span", under=110)
    with spanledger_server(data) as server:
        results.add(f"Launch with {stored:,} stored", server.first_span_seconds, "s", under=1.5)


if __name__ == "__main__":
    main()
