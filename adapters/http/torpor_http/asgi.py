"""`asgi_app`: an app behind the HTTP API on any ASGI host, with or without a worker of its own."""

import contextlib
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence

from starlette.routing import Router
from starlette.types import ASGIApp, Receive, Scope, Send

from torpor.engine import Budget, Engine, Observer
from torpor.model.duration import Duration
from torpor.model.plugins import DEFAULT_STORE
from torpor.model.store import Store
from torpor.workflow.app import App
from torpor_http.api import function_api, log
from torpor_http.auth import bearer
from torpor_http.bodies import paced
from torpor_http.dashboard import with_dashboard
from torpor_http.function import Function, read_time_limit
from torpor_http.kept_open import KeptOpen, open_engine
from torpor_http.logs import hide_promise_ids
from torpor_http.read_only import token_from_environment
from torpor_http.triggers import check_app_and_hook

_Opener = Callable[[], contextlib.AbstractAsyncContextManager[Engine]]


def asgi_app(
    app: App,
    store: str | Store | None = None,
    *,
    worker: bool = True,
    token: str | None = None,
    read_token: str | None = None,
    dashboard: bool = False,
    time_limit: Duration | None = None,
    lease: Duration = 30,
    grace: Duration = 20,
    idle: Duration | None = None,
    observers: Sequence[Observer] = (),
) -> "Api":
    """The HTTP API for an app, as an ASGI app.

    Args:
        app: The app to serve.
        store: A store or its URL. The default is TORPOR_STORE, or else SQLite.
        worker: If False, runs are worked only inside the requests of `torpor scheduler`.
        token: What callers must send. The default is TORPOR_TOKEN.
        read_token: What those who may only look send. The default is TORPOR_READ_TOKEN.
        dashboard: Whether to serve the dashboard at the root.
        time_limit: How long the host lets a request last.
        lease: How long a run stays with a process that has gone silent.
        grace: How long a worker's steps get to finish at shutdown.
        idle: With nothing due, the worker asks the store nothing for this long.
        observers: Told of what runs do.

    Raises:
        TypeError: `app` is not an `App`.
        ValueError: `time_limit` is not more than zero, or there is no worker for `idle`.
    """
    check_app_and_hook("asgi_app", app)
    limit = None if time_limit is None else read_time_limit(time_limit)
    if idle is not None and not worker:
        raise ValueError(
            f"idle={idle!r} is for a worker. With worker=False, use torpor scheduler --idle."
        )
    target = store or os.environ.get("TORPOR_STORE") or DEFAULT_STORE

    @contextlib.asynccontextmanager
    async def with_worker() -> AsyncIterator[Engine]:
        from torpor.engine.worker import Worker

        working = Worker(app, target, lease=lease, grace=grace, idle=idle, observers=observers)
        async with working:
            yield working.engine

    def without_worker() -> contextlib.AbstractAsyncContextManager[Engine]:
        return open_engine(app, target, lease=lease, observers=observers)

    return Api(
        with_worker if worker else without_worker, worker, token, limit, dashboard, read_token
    )


def engine_api(
    engine: Callable[[], Awaitable[Engine]],
    token: str | None,
    time_limit: float | None = None,
    read_token: str | None = None,
) -> ASGIApp:
    """The API over one engine, for callers who have the token."""
    token = os.environ.get("TORPOR_TOKEN", "") if token is None else token
    admits = bearer(token)
    has_warned = False
    hide_promise_ids("uvicorn.access")

    async def authenticate(scope: Scope) -> bool:
        nonlocal has_warned
        if not token.strip() and not has_warned:
            has_warned = True
            log.error("No token is set, so the API refuses every caller. Set TORPOR_TOKEN.")
        return await admits(scope)

    async def engines() -> list[Engine]:
        return [await engine()]

    def budget(scope: Scope) -> Budget | None:
        return Budget(time.time(), time_limit) if time_limit else None

    def read_only_token(scope: Scope) -> str | None:
        return token_from_environment(scope) if read_token is None else read_token

    # A host that limits a request's time may also hold its reply back until it is whole.
    api = function_api(
        Function(engines),
        [authenticate],
        budget,
        streams_replies=not time_limit,
        read_token=read_only_token,
    )
    return paced(api)


class Api:
    """An ASGI app. It opens its store at the host's startup, or else at its first request."""

    def __init__(
        self,
        opener: _Opener,
        has_worker: bool,
        token: str | None,
        time_limit: float | None,
        dashboard: bool,
        read_token: str | None,
    ) -> None:
        self._engine = KeptOpen(opener)
        self._has_worker = has_worker
        self._is_in_lifespan = False
        routes = engine_api(self._engine.get, token, time_limit, read_token)
        self._routes = with_dashboard(routes) if dashboard else routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await Router(lifespan=self.lifespan)(scope, receive, send)
            return
        if self._has_worker and not self._is_in_lifespan:
            if not self._engine.is_started:
                log.warning(
                    "The worker is starting with this first request, so runs that fell due "
                    "before it have waited. To start it with your app: lifespan=api.lifespan"
                )
            self._engine.start()
        await self._routes(scope, receive, send)

    @contextlib.asynccontextmanager
    async def lifespan(self, _app: object = None) -> AsyncIterator[None]:
        """For the app that mounts this one: `FastAPI(lifespan=api.lifespan)`."""
        self._is_in_lifespan = True
        try:
            await (await self._engine.get()).deploy()
            yield
        finally:
            await self._engine.close()
            self._is_in_lifespan = False
