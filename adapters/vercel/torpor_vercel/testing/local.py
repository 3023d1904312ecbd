"""`LocalVercel` for tests, and `emulate` for `torpor run --on vercel`."""

import asyncio
import contextlib
import math
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any, TypeVar

from vercel import queue
from vercel.queue.embedded import create_embedded_queue_app

from torpor.client.blocking import Portal
from torpor.client.run import Run
from torpor.engine import Observer
from torpor.model.backend import Backend
from torpor.model.duration import Duration
from torpor.model.logs import log
from torpor.model.times import Clock, to_datetime
from torpor.testing.local_platform import LocalPlatform, VirtualClock
from torpor.workflow.app import App
from torpor_http.triggers import OnEvent
from torpor_vercel.function import VercelApp
from torpor_vercel.timer import QueueTimer

T = TypeVar("T")

_GROUP = "torpor"
_RETRY_AFTER = 30
_TICK = 0.02


class _Project:
    """A queue and a store, and the app that is deployed on them. Each invocation starts cold."""

    def __init__(self, app: App, store: str | None, clock: Clock, **options: Any) -> None:
        self.app = app
        self.clock = clock
        self.server = create_embedded_queue_app(manual_clock=True)
        self.server.state.now = to_datetime(clock())
        self.client = self.server.get_async_client()
        self._folder = tempfile.TemporaryDirectory(prefix="torpor-vercel-")
        self.store = store or f"sqlite:///{self._folder.name}/runs.db"
        self.options = options
        self.web = _Instance(self)
        """The instance that serves the client."""
        self.copies = 1
        self.invocations = 0

    def next_time(self) -> float:
        """When the next message can be delivered."""
        times = [
            message.lease_deadline_by_consumer.get(_GROUP, message.available_at).timestamp()
            for message in self.server.state.by_topic.get(self.web.topic, [])
            if not message.acknowledged and message.duplicate_of is None
        ]
        return min(times, default=math.inf)

    async def take_due(self) -> list[queue.Message[bytes]]:
        """Lease the messages that are due."""
        self.server.state.now = to_datetime(self.clock())
        due = self.client.poll(queue.Topic[bytes](self.web.topic), _GROUP, limit=10)
        return [delivery.accept() async for delivery in due]

    async def deliver(self, message: queue.Message[bytes]) -> None:
        """As Vercel does: acknowledge it, or after an error have it come again."""
        is_sweep = b'"sweep/"' in message.payload
        try:
            for _ in range(1 if is_sweep else self.copies):
                self.invocations += 1
                instance = _Instance(self)
                async with instance.lifespan():
                    await instance.receive(message)
        except Exception:
            log.exception("The function failed, and its message will come again.")
            await self.client.extend_lease(message, _RETRY_AFTER)
        else:
            await self.client.acknowledge(message)

    async def close(self) -> None:
        await self.web.close()
        self.server.state.close()
        self._folder.cleanup()


class _Instance(VercelApp):
    def __init__(self, project: _Project) -> None:
        self._project = project
        super().__init__(project.app, dashboard=False, clock=project.clock, **project.options)

    async def backend(self) -> Backend:
        return await self._function.backend()

    async def host(self, app: App) -> None:
        (await self._engine.get()).control.host(app, self._open_timer())

    def _store_url(self) -> str:
        return self._project.store

    def _open_timer(self) -> QueueTimer:
        project = self._project
        project.server.state.now = to_datetime(project.clock())
        return QueueTimer(self.topic, project.clock, project.client)

    def _sweeps_when_idle(self) -> bool:
        return True


class LocalVercel(LocalPlatform):
    """A blocking client on a virtual clock, with the real handler and Vercel's embedded queue.

    Args:
        app: The app to deploy.
        store: A Postgres URL. By default a temporary SQLite file stands in.
        on_event: As for `asgi_app`. `send` calls it.
        time_limit: As for `asgi_app`.
        idle: As for `asgi_app`. It is long here, so that a year passes in few sweeps.
    """

    def __init__(
        self,
        app: App,
        *,
        store: str | None = None,
        on_event: OnEvent | None = None,
        time_limit: Duration = 300,
        idle: Duration = "7d",
    ) -> None:
        clock = VirtualClock()
        self._project = _Project(
            app, store, clock, on_event=on_event, time_limit=time_limit, idle=idle, linger=0
        )
        portal = Portal()
        try:
            backend = portal.wait(self._project.web.backend())
        except BaseException:
            portal.close(self._project.close)
            raise
        super().__init__(portal, backend, clock, self._project.close)

    @property
    def invocations(self) -> int:
        """How many messages the function has been given, with the hops and the sweeps."""
        return self._project.invocations

    def advance(self, duration: Duration) -> None:
        """Let time pass, and deliver all that falls due on the way."""
        self._portal.wait(self._project.web.backend())  # As each request does, queue a sweep.
        super().advance(duration)

    def deploy(self, app: App) -> None:
        """Put new code under the runs."""
        self._project.app = app
        self._portal.wait(self._project.web.host(app))

    def deliver_each_ring(self, times: int) -> None:
        """From now on: 0 drops every ring but the sweep's, 2 doubles it, and 1 is the rule."""
        self._project.copies = times

    def send(self, topic: str, payload: Any) -> None:
        """Send a message of your own to `on_event`, and raise what that raises."""
        project = self._project

        async def send() -> None:
            await project.client.send(topic, payload)
            async for delivery in project.client.poll(topic, _GROUP):
                message = delivery.accept()
                await project.client.acknowledge(message)
                await project.web.event(message)

        self._portal.wait(send())

    async def _result(self, run: Run[T], timeout: Duration | None) -> T:
        await self._project.web.backend()
        return await super()._result(run, timeout)

    async def _move(self, clock: VirtualClock, until: float) -> bool:
        at = max(self._project.next_time(), clock.now)
        if at > until or at == math.inf:
            return False
        clock.now = at
        for message in await self._project.take_due():
            await self._project.deliver(message)
        return True


@contextlib.asynccontextmanager
async def emulate(
    app: App,
    *,
    observers: Sequence[Observer] = (),
    on_invocation: Callable[[str], object] = lambda line: None,
) -> AsyncIterator[Backend]:
    """Work the app by the real clock, on SQLite, with a fresh engine for each invocation."""
    project = _Project(
        app, None, time.time, on_event=None, time_limit=300, idle="1h", observers=observers
    )
    invocations: set[asyncio.Task[None]] = set()

    async def invoke(message: queue.Message[bytes]) -> None:
        began = time.monotonic()
        await project.deliver(message)
        on_invocation(f"A Vercel invocation ended after {time.monotonic() - began:.2f} s")

    async def pump() -> None:
        while True:
            await asyncio.sleep(_TICK)
            if project.next_time() <= time.time():
                for message in await project.take_due():
                    task = asyncio.create_task(invoke(message))
                    invocations.add(task)
                    task.add_done_callback(invocations.discard)

    invocations.add(asyncio.create_task(pump()))
    try:
        yield await project.web.backend()
    finally:
        tasks = [*invocations]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await project.close()
