"""`Lease`: a wake's right to be the only writer of a run.

The lease is a holder's name and an end time in the run's state. Any commit can take it, renew it
or let it go, so it costs no write of its own. While it is held the run is due at its end, so if
the holder dies, the next sweep or worker takes over. Each commit is conditional on the revision
that was last read, so a holder that froze and lost the lease records nothing.
"""

from torpor.control import history
from torpor.control.table import Commit, StoredRun, WriteConflict
from torpor.engine.host import Host
from torpor.model.state import RunState
from torpor.model.store import FINAL, Record
from torpor.model.times import later

RunCommit = Commit[RunState]


class Lease:
    """Any method may raise `WriteConflict`: someone else has the run, so this wake is over."""

    def __init__(self, host: Host, run: StoredRun, loaded_at: float) -> None:
        self._host = host
        self._table = host.table
        self.record, self.state = run
        self.inbox_read_at = loaded_at
        """At this time, the inbox was no longer than `record.inbox`."""
        self.held = False

    @property
    def run(self) -> StoredRun:
        """The run as it was last read or written."""
        return StoredRun(self.record, self.state)

    @property
    def renew_at(self) -> float:
        """When a third of the lease has passed."""
        return self.state.lease - self._host.lease * 2 / 3

    async def refresh(self) -> None:
        """Read the record again, to learn of new messages."""
        now = self._table.now()
        found = await self._table.load(self.record.id)
        if found is None or found.writer != self.record.writer:
            raise WriteConflict
        self.record = found
        self.inbox_read_at = now

    async def hold(self, commit: RunCommit) -> bool:
        """Commit, and take or renew the lease. False if a new message kept the commit out."""
        now = self._table.now()
        # While the due time stays as it is, a commit costs the store no write to an index.
        is_fresh = self.held and now < self.renew_at
        until = self.state.lease if is_fresh else later(now, self._host.lease)
        state = commit.state._replace(holder=self._host.holder, lease=until, at=now)
        return await self._write(commit._replace(state=state, due_at=until))

    async def renew(self) -> None:
        """Take or renew the lease, and change nothing else."""
        await self.hold(Commit(self.state))

    async def release(self, commit: RunCommit) -> bool:
        """Commit, let go, and ring the timer. False if a new message kept the commit out."""
        state = commit.state._replace(holder=None, lease=0, at=self._table.now())
        if not await self._write(commit._replace(state=state)):
            return False
        # The sweep is prompt enough for deleting a finished run.
        if self.record.status not in FINAL:
            await self._host.ring(self.record)
        return True

    async def _write(self, commit: RunCommit) -> bool:
        before = self.record
        self.record, applied = await self._table.commit(before, commit)
        if commit.check_inbox:
            self.inbox_read_at = commit.state.at
        if applied:
            self.state = commit.state
            self.held = commit.state.holder is not None
            if self._host.observers:
                self._tell_observers(before, commit)
        return applied

    def _tell_observers(self, before: Record, commit: RunCommit) -> None:
        if commit.entries or self.record.status != before.status:
            info = history.describe(self.run)
            events = [*history.events(commit.state.at, commit.entries)]
            self._host.tell(lambda observer: observer.recorded(info, events))
