"""`Lease`: a wake's right to be the only writer of a run.

The lease is a holder's name and an end time in the run's state. Any commit can take it, renew it
or let it go, so it costs no write of its own. While it is held the run is due at its end, so if
the holder dies, the next sweep or worker takes over. Each commit is conditional on the revision
that was last read, so a holder that froze and lost the lease records nothing.

Some stores bill for each change of a due time. There, an engine with a timer leaves the run due as
it was until the first renewal, which most wakes never reach. A sweep that meets the run meanwhile
sees the lease and passes on. A worker would meet it at every poll, so it always moves the time.

A lease that has ended is still good until someone else takes the run. So a holder whose store fails
keeps its steps' results, and commits them when the store is back.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from torpor.control.table import Commit, OnlyRenewed, StoredRun, WriteConflict, is_same_commit
from torpor.engine.host import Host
from torpor.model.errors import NewerFormat, StoreError
from torpor.model.logs import log
from torpor.model.state import RunState
from torpor.model.store import FINAL, Record, StoreLost
from torpor.model.times import later

T = TypeVar("T")
RunCommit = Commit[RunState]


def _never() -> bool:
    return False


class Lease:
    """Any method may raise `WriteConflict`: someone else has the run, so this wake is over."""

    def __init__(self, host: Host, run: StoredRun, loaded_at: float) -> None:
        self._host = host
        self._table = host.table
        self.record, self.state = run
        self.inbox_read_at = loaded_at
        """At this time, the inbox was no longer than `record.inbox`."""
        self.held = False
        self.has_work_to_lose: Callable[[], bool] = _never
        """While this is true, a store that fails is waited for."""

    @property
    def run(self) -> StoredRun:
        """The run as it was last read or written."""
        return StoredRun(self.record, self.state)

    @property
    def renew_at(self) -> float:
        """When to renew the lease."""
        return self._host.renewal_time(self.state.lease)

    async def refresh(self) -> None:
        """Read the record again, to learn of new messages."""
        now = self._table.now()
        found = await self.persist(self._table.load, self.record.id)
        if found is None or not is_same_commit(found, self.record):
            raise WriteConflict
        self.record = found
        self.inbox_read_at = now

    async def hold(self, commit: RunCommit) -> bool:
        """Commit, and take or renew the lease. False if a new message kept the commit out."""
        return await self.persist(self._write, commit, True)

    async def renew(self) -> None:
        """Take or renew the lease, and change nothing else."""
        await self.hold(Commit(self.state))

    async def release(self, commit: RunCommit) -> bool:
        """Commit, let go, and ring the timer. False if a new message kept the commit out."""
        if not await self.persist(self._write, commit, False):
            return False
        # The sweep is prompt enough for deleting a finished run.
        if self.record.status not in FINAL:
            await self._host.ring(self.record)
        return True

    async def persist(self, operation: Callable[..., Awaitable[T]], *args: Any) -> T:
        """Call the store until it answers, for as long as the wake has work to lose."""
        has_failed = False
        while True:
            try:
                return await operation(*args)
            except StoreError as error:
                if isinstance(error, NewerFormat | StoreLost) or not self.has_work_to_lose():
                    raise
                if not has_failed:
                    has_failed = True
                    log.error(
                        "The store failed, so run %r keeps its steps' results and tries again: %s",
                        *(self.record.id, error),
                        extra={"run_id": self.record.id},
                    )
            await asyncio.sleep(min(self._host.lease / 6, 1))
            if self.held and self._table.now() >= self.renew_at:
                # A disk that has no room for a result may have room for this.
                with contextlib.suppress(StoreError):
                    await self._write(Commit(self.state), True)

    async def _write(self, commit: RunCommit, holds: bool) -> bool:
        now = self._table.now()
        if not self.held and self.state.holder is not None:
            commit = commit._replace(state=commit.state._replace(was_cut_off=True))
        if holds:
            # While the due time stays as it is, a commit costs the store no write to an index.
            is_fresh = self.held and now < self.renew_at
            until = self.state.lease if is_fresh else later(now, self._host.lease)
            state = commit.state._replace(holder=self._host.holder, lease=until, at=now)
            is_first_term = is_fresh or self.state.holder is None
            due_at = until
            if self._host.spares_due_times and is_first_term and commit.status == "running":
                due_at = min(self.record.due_at or until, until)
            commit = commit._replace(state=state, due_at=due_at)
        else:
            commit = commit._replace(state=commit.state._replace(holder=None, lease=0, at=now))
        before = self.record
        while True:
            try:
                written = await self._table.commit(self.record, commit, self.has_work_to_lose)
                break
            except OnlyRenewed as conflict:
                self.record = conflict.record
        self.record, applied = written
        if commit.check_inbox:
            self.inbox_read_at = now
        if applied:
            self.state = commit.state
            self.held = holds
            if self._host.observers:
                self._tell_observers(before, commit)
        return applied

    def _tell_observers(self, before: Record, commit: RunCommit) -> None:
        from torpor.control.inspection import history

        if commit.entries or self.record.status != before.status:
            info = history.describe(self.run)
            events = [*history.events(commit.state.at, commit.entries)]
            self._host.tell(lambda observer: observer.recorded(info, events))
