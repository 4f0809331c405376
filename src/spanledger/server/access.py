"""Who may use the server: whoever has the token, or without one, programs on this machine and our own pages."""

import binascii
import hmac
from base64 import b64decode
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from spanledger.server.responses import failure


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower().removesuffix(".") == "localhost"


def has_token(authorization: str, token: str) -> bool:
    """As a bearer token, or as the password of basic authentication, which is what a browser can send."""
    scheme, _, given = authorization.partition(" ")
    if scheme.lower() == "basic":
        try:
            return hmac.compare_digest(b64decode(given.encode()).partition(b":")[2], token.encode())
        except binascii.Error:
            return False
    return scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(), token.encode())


class Guard:
    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http":
            headers = Headers(scope=scope)
            if refusal := self._refusal(scope, headers):
                app = failure(*refusal, headers)
        await app(scope, receive, send)

    def _refusal(self, scope: Scope, headers: Headers) -> tuple[int, str] | None:
        host = headers.get("host", "")
        # A page that points its own name at 127.0.0.1 passes the origin check, but still sends that name.
        if self._token is None and not is_loopback(_host_name(host)):
            return 403, "without a token this server answers only to localhost: set --token to use another name"
        origin = headers.get("origin")
        if origin is not None and origin.partition("://")[2].lower() != host.lower():
            return 403, "requests from another site's pages are refused"
        follows_link = scope["method"] == "GET" and headers.get("sec-fetch-dest") == "document"
        if headers.get("sec-fetch-site") in ("cross-site", "same-site") and not follows_link:
            return 403, "requests from another site's pages are refused"
        if self._token and scope["path"] != "/healthz" and not has_token(headers.get("authorization", ""), self._token):
            return 401, "this server needs its token: send the header `Authorization: Bearer TOKEN`"
        return None


def _host_name(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""
