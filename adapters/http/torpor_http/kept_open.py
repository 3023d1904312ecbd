"""Keeping a store and its engine open between the requests of an ASGI host."""

import asyncio
import contextlib
import contextvars
import logging
from collections.abc import AsyncIterator, Callable
from typing import Any, Generic, TypeVar

from torpor.engine import Engine
from torpor.model.errors import StoreUnavailable
from torpor.model.plugins import open_store
from torpor.model.store import Store
from torpor.model.timer import Timer
from torpor.workflow.app import App

T = TypeVar("T")

log = logging.getLogger("torpor.http")


@contextlib.asynccontextmanager
async def open_engine(
    app: App, store: str | Store, timer: Timer | None = None, **options: Any
) -> AsyncIterator[Engine]:
    """An engine with these `options`. A store that is given by its URL is closed with it."""
    async with contextlib.AsyncExitStack() as stack:
        if isinstance(store, str):
            store = await open_store(store)
            stack.push_async_callback(store.close)
        engine = Engine(app, store, timer, **options)
        stack.push_async_callback(engine.close)
        yield engine


class KeptOpen(Generic[T]):
    """What `opener` yields, opened at the first use. After a failure, the next use tries again."""

    def __init__(self, opener: Callable[[], contextlib.AbstractAsyncContextManager[T]]) -> None:
        self._opener = opener
        self._session: _Session[T] | None = None

    @property
    def is_started(self) -> bool:
        """Whether it has ever been used."""
        return self._session is not None

    def start(self) -> "_Session[T]":
        """Begin to open it, unless it is open on this event loop."""
        if self._session is None or not self._session.is_usable():
            self._session = _Session(self._opener())
        return self._session

    async def get(self) -> T:
        """Raises whatever opening it raised."""
        return await self.start().opened()

    async def close(self) -> None:
        """Close it, if it is open. A later use opens it again."""
        if self._session is not None and self._session.is_usable():
            await self._session.close()


class _Session(Generic[T]):
    """It is held by a task of its own, so that it outlives the request that needed it."""

    def __init__(self, opening: contextlib.AbstractAsyncContextManager[T]) -> None:
        self._ready = asyncio.Event()
        self._closing = asyncio.Event()
        self._opened: T | Exception = StoreUnavailable("The function is shutting down.")
        # A fresh context, or steps would see the context variables of that first request.
        self._task = asyncio.create_task(self._keep(opening), context=contextvars.Context())
        self._task.add_done_callback(lambda _: self._ready.set())

    def is_usable(self) -> bool:
        """Some hosts, and test clients, give each request an event loop of its own."""
        return not self._task.done() and self._task.get_loop() is asyncio.get_running_loop()

    async def opened(self) -> T:
        await self._ready.wait()
        if isinstance(self._opened, Exception):
            raise self._opened
        return self._opened

    async def close(self) -> None:
        self._closing.set()
        await self._task

    async def _keep(self, opening: contextlib.AbstractAsyncContextManager[T]) -> None:
        async with contextlib.AsyncExitStack() as stack:
            try:
                self._opened = await stack.enter_async_context(opening)
            except Exception as error:
                log.error("Could not start: %s", error)
                self._opened = error
                return
            self._ready.set()
            await self._closing.wait()
