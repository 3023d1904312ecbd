"""`Engine`: one app on one store. A platform's handler hands it rings and sweeps."""

import asyncio
import operator
import os
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from torpor.control import history
from torpor.control.control import Control
from torpor.control.table import StoredRun, Table, WriteConflict, retry_on_conflict
from torpor.engine.budget import Budget
from torpor.engine.cache import Cache
from torpor.engine.deployment import ROLLOUT, Deployer, build_of
from torpor.engine.host import Host
from torpor.engine.lease import MAX_CRASHED_WAKES, Lease, generation
from torpor.engine.live import LiveRun, WorkflowMissing
from torpor.engine.observer import Observer, with_telemetry
from torpor.engine.sweep import Sweeper
from torpor.engine.wake import Wake
from torpor.model.duration import Duration, to_seconds
from torpor.model.store import FINAL, Query, Record, Store
from torpor.model.timer import Ring, Timer
from torpor.model.times import Clock, later
from torpor.replay.matching import ReplayMismatch
from torpor.workflow.app import App

_OVERDUE = 90
"""A run that is this many seconds late may have killed an earlier wake while it was replayed."""


class Engine:
    """Use it from one event loop. Any number of engines may work on one store."""

    def __init__(
        self,
        app: App,
        store: Store,
        timer: Timer | None = None,
        *,
        lease: Duration = 30,
        linger: Duration = 1,
        cache: int = 1000,
        observers: Sequence[Observer] = (),
        holder: str | None = None,
        clock: Clock = time.time,
        entropy: Callable[[int], bytes] = os.urandom,
    ) -> None:
        """With no `timer`, something else must watch the store: see `Dispatcher`.

        A run stays awake for a sleep of at most `linger`. Up to `cache` parked runs stay in memory.
        """
        if to_seconds(lease) < 0.1:
            raise ValueError(f"lease={lease!r} is too short to be renewed in time.")
        self.app, self.store = app, store
        self._table = Table(store, clock, entropy)
        self.control = Control(self._table)
        """The `Backend` for this store, with this app's code at hand."""
        self.control.host(app, timer)
        self._host = Host(
            app,
            self.control,
            holder or self._table.token(6),
            build_of(app),
            to_seconds(lease),
            to_seconds(linger),
            with_telemetry(observers),
        )
        self.mocks: dict[Any, Callable[..., Any]] = self._host.mocks
        self._cache = Cache(cache)
        self._deployer = Deployer(self._host, timer)
        self._sweeper = Sweeper(self._host, self.wake, can_ring=timer is not None)
        self._deployed: Record | None = None
        self._wakes: dict[str, Wake | None] = {}
        self._again: set[str] = set()

    def budget(self, seconds: float) -> Budget:
        """For an invocation that the platform will end `seconds` from now."""
        return Budget(self._table.now(), seconds)

    async def deploy(self, force: bool = False, *, follow: bool = True) -> Record:
        """Record the app in the store, once. A new build arms schedules and retries stalled runs.

        `wake` and `sweep` call it. Call it too before the first use of `control`. Without
        `follow`, the schedules and stalled runs are left to another engine.
        """
        if self._deployed is None or force:
            self._deployed = record = await retry_on_conflict(self._deployer.deploy, force)
            if follow and record.due_at is not None:
                await self.wake(record.id)
        return self._deployed

    async def wake(self, ring: Ring | str, budget: Budget | None = None) -> None:
        """Work a record, if it is due, until it has only waiting left to do.

        It raises only where the store fails. The record then stays due, so ring or sweep again.
        """
        id, rung = Ring(ring, None) if isinstance(ring, str) else ring
        if self._deployed is None:
            await self.deploy()
        if id in self._wakes:
            self._again.add(id)
            self.nudge(id)
            return
        self._wakes[id] = None
        try:
            while True:
                self._again.discard(id)
                await retry_on_conflict(self._look, id, rung, budget)
                if id not in self._again:
                    return
        except Exception as error:
            self._host.tell(operator.methodcaller("could_not_wake", id, error))
            raise
        finally:
            del self._wakes[id]
            self._again.discard(id)

    def nudge(self, id: str) -> None:
        """Have a run that is awake here look at its inbox now."""
        if wake := self._wakes.get(id):
            wake.nudge()

    async def sweep(self, budget: Budget | None = None) -> int:
        """Wake, or ring, whatever is due, and say how many that was. Call it every minute."""
        await self.deploy()
        return await self._sweeper.sweep(budget or self.budget(50))

    async def reclaim(
        self, is_dead: Callable[[str], bool], ids: Iterable[str] | None = None
    ) -> None:
        """End the leases of holders known to be dead, on these runs or on all running ones."""

        async def expire(id: str) -> None:
            record = await self._table.load(id)
            if record and record.kind == "run" and record.app == self.app.name:
                state = StoredRun.of(record).state
                if state.holder not in (None, self._host.holder) and is_dead(state.holder or ""):
                    await self._table.commit(record, state._replace(lease=0), self._table.now())

        if ids is None:
            ids, cursor, query = [], None, Query("run", self.app.name, "running")
            while True:
                records, cursor = await self._table.retry_unavailable(
                    self.store.list, query, cursor, 500
                )
                ids += [record.id for record in records]
                if cursor is None:
                    break
        for id in ids:
            await retry_on_conflict(expire, id)

    def stop(self, grace: Duration) -> None:
        """Start no more steps. Each wake releases its run when its steps end, or after `grace`."""
        self._host.stop_by = later(self._table.now(), to_seconds(grace))
        for id in self._wakes:
            self.nudge(id)

    async def close(self) -> None:
        """Forget the parked runs. The store and the timer are the caller's to close."""
        self._cache.clear()
        await self.control.directory.close()

    async def _look(self, id: str, rung: str | None, budget: Budget | None) -> None:
        host = self._host
        now = self._table.now()
        record = await self._table.load(id)
        if record is None or record.app != host.app.name or record.due_at is None:
            return
        state = StoredRun.of(record).state if record.kind == "run" else None
        # This engine has no wake of the run, so a lease in its own name is a stray one.
        if state and state.holder and state.lease > now and state.holder != host.holder:
            return
        early = record.due_at - now
        # Whoever starts or signals a run makes it due by their own clock, which may be ahead.
        news = record.status == "pending" or record.inbox > record.inbox_read
        summoned = news and rung is None and record.status not in FINAL
        if early > 0 and not (state and (state.holder or summoned)):
            if rung != generation(record):
                return
            if early > host.linger or (budget and not budget.fits(now)):
                await self.control.directory.ring(record.app, Ring(id, rung), record.due_at)
                return
            await asyncio.sleep(early + 0.001)
            raise WriteConflict
        if state is None:
            await self._deployer.wake(record)
        elif host.stop_by is None:
            await self._work(Lease(host, StoredRun(record, state), now), -early, budget)

    async def _work(self, lease: Lease, late: float, budget: Budget | None) -> None:
        host, (record, state) = self._host, lease.run
        if record.status in FINAL:
            if state.reports_pending or state.hook_pending:
                await lease.conclude(
                    record.status, state._replace(crashed_wakes=state.crashed_wakes + 1)
                )
            else:
                await self._table.retry_unavailable(self.store.delete, record)
            return
        if host.observers:
            info = history.describe(lease.run)
            host.tell(lambda observer: observer.woke(info, max(late, 0)))
        if state.holder and state.crashed_wakes >= MAX_CRASHED_WAKES:
            await lease.stall(
                f"{state.crashed_wakes} wakes in a row died without progress. Look for a crash, "
                "a lack of memory, or a time limit in the platform's log. Nothing was lost.",
                state,
            )
            return
        if state.holder or state.crashed_wakes or late > _OVERDUE:
            # Replay comes before the claim as a rule, but a wake that dies there leaves no trace.
            status = "running" if record.status in ("pending", "waiting") else record.status
            await lease.hold(status, state._replace(crashed_wakes=state.crashed_wakes + 1))
        try:
            live = await LiveRun.resume(
                self._table, host.app, lease.run, self._cache.take(record.id)
            )
        except ReplayMismatch as mismatch:
            await self._mismatch(lease, mismatch)
            return
        parked = False
        try:
            wake = self._wakes[record.id] = Wake(host, lease, live, budget)
            parked = await wake.work()
        finally:
            self._wakes[record.id] = None
            if parked:
                self._cache.keep(record.id, live)
            else:
                live.discard()

    async def _mismatch(self, lease: Lease, mismatch: ReplayMismatch) -> None:
        now, state = self._table.now(), lease.state._replace(crashed_wakes=0)
        since = state.mismatched_since or now
        newer = isinstance(mismatch, WorkflowMissing) and mismatch.newer
        if (
            not state.stalls
            and now < since + ROLLOUT
            and (newer or await self._deployer.is_superseded())
        ):
            again = min(later(now, max(now - since, 2)), later(since, ROLLOUT))
            await lease.release("waiting", state._replace(mismatched_since=since), again)
            return
        await lease.stall(str(mismatch), state)
