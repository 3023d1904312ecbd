"""A wake's hold on a run: every commit that it makes goes through here."""

import asyncio
import inspect
from typing import Any

from torpor.control import history
from torpor.control.table import StoredRun, WriteConflict
from torpor.engine.host import Host
from torpor.engine.threads import in_thread
from torpor.model import journal as j
from torpor.model.logs import log
from torpor.model.state import RunState
from torpor.model.store import FINAL, Record, Status
from torpor.model.timer import Ring
from torpor.model.times import later
from torpor.model.values import decode_or_plain

MAX_CRASHED_WAKES = 10
_DAY = 86_400


def generation(record: Record) -> str:
    return record.writer


class Lease:
    """Any method may raise `WriteConflict`: someone else has the run, so this wake is over."""

    def __init__(self, host: Host, run: StoredRun, read_at: float) -> None:
        self._host, self._table = host, host.control.table
        self.record, self.state = run
        self.inbox_read_at = read_at
        """At this time, the inbox was no longer than `record.inbox`."""
        self.held = False

    @property
    def run(self) -> StoredRun:
        return StoredRun(self.record, self.state)

    @property
    def renew_at(self) -> float:
        return self.state.lease - self._host.lease * 2 / 3

    async def refresh(self) -> None:
        now = self._table.now()
        found = await self._table.load(self.record.id)
        if found is None or found.writer != self.record.writer:
            raise WriteConflict
        self.record, self.inbox_read_at = found, now

    async def hold(
        self, status: Status, state: RunState, entries: list[j.Entry] | None = None, **more: Any
    ) -> bool:
        """Commit, and take or renew the lease. False if a new message kept the commit out."""
        now = self._table.now()
        # While the due time stays as it is, a commit costs the store no write to an index.
        fresh = self.held and now < self.renew_at
        until = self.state.lease if fresh else later(now, self._host.lease)
        return await self._commit(status, state, self._host.holder, until, entries, more)

    async def release(
        self,
        status: Status,
        state: RunState,
        due_at: float | None,
        entries: list[j.Entry] | None = None,
        **more: Any,
    ) -> bool:
        """Commit, let go, and ring. False if a new message kept the commit out."""
        if not await self._commit(status, state, None, due_at, entries, more):
            return False
        # The sweep is prompt enough for deleting a finished run.
        if due_at is not None and status not in FINAL:
            await self.ring(due_at)
        return True

    async def ring(self, at: float) -> None:
        record = self.record
        await self._host.control.directory.ring(record.app, Ring(record.id, generation(record)), at)

    async def stall(
        self, reason: str, state: RunState, entries: list[j.Entry] | None = None, **more: Any
    ) -> bool:
        error = f'Run "{self.record.id}" is stalled: {reason}'[:4000]
        owes = bool(self._host.app.trouble_hooks) and (state.hook_pending or not state.stalls)
        if not state.stalls:
            log.error("%s", error, extra={"run_id": self.record.id})
        state = state._replace(
            error=error, stalls=state.stalls + 1, hook_pending=owes, wake_at=None, accept=False
        )
        return await self.conclude("stalled", state, entries, **more)

    async def conclude(
        self, status: Status, state: RunState, entries: list[j.Entry] | None = None, **more: Any
    ) -> bool:
        """Commit a final or stalled status, tell whoever is owed the news, and let go."""
        due_at = more.get("expires_at", self.record.expires_at)
        if status == "stalled":
            due_at = later(self._table.now(), min(60 * 2 ** min(state.stalls - 1, 11), _DAY))
        if not (state.reports_pending or state.hook_pending):
            return await self.release(status, state, due_at, entries, **more)
        if not await self.hold(status, state, entries, **more):
            return False
        await self._host.control.lifecycle.report(self.run)
        if state.hook_pending and (state.crashed_wakes <= MAX_CRASHED_WAKES or status == "stalled"):
            await self._holding(asyncio.create_task(self._call_hooks()))
        paid = self.state._replace(reports_pending=False, hook_pending=False)
        if not await self.release(status, paid, due_at, check_inbox=True):
            await self.release(status, paid, self._table.now())
        return True

    async def _holding(self, task: asyncio.Task[None]) -> None:
        try:
            while not (await asyncio.wait([task], timeout=self._host.lease / 3))[0]:
                await self.hold(self.record.status, self.state)
            task.result()
        finally:
            task.cancel()

    async def _call_hooks(self) -> None:
        progress = decode_or_plain(await history.read_progress(self._table, self.run))
        info = history.describe(self.run, progress)
        for hook in self._host.app.trouble_hooks:
            try:
                result, error = (
                    (hook(info), None)
                    if inspect.iscoroutinefunction(hook)
                    else await in_thread(hook, info)
                )
                if inspect.isawaitable(result):
                    await result
            except Exception as raised:
                error = raised
            if error is not None:
                log.error("on_trouble failed.", exc_info=error, extra={"run_id": info.id})

    async def _commit(
        self,
        status: Status,
        state: RunState,
        holder: str | None,
        due_at: float | None,
        entries: list[j.Entry] | None,
        more: dict[str, Any],
    ) -> bool:
        now = self._table.now()
        state = state._replace(holder=holder, lease=(holder and due_at) or 0, at=now)
        before = self.record
        self.record, done = await self._table.commit(
            before, state, due_at, status=status, entries=entries, **more
        )
        if more.get("check_inbox"):
            self.inbox_read_at = now
        if not done:
            return False
        self.state, self.held = state, holder is not None
        if self._host.observers and (entries or status != before.status):
            info, events = history.describe(self.run), [*history.events(now, entries or [])]
            self._host.tell(lambda observer: observer.recorded(info, events))
        return True
