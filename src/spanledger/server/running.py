"""Starting and stopping: the whole server, or only the API that a command offers while it holds the folder."""

import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import uvicorn
from msgspec import Struct

from spanledger.api.folder import Address, Folder
from spanledger.books import Books
from spanledger.model.errors import BadInputError
from spanledger.server.access import is_loopback
from spanledger.server.app import build_app
from spanledger.server.listeners import authority, listen
from spanledger.server.timers import running_jobs

_HANDOVER_SECONDS = 600
_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class Running(Struct):
    books: Books
    url: str  # from this machine
    grpc_port: int | None


@contextmanager
def serving(
    path: Path, host: str = "localhost", port: int = 0, grpc_port: int | None = None, token: str | None = None
) -> Iterator[Running]:
    """Port 0 is any free one."""
    if not token and not is_loopback(host):
        raise BadInputError(f"--host {host!r} is open to other machines, so it needs --token or SPANLEDGER_TOKEN")
    folder = Folder(path)
    with ExitStack() as stack:
        folder.hold_as_server(_HANDOVER_SECONDS)
        stack.callback(folder.release)
        sockets = [stack.enter_context(opened) for opened in listen(host, port)]
        books = stack.enter_context(Books(path))
        url = stack.enter_context(_serving_http(books, sockets, token or None))
        folder.announce(Address(url, token))
        if grpc_port is not None:
            from spanledger.server.otlp_grpc import serving_grpc

            hosts = [opened.getsockname()[0] for opened in sockets]
            grpc_port = stack.enter_context(serving_grpc(books.intake, hosts, grpc_port, token))
        stack.enter_context(running_jobs(books))
        yield Running(books, url, grpc_port)


@contextmanager
def serving_other_commands(books: Books) -> Iterator[Address]:
    token = secrets.token_urlsafe()
    with _serving_http(books, listen("127.0.0.1", 0), token) as url:
        yield Address(url, token)


@contextmanager
def _serving_http(books: Books, sockets: list[socket.socket], token: str | None) -> Iterator[str]:
    config = uvicorn.Config(
        build_app(books, token),
        loop="asyncio",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=75,  # longer than exporters wait between batches
    )
    server = uvicorn.Server(config)
    host, port = sockets[0].getsockname()[:2]
    thread = threading.Thread(target=server.run, args=(sockets,), name="http")
    thread.start()
    try:
        yield f"http://{authority(_LOOPBACK_OF.get(host, host), port)}"
    finally:
        server.should_exit = True
        thread.join()
