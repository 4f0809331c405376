"""Real processes, which reach the store over HTTP."""

import json
import threading
import time

import pytest

from spanledger.store.binding import locate
from tests.clickhouse import SERVER
from tests.clickhouse_server import PASSWORD, clickhouse_server
from tests.support import Server, agent, chat, request, run, run_json


@pytest.fixture
def stand_in(tmp_path):
    with clickhouse_server(str(tmp_path / "server")) as server:
        yield server


@pytest.fixture
def url(request):
    return request.getfixturevalue("clickhouse_url") if SERVER else request.getfixturevalue("stand_in").url


def test_a_standby_takes_over_from_a_settler_that_is_killed(tmp_path, url):
    with (
        Server(tmp_path / "books", "--store", url, "--role", "books") as books,
        Server(tmp_path / "receiver", "--store", url, "--role", "receiver") as receiver,
        Server(tmp_path / "settler", "--store", url, "--role", "settler") as settler,
    ):
        assert receiver.post(request(chat(trace=1000))).status == 200
        assert books.total()["calls"] == 1
        assert receiver.get("/api/report").status == 404
        with Server(tmp_path / "standby", "--store", url, "--role", "settler") as standby:
            killer = threading.Timer(1, settler.process.kill)
            killer.start()
            for trace in range(1, 31):
                top = agent(trace=trace)
                assert receiver.post(request(chat(parent=top))).status == 200
                assert books.post(request(top)).status == 200
                time.sleep(0.05)
            killer.join()
            rows = books.get("/api/report?by=agent").json()["rows"]
            assert {row["agent"]: row["calls"] for row in rows} == {"recon-agent": 30, None: 1}
            assert "Taking over settling" in standby.log.read_text()


def test_the_store_may_go_and_come_back_and_its_password_is_kept_nowhere(tmp_path, stand_in, monkeypatch):
    data = tmp_path / "data"
    with Server(data, "--store", stand_in.url) as server:
        assert server.post(request(chat())).status == 200
        stand_in.is_down = True
        refused = [server.post(request(chat(trace=2))), server.get("/api/report")]
        assert [answer.status for answer in refused] == [503, 503]
        while server.get("/healthz").status == 200:
            time.sleep(0.1)
        stand_in.is_down = False
        assert server.post(request(chat(trace=3))).status == 200
        assert server.total()["calls"] == 2

    failed = run("report", status=3).stderr
    assert "Authentication failed" in " ".join(failed.split())
    monkeypatch.setenv("SPANLEDGER_STORE_PASSWORD", PASSWORD)
    assert run_json("report")["total"]["calls"] == 2
    assert json.loads((data / "STORE").read_text())["url"] == locate(stand_in.url).url
    files = [path.read_bytes() for path in (server.log, *data.rglob("*")) if path.is_file()]
    assert not any(b"s3cret" in text for text in (*files, failed.encode(), *(answer.data for answer in refused)))
