"""What a Simulator runs: an engine for each app, one store, and a clock that moves when told.

It wakes every record that is due, one at a time, until none is. Only then does it move the clock,
straight to the next due time. An engine that a crash point kills is replaced by a new one.
"""

import asyncio
import contextlib
import copy
import functools
import math
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from torpor.client.run import is_over
from torpor.control.events import StoredEvent
from torpor.control.limits.listing import is_at_rest
from torpor.control.reading import read_ledger
from torpor.control.table import StoredRun
from torpor.engine import Engine
from torpor.model.store import Due, Record, Store
from torpor.model.timer import Timer
from torpor.model.times import LATEST, later
from torpor.model.views import Answer, LimitInfo
from torpor.testing.clients import crashing_control
from torpor.testing.faults import Crash, CrashPoints, Process
from torpor.testing.mock_names import MockNames
from torpor.testing.mocks import Mocks
from torpor.testing.waiting import Condition, NeverEnds
from torpor.testing.workflow_mocks import Fake, WorkflowMocks, without_code
from torpor.workflow.app import App, Definition
from torpor.workflow.steps import running_step

P = ParamSpec("P")
T = TypeVar("T")

# A cold wake replays the whole journal, so the same wait would buy far fewer of them.
_MAX_MOVES = {False: 2_000, True: 100_000}
_MAX_WAKES_AT_ONCE = 100_000
_SWEEP_EVERY = 60


def _moves_the_clock(
    method: Callable[Concatenate["World", P], Awaitable[T]],
) -> Callable[Concatenate["World", P], Coroutine[Any, Any, T]]:
    """Let only one call move the clock at a time, since a test may serve requests together."""

    @functools.wraps(method)
    async def in_turn(world: "World", /, *args: P.args, **kwargs: P.kwargs) -> T:
        if world.clock_lock.locked() and running_step.get() is not None:
            raise RuntimeError("A step takes no virtual time, so it cannot wait for a run here.")
        async with world.clock_lock:
            return await method(world, *args, **kwargs)

    return in_turn


class World:
    """The engines, the store and the clock of one Simulator.

    Args:
        store: Shared by all the apps.
        now: When the clock begins.
        warm: Whether the engines keep parked runs in memory.
        fuse: Where a process dies.
    """

    def __init__(self, store: Store, now: float, warm: bool, fuse: CrashPoints) -> None:
        self.store = store
        self.now = now
        self._warm = warm
        self._fuse = fuse
        self.control = crashing_control(store, lambda: self.now, fuse)
        self.mocks = Mocks(MockNames(self.control.apps))
        self.workflow_mocks = WorkflowMocks(self.mocks)
        self.clock_lock = asyncio.Lock()
        self._engines: dict[str, Engine] = {}
        self._wakes = Counter[str]()
        self._places: list[LimitInfo] = []
        """Where the awaited run and its children last stood in the queues of limits."""
        self._left: dict[Due, float] = {}
        """Records that their wake left as they were, and when a sweep would find each again."""

    async def deploy(self, app: App) -> None:
        """Add an app, or replace the one of its name."""
        self.control.host(app, None)
        self._left.clear()
        for engine in self._engines.values():
            engine.control.host(app, cast(Timer, engine.store))
        while True:
            with contextlib.suppress(Crash):
                await (await self._boot(app)).deploy(force=True)
                return

    async def mock_workflow(self, definition: Definition, fake: Fake) -> None:
        """Replace a workflow. If its app is missing, deploy one with only the mocked workflows."""
        name = definition.name
        app = self.control.apps.get(definition.app.name) or without_code(definition.app)
        self.workflow_mocks.by_workflow[app.name, name] = fake
        if name not in app.workflows:
            app = copy.copy(app)
            app.workflows = {**app.workflows, name: definition.app.workflows[name]}
            await self.deploy(app)

    @_moves_the_clock
    async def advance(self, until: float) -> None:
        """Move the clock to `until`, and wake all that falls due on the way."""
        await self._settle()
        while (at := await self._next_time()) <= until:
            self.now = max(at, self.now)
            await self._settle()
        self.now = max(until, self.now)

    @_moves_the_clock
    async def finish(self, id: str, until: float, is_enough: Condition | None = None) -> None:
        """Move the clock until the run is over or `is_enough` says so, or else to `until`."""
        await self._settle()
        limit = _MAX_MOVES[self._warm]
        moves = 0
        self._wakes.clear()
        self._places = []
        while not is_over(await self.control.outcome(id)):
            if is_enough is not None and await is_enough():
                return
            at = await self._next_time()
            if at > until:
                self.now = max(until, self.now)
                return
            if at == math.inf or (until == math.inf and await self._is_only_tidying()):
                info = await self.control.info(id)
                waits = ", ".join(info.waiting_on) or "nothing"
                raise NeverEnds(
                    f'Run "{id}" can never end: it is {info.status}, with {waits} open, and '
                    "nothing is due at any time."
                )
            moves += 1
            if moves % limit == 0:
                await self._give_up_if_stuck(id, limit)
            self.now = max(at, self.now)
            await self._settle()

    @_moves_the_clock
    async def wait_for_answer(self, id: str, answer: Answer, until: float) -> Answer:
        """Move the clock until a pending answer has come, or to `until`."""
        while answer.status == "pending":
            await self._settle()
            answer = await self.control.answer(id, answer.question, wait=0)
            if answer.status == "pending":
                at = await self._next_time()
                self.now = max(min(at, until), self.now)
                if at > until:
                    break
        return answer

    async def _is_only_tidying(self) -> bool:
        """Whether all that is ever due is the upkeep of events, questions, blobs and limits."""
        limits = set()
        for app in self._engines:
            limit = 1
            while True:
                found = await self.store.due(app, LATEST, limit)
                for due in found:
                    if due.id.startswith("limit/"):
                        limits.add(due.id)  # They are read last, since there may be many.
                    elif not await self._is_tidying(due.id):
                        return False
                if len(found) < limit:
                    break
                limit *= 8
        return all([await is_at_rest(self.control.table, id) for id in limits])

    async def _is_tidying(self, id: str) -> bool:
        record = await self.control.table.load(id) if id.startswith("event/") else None
        if record is None:
            return id.startswith(("question/", "blobs/"))
        event = StoredEvent.of(record)
        return event.is_open or not event.queued

    async def _give_up_if_stuck(self, id: str, limit: int) -> None:
        """Raise `NeverEnds`, unless the run is getting nearer to its end.

        It is if its queue moves, or if it or a child sleeps while other records move the clock.
        """
        family = await self._family(id)
        if stalled := [run.state.error for run in family if run.record.status == "stalled"]:
            raise NeverEnds(f'Run "{id}" waits for a child. {stalled[0]}')
        before = [each.place for each in self._places]
        claiming = [run.record.id for run in family if run.state.claims]
        self._places = [each for id in claiming for each in await self.control.limits(run=id)]
        if self._places and [each.place for each in self._places] != before:
            return  # The queue moves.
        wakes = sum(self._wakes[run.record.id] for run in family)
        if wakes * 2 > limit or all(run.record.due_at is None for run in family):
            raise NeverEnds(
                f'Run "{id}" has not ended, though the clock has moved {limit:,} times or more. '
                "If it does end, use sim.advance(), or Simulator(app, warm=True)."
            )

    async def _family(self, id: str) -> list[StoredRun]:
        """The run, and all that it waits for through `ctx.call`."""
        table = self.control.table
        waiting = deque([id])
        family: dict[str, StoredRun] = {}
        while waiting:
            record = await table.load(waiting.popleft())
            if record is not None and record.id not in family:
                family[record.id] = StoredRun.of(record)
                ledger = await read_ledger(table, record)
                waiting += (call.target for call in ledger.open.values() if call.kind == "call")
        return [*family.values()]

    async def close(self) -> None:
        """Close the engines, but not the store."""
        for engine in self._engines.values():
            await engine.close()

    async def _boot(self, app: App) -> Engine:
        if old := self._engines.get(app.name):
            await old.close()
        self._engines[app.name] = self._new_engine(app, Process(self.store, self._fuse))
        return self._engines[app.name]

    async def _engine_for(self, app: str, id: str) -> Engine:
        """The app's own, or for a mocked run one that has the stand-in, in the same process."""
        engine = self._engines[app]
        record = await self.control.table.load(id) if self.workflow_mocks else None
        if record is None or record.kind != "run":
            return engine
        mocked = self.workflow_mocks.app_for(engine.app, StoredRun.of(record))
        if mocked is None:
            return engine
        return self._new_engine(mocked, cast(Process, engine.store), await engine.deploy())

    def _new_engine(self, app: App, process: Process, deployment: Record | None = None) -> Engine:
        engine = Engine(
            app,
            cast(Store, process),
            cast(Timer, process),
            linger=0,
            cache=1000 if self._warm and deployment is None else 0,
            deployment=deployment,
            middleware=[self.mocks],
            clock=lambda: self.now,
        )
        for other in self.control.apps.values():
            engine.control.host(other, cast(Timer, process))
        return engine

    async def _due(self, until: float, limit: int) -> list[tuple[Due, str]]:
        found = []
        for app in self._engines:
            for due in await self.store.due(app, until, limit + len(self._left)):
                at = self._left.get(due, due.at)
                if at <= until:
                    found.append((Due(due.id, at), app))
        return sorted(found, key=lambda item: item[0].at)

    async def _next_time(self) -> float:
        due = await self._due(LATEST, 1)
        return due[0][0].at if due else math.inf

    async def _settle(self) -> None:
        """Wake all that is due now, and all that becomes so."""
        wakes: dict[str, int] = {}
        while due := await self._due(self.now, 100):
            for (id, _), app in due:
                wakes[id] = wakes.get(id, 0) + 1
                if wakes[id] > _MAX_WAKES_AT_ONCE:
                    raise NeverEnds(f'"{id}" wakes again and again, and never lets time pass.')
                await self._wake(app, id)

    async def _wake(self, app: str, id: str) -> None:
        engine = self._engines[app]
        self._wakes[id] += 1
        # A run that is due is always worked. Other kinds of record may be left for another build.
        before = await self.store.load(id) if "/" in id else None
        try:
            await (await self._engine_for(app, id)).wake(id)
        except Crash:
            await self.mocks.threads.wait()
            await (await self._boot(engine.app)).reclaim(lambda holder: True, [id])
            return
        finally:
            self.mocks.raise_failed_check()
        # An earlier wake of the same batch may have put it off.
        if before is None or before.due_at is None or before.due_at > self.now:
            return
        if before == await self.store.load(id):
            self._left[Due(id, before.due_at)] = later(self.now, _SWEEP_EVERY)
