"""Watching a store for due records, and handing each to a function, a few at a time."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from torpor.control.table import Table
from torpor.model.errors import TorporError
from torpor.model.logs import log
from torpor.model.store import Due, Watchable

_IDLE = 5.0
"""The longest that a store which announces work goes unasked."""


class Backoff:
    """Holds back a record that is found again, due at the same time, after it was handled."""

    def __init__(self, first: float, longest: float) -> None:
        self._first, self._longest = first, longest
        self._held: dict[str, tuple[float, float, float]] = {}

    def __len__(self) -> int:
        return len(self._held)

    def handled(self, due: Due, now: float) -> None:
        at, pause, _ = self._held.get(due.id, (None, 0, 0))
        pause = min(pause * 2, self._longest) if at == due.at else self._first
        self._held[due.id] = due.at, pause, now + pause

    def ready_at(self, due: Due) -> float:
        at, _, until = self._held.get(due.id, (None, 0, 0))
        return until if at == due.at else due.at

    def keep_only(self, found: set[str]) -> None:
        self._held = {id: held for id, held in self._held.items() if id in found}


class Dispatcher:
    """The heart of a worker and of the scheduler service. Any number may watch one store."""

    def __init__(
        self,
        table: Table,
        app: str,
        handle: Callable[[str], Awaitable[object]],
        *,
        concurrency: int = 256,
        poll: float = 0.25,
        nudge: Callable[[str], None] | None = None,
    ) -> None:
        """`nudge` is told of a record that has become due again while `handle` is at work on it."""
        self._table, self._app, self._handle, self._nudge = table, app, handle, nudge
        self._concurrency, self._poll = concurrency, poll
        self._active: dict[str, tuple[float, asyncio.Task[None]]] = {}
        self._backoff = Backoff(first=0.05, longest=30)
        self._changed = asyncio.Event()

    async def run(self) -> None:
        """Until cancelled. What is being handled then goes on: see `drain`."""
        store, watching = self._table.store, None
        try:
            while True:
                self._changed.clear()
                try:
                    seconds = await self._dispatch()
                except Exception as error:
                    log.error("Cannot look for due runs: %s", error)
                    await asyncio.sleep(1)
                    continue
                if not isinstance(store, Watchable):
                    seconds = min(seconds, self._poll)
                elif watching is None or watching.done():
                    watching = asyncio.create_task(self._watch(store))
                alarm = asyncio.get_running_loop().call_later(seconds, self._changed.set)
                await self._changed.wait()
                alarm.cancel()
        finally:
            if watching:
                watching.cancel()

    async def drain(self, timeout: float | None = None) -> None:
        """Wait for what is being handled, and cancel what is left after `timeout`."""
        tasks = [task for _, task in self._active.values()]
        try:
            if tasks:
                await asyncio.wait(tasks, timeout=timeout)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _watch(self, store: Watchable) -> None:
        with contextlib.suppress(Exception):  # The next look at the store will say what is wrong.
            await store.wait_for_work(self._app, _IDLE)
        self._changed.set()

    async def _dispatch(self) -> float:
        """Start what is due, and give the seconds until more will be."""
        table = self._table
        if len(self._active) >= self._concurrency:
            return _IDLE
        limit = self._concurrency + len(self._backoff) + 1
        busy = set(self._active)
        found = await table.retry_unavailable(
            table.store.due, self._app, table.now() + _IDLE, limit
        )
        now, next_at = table.now(), table.now() + _IDLE
        for due in found:
            ready_at = self._backoff.ready_at(due)
            if ready_at > now:
                next_at = min(next_at, ready_at)
            elif due.id in self._active:
                at, task = self._active[due.id]
                if self._nudge and at != due.at:
                    self._active[due.id] = due.at, task
                    self._nudge(due.id)
            elif due.id not in busy and len(self._active) < self._concurrency:
                self._active[due.id] = due.at, asyncio.create_task(self._run_one(due))
        self._backoff.keep_only({due.id for due in found})
        return next_at - now

    async def _run_one(self, due: Due) -> None:
        try:
            await asyncio.sleep(0)  # An eager task could end before it is listed as active.
            await self._handle(due.id)
        except Exception as error:
            report_failure(due.id, error)
        finally:
            del self._active[due.id]
            self._backoff.handled(due, self._table.now())
            self._changed.set()


def report_failure(id: str, error: Exception) -> None:
    log.error(
        "Could not wake %r, and will try again: %s",
        id,
        error,
        exc_info=None if isinstance(error, TorporError) else error,
        extra={"run_id": id},
    )
