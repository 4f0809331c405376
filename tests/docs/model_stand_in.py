"""As much of OpenAI's API as the examples call. Each answer takes 1,000 tokens in and gives 100 out."""

import json
import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = {"id": uuid.uuid4().hex, "model": asked["model"]}
        counts = {"prompt_tokens": 1000, "completion_tokens": 100}
        if self.path == "/v1/responses":
            output = [{"type": "message", "content": [{"type": "output_text", "text": "Here you are."}]}]
            reply |= {"object": "response", "output": output, "usage": {"input_tokens": 1000, "output_tokens": 100}}
        elif asked.get("stream"):
            has_usage = asked.get("stream_options", {}).get("include_usage")
            reply |= {"object": "chat.completion.chunk", "choices": [], "usage": counts if has_usage else None}
        else:
            reply |= {"object": "chat.completion", "choices": [], "usage": counts}
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream" if asked.get("stream") else "application/json")
        self.end_headers()
        body = f"data: {json.dumps(reply)}\n\ndata: [DONE]\n\n" if asked.get("stream") else json.dumps(reply)
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@contextmanager
def serving_models():
    """Gives the environment that points the providers' clients here."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            yield {"OPENAI_BASE_URL": f"{url}/v1", "ANTHROPIC_BASE_URL": url, "OPENAI_API_KEY": "stand-in"}
        finally:
            server.shutdown()
