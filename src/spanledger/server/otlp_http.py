"""OTLP over HTTP."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import get_args

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from spanledger.ledger.intake import Intake
from spanledger.otlp import CONTENT_ENCODINGS, MAX_BODY_BYTES, Encoding, Signal
from spanledger.server.bodies import Bodies
from spanledger.server.exports import export_response
from spanledger.server.responses import JSON, PROTOBUF, describe, failure, media_type

_ENCODINGS: dict[str, Encoding] = {PROTOBUF: "protobuf", "application/protobuf": "protobuf", JSON: "json"}


def otlp_routes(intake: Intake, bodies: Bodies) -> list[Route]:
    # Threads of its own, so that slow reports never keep spans waiting.
    threads = ThreadPoolExecutor(32, "otlp")

    async def export(signal: Signal, request: Request) -> Response:
        kind = media_type(request.headers)
        compression = request.headers.get("content-encoding", "").strip().lower() or "identity"
        if kind not in _ENCODINGS:
            return failure(415, f"the content type must be {PROTOBUF} or {JSON}, not {kind[:80]!r}", request.headers)
        if compression not in CONTENT_ENCODINGS:
            return failure(415, f"the content encoding {compression[:80]!r} is not supported", request.headers)
        try:
            async with bodies.read(request, MAX_BODY_BYTES) as body:
                work = threads.submit(intake.receive, signal, body, _ENCODINGS[kind], compression)
                receipt = await asyncio.wrap_future(work)
        except Exception as error:
            return failure(*describe(error), request.headers)
        return Response(export_response(receipt, _ENCODINGS[kind]), media_type=kind)

    # Both spellings are served, because exporters take a redirect for success and drop the batch.
    return [
        Route(f"/v1/{signal}{slash}", partial(export, signal), methods=["POST"])
        for signal in get_args(Signal)
        for slash in ("", "/")
    ]


def counting_refusals(app: ASGIApp, intake: Intake) -> ASGIApp:
    """It goes around the guard, which refuses some exports before they reach a route."""

    async def counting(scope: Scope, receive: Receive, send: Send) -> None:
        async def watch(message: Message) -> None:
            if message.get("status", 0) >= 400:
                intake.refused_requests[message["status"]] += 1
            await send(message)

        await app(scope, receive, watch if scope.get("path", "").startswith("/v1/") else send)

    return counting
