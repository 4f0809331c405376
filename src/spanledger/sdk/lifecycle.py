"""Gets the last spans and metrics out before the process ends."""

import atexit
import os
import signal
import socket
import threading
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from spanledger.sdk.guard import guarded, log
from spanledger.sdk.state import state

_PROBE_SECONDS = 2

before_flush: list[Callable[[], object]] = []  # for calls that an integration has not metered yet
_destinations: list[tuple[Any, str]] = []


def flush(timeout: float = 10) -> bool:
    """Send what is waiting, and return whether that ended in time. For a process that skips Python's exit."""
    # In a thread, because exporters overrun their deadlines, and a signal may have interrupted the holder of a lock.
    sender = threading.Thread(target=_send_everything, name="spanledger-flush", daemon=True)
    try:
        sender.start()
    except RuntimeError:  # the interpreter is shutting down
        _send_everything()
        return True
    sender.join(timeout)
    return not sender.is_alive()


def skip_if_down(exporter: Any, url: str) -> None:
    """At exit, don't retry this exporter for ten seconds if nothing listens at its URL."""
    _destinations.append((exporter, url))


def flush_at_exit() -> None:
    """Handlers run last in, first out: ours comes before the providers' own, which send what is left."""
    atexit.unregister(_before_exit)
    atexit.register(_before_exit)
    in_main_thread = threading.current_thread() is threading.main_thread()
    if in_main_thread and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _terminate)


def _terminate(number: int, frame: object) -> None:
    signal.signal(number, signal.SIG_DFL)
    _drop_unreachable()
    flush()
    os.kill(os.getpid(), number)
    os._exit(128 + number)  # reached only by a container's first process, which the default action spares


def _before_exit() -> None:
    _settle()
    _drop_unreachable()


@guarded
def _settle() -> None:
    for settle in before_flush:
        settle()
    state.prices.wait()


@guarded
def _send_everything() -> None:
    _settle()
    for provider in state.tracer_provider, state.meter_provider:
        if send := getattr(provider, "force_flush", None):
            send()


@guarded
def _drop_unreachable() -> None:
    down = {url for url in {url for _, url in _destinations} if _is_down(url)}
    for url in down:
        log.warning("Nothing answers at %s, so the last telemetry is not sent", urlsplit(url).netloc.split("@")[-1])
    for exporter, url in _destinations:
        if url in down:
            exporter.shutdown()
    _destinations.clear()


def _is_down(url: str) -> bool:
    from urllib.request import getproxies, proxy_bypass

    address = urlsplit(url if "//" in url else f"//{url}")
    if address.scheme in getproxies() and not proxy_bypass(address.netloc):
        return False  # only the proxy can tell
    try:
        port = address.port or (443 if address.scheme == "https" else 80)
        socket.create_connection((address.hostname, port), _PROBE_SECONDS).close()
    except (OSError, ValueError):
        return True
    return False
