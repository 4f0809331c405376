"""Remembers who is signed in. A cookie holds only a random key, so signing out ends every copy of it."""

import time

from cachetools import TTLCache
from starlette.requests import HTTPConnection
from starlette.responses import Response

from spanledger.api.callers import Caller
from spanledger.api.tokens import digest, new_secret

_MOST_SIGN_INS = 50_000

# A sign-in with a token keeps the token's digest, which is looked up at each request, so that revoking it ends both.
SignIn = Caller | str


class Cookies:
    """The sign-ins are in memory, so a restart ends them. Use this from one event loop only."""

    def __init__(self, hours: float) -> None:
        self._seconds = max(1, round(hours * 3600))
        # The monotonic clock would stop while the machine sleeps.
        self._sign_ins = TTLCache[str, SignIn](_MOST_SIGN_INS, self._seconds, lambda: time.time())

    def find(self, request: HTTPConnection) -> SignIn | None:
        return self._sign_ins.get(_key_of(request)) if "cookie" in request.headers else None

    def start(self, request: HTTPConnection, response: Response, sign_in: SignIn, *, over_tls: bool) -> None:
        self._sign_ins.pop(_key_of(request), None)
        secret = new_secret()
        self._sign_ins[digest(secret.encode())] = sign_in
        # With SameSite=Strict, a link in an alert would arrive without the cookie.
        response.set_cookie(_name(request), secret, self._seconds, secure=over_tls, httponly=True, samesite="lax")

    def end(self, request: HTTPConnection, response: Response) -> None:
        self._sign_ins.pop(_key_of(request), None)
        response.delete_cookie(_name(request), httponly=True)


def _key_of(request: HTTPConnection) -> str:
    return digest(request.cookies.get(_name(request), "").encode())


def _name(request: HTTPConnection) -> str:
    """Name the cookie after the port, because a browser shares its cookies among all the ports of a host."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"spanledger_{port}" if port.isascii() and port.isdigit() else "spanledger"
