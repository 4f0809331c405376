from base64 import b64encode

import grpc
import pytest

from tests.support import Server, chat, request, run, run_json


def test_another_sites_page_can_neither_read_nor_write(server):
    for headers in (
        {"Host": "rebound.example"},
        {"Host": "localhost.rebound.example"},
        {"Origin": "https://elsewhere.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"},
    ):
        assert server.get("/api/report", headers).status == 403, headers
        assert server.post(request(chat()), headers=headers).status == 403, headers
    assert server.post(b"{}", "/api/prices/reprice", "text/plain").status == 415
    assert server.get("/api/prices/reprice").status == 405
    assert server.get("/api/report", {"Origin": server.url}).json()["total"]["calls"] == 0
    assert server.get("/api/report", {"Host": "localhost:4318"}).status == 200


def test_beyond_loopback_it_needs_a_token():
    assert "needs --token" in run("serve", "--host", "0.0.0.0", status=2).stderr


def test_a_token_guards_all_but_health(data, monkeypatch):
    with Server(data, "--token", "s3cret") as server:
        assert server.get("/healthz").status == 200
        for authorization in "", "Bearer wrong", "Basic !", "s3cret":
            assert server.get("/api/report", {"Authorization": authorization}).status == 401
            assert server.post(request(chat()), headers={"Authorization": authorization}).status == 401
        assert (
            server.post(request(chat()), headers={"Authorization": "Bearer s3cret", "Host": "ledger:4318"}).status
            == 200
        )
        assert server.get("/api/report", {"Authorization": f"Basic {b64encode(b'me:s3cret').decode()}"}).status == 200

        with grpc.insecure_channel(server.grpc) as channel:
            export = channel.unary_unary("/opentelemetry.proto.collector.trace.v1.TraceService/Export")
            assert export(b"", metadata=[("authorization", "Bearer s3cret")], timeout=30) == b""
            with pytest.raises(grpc.RpcError) as refusal:
                export(b"", timeout=30)
        assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED

        assert run_json("report")["total"]["calls"] == 1
        assert "needs its token" in run("report", "--url", server.url, status=2).stderr
        monkeypatch.setenv("SPANLEDGER_TOKEN", "s3cret")
        assert run_json("report", "--url", server.url)["total"]["calls"] == 1
