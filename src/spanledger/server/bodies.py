"""Reads request bodies within limits of size, time and memory."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from starlette.requests import Request

from spanledger.errors import BadInputError, TooLargeError, UnavailableError

_MOST_BYTES_HELD = 256 << 20  # as they were sent; intake limits what they decompress to
_ALWAYS_READ_BYTES = 512 << 10  # enough for a first span, by which the retry of a refused request is recognised
_SECONDS_TO_SEND = 60


class CutShortError(BadInputError):
    def __init__(self) -> None:
        super().__init__("the request was cut short")


class Bodies:
    """This counts the bytes that all requests hold in memory. Use it from one event loop only."""

    def __init__(self) -> None:
        self.held = 0

    @contextmanager
    def open(self, request: Request, limit: int) -> Iterator["Body"]:
        body = Body(self, request, limit)
        try:
            yield body
        finally:
            self.held -= len(body.start)

    @asynccontextmanager
    async def read(self, request: Request, limit: int) -> AsyncIterator[bytes]:
        with self.open(request, limit) as body:
            await body.read_start(limit)
            yield body.start


class Body:
    """The start of a body is held in memory, and the rest is streamed as it arrives."""

    def __init__(self, bodies: Bodies, request: Request, limit: int) -> None:
        self._bodies, self._receive, self._limit = bodies, request.receive, limit
        self._declared_size, self._size = int(request.headers.get("content-length", 0)), 0
        self._loop, self._seconds_left = asyncio.get_running_loop(), float(_SECONDS_TO_SEND)
        self.start = b""
        self.has_ended = False

    async def read_start(self, size: int) -> None:
        """Read until the body ends or passes `size`. If this raises, `start` has what had arrived."""
        chunks = []
        try:
            while self._size <= size and not self.has_ended:
                chunks.append(chunk := await self._next_chunk())
                self._bodies.held += len(chunk)
                if self._bodies.held > _MOST_BYTES_HELD and self._size > _ALWAYS_READ_BYTES:
                    raise UnavailableError("too many large requests at once")
        finally:
            self.start = b"".join(chunks)

    def rest(self) -> Iterator[bytes]:
        """Yield the remaining chunks. Call this from a worker thread, never from the event loop."""
        while not self.has_ended:
            if chunk := asyncio.run_coroutine_threadsafe(self._next_chunk(), self._loop).result():
                yield chunk

    async def _next_chunk(self) -> bytes:
        """Read one chunk. Only the time spent waiting for the sender counts toward the timeout."""
        self._check_size(self._declared_size)
        began = self._loop.time()
        try:
            async with asyncio.timeout(self._seconds_left):
                message = await self._receive()
        except TimeoutError as error:
            raise UnavailableError(f"the request took more than {_SECONDS_TO_SEND} seconds to arrive") from error
        if message["type"] != "http.request":
            raise CutShortError
        chunk: bytes = message.get("body", b"")
        self._seconds_left -= self._loop.time() - began
        self._size += len(chunk)
        self._check_size(self._size)
        self.has_ended = not message.get("more_body")
        return chunk

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            raise TooLargeError(f"the request is larger than the limit of {self._limit >> 20:,} MiB")
