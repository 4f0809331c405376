"""A provider's stream, passed through unchanged while its chunks are read."""

from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, Self


def is_stream(response: object) -> bool:
    """Not whatever can be iterated: an array, a model or an HTTP response must reach the application as it is."""
    kind = type(response)
    if hasattr(kind, "__next__") or hasattr(kind, "__aiter__"):
        return True
    is_value = hasattr(kind, "__len__") or hasattr(kind, "__bool__")
    return hasattr(kind, "__iter__") and hasattr(kind, "close") and not is_value  # Bedrock's


def watched(stream: Any, on_chunk: Callable[[object], object], on_end: Callable[[BaseException | None], object]) -> Any:
    is_sync, is_async = hasattr(stream, "__iter__"), hasattr(stream, "__aiter__")
    kind = _EitherStream if is_sync and is_async else _AsyncStream if is_async else _SyncStream
    return kind(stream, on_chunk, on_end)


class _Stream:
    def __init__(
        self, stream: Any, on_chunk: Callable[[object], object], on_end: Callable[[BaseException | None], object]
    ) -> None:
        self._stream, self._on_chunk, self._on_end = stream, on_chunk, on_end
        self._chunks: Any = None

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_stream"), name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._stream)  # for `isinstance`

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


class _EitherStream(_SyncStream, _AsyncStream):
    """LiteLLM's, for one, can be read both ways."""
