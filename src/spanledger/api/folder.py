"""Who holds a data folder.

DuckDB locks its file even against readers. So one process holds the folder and serves the API to the others, at the
address that it leaves there. `serve` comes before any other command: they hand the folder over when it asks.
"""

import os
from pathlib import Path

from filelock import FileLock, Timeout
from msgspec import DecodeError, Struct, json

from spanledger.model.errors import BadInputError


class Address(Struct):
    url: str
    token: str | None = None


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise BadInputError(f"cannot use {path} as the data folder: {error.strerror}") from error
        self._holder = FileLock(path / "holder.lock", thread_local=False)
        self._server = FileLock(path / "server.lock", thread_local=False)
        self._address = path / "holder.json"

    def try_to_hold(self) -> bool:
        if not self._acquire(self._holder, 0):
            return False
        self._address.unlink(missing_ok=True)  # left by a holder that was killed
        return True

    def hold_as_server(self, timeout: float) -> None:
        if not self._acquire(self._server, 1):
            address = self.holder_address()
            raise BadInputError(f"a server already runs on {self.path}" + (f", at {address.url}" if address else ""))
        if not self._acquire(self._holder, timeout):
            self._server.release()
            raise BadInputError(f"another command has kept {self.path} busy for {timeout:.0f} seconds")
        self._address.unlink(missing_ok=True)

    def wanted_by_server(self) -> bool:
        if not self._acquire(self._server, 0):
            return True
        self._server.release()
        return False

    def release(self) -> None:
        self._address.unlink(missing_ok=True)
        self._holder.release()
        self._server.release()

    def announce(self, address: Address) -> None:
        draft = self._address.with_suffix(".new")
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(json.encode(address))
        draft.replace(self._address)

    def holder_address(self) -> Address | None:
        try:
            return json.decode(self._address.read_bytes(), type=Address)
        except (FileNotFoundError, DecodeError):
            return None

    def _acquire(self, lock: FileLock, timeout: float) -> bool:
        try:
            lock.acquire(timeout, poll_interval=0.02)
        except Timeout:
            return False
        except OSError as error:
            raise BadInputError(f"cannot use {self.path} as the data folder: {error.strerror}") from error
        return True
