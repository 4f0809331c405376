"""A provider's stream, passed through unchanged while its chunks are read."""

from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from typing import Any, Self


def is_stream(response: object) -> bool:
    if hasattr(response.__class__, "model_fields") or isinstance(response, str | bytes | Mapping):
        return False
    return hasattr(response, "__iter__") or hasattr(response, "__aiter__")


def watched(stream: Any, on_chunk: Callable[[object], object], on_end: Callable[[BaseException | None], object]) -> Any:
    return (_SyncStream if hasattr(stream, "__iter__") else _AsyncStream)(stream, on_chunk, on_end)


class _Stream:
    def __init__(
        self, stream: Any, on_chunk: Callable[[object], object], on_end: Callable[[BaseException | None], object]
    ) -> None:
        self._stream, self._on_chunk, self._on_end = stream, on_chunk, on_end
        self._chunks: Any = None

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_stream"), name)

    def __del__(self) -> None:
        self._on_end(GeneratorExit())

    def close(self) -> Any:
        self._on_end(None)
        return self._stream.close()


class _SyncStream(_Stream):
    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        try:
            if self._chunks is None:
                self._chunks = iter(self._stream)
            chunk = next(self._chunks)
        except BaseException as error:
            self._on_end(None if isinstance(error, StopIteration) else error)
            raise
        self._on_chunk(chunk)
        return chunk

    def __enter__(self) -> Self:
        self._opened, self._stream = self._stream, self._stream.__enter__()
        return self

    def __exit__(self, *failure: Any) -> Any:
        self._on_end(None)
        return self._opened.__exit__(*failure)


class _AsyncStream(_Stream):
    def __aiter__(self) -> AsyncIterator[Any]:
        return self

    async def __anext__(self) -> Any:
        try:
            if self._chunks is None:
                self._chunks = aiter(self._stream)
            chunk = await anext(self._chunks)
        except BaseException as error:
            self._on_end(None if isinstance(error, StopAsyncIteration) else error)
            raise
        self._on_chunk(chunk)
        return chunk

    async def __aenter__(self) -> Self:
        self._opened, self._stream = self._stream, await self._stream.__aenter__()
        return self

    async def __aexit__(self, *failure: Any) -> Any:
        self._on_end(None)
        return await self._opened.__aexit__(*failure)

    async def aclose(self) -> None:
        self._on_end(None)
        await self._stream.aclose()
