"""`asgi_app`: the HTTP API as an ASGI app, and the subscriber that takes the queue's messages.

An instance opens its store at the first use, and keeps it open. Vercel's cron is too rare for the
sweep, so sweeps.py queues that as a message too.
"""

import contextlib
import os
import re
import time
from collections.abc import AsyncIterator, Sequence
from typing import Any

from starlette.routing import Router
from starlette.types import Receive, Scope, Send
from vercel import queue

from torpor.client.client import Client
from torpor.engine import Budget, Engine, Observer
from torpor.model.duration import Duration, to_seconds
from torpor.model.errors import BadInput
from torpor.model.logs import log
from torpor.model.timer import Ring
from torpor.model.times import Clock
from torpor.workflow.app import App
from torpor_http.api import function_api
from torpor_http.auth import bearer
from torpor_http.bodies import paced
from torpor_http.dashboard import with_dashboard
from torpor_http.function import read_time_limit
from torpor_http.kept_open import KeptOpen, open_engine
from torpor_http.triggers import OnEvent, check_app_and_hook
from torpor_vercel.sweeps import SelfSweepingFunction
from torpor_vercel.timer import QueueTimer

_SHORTEST_IDLE = 60
_LONGEST_IDLE = 7 * 86_400

_by_topic: dict[str, "VercelApp"] = {}
"""Vercel's subscribers are global. Each app's own topic also names its consumer group."""


def asgi_app(
    app: App,
    *,
    on_event: OnEvent | None = None,
    topics: Sequence[str] = (),
    dashboard: bool = False,
    time_limit: Duration = 300,
    idle: Duration = "1h",
    lease: Duration = 30,
    observers: Sequence[Observer] = (),
) -> "VercelApp":
    """The app to deploy or to mount. Making it also subscribes to the app's queue.

    Args:
        app: The app to serve.
        on_event: Gets each `vercel.queue.Message` of `topics`, and a client.
        topics: Topics of your own.
        dashboard: Whether to serve the dashboard at the root.
        time_limit: The functions' maximum duration, as the project has it.
        idle: How long the database is left alone when nothing is due, from 1 min to 7 days.
        lease: How long a run stays with an instance that has gone silent.
        observers: Told of what runs do.

    Raises:
        TypeError: `app` is not an `App`, or only one of `on_event` and `topics` is given.
        ValueError: `time_limit` or `idle` is out of range.
    """
    if isinstance(topics, str) or bool(topics) != (on_event is not None):
        raise TypeError('Give on_event together with a list of its topics: topics=["orders"].')
    options = {"lease": lease, "observers": observers}
    served = VercelApp(app, on_event, dashboard, time_limit, idle, time.time, **options)
    _by_topic[served.topic] = served
    group = queue.SanitizedName(served.topic)
    for topic, take in [(served.topic, _take_ring), *((topic, _take_event) for topic in topics)]:
        with contextlib.suppress(queue.DuplicateSubscriptionError):
            queue.subscribe(topic=topic, consumer_group=group, retry_after=30)(take)
    return served


async def _take_ring(message: queue.Message[bytes]) -> None:
    await _by_topic[str(message.metadata.consumer_group)].receive(message)


async def _take_event(message: queue.Message[Any]) -> None:
    await _by_topic[str(message.metadata.consumer_group)].event(message)


class VercelApp:
    """What `asgi_app` gives. In a route of your own, `await its.client()` gives a `Client`.

    The arguments are those of `asgi_app`, a clock, and the `Engine`'s options.
    """

    def __init__(
        self,
        app: App,
        on_event: OnEvent | None,
        dashboard: bool,
        time_limit: Duration,
        idle: Duration,
        clock: Clock,
        **options: Any,
    ) -> None:
        check_app_and_hook("asgi_app", app, on_event)
        self._time_limit = read_time_limit(time_limit)
        if not _SHORTEST_IDLE <= to_seconds(idle) <= _LONGEST_IDLE:
            raise ValueError(f"idle={idle!r}: it must be from 1 minute to 7 days.")
        self.app = app
        self._clock = clock
        self._options = options | {"clock": clock}
        self._engine = KeptOpen(self._open_engine)
        gap = to_seconds(idle) if self._sweeps_when_idle() else None
        self._function = SelfSweepingFunction(self._engines, self._ring_once, gap, clock, on_event)
        admits = [bearer(os.environ.get("TORPOR_TOKEN"))]
        api = paced(function_api(self._function, admits, lambda _: self._budget()))
        self._routes = with_dashboard(api) if dashboard else api

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await Router(lifespan=self.lifespan)(scope, receive, send)
            return
        # So a daily cron on /healthz, which needs no secret, restarts sweeps that have stopped.
        await self._function.keep_sweeping()
        await self._routes(scope, receive, send)

    @contextlib.asynccontextmanager
    async def lifespan(self, _app: object = None) -> AsyncIterator[None]:
        """For the app that mounts this one: `FastAPI(lifespan=api.lifespan)`."""
        try:
            yield
        finally:
            await self.close()

    async def close(self) -> None:
        """Leave the app's own lifespan, and close the store. A later use opens it again."""
        await self._engine.close()

    async def client(self) -> Client:
        """A client for this environment's runs. Ask for one in each request: it is cheap.

        Raises:
            BadInput: A setting is missing or wrong.
            StoreError: The store cannot be opened, or belongs to another function.
        """
        return Client(await self._function.backend(), self.app.name)

    @property
    def topic(self) -> str:
        """The topic of the app's rings."""
        return f"torpor-{queue.sanitize_name(self.app.name)}"

    async def receive(self, message: queue.Message[bytes]) -> None:
        """Take a message of the app's topic. If this raises, Vercel delivers it again."""
        timer = self._open_timer()
        try:
            ring = await timer.receive(message.payload)
        except BadInput as error:
            aside = f"{self.topic}-set-aside"
            await timer.send(aside, message.payload)
            log.error("%s It was moved to the topic %s.", error, aside)
            return
        if ring is not None:
            await self._function.wake(ring, self._budget())

    async def event(self, message: queue.Message[Any]) -> None:
        """Hand a message of the user's own topics to the hook. Raises what that raises."""
        await self._function.event(message, "a message")

    def _budget(self) -> Budget:
        return Budget(self._clock(), self._time_limit)

    async def _engines(self) -> list[Engine]:
        return [await self._engine.get()]

    async def _ring_once(self, ring: Ring, at: float) -> None:
        await self._open_timer().ring(ring, at, key=f"{ring.id}{at}")

    @contextlib.asynccontextmanager
    async def _open_engine(self) -> AsyncIterator[Engine]:
        url = self._store_url()
        async with open_engine(self.app, url, self._open_timer(), **self._options) as engine:
            yield engine

    def _open_timer(self) -> QueueTimer:
        return QueueTimer(self.topic)

    def _sweeps_when_idle(self) -> bool:
        """A preview goes quiet for good once nothing is due."""
        return os.environ.get("VERCEL_ENV") == "production"

    def _store_url(self) -> str:
        environment = os.environ.get("VERCEL_ENV")
        if environment is None and os.environ.get("VERCEL_REGION") != "dev1":
            raise BadInput(
                "VERCEL_ENV is not set, so this may be a preview. Turn on the system environment "
                "variables in the project's settings. On your own machine, use `vercel dev`."
            )
        # Previews often inherit production's settings, or a branch that has copies of its runs.
        name = "TORPOR_PREVIEW_STORE" if environment == "preview" else "TORPOR_STORE"
        url = os.environ.get(name, "").strip()
        if not re.match(r"(?i)postgres", url):
            raise BadInput(
                f"{name} must be the postgresql:// URL of a database for this environment alone:\n"
                f"    vercel env add {name} {environment or 'development'}"
            )
        return url
