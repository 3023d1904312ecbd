"""`Worker`: a long-lived process that is its own timer.

It joins an `Engine`, which works runs, to a `Dispatcher`, which finds those that are due. Each
second it also looks for workers on this machine that have died, and ends their leases. And it
frees the parked runs that another process has ended.
"""

import asyncio
import contextlib
import os
from collections.abc import Sequence
from typing import Self

from torpor.engine.dispatcher import Dispatcher
from torpor.engine.engine import Engine
from torpor.engine.family import FamilyWatcher
from torpor.engine.forking import default_signals_in_children
from torpor.engine.observer import Observer
from torpor.engine.worker_lock import WorkerLock
from torpor.model.duration import Duration, to_seconds
from torpor.model.errors import TorporError
from torpor.model.logs import log
from torpor.model.names import deployment_id
from torpor.model.plugins import DEFAULT_STORE, open_store
from torpor.model.store import Store, StoreLost
from torpor.workflow.app import App

_RESCUE_EVERY = 1.0
_QUESTION_EVERY = 60


class Worker:
    """Works the app's runs in the background for as long as its `async with` lasts.

    Args:
        app: The code.
        store: A store or its URL. The default is TORPOR_STORE, or else sqlite:///.torpor/runs.db.
        concurrency: The most runs that are awake at once. The others wait, by priority.
        lease: How long after it dies a worker on another machine can take its runs.
        grace: On leaving, how long its steps get to finish.
        only: Work the run of this id and the runs that it starts, and no others.
        idle: With nothing due, ask the store nothing for this long, so that it can scale to zero.
            What another process writes after the store has closed its connections may wait as long.
        observers: They are told of wakes and commits.

    Raises:
        TypeError: `app` is not an `App`.
        ValueError: `concurrency` is less than 1, or `idle` less than a second.
        LifespanFailed: On entering, if the app's lifespan raises an exception.
    """

    engine: Engine

    def __init__(
        self,
        app: App,
        store: str | Store | None = None,
        *,
        concurrency: int = 256,
        lease: Duration = 30,
        grace: Duration = 20,
        only: str | None = None,
        idle: Duration | None = None,
        observers: Sequence[Observer] = (),
    ) -> None:
        if not isinstance(app, App):
            raise TypeError(f"Worker takes an App, and got {app!r}.")
        if concurrency < 1:
            raise ValueError(f"concurrency={concurrency!r}: it must be 1 or more.")
        self._idle = None if idle is None else to_seconds(idle)
        if self._idle is not None and self._idle < 1:
            raise ValueError(f"idle={idle!r}: it must be a second or more.")
        self._app = app
        self._only = only
        self._observers = observers
        self._store = store or os.environ.get("TORPOR_STORE") or DEFAULT_STORE
        self._concurrency = concurrency
        self._lease = lease
        self._grace = to_seconds(grace)
        self._clean = True
        self._lost: StoreLost | None = None

    async def __aenter__(self) -> Self:
        async with contextlib.AsyncExitStack() as stack:
            stack.enter_context(default_signals_in_children())
            store = self._store
            if isinstance(store, str):
                store = await open_store(store)
                stack.push_async_callback(store.close)
            holder = os.urandom(6).hex()
            engine = self.engine = Engine(
                self._app,
                store,
                lease=self._lease,
                linger=0,
                observers=self._observers,
                holder=holder,
            )
            stack.push_async_callback(engine.close)
            await engine.lifespan.enter()
            # Forced, since a fix for a stalled run may be in a file that the build does not cover.
            deployment = await engine.deploy(force=True, follow=self._only is None)
            lock = WorkerLock(deployment.origin, holder)
            stack.callback(lambda: lock.close(released=self._clean))
            await self._rescue(lock)
            table = engine.control.table
            family = None
            if self._only is not None:
                family = FamilyWatcher(table, self._app.name, self._only)
            self._dispatcher = Dispatcher(
                table,
                self._app.name,
                self._wake,
                concurrency=self._concurrency,
                nudge=engine.nudge,
                on_reserved=engine.read_ahead.keep,
                only=family,
                idle=self._idle,
            )
            if self._only is not None or self._idle is not None:
                engine.control.directory.on_ring = self._dispatcher.changed
            self._loops = [
                asyncio.create_task(self._dispatch()),
                asyncio.create_task(self._keep_rescuing(lock)),
            ]
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *exc: object) -> None:
        async with self._stack:
            self.engine.stop(0 if self._lost else self._grace)
            for task in self._loops:
                task.cancel()
            await self._dispatcher.drain(self._grace + 5)
            await asyncio.gather(*self._loops, return_exceptions=True)

    async def wait(self) -> None:
        """Wait for as long as the worker works. Call it inside the worker's `async with`.

        Raises:
            StoreError: The worker has stopped, since its SQLite file was deleted or replaced.
        """
        await asyncio.wait(self._loops)
        if self._lost is not None:
            raise self._lost

    async def _dispatch(self) -> None:
        try:
            await self._dispatcher.run()
        except StoreLost as error:
            log.error("The worker has stopped. %s", error)
            self._lost = error
            self.engine.stop(0)
            for task in self._loops:
                task.cancel()

    async def _wake(self, id: str) -> None:
        try:
            await self.engine.wake(id)
        except BaseException:
            self._clean = False
            raise

    async def _rescue(self, lock: WorkerLock) -> None:
        if dead := lock.dead():
            await self.engine.reclaim(dead.__contains__)
            for holder in dead:
                lock.forget(holder)

    async def _keep_rescuing(self, lock: WorkerLock) -> None:
        table = self.engine.control.table
        questioned_at = table.now()
        while True:
            await asyncio.sleep(_RESCUE_EVERY)
            try:
                await self._rescue(lock)
                if self._dispatcher.has_rested_for(2 * _RESCUE_EVERY):
                    continue
                if abs(table.now() - questioned_at) >= _QUESTION_EVERY:
                    questioned_at = table.now()
                    await self.engine.question_other_build()
                    if self._only is None:
                        # Another build's question must be answered, however long the backlog is.
                        await self.engine.wake(deployment_id(self._app.name))
                await self.engine.forget_ended_runs()
            except (TorporError, OSError) as error:
                log.warning("Could not check on the other workers and their runs: %s", error)
