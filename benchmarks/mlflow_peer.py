"""MLflow on SQLite, the fastest peer, given the same work."""

import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import PROTOBUF, free_port, launched, one_span, send_workload, truth_of

_HEADER = {"x-mlflow-experiment-id": "0"}
_SETTINGS = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}


def install(cache: Path) -> Path:
    """In an environment of its own. Returns its command."""
    command = cache / "mlflow/bin/mlflow"
    if not command.exists():
        subprocess.run([sys.executable, "-m", "venv", cache / "mlflow"], check=True)
        subprocess.run([command.with_name("pip"), "install", "--quiet", "mlflow"], check=True)
    return command


def ingest(command: Path, workload: Path, workers: int) -> tuple[float, float]:
    """Spans a second, and seconds from launch to the first accepted span."""
    with TemporaryDirectory(dir=workload.parent) as folder:
        port, database = free_port(), Path(folder, "mlflow.db")
        arguments = ["server", f"--backend-store-uri=sqlite:///{database}", f"--port={port}", f"--workers={workers}"]
        environment = os.environ | _SETTINGS | {"PATH": f"{command.parent}{os.pathsep}{os.environ['PATH']}"}
        options = {"env": environment, "cwd": folder, "stderr": subprocess.DEVNULL}
        with launched([str(command), *arguments], port, one_span(), PROTOBUF | _HEADER, **options) as server:
            time.sleep(20)  # its other workers and job runners are still importing
            began = time.perf_counter()
            send_workload(workload, port, *(f"--header={name}={value}" for name, value in _HEADER.items()))
            seconds = time.perf_counter() - began
        spans = truth_of(workload)["spans"]
        with closing(sqlite3.connect(database)) as stored:
            if (found := stored.execute("SELECT count(*) FROM spans").fetchone()[0]) < spans:
                raise RuntimeError(f"MLflow stored {found} of {spans} spans")
        return spans / seconds, server.first_span_seconds
