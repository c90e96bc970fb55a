"""Runs of events from the server."""

from collections.abc import AsyncGenerator, Generator
from typing import Generic, Self, TypeVar

from .models import Model

M = TypeVar("M", bound=Model)


class Stream(Generic[M]):
    """Events as they come. The request is made when it is entered, or first read. Leaving `with` ends it."""

    def __init__(self, events: Generator[M | None, None, None]) -> None:
        # The first event is None, and says that the server has accepted the request.
        self._events = events
        self._open = False

    def __enter__(self) -> Self:
        if not self._open:
            self._open = True
            next(self._events)
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> M:
        self._open = True
        while (event := next(self._events)) is None:
            pass
        return event

    def close(self) -> None:
        self._events.close()


class AsyncStream(Generic[M]):
    """A Stream for `async with` and `async for`."""

    def __init__(self, events: AsyncGenerator[M | None, None]) -> None:
        self._events = events
        self._open = False

    async def __aenter__(self) -> Self:
        if not self._open:
            self._open = True
            await anext(self._events)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> M:
        self._open = True
        while (event := await anext(self._events)) is None:
            pass
        return event

    async def aclose(self) -> None:
        await self._events.aclose()
