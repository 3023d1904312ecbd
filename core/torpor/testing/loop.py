"""The one event loop on which all the Simulators of a process run their steps.

A client that a module keeps, such as an `httpx.AsyncClient`, is tied to the loop that first used
it. With a loop for each Simulator, it would fail in the second test.
"""

import asyncio
import concurrent.futures
import functools
import os
import threading
from collections.abc import Awaitable, Callable

from torpor.client.blocking import Portal


class SharedPortal(Portal):
    """One Simulator's use of that loop. Closing it leaves the loop running."""

    def __init__(self) -> None:
        shared = _portal_of(os.getpid())
        self._loop = shared._loop
        self._thread = shared._thread
        self._is_closed = False

    def close(self, last: Callable[[], Awaitable[None]] | None = None, wait: bool = True) -> None:
        async def finish() -> None:
            if last is not None:
                await last()

        can_wait = self._thread.is_alive() and threading.current_thread() is not self._thread
        self._is_closed = True
        finishing = asyncio.run_coroutine_threadsafe(finish(), self._loop)
        if wait and can_wait:
            concurrent.futures.wait([finishing])


@functools.cache
def _portal_of(process_id: int) -> Portal:
    """A thread does not survive a fork, so each process has its own."""
    return Portal()
