"""A local stand-in for the Gemini API, so that the example runs with no key. It makes up answers and token counts."""

import json
import os
import re
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

SECONDS_PER_CALL = 0.05
CACHED_TOKENS = 2048  # as if each request began with a long manual, which the provider has cached

_ROUTE = re.compile(r"/models/([^/:]+):generateContent")
_logging = threading.Lock()


@contextmanager
def serving() -> Iterator[str]:
    """Yields the base URL. Each answered call is added to the file that STAND_IN_LOG names, as a line of JSON."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not (route := _ROUTE.search(self.path)):
            self.send_error(404)
            return
        time.sleep(SECONDS_PER_CALL)
        response = _respond(route[1], request)
        if log := os.environ.get("STAND_IN_LOG"):
            with _logging, Path(log).open("a") as file:
                print(json.dumps({"request": request, "response": response}), file=file)
        body = json.dumps(response).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


def _respond(model: str, request: dict[str, Any]) -> dict[str, Any]:
    last = request["contents"][-1]["parts"][-1]
    line = re.search(r"\d[\d -]{2,}\d", last.get("text", ""))
    if "functionResponse" in last:
        part = {"text": "Line {line} is {status}.".format(**last["functionResponse"]["response"])}
    elif line and request.get("tools"):
        part = {"functionCall": {"name": "line_status", "args": {"line": line[0]}}}
    else:
        part = {"text": "Restart your router, and write again with your line's number if that does not help."}
    prompt, answer, thoughts = CACHED_TOKENS + len(json.dumps(request)) // 4, len(json.dumps(part)) // 4, 40
    return {
        "responseId": uuid.uuid4().hex,
        "modelVersion": model,
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
        "usageMetadata": {
            "promptTokenCount": prompt,
            "cachedContentTokenCount": CACHED_TOKENS,
            "candidatesTokenCount": answer,
            "thoughtsTokenCount": thoughts,
            "totalTokenCount": prompt + answer + thoughts,
            "promptTokensDetails": [{"modality": "TEXT", "tokenCount": prompt}],
        },
    }
