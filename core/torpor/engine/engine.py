"""`Engine`: one app on one store. A platform's handler hands it rings and sweeps.

For each ring it loads the record, and passes it to the handler for the record's kind: `Wake` for a
run. It has at most one wake of a record at a time, and keeps nothing that it could not load again.
"""

import contextlib
import functools
import math
import operator
import os
import sys
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from torpor.control.control import Control
from torpor.control.deletion.erasure_notes import is_late_child
from torpor.control.table import Commit, StoredRun, Table, WriteConflict, retry_on_conflict
from torpor.engine.attempt import AttemptMiddleware
from torpor.engine.budget import Budget
from torpor.engine.builds import build_of
from torpor.engine.cache import Cache
from torpor.engine.deployment import Deployer
from torpor.engine.events import EventWake
from torpor.engine.host import Host
from torpor.engine.kinds import Handler, WakeRequest
from torpor.engine.lease_keeper import LeaseKeeper
from torpor.engine.lifespan import Lifespan
from torpor.engine.observer import Observer
from torpor.engine.read_ahead import ReadAhead
from torpor.engine.schedules import Schedules
from torpor.engine.sweep import Sweeper
from torpor.engine.takeover import possibly_leased
from torpor.engine.wake import Wake
from torpor.model import formats
from torpor.model.duration import Duration, to_seconds
from torpor.model.errors import NewerFormat, RunNotFound
from torpor.model.logs import log
from torpor.model.names import is_canary
from torpor.model.ownership import OtherOwner
from torpor.model.plugins import url_of
from torpor.model.store import Record, Store
from torpor.model.timer import Ring, Timer
from torpor.model.times import Clock, later
from torpor.model.wrappers import setting
from torpor.workflow.app import App

if TYPE_CHECKING:
    from torpor.engine.canary import Canaries

_SWEEP_SECONDS = 50


class Engine:
    """Works the runs of one app. Use it from one event loop. Any number may share a store.

    Args:
        app: The code.
        store: Where the runs are kept. It is the caller's to close.
        timer: What to ring for a wake. With none, something must watch the store: see `Dispatcher`.
        lease: How long after this engine dies its runs can be taken over.
        linger: A run stays awake for a sleep that is at most this long.
        cache: How many parked runs stay in memory.
        observers: They are told of wakes and commits.
        middleware: It wraps every attempt, inside the app's own.
        holder: The name under which it holds leases. By default a random one.
        delegate: For a platform that gives each record a worker of its own, which wakes itself. The
            engine then works nothing: for each wake it calls this with the record's id.
        deployment: What another engine of this app and process got from `deploy`, to save a read.
        lifespan: For engines that share one. It is the caller's to leave.
        clock: Gives the seconds since 1970.
        entropy: Gives so many random bytes.

    Raises:
        ValueError: The lease is too short to be renewed in time.
        BadInput: `TORPOR_KEYS` or `TORPOR_BLOBS` cannot be read.
    """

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
        middleware: Sequence[AttemptMiddleware] = (),
        holder: str | None = None,
        delegate: Callable[[str], Awaitable[None]] | None = None,
        deployment: Record | None = None,
        lifespan: Lifespan | None = None,
        clock: Clock = time.time,
        entropy: Callable[[int], bytes] = os.urandom,
    ) -> None:
        if to_seconds(lease) < 0.1:
            raise ValueError(f"lease={lease!r} is too short to be renewed in time.")
        if blobs := setting("TORPOR_BLOBS"):
            from torpor.model.buckets import open_bucket

            open_bucket(blobs)  # A mistake shows now, and not at the first large result.
        self.app = app
        self.store = store
        self._timer = timer
        self._table = Table(store, clock, entropy)
        self.control = Control(self._table)
        """The `Backend` for this store, with this app's code at hand."""
        self.control.host(app, timer)
        self.lifespan = lifespan or Lifespan(app)
        """The first wake of a run enters it. A long-lived process does so as it starts."""
        self._owns_lifespan = lifespan is None
        middleware = [*app.middlewares, *middleware]
        if app.lifespan is not None:
            middleware = [self.lifespan.give_state, *middleware]
        if _uses_opentelemetry():
            from torpor.engine.telemetry import Telemetry, trace_attempt

            observers = [*observers, Telemetry()]
            middleware = [trace_attempt, *middleware]
        self._host = Host(
            app=app,
            control=self.control,
            table=self._table,
            holder=holder or self._table.token(6),
            build=build_of(app),
            lease=to_seconds(lease),
            linger=to_seconds(linger),
            cache=Cache(cache),
            observers=observers,
            middleware=middleware,
            longest_delay=getattr(timer, "longest_delay", math.inf),
            spares_due_times=timer is not None and getattr(store, "bills_for_due_times", False),
        )
        self.read_ahead = ReadAhead(self._table)
        schedules = Schedules(self._host)
        self._deployer = Deployer(self._host, timer, schedules)
        self._sweeper = Sweeper(
            self._host,
            self.wake,
            lambda id: self._canaries.meet_in_sweep(id),
            can_ring=timer is not None,
        )
        self._handlers: dict[str, Handler] = {
            "run": self._wake_run,
            "schedule": schedules.wake,
            "app": self._deployer.wake,
            "event": lambda request: EventWake(self._host, request).run(),
            "blobs": self._collect_orphans,
            "question": self._delete_when_due,
            "stream": self._delete_when_due,
            "erased": self._delete_when_due,
            "limit": self._wake_limit,
            "checkup": lambda request: self._canaries.wake_notes(request),
        }
        """By the kind of record."""
        self._delegate = delegate
        self._deployed = deployment
        self._awake: dict[str, bool] = {}
        """For each record that is being worked, whether it must be loaded again afterwards."""
        self._has_met_newer_format = False
        url = None if sys.platform == "emscripten" else url_of(store)
        self._lease_keeper = None if url is None else LeaseKeeper(self._host, url, self._awake)

    def budget(self, seconds: float) -> Budget:
        """The budget of an invocation that the platform will end `seconds` from now."""
        return Budget(self._table.now(), seconds)

    async def deploy(
        self, force: bool = False, *, follow: bool = True, rung: Sequence[str] = ()
    ) -> Record:
        """Record the app in the store, once. A new build arms schedules and retries stalled runs.

        `wake` and `sweep` call it. Call it too before the first use of `control`.

        Args:
            force: Do so even if this build is the recorded one.
            follow: If false, the schedules and stalled runs are left to another engine.
            rung: The ids of records that the caller will wake next. They are read meanwhile.

        Returns:
            The deployment's record.

        Raises:
            StoreError: The store failed, or the app belongs to a function with another timer.
        """
        if self._deployed is None or force:
            deploying = retry_on_conflict(self._deployer.deploy, force)
            ids = rung if self._delegate is None else ()
            self._deployed = await self.read_ahead.during(deploying, ids)
            if follow and self._delegate is None and self._deployed.due_at is not None:
                await self.wake(self._deployed.id)
        return self._deployed

    async def wake(self, ring: Ring | str, budget: Budget | None = None) -> None:
        """Work a record, if it is due, until it has only waiting left to do.

        Args:
            ring: What the timer delivered, or else a record's id.
            budget: The time that the platform allows. By default there is no limit.

        Raises:
            StoreError: The store failed. The record stays due, so ring or sweep again.
            LifespanFailed: The app's lifespan raised an exception. The run stays due too.
        """
        if isinstance(ring, str):
            ring = Ring(ring, None)
        if self._deployed is None:
            await self.deploy()
        if self._delegate is not None:
            await self._delegate(ring.id)
            return
        if ring.id in self._awake:
            self._awake[ring.id] = True
            self.nudge(ring.id)
            return
        self._awake[ring.id] = True
        try:
            if self._lease_keeper is not None:
                self._lease_keeper.watch()
            while self._awake[ring.id]:
                self._awake[ring.id] = False
                try:
                    await self._wake_if_due(ring, budget)
                except WriteConflict:
                    self._awake[ring.id] = True
                    continue
                if budget is not None and not budget.fits(self._table.now()):
                    break
        except NewerFormat as error:
            self._leave_for_newer_release(ring.id, error)
            return
        except Exception as error:
            self._host.tell(operator.methodcaller("could_not_wake", ring.id, error))
            raise
        finally:
            was_rung_again = self._awake.pop(ring.id)
        if was_rung_again:
            # This invocation has no time to start a step, so that ring is passed on to a fresh one.
            await self.control.directory.ring(self.app.name, ring, self._table.now())

    def nudge(self, id: str) -> None:
        """Have a run that is awake here look at its inbox now."""
        if nudge := self._host.nudges.get(id):
            nudge()

    async def sweep(self, budget: Budget | None = None, *, late: float = 0) -> int:
        """Wake, or ring, whatever is due, and say how many that was. Call it every minute.

        Args:
            budget: The time that the platform allows. By default it is 50 s.
            late: Leave alone what has been due for fewer seconds than this.

        Raises:
            StoreError: The store cannot say what is due.
        """
        await self.deploy()
        await self.question_other_build()
        return await self._sweeper.sweep(budget or self.budget(_SWEEP_SECONDS), late)

    async def question_other_build(self) -> None:
        """See that a build which has come and gone does not stay the recorded one.

        `sweep` calls it. Where nothing sweeps, call it every minute.
        """
        try:
            await self._deployer.question_other_build()
        except OtherOwner:
            self._deployed = None  # The app has been moved, so from now on each wake is refused.
            raise

    async def reclaim(
        self, is_dead: Callable[[str], bool], ids: Iterable[str] | None = None
    ) -> None:
        """End the leases of holders that are known to be dead, so that nobody waits them out.

        Args:
            is_dead: Takes a holder's name.
            ids: The runs to look at. By default they are all that may be leased.
        """
        if ids is None:
            ids = await possibly_leased(self._table, self.app.name, self._host.lease)
        for id in ids:
            await retry_on_conflict(self._end_dead_lease, id, is_dead)

    async def forget_ended_runs(self) -> None:
        """Free the parked runs that have ended elsewhere. A long-lived process calls it often.

        Raises:
            StoreError: The store failed.
        """
        await self._host.cache.drop_ended(self._table)

    def stop(self, grace: Duration) -> None:
        """Start no more steps. Each wake releases its run when its steps end, or after `grace`."""
        self._host.stop_by = later(self._table.now(), to_seconds(grace))
        for nudge in self._host.nudges.values():
            nudge()

    async def close(self) -> None:
        """Forget the parked runs, and leave the lifespan. The store and the timer stay open."""
        self._host.cache.clear()
        if self._owns_lifespan:
            await self.lifespan.leave()
        await self.control.directory.close()

    async def _wake_if_due(self, ring: Ring, budget: Budget | None) -> None:
        now, record = await self.read_ahead.load(ring.id)
        if record is None or record.app != self.app.name or record.due_at is None:
            return
        if not formats.is_readable(record):
            raise formats.unreadable(record)
        if record.kind == "run" and not self.lifespan.is_ready and not is_canary(record):
            await self.lifespan.enter()
            self._awake[ring.id] = True  # That took time, so the record is loaded again.
            return
        await self._handlers[record.kind](WakeRequest(record, now, ring.generation, budget))

    async def _wake_run(self, request: WakeRequest) -> None:
        if is_canary(request.record):
            await self._canaries.wake_canary(request)
        elif await is_late_child(self._table, request.record):
            with contextlib.suppress(RunNotFound):
                await self.control.delete(request.record.id, force=True)
        else:
            await Wake(self._host, request).run()

    @functools.cached_property
    def _canaries(self) -> "Canaries":
        from torpor.engine.canary import Canaries

        return Canaries(self._host, self._timer, self.lifespan)

    async def _wake_limit(self, request: WakeRequest) -> None:
        await self._host.limits.wake(request.record, request.loaded_at, request.generation)

    async def _collect_orphans(self, request: WakeRequest) -> None:
        from torpor.control.blobs import collect_orphans

        if request.lateness >= 0:
            await collect_orphans(self._table, request.record)

    async def _delete_when_due(self, request: WakeRequest) -> None:
        if request.lateness >= 0:
            await self._table.delete(request.record)

    def _leave_for_newer_release(self, id: str, error: NewerFormat) -> None:
        """The record stays due, so an instance that can read it will find it."""
        if not self._has_met_newer_format:
            self._has_met_newer_format = True
            log.warning("%s Others like it are left too.", error, extra={"run_id": id})

    async def _end_dead_lease(self, id: str, is_dead: Callable[[str], bool]) -> None:
        record = await self._table.load(id)
        if record is None or record.kind != "run" or record.app != self.app.name:
            return
        if not formats.is_readable(record):
            return
        state = StoredRun.of(record).state
        if state.holder is not None and state.holder != self._host.holder and is_dead(state.holder):
            await self._table.commit(record, Commit(state._replace(lease=0), self._table.now()))


def _uses_opentelemetry() -> bool:
    """Whether the program has imported its SDK. If not, Torpor imports nothing for it."""
    return "opentelemetry.sdk.trace" in sys.modules or "opentelemetry.sdk.metrics" in sys.modules
