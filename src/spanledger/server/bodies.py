"""Request bodies, within limits of size, time and memory."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.requests import ClientDisconnect, Request

from spanledger.model.errors import BadInputError, TooLargeError, UnavailableError

_MOST_BYTES_HELD = 256 << 20
_SECONDS_TO_SEND = 60


class Bodies:
    """For one event loop."""

    def __init__(self) -> None:
        self._held = 0

    @asynccontextmanager
    async def read(self, request: Request, limit: int) -> AsyncIterator[bytes]:
        too_large = TooLargeError(f"the request is larger than the limit of {limit >> 20} MiB")
        if int(request.headers.get("content-length", 0)) > limit:
            raise too_large
        chunks, size = [], 0
        try:
            try:
                async with asyncio.timeout(_SECONDS_TO_SEND):
                    async for chunk in request.stream():
                        chunks.append(chunk)
                        size += len(chunk)
                        self._held += len(chunk)
                        if size > limit:
                            raise too_large
                        if self._held > _MOST_BYTES_HELD:
                            raise UnavailableError("too many large requests at once")
            except TimeoutError as error:
                raise UnavailableError(f"the request took more than {_SECONDS_TO_SEND} seconds to arrive") from error
            except ClientDisconnect as error:
                raise BadInputError("the request was cut short") from error
            body = b"".join(chunks)
            chunks.clear()
            yield body
        finally:
            self._held -= size
