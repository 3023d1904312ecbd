"""SIGTERM and Ctrl-C: the first asks for a clean stop, and the second for one at once.

A command enters `Stop`, and waits on it beside its work. Each signal also starts a timer in another
thread, which ends the process by force if the command has not finished in time.
"""

import asyncio
import contextlib
import os
import signal
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Self, TypeVar

from torpor.engine.worker import Worker

T = TypeVar("T")

_RELEASE_SECONDS = 2.0
"""How many seconds a hurried process gets to release its runs."""
_SECONDS_PAST_GRACE = 10.0


class Stop:
    """Takes over SIGINT and SIGTERM. It ends the process even where a step blocks the event loop.

    Args:
        grace: The seconds that steps get to finish after the first signal.
        hurry_on_interrupt: Whether the first Ctrl-C already stops them at once.
    """

    def __init__(self, grace: float, *, hurry_on_interrupt: bool = False) -> None:
        self._grace = grace
        self._hurry_on_interrupt = hurry_on_interrupt
        self._loop = asyncio.get_running_loop()
        self._stop_requested = asyncio.Event()
        self.status: int | None = None
        """The exit status that stands for the last signal, once one has come."""
        self.hurried = False
        """Whether to stop at once, with no grace for steps."""
        self._on_hurry: Callable[[], None] = lambda: None
        self.before_forced_exit: Callable[[], None] = lambda: None
        """Called, from another thread, if the process has to be ended by force."""

    def __enter__(self) -> Self:
        numbers = signal.SIGINT, signal.SIGTERM
        self._previous = {number: signal.signal(number, self._handle) for number in numbers}
        return self

    def __exit__(self, *exc: object) -> None:
        if self.status is None:
            for number, handler in self._previous.items():
                signal.signal(number, handler)

    async def wait(self) -> None:
        """Return once a stop has been asked for."""
        await self._stop_requested.wait()

    @contextlib.asynccontextmanager
    async def hurrying(self, worker: Worker) -> AsyncIterator[None]:
        """Enter it inside the worker's block. Once `hurried`, its steps get no grace."""
        self._on_hurry = lambda: worker.engine.stop(0)
        yield
        if self.hurried:
            # Leaving the worker's block sets the grace period, so this has to come after it.
            self._loop.call_soon(self._on_hurry)

    async def unless_asked(self, work: Awaitable[T]) -> T | None:
        """The result of `work`, or None where a signal came first and it was cancelled."""
        task = asyncio.ensure_future(work)
        stopped = asyncio.ensure_future(self.wait())
        try:
            await asyncio.wait([task, stopped], return_when=asyncio.FIRST_COMPLETED)
        finally:
            task.cancel()
            stopped.cancel()
            await asyncio.wait([task, stopped])
        return None if task.cancelled() else task.result()

    def _handle(self, number: int, frame: object) -> None:
        interrupted = self._hurry_on_interrupt and number == signal.SIGINT
        self.hurried = interrupted or self.status is not None
        self.status = 128 + number
        timer = threading.Timer(
            _RELEASE_SECONDS if self.hurried else self._grace + _SECONDS_PAST_GRACE,
            self._force_exit,
        )
        timer.daemon = True
        timer.start()
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._notify_loop)

    def _notify_loop(self) -> None:
        self._stop_requested.set()
        if self.hurried:
            self._on_hurry()

    def _force_exit(self) -> None:
        try:
            self.before_forced_exit()
        finally:
            os._exit(self.status or 1)
