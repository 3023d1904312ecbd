"""How a SQL store tells those who await a run's result that the run is over.

A store in this process that commits the end tells them at once. For an end that another process
commits, each store **polls**: one query for all the runs that are watched through it, however many
they are. That needs nothing of the writer, so it also works through a connection pooler.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator

from torpor.model.store import OVER, Record, WaitForEnd

_FIRST_PAUSE = 0.005
_PAUSE = 0.025
"""Seconds between two polls."""
_PATIENCE = 60
_LONG_PAUSE = 0.25
"""The same, once no watch has begun for `_PATIENCE` seconds."""
_REST_AFTER_POLL = 4
"""A pause is at least so many times as long as its poll took, up to `_LONG_PAUSE`."""


class _Watch:
    """One caller's wait for one run."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.has_news = asyncio.Event()

    async def wait(self, timeout: float | None) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self.has_news.wait()
        self.has_news.clear()


_watches: dict[str, set[_Watch]] = {}
"""All in the process, by the run's id. News of a namesake in another store costs only a read.

It has no lock. A watch that two threads lose between them still gets its news from a poll.
"""


def announce(after: Record) -> None:
    """Call it with each record that has been committed."""
    if after.status not in OVER:
        return
    running = asyncio.get_running_loop()
    for watch in [*_watches.get(after.id, ())]:
        if watch.loop is running:
            watch.has_news.set()
        else:
            with contextlib.suppress(RuntimeError):  # Its loop has closed.
                watch.loop.call_soon_threadsafe(watch.has_news.set)


class Endings:
    """One store's watches. `find_unfinished` gives those of some ids whose runs are not over."""

    def __init__(self, find_unfinished: Callable[[list[str]], Awaitable[list[str]]]) -> None:
        self._find_unfinished = find_unfinished
        self._ids: dict[_Watch, str] = {}
        self._first_began_at = 0.0
        self._last_began_at = 0.0
        self._poll_began_at = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._polling: asyncio.Task[None] | None = None

    @contextlib.contextmanager
    def watch(self, id: str) -> Iterator[WaitForEnd]:
        """As `EndWatchable.watch_end`."""
        watch = _Watch()
        now = watch.loop.time()
        if not self._ids or now - self._last_began_at > _PATIENCE:
            self._first_began_at = now
            self._poll_in(_FIRST_PAUSE)
        self._last_began_at = now
        self._ids[watch] = id
        others = _watches.setdefault(id, set())
        others.add(watch)
        try:
            yield watch.wait
        finally:
            others.discard(watch)
            if not others:
                _watches.pop(id, None)
            del self._ids[watch]
            if not self._ids and self._timer is not None:
                self._timer.cancel()

    async def close(self) -> None:
        """Stop a poll that is under way. Whoever still waits finds the store closed at the next."""
        if self._polling is not None:
            self._polling.cancel()
            await asyncio.wait([self._polling])

    def _poll_in(self, seconds: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(seconds, self._begin_poll)

    def _begin_poll(self) -> None:
        if self._polling is None:
            self._polling = asyncio.create_task(self._poll())
            self._polling.add_done_callback(self._end_poll)
            self._poll_began_at = asyncio.get_running_loop().time()

    async def _poll(self) -> None:
        ids = set(self._ids.values())
        # After any failure all are told. Each then reads its run, and so retries or raises.
        with contextlib.suppress(Exception):
            ids.difference_update(await self._find_unfinished([*ids]))
        for watch, id in self._ids.items():
            if id in ids:
                watch.has_news.set()

    def _end_poll(self, _: object) -> None:
        self._polling = None
        if not self._ids:
            return
        now = asyncio.get_running_loop().time()
        pause = min(_FIRST_PAUSE + (now - self._first_began_at) / 5, _PAUSE)
        if now - self._last_began_at > _PATIENCE:
            pause = _LONG_PAUSE
        rest = min((now - self._poll_began_at) * _REST_AFTER_POLL, _LONG_PAUSE)
        self._poll_in(max(pause, rest))
