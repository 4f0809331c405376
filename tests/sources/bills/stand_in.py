"""OpenAI's and Anthropic's cost and usage APIs: two days a page, and a 429 before every third answer."""

import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

KEY = "sk-admin-CANARY-KEY"
INPUT, CACHED, OUTPUT = 100_000, 40_000, 10_000  # of each call
_DAY = timedelta(days=1)


@dataclass
class Use:
    """Calls to one model on a day of December 2026, at dollars for a million fresh, cached and output tokens."""

    day: int
    model: str
    calls: int
    rates: tuple[str, str, str]
    project: str = "main"

    def lines(self):
        counts = (INPUT - CACHED) * self.calls, CACHED * self.calls, OUTPUT * self.calls
        return [(count, count * Decimal(rate) / 10**6) for count, rate in zip(counts, self.rates, strict=True)]


@dataclass
class Fee:
    day: int
    name: str
    usd: str
    project: str = "main"


def openai_costs(item):
    shared = {"object": "organization.costs.result", "project_id": item.project}
    if isinstance(item, Fee):
        return [shared | {"line_item": item.name, "amount": {"value": float(item.usd), "currency": "usd"}}]
    return [
        shared
        | {"line_item": f"{item.model}, {kind}", "model": item.model, "token_type": kind}
        | {"amount": {"value": float(usd), "currency": "usd"}, "quantity": count, "quantity_unit": "tokens"}
        for kind, (count, usd) in zip(("input", "input_cached", "output"), item.lines(), strict=True)
    ]


def openai_usage(use):
    counts = {"input_tokens": INPUT, "input_cached_tokens": CACHED, "output_tokens": OUTPUT, "num_model_requests": 1}
    named = {"object": "organization.usage.completions.result", "model": use.model, "project_id": use.project}
    return [named | {"batch": False, "service_tier": "default"} | {key: n * use.calls for key, n in counts.items()}]


def anthropic_costs(item):
    shared = {"currency": "USD", "workspace_id": item.project}
    if isinstance(item, Fee):
        return [shared | {"amount": str(Decimal(item.usd) * 100), "description": item.name, "cost_type": "web_search"}]
    kinds = "uncached_input_tokens", "cache_read_input_tokens", "output_tokens"
    return [
        shared
        | {"amount": str(usd * 100), "description": f"{item.model} {kind}", "cost_type": "tokens"}
        | {"model": item.model, "token_type": kind, "service_tier": "standard"}
        for kind, (_, usd) in zip(kinds, item.lines(), strict=True)
    ]


def anthropic_usage(use):
    kinds = "uncached_input_tokens", "cache_read_input_tokens", "output_tokens"
    counts = {kind: count for kind, (count, _) in zip(kinds, use.lines(), strict=True)}
    return [counts | {"model": use.model, "workspace_id": use.project, "service_tier": "standard"}]


_REPORTS = {
    "/v1/organization/costs": ("openai", openai_costs, (Use, Fee)),
    "/v1/organization/usage/completions": ("openai", openai_usage, Use),
    "/v1/organization/usage/embeddings": ("openai", openai_usage, ()),
    "/v1/organizations/cost_report": ("anthropic", anthropic_costs, (Use, Fee)),
    "/v1/organizations/usage_report/messages": ("anthropic", anthropic_usage, Use),
}


def reply(path, bills, start, end, days=2):
    provider, results_of, kinds = _REPORTS[path]
    buckets = []
    while start < end and len(buckets) < days:
        items = [item for item in bills[provider] if isinstance(item, kinds) and item.day == start.day]
        period = {"starting_at": f"{start:%FT%TZ}", "ending_at": f"{start + _DAY:%FT%TZ}"}
        if provider == "openai":
            period = {
                "object": "bucket",
                "start_time": int(start.timestamp()),
                "end_time": int(start.timestamp()) + 86400,
            }
        buckets.append(period | {"results": [result for item in items for result in results_of(item)]})
        start += _DAY
    return {"data": buckets, "has_more": start < end, "next_page": str(int(start.timestamp())) if start < end else None}


def _moment(text):
    return datetime.fromtimestamp(int(text), UTC) if text.isdigit() else datetime.fromisoformat(text)


@contextmanager
def providers(bills):
    """Yields the base URL, and the statuses that were answered."""
    statuses = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            query = {key: values[0] for key, values in parse_qs(url.query).items()}
            if KEY not in (self.headers["x-api-key"], self.headers.get("Authorization", "").removeprefix("Bearer ")):
                status, body = 401, {"error": f"bad key: {self.headers['Authorization']}"}
            elif len(statuses) % 3 == 0:
                status, body = 429, {}
            else:
                start = query.get("page") or query.get("start_time") or query["starting_at"]
                end = query.get("end_time") or query["ending_at"]
                status, body = 200, reply(url.path, bills, _moment(start), _moment(end))
            statuses.append(status)
            self.send_response(status)
            self.send_header("Retry-After", "0")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", statuses
        server.shutdown()
