"""Numbered requests whose share of the books is known, and a sender that remembers which were acknowledged."""

import json
import re
import threading
import time
from contextlib import contextmanager
from itertools import count

import urllib3

from tests.support import agent, chat, request, run, tool

RUNS = 40  # in one request
MOST_REQUESTS = 100_000


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def wait_for_settling(server):
    """Many short lives leave more spans than a report's request would wait for. Only a standstill is a failure."""

    def unsettled():
        return float(re.search(rb"^spanledger\w*_unsettled_spans (\S+)", server.get("/metrics").data, re.M)[1])

    while left := unsettled():
        wait_until(lambda left=left: unsettled() != left, 120)


def spans_request(number):
    """Each run's agent comes one request after its calls, and its call comes twice, in two traces."""
    spans = []
    for run_number in range(number * RUNS + 1, (number + 1) * RUNS + 1):
        place, batch = {"after": run_number, "id": 2}, {"com.acme.label.request": str(number)}
        spans += [
            chat(response=f"r{run_number}", values=batch, trace=run_number, parent=1, **place),
            chat(response=f"r{run_number}", trace=run_number + 10**12, **place),
            tool(trace=run_number, parent=1, id=3, after=run_number),
        ]
        if run_number > RUNS:
            spans.append(agent(trace=run_number - RUNS, id=1, after=run_number - RUNS))
    return request(*spans)


def record_request(number):
    record = {
        "recordId": f"record-{number}",
        "occurredAt": "2026-12-07T09:14:03Z",
        "agentId": {"name": "recon-agent", "version": "1"},
        "modelId": "claude-haiku-4-5",
        "promptVersion": "1",
        "taskRef": f"T-{number}",
        "decision": "matched",
        "actor": "service:test",
        "inputDigest": f"sha256:{number:064x}",
        "evidence": [],
        "checks": [],
        "humanReview": None,
        "retentionClass": "financial",
    }
    return json.dumps(record).encode()


class Traffic:
    def __init__(self):
        self._numbers = count()
        self.tried, self.spans, self.records, self.statuses = set(), set(), set(), set()

    def send(self, server, number=None):
        """Returns whether both the spans and the record were acknowledged."""
        number = next(self._numbers) if number is None else number
        self.tried.add(number)
        for path, body, acknowledged in (
            ("/v1/traces", spans_request(number), self.spans),
            ("/api/records", record_request(number), self.records),
        ):
            try:
                status = server.post(body, path).status
            except urllib3.exceptions.HTTPError:
                return False
            self.statuses.add(status)
            if status == 200:
                acknowledged.add(number)
        return number in self.spans and number in self.records

    @contextmanager
    def flowing(self, server):
        stopping = threading.Event()

        def keep_sending():
            while not stopping.wait(0.002) and len(self.tried) < MOST_REQUESTS and server.process.poll() is None:
                self.send(server)

        senders = [threading.Thread(target=keep_sending) for _ in range(3)]
        for sender in senders:
            sender.start()
        try:
            yield
        finally:
            stopping.set()
            for sender in senders:
                sender.join()

    def check(self, server):
        """All that was acknowledged is there exactly once; and after sending everything again, so is the rest."""
        assert self.spans
        assert self.records
        assert self.statuses <= {200, 503}
        self._check_stored(server)
        for number in sorted(self.tried):
            self.spans.discard(number)
            self.records.discard(number)
            assert self.send(server, number)
        self._check_stored(server)
        rows = server.get("/api/report?by=agent").json()["rows"]
        assert {row["agent"]: (row["calls"], row["tool_calls"]) for row in rows} == {
            "recon-agent": (RUNS * (len(self.tried) - 1),) * 2,
            None: (RUNS, RUNS),
        }
        run("audit", "verify")

    def _check_stored(self, server):
        wait_for_settling(server)
        rows = server.get("/api/report?by=label.request").json()["rows"]
        calls = {int(row["label.request"]): row["calls"] for row in rows if row["calls"]}
        assert self.spans <= calls.keys() <= self.tried
        assert set(calls.values()) == {RUNS}
        records = b"\n".join(map(record_request, sorted(self.records)))
        answer = server.post(records, "/api/records").json()
        assert (answer["added"], len(set(answer["indexes"]))) == (0, len(self.records))
