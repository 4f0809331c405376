"""The HTTP application: all routes behind one guard."""

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from spanledger.books import Books
from spanledger.server.access import Gate, Guard
from spanledger.server.api_routes import api_routes
from spanledger.server.bodies import Bodies
from spanledger.server.metrics import metrics_route
from spanledger.server.otlp_http import otlp_routes
from spanledger.server.pages import page_routes
from spanledger.server.responses import failure


def build_app(books: Books, gate: Gate) -> ASGIApp:
    async def health(request: Request) -> Response:
        return PlainTextResponse("ok\n") if books.settler.fault is None else PlainTextResponse("not settling\n", 503)

    bodies = Bodies()
    routes = [*otlp_routes(books.intake, bodies), *api_routes(books, bodies), Route("/healthz", health)]
    routes.append(metrics_route(books))
    app = Starlette(routes=[*routes, *page_routes(books, bodies)], exception_handlers={HTTPException: _no_route})
    app.router.redirect_slashes = False
    return Guard(app, gate)


async def _no_route(request: Request, error: Exception) -> Response:
    status = error.status_code if isinstance(error, HTTPException) else 404
    message = f"nothing answers {request.method} {request.url.path[:200]}. Spans go to POST /v1/traces"
    return failure(status, message, request.headers)
