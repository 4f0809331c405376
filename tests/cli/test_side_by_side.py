"""DuckDB admits one process, and users must never notice."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from tests.support import COMMAND, Server, chat, request, run, run_json


def calls():
    return run_json("report")["total"]["calls"]


def test_commands_started_together_all_succeed(tmp_path):
    for number in range(5):
        (tmp_path / f"{number}.json").write_bytes(request(chat()))
    with ThreadPoolExecutor(8) as pool:
        commands = [("import", tmp_path / f"{number}.json") for number in range(5)] + [("report",)] * 3
        list(pool.map(lambda command: run(*command), commands))
    assert calls() == 5


def test_a_long_import_answers_others_and_hands_over_to_a_server(data):
    large = request(chat(values={"padding": "x" * (3 << 20)})) + b"\n"
    with subprocess.Popen([*COMMAND, "import", "-"], stdin=subprocess.PIPE) as importing:
        importing.stdin.write(large * 3)
        importing.stdin.flush()
        deadline = time.monotonic() + 60
        while not (data / "holder.json").exists() and time.monotonic() < deadline:
            time.sleep(0.05)
        assert calls() == 1
        with Server(data) as server:
            assert server.post(request(chat())).status == 200
            importing.stdin.write(request(chat()) + b"\n")
            importing.stdin.close()
            assert importing.wait(60) == 0
            assert calls() == 3
    assert calls() == 3


def test_a_second_server_is_refused(server, tmp_path):
    assert f"already runs on {tmp_path / 'data'}, at {server.url}" in run("serve", "--port", "0", status=2).stderr
    port, grpc_port = server.url.rpartition(":")[2], server.grpc.rpartition(":")[2]
    assert "in use" in run("serve", "--data", tmp_path / "other", "--port", port, status=2).stderr
    assert (
        "--grpc-port"
        in run("serve", "--data", tmp_path / "other", "--port", "0", "--grpc-port", grpc_port, status=2).stderr
    )


def test_a_killed_server_leaves_nothing_in_the_way(server):
    server.post(request(chat()))
    server.process.kill()
    server.process.wait()
    assert calls() == 1
    assert "no answer from" in run("report", "--url", server.url, status=3).stderr
