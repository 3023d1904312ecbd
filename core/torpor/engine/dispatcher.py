"""Watching a store for due records, and handing each to a function, a few at a time.

Each pass asks what is due now or soon, and starts all that there is room for. The next pass comes
when the store announces work, a record falls due, or room is freed. When more is due than fits,
it asks for the store's `backlog` instead, which puts the higher priorities first. With no room at
all, it still takes from the head of that whatever is not a run, such as a schedule.

Workers on one store all find the same records. So where the store can, each first reserves what it
would start, and leaves the rest to the others. That also reads the records, so it costs no further
round trip. It gives way for under two seconds, since a record's reserver may be unable to work it.

With `idle`, a pass that leaves nothing in hand is followed by a rest, in which the store is asked
nothing. It lasts until a record is due, the store gives notice of work, or `idle` has passed.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, NamedTuple, cast

from torpor.control.table import Table
from torpor.engine.clock_skew import correct_early_dates
from torpor.model.errors import TorporError
from torpor.model.logs import log
from torpor.model.names import is_run_id
from torpor.model.store import Due, Notifying, Record, StoreLost, Watchable

if TYPE_CHECKING:
    from torpor.engine.family import FamilyWatcher

_IDLE = 5.0
"""The longest that a store which announces work goes unasked."""
_BETWEEN_CORRECTIONS = 1.0
_FIRST_PAUSE = 0.05
_LONGEST_GIVING_WAY = 0.5
"""A record whose pauses have grown past this is started, whoever has reserved it."""
_HEAD_OF_BACKLOG = 64
_MANY_FOUND_AGAIN = 64
_PAUSE_WHEN_BUSY = 0.02
"""After a pass that listed many records which are being handled, since the next would again."""


class _Held(NamedTuple):
    due_at: float
    pause: float
    until: float


class Backoff:
    """Holds back a record that is found again, due at the same time, after it was handled."""

    def __init__(self, first: float, longest: float) -> None:
        self._first = first
        self._longest = longest
        self._held: dict[str, _Held] = {}

    def __len__(self) -> int:
        return len(self._held)

    def handled(self, due: Due, now: float) -> None:
        """Begin a pause, which is twice the last one if the due time has not moved."""
        held = self._held.get(due.id)
        pause = self._first
        if held and held.due_at == due.at:
            pause = min(held.pause * 2, self._longest)
        self._held[due.id] = _Held(due.at, pause, now + pause)

    def ready_at(self, due: Due) -> float:
        """When the record may be handled."""
        held = self._held.get(due.id)
        return held.until if held and held.due_at == due.at else due.at

    def pause_of(self, due: Due) -> float:
        """How long its latest pause was, at this due time."""
        held = self._held.get(due.id)
        return held.pause if held and held.due_at == due.at else 0

    def keep_only(self, found: set[str]) -> None:
        """Forget all the other records."""
        self._held = {id: held for id, held in self._held.items() if id in found}


class _Active(NamedTuple):
    due_at: float
    task: asyncio.Task[None]


class Dispatcher:
    """The heart of a worker and of the scheduler service. Any number may watch one store.

    Args:
        table: The store to watch.
        app: Whose records to look for.
        handle: Works the record of an id. If it raises, the record is tried again after a pause.
        concurrency: The most runs that are handled at once.
        poll: The seconds between passes, where the store cannot announce work.
        nudge: Is told of a record that has become due again while `handle` is at work on it.
        on_reserved: Is given each record that was reserved, just before `handle`, and the time at
            which its read began. Without it, nothing is reserved.
        only: Handle these runs, and no other records.
        idle: The longest rest, in seconds. By default it never rests.
    """

    def __init__(
        self,
        table: Table,
        app: str,
        handle: Callable[[str], Awaitable[object]],
        *,
        concurrency: int = 256,
        poll: float = 0.25,
        nudge: Callable[[str], None] | None = None,
        on_reserved: Callable[[float, Record], None] | None = None,
        only: "FamilyWatcher | None" = None,
        idle: float | None = None,
    ) -> None:
        self._may_rest = idle is not None
        self._horizon = idle or _IDLE
        self._passed_at = time.monotonic()
        self._looked_while_full_at = time.monotonic()
        self._table = table
        self._app = app
        self._handle = handle
        self._concurrency = concurrency
        self._poll = poll
        self._nudge = nudge
        self._on_reserved = on_reserved
        self._only = only
        self._active: dict[str, _Active] = {}
        self._backoff = Backoff(first=_FIRST_PAUSE, longest=30)
        self._is_behind = False
        self._is_busy = False
        self._changed = asyncio.Event()
        self._passed = asyncio.Event()

    async def run(self) -> None:
        """Until cancelled. What is being handled then goes on: see `drain`.

        Raises:
            StoreLost: The store is gone for good.
        """
        watchable = None if self._only else self._table.watchable
        watching = None
        correcting = asyncio.create_task(self._keep_correcting())
        try:
            while True:
                self._changed.clear()
                try:
                    seconds = await self._dispatch()
                except StoreLost:
                    raise
                except Exception as error:
                    log.error("Cannot look for due runs: %s", error)
                    await asyncio.sleep(1)
                    continue
                self._passed.set()
                self._passed_at = time.monotonic()
                if self._may_rest and not self._active:
                    if watching:
                        watching.cancel()
                    await self._rest(seconds)
                    continue
                seconds = min(seconds, _IDLE)
                if self._is_busy:
                    await asyncio.sleep(_PAUSE_WHEN_BUSY)
                    seconds -= _PAUSE_WHEN_BUSY
                if watchable is None or self._is_behind or not self._room:
                    # Only `due` uses up a store's notice, so a watch would return again and again.
                    seconds = min(seconds, self._poll)
                elif watching is None or watching.done():
                    watching = asyncio.create_task(self._watch(watchable))
                alarm = asyncio.get_running_loop().call_later(seconds, self._changed.set)
                await self._changed.wait()
                alarm.cancel()
        finally:
            correcting.cancel()
            if watching:
                watching.cancel()

    def has_rested_for(self, seconds: float) -> bool:
        """Whether the store has been left alone that long. If so, a chore should not disturb it."""
        return self._may_rest and time.monotonic() - self._passed_at > seconds

    def changed(self, id: str) -> None:
        """Look again now, since this record may have been written."""
        if self._only:
            self._only.changed(id)
        self._changed.set()

    async def drain(self, timeout: float | None = None) -> None:
        """Wait for what is being handled, and cancel what is left after `timeout`."""
        tasks = [active.task for active in self._active.values()]
        try:
            if tasks:
                await asyncio.wait(tasks, timeout=timeout)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    @property
    def _room(self) -> int:
        return max(self._concurrency - len(self._active), 0)

    async def _rest(self, seconds: float) -> None:
        tasks: list[asyncio.Task[object]] = [asyncio.create_task(self._changed.wait())]
        if hasattr(self._table.store, "wait_for_notice"):
            store = cast(Notifying, self._table.store)
            tasks.append(asyncio.create_task(store.wait_for_notice(self._app, seconds)))
        try:
            await asyncio.wait(tasks, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()

    async def _watch(self, store: Watchable) -> None:
        with contextlib.suppress(Exception):  # The next look at the store will say what is wrong.
            await store.wait_for_work(self._app, _IDLE)
        self._changed.set()

    async def _keep_correcting(self) -> None:
        """After a pass, but at most once a second, and for at most half of the time."""
        while True:
            await self._passed.wait()
            self._passed.clear()
            began = time.monotonic()
            try:
                if await correct_early_dates(self._table, self._app):
                    self._changed.set()
            except Exception as error:
                log.warning("Cannot look for runs that a fast clock has put off: %s", error)
            await asyncio.sleep(max(_BETWEEN_CORRECTIONS, time.monotonic() - began))

    async def _dispatch(self) -> float:
        """Start what is due, and give the seconds until more will be."""
        self._is_busy = False
        if not self._room:
            await self._start_what_needs_no_room()
            return _IDLE
        # What is found may be from before these ended, so they wait for the next pass.
        busy = set(self._active)
        found = await self._find()
        now = self._table.now()
        next_at = now + self._horizon
        self._is_busy = sum(due.id in busy and due.at <= now for due in found) >= _MANY_FOUND_AGAIN
        chosen: list[Due] = []
        for due in found:
            ready_at = self._backoff.ready_at(due)
            active = self._active.get(due.id)
            if ready_at > now:
                next_at = min(next_at, ready_at)
            elif active:
                if self._nudge and active.due_at != due.at:
                    self._active[due.id] = active._replace(due_at=due.at)
                    self._nudge(due.id)
            elif due.id not in busy and len(chosen) < self._room:
                chosen.append(due)
        self._backoff.keep_only({due.id for due in found})
        own = await self._own_share(chosen, now)
        if len(own) < len(chosen):
            # In a backlog there is more behind those that were refused.
            next_at = now if self._is_behind else min(next_at, now + _FIRST_PAUSE)
        for due in own:
            self._start(due)
        return next_at - now

    async def _start_what_needs_no_room(self) -> None:
        """Steps can fill a worker for hours. A schedule that waited for them would miss times."""
        if self._only or time.monotonic() - self._looked_while_full_at < self._poll:
            return
        self._looked_while_full_at = time.monotonic()
        table = self._table
        now = table.now()
        head = await table.retry_unavailable(table.store.backlog, self._app, now, _HEAD_OF_BACKLOG)
        for due in head:
            if not is_run_id(due.id) and self._backoff.ready_at(due) <= now:
                self._start(due)

    def _start(self, due: Due) -> None:
        if due.id not in self._active:  # A store may list a record twice.
            self._active[due.id] = _Active(due.at, asyncio.create_task(self._run_one(due)))

    async def _own_share(self, chosen: list[Due], now: float) -> list[Due]:
        """Without those that other workers have reserved, which are looked at again later."""
        table = self._table
        if not chosen or table.reserving is None or self._on_reserved is None:
            return chosen
        ids = [due.id for due in chosen]
        records = await table.retry_unavailable(table.reserving.reserve, ids, now)
        for record in records:
            self._on_reserved(now, record)
        reserved = {record.id for record in records}
        own = []
        for due in chosen:
            if due.id in reserved or self._backoff.pause_of(due) > _LONGEST_GIVING_WAY:
                own.append(due)
            else:
                self._backoff.handled(due, table.now())
        return own

    async def _find(self) -> list[Due]:
        """What is due now or soon, in the order in which to start it."""
        table = self._table
        store = table.store
        # Enough to fill all the room, even if those that are active or held back come first.
        limit = self._concurrency + len(self._backoff) + 1
        until = table.now() + self._horizon
        if self._only:
            return await self._only.backlog(until, limit)
        if self._is_behind:
            found = await table.retry_unavailable(store.backlog, self._app, table.now(), limit)
            if self._overflows(found):
                return found
        found = await table.retry_unavailable(store.due, self._app, until, limit)
        self._is_behind = self._overflows(found)
        if self._is_behind:
            return await table.retry_unavailable(store.backlog, self._app, table.now(), limit)
        return found

    def _overflows(self, found: list[Due]) -> bool:
        """Whether more of these could start now than there is room for."""
        now = self._table.now()
        waiting = (due for due in found if due.id not in self._active)
        return sum(self._backoff.ready_at(due) <= now for due in waiting) > self._room

    async def _run_one(self, due: Due) -> None:
        try:
            await asyncio.sleep(0)  # An eager task could end before it is listed as active.
            await self._handle(due.id)
        except Exception as error:
            report_failure(due.id, error)
        finally:
            del self._active[due.id]
            self._backoff.handled(due, self._table.now())
            self.changed(due.id)


def report_failure(id: str, error: Exception) -> None:
    """Log that a wake failed, with a traceback unless the error is one of Torpor's own."""
    log.error(
        "Could not wake %r, and will try again: %s",
        id,
        error,
        exc_info=None if isinstance(error, TorporError) else error,
        extra={"run_id": id},
    )
