"""How a wake writes to its run's stream.

Steps' items gather in memory, and are written together: at once after a pause, then at most every
60 ms, and always before an attempt's end is committed. The body's items are written after the
commit of their turns (see `torpor.replay.emitted`).

Only the holder of the run's lease may write. It reads the run again before it writes for a step,
and each write leaves the run's revision in the stream. So a holder that froze in between is refused
as soon as its successor has written, and its items never come after that successor's.
"""

import asyncio
import contextlib
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

from torpor.control.table import Commit, Table, WriteConflict
from torpor.engine.lease import Lease
from torpor.model import journal as j
from torpor.model.state import read_state
from torpor.model.store import Record
from torpor.model.streams import BATCH_ITEMS, BATCH_SIZE, Item, StreamState, stream_id
from torpor.model.times import later
from torpor.replay.emitted import BodyItems

_WRITE_EVERY = 0.06
_RECENT_PAGES = 8
_EMPTY_FOR = 3600
"""Seconds after which a stream that never got an item is deleted. Its run may have gone."""


class StepItems:
    """What the attempts of one wake have emitted. `notify` is called when there is something."""

    def __init__(self, notify: Callable[[], None]) -> None:
        self._notify = notify
        self._loop = asyncio.get_running_loop()
        self._waiting: deque[Item] = deque()
        self._has_notified = False
        self._write_at = -math.inf

    def add(self, item: Item) -> None:
        """Any thread may call it."""
        self._waiting.append(item)
        if not self._has_notified:
            self._has_notified = True
            self._loop.call_soon_threadsafe(self._notify)

    def hurry(self) -> None:
        """An attempt that emitted has ended, so its items must go before the next commit."""
        self._write_at = -math.inf

    @property
    def seconds_until_due(self) -> float:
        """How soon they are to be written."""
        return self._write_at - self._loop.time() if self._waiting else math.inf

    def take(self) -> list[Item]:
        """All that are waiting."""
        self._has_notified = False
        self._write_at = self._loop.time() + _WRITE_EVERY
        return [self._waiting.popleft() for _ in range(len(self._waiting))]


class StreamWriter:
    """Belongs to one wake, which must hold the lease. Its methods raise what `Lease`'s do."""

    def __init__(self, table: Table, lease: Lease) -> None:
        self._table = table
        self._lease = lease
        self._record: Record | None = None

    async def write_for_steps(self, emitted: StepItems) -> None:
        """Write what the attempts have emitted."""
        lease = self._lease
        if not lease.state.has_stream:
            await lease.hold(Commit(lease.state._replace(has_stream=True)))
        else:
            # This also finds a cancel, which a wake that is never idle would not look for.
            await lease.refresh()
        for page in _pages(emitted.take()):
            await self._append(page)

    async def write_for_body(self, emitted: BodyItems) -> None:
        """Write what the body has emitted in the turns that were just committed."""
        batch, items = emitted.take()
        start = 0
        for page in _pages(items):
            await self._append(page, batch, start)
            start += len(page)

    async def _append(self, page: Sequence[Item], batch: str = "", start: int = 0) -> None:
        """For the body's items, `start` is where in that batch the page begins."""
        lease = self._lease
        while True:
            if self._table.now() >= lease.renew_at:
                await lease.renew()
            record = await self._open()
            before = read_state(record, StreamState)
            if before.run_revision > lease.record.revision:
                raise WriteConflict
            # A wake that died, or lost the run, may have written some of them.
            is_begun = bool(batch) and before.batch == batch
            items = page[max(before.batch_written - start, 0) :] if is_begun else page
            if not items:
                return
            state = before._replace(
                length=before.length + len(items),
                recent_pages=[*before.recent_pages, before.length][-_RECENT_PAGES:],
                run_revision=lease.record.revision,
            )
            if batch:
                state = state._replace(batch=batch, batch_written=start + len(page))
            commit = Commit(state, entries=_entries(before.length, items))
            self._record = None
            with contextlib.suppress(WriteConflict):
                write = self._table.commit
                self._record, _ = await lease.persist(write, record, commit, lease.has_work_to_lose)
                return

    async def _open(self) -> Record:
        if self._record is None:
            found = await self._lease.persist(self._table.load, stream_id(self._lease.record))
            self._record = found or await self._create()
        return self._record

    async def _create(self) -> Record:
        """It begins empty. If the run has just been deleted, no item must outlive it."""
        lease = self._lease
        run = lease.record
        due_at = later(self._table.now(), _EMPTY_FOR)
        record, _ = await lease.persist(
            self._table.create, stream_id(run), "stream", run.app, StreamState(), due_at
        )
        try:
            await lease.refresh()
        except WriteConflict:
            if not record.pages:
                await self._table.delete(record)
            raise
        return record


def _pages(items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    start = 0
    size = 0
    for stop, item in enumerate(items, 1):
        size += item.size
        if size >= BATCH_SIZE or stop - start == BATCH_ITEMS or stop == len(items):
            yield items[start:stop]
            start = stop
            size = 0


def _entries(first: int, items: Sequence[Item]) -> list[j.Entry]:
    entries: list[j.Entry] = []
    for source, neighbours in groupby(items, key=lambda item: item.source):
        values = [item.value for item in neighbours]
        entries.append(j.Emitted(first, values, *source))
        first += len(values)
    return entries
