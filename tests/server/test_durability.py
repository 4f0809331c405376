import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import urllib3

from spanledger.dialects import Reader
from tests.support import ROOT, Server, run, run_json

PROTOBUF = "application/x-protobuf"


def workload(folder, *options):
    command = [sys.executable, ROOT / "benchmarks/workload.py", "make", folder, *options]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout), sorted(folder.glob("*.pb"))


def test_the_workload_costs_what_other_tools_agree_on(tmp_path):
    _, files = workload(tmp_path / "workload", "--spans", "10000")
    run("import", *files)
    assert run_json("report")["total"]["cost_usd"] == "35.04834575"


def send_until_killed(server, bodies, acknowledgements):
    acknowledged, enough = [], threading.Semaphore(0)

    def send(body):
        try:
            if server.post(body, content_type=PROTOBUF).status == 200:
                acknowledged.append(body)
        except urllib3.exceptions.HTTPError:
            pass
        enough.release()

    with ThreadPoolExecutor(4) as senders:
        senders.map(send, bodies)
        for _ in range(acknowledgements):
            enough.acquire()
        server.process.kill()
    return acknowledged


@pytest.mark.parametrize("options", [[], ["--twins"]], ids=["plain", "twins"])
def test_a_kill_under_load_loses_nothing_acknowledged_and_a_resend_doubles_nothing(tmp_path, data, options):
    truth, files = workload(tmp_path / "workload", "--spans", "60000", *options)
    bodies, reader = [file.read_bytes() for file in files], Reader()
    acknowledged = set()
    for start, before_kill in (0, 15), (25, 60):
        with Server(data) as server:
            acknowledged.update(send_until_killed(server, bodies[start:], before_kill))
    assert 70 <= len(acknowledged) < len(bodies)

    with Server(data) as server:
        kept = server.total()["calls"]
        for body in acknowledged:
            assert server.post(body, content_type=PROTOBUF).status == 200
        responses = {s.response_id for body in acknowledged for s in reader.read_spans(body, "protobuf").spans}
        assert server.total()["calls"] == kept >= len(responses - {None})

        for body in bodies:
            assert server.post(body, content_type=PROTOBUF).status == 200
        total = server.total()
    assert {key: total[key] for key in ("calls", "tool_calls")} == {key: truth[key] for key in ("calls", "tool_calls")}
    assert [total[f"{key}_tokens"] for key in ("input", "cache_read", "output")] == [
        truth[key] for key in ("input", "cache_read", "output")
    ]
