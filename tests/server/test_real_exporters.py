import json
import os
import subprocess
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest


class StandInOpenAI(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        reply = {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "object": "chat.completion",
            "created": 1,
            "model": "gpt-4o-mini-2024-07-18",
            "choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "CANARY"}}],
            "usage": {
                "prompt_tokens": 9200,
                "completion_tokens": 310,
                "total_tokens": 9510,
                "prompt_tokens_details": {"cached_tokens": 8000},
            },
        }
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())


@pytest.fixture
def provider_url():
    with HTTPServer(("127.0.0.1", 0), StandInOpenAI) as provider:
        threading.Thread(target=provider.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{provider.server_port}/v1"
        provider.shutdown()


@pytest.mark.parametrize("transport", ["http", "grpc"])
def test_an_instrumented_application_gets_the_right_figure(server, provider_url, transport):
    settings = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": server.url if transport == "http" else f"http://{server.grpc}",
        "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
    }
    application = [sys.executable, Path(__file__).with_name("instrumented_app.py"), transport, provider_url]
    subprocess.run(application, env=os.environ | settings, check=True, timeout=120)
    [row] = server.get("/api/report?by=agent,model").json()["rows"]
    assert [row[key] for key in ("agent", "model", "calls", "input_tokens", "cache_read_tokens", "cost_usd")] == [
        "helper",
        "gpt-4o-mini-2024-07-18",
        2,
        18400,
        16000,
        "0.001932",
    ]
