"""`FamilyWatcher`: one run and all that it starts, and when each of them is due.

A worker for one run cannot use the store's index of due times, since any number of other runs may
be ahead in it. So it keeps a small index of its own. It reads a member again whenever this process
has written to it. For what other processes do, it reads all the unfinished members now and then.
It learns of new members from their rings, and from their parents' journals. It also watches
the events and the limits that members wait for.
"""

import asyncio
import contextlib
import heapq
import time
from dataclasses import dataclass

from torpor.control.table import StoredRun, Table, WriteConflict
from torpor.model import formats
from torpor.model import journal as j
from torpor.model.journal_text import read_pages
from torpor.model.limits import claims_of, limit_id
from torpor.model.names import is_run_id
from torpor.model.state import RunState
from torpor.model.store import FINAL, Due, Record
from torpor.model.talk import event_id

_SHORTEST_PAUSE = 0.2
_PAUSE_PER_SECOND_READ = 10
_AT_ONCE = 64
_GLANCE = 16
_STARTS_OR_IS_A_RUN = ("run", "schedule", "app")


@dataclass
class _Member:
    """A run that may belong, and may have more to do."""

    due_at: float | None = None
    priority: int = 0
    incarnation: str = ""
    pages_read: int = 0


class FamilyWatcher:
    """Its cost grows with the family, and not with the store."""

    def __init__(self, table: Table, app: str, root: str) -> None:
        self._table = table
        self._app = app
        self._belong = {root}
        self._strangers: set[str] = set()
        self._watched = {root: _Member()}
        self._stale: set[str] = set()
        self._read_all_at = 0.0

    def changed(self, id: str) -> None:
        """Note that this record may have been written. It need not be a member's."""
        self._watched.setdefault(id, _Member())
        self._stale.add(id)

    async def backlog(self, until: float, limit: int) -> list[Due]:
        """The members that are due now, by priority, and then those that are due by `until`."""
        await self._read_stale()
        began = time.monotonic()
        if began >= self._read_all_at:
            await self._read_all()
            ended = time.monotonic()
            pause = max(_SHORTEST_PAUSE, (ended - began) * _PAUSE_PER_SECOND_READ)
            self._read_all_at = ended + pause
        now = self._table.now()
        ordered = [
            (max(member.due_at, now), -member.priority, member.due_at, id)
            for id, member in self._watched.items()
            if member.due_at is not None and member.due_at <= until
        ]
        return [Due(id, at) for *_, at, id in heapq.nsmallest(limit, ordered)]

    async def _read_all(self) -> None:
        table = self._table
        # A run that was spawned before its parent restarted is in no journal, but may be here.
        first = await table.retry_unavailable(table.store.backlog, self._app, table.now(), _GLANCE)
        for due in first:
            if due.id not in self._strangers:
                self.changed(due.id)
        self._stale.update(self._watched)
        await self._read_stale()

    async def _read_stale(self) -> None:
        """Those that go stale meanwhile wait for the next call, unless they are newly found."""
        ids = [*self._stale]
        self._stale.clear()
        while ids:
            batch = ids[-_AT_ONCE:]
            del ids[-_AT_ONCE:]
            for children in await asyncio.gather(*map(self._read, batch)):
                ids += children

    async def _read(self, id: str) -> list[str]:
        """Bring one member up to date, and give the ids of the new records that it leads to."""
        record = await self._table.load(id)
        member = self._watched.get(id)
        if member is None:
            return []
        member.due_at = None
        if record is None and is_run_id(id):
            return []  # It may be about to be started.
        if record is None or (record.kind not in _STARTS_OR_IS_A_RUN and record.app == self._app):
            # It runs no workflow's code, and a member may be waiting for what it sends.
            member.due_at = None if record is None else record.due_at
            if member.due_at is None and id not in self._stale:
                del self._watched[id]
            return []
        is_run = record.kind == "run" and formats.is_readable(record)
        state = StoredRun.of(record).state if is_run else None
        if state is None or not (id in self._belong or state.parent in self._belong):
            self._strangers.add(id)
            self._watched.pop(id, None)
            return []
        self._belong.add(id)
        member.priority = record.priority
        if record.app == self._app:
            member.due_at = record.due_at
        called = await self._newly_called(member, record)
        is_over = record.status in FINAL and not (state.reports_pending or state.hook_pending)
        if is_over and id not in self._stale:
            self._watched.pop(id, None)
        related = (called - self._belong) | _awaited_by(record, state)
        unknown = [each for each in related if each not in self._watched]
        self._watched |= {each: _Member() for each in unknown}
        return unknown

    async def _newly_called(self, member: _Member, record: Record) -> set[str]:
        start = member.pages_read if member.incarnation == record.incarnation else 0
        called: set[str] = set()
        with contextlib.suppress(WriteConflict):  # It has restarted, and will be read again.
            async for pages in self._table.page_batches(record, start, record.pages):
                # Most pages call no run, and are not worth parsing.
                likely = [page for page in pages if '"call"' in page or '"spawn"' in page]
                for entry in read_pages(likely):
                    if isinstance(entry, j.Called) and entry.kind in ("call", "spawn"):
                        called.add(entry.target)
            member.incarnation = record.incarnation
            member.pages_read = record.pages
        return called


def _awaited_by(run: Record, state: RunState) -> set[str]:
    """The ids of the events and the limits that may have to be woken before the run can go on."""
    waits = (wait.partition(" ") for wait in state.waits)
    events = {event_id(run.app, name) for kind, _, name in waits if kind == "event"}
    queued = (claim for claim in claims_of(run, state.claims) if claim.awaits_offer)
    return events | {limit_id(run.app, claim.name, claim.key_digest) for claim in queued}
