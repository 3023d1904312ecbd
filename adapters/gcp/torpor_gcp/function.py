"""`http_function`: the API, wakes, the sweep and events as one function for functions-framework."""

import asyncio
import atexit
import contextvars
import logging
import os
import threading
import time
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any
from urllib.parse import quote

import flask
import httpx
from starlette.requests import ClientDisconnect
from werkzeug.exceptions import HTTPException

from torpor.client.blocking import Portal
from torpor.engine import Budget, Observer
from torpor.model.duration import Duration
from torpor.model.errors import TorporError
from torpor.model.plugins import open_store
from torpor.model.store import Store
from torpor.model.times import Clock
from torpor.workflow.app import App
from torpor_gcp.logs import log_as_json
from torpor_gcp.settings import Settings, read_settings
from torpor_gcp.timer import CloudTasksTimer
from torpor_gcp.tokens import IdTokens
from torpor_http.api import function_api
from torpor_http.auth import Authenticator, bearer
from torpor_http.events import with_events
from torpor_http.exchange import problem
from torpor_http.function import Engines, Function, Wiring
from torpor_http.triggers import OnEvent, check_app_and_hook

log = logging.getLogger("torpor.gcp")

_NOT_WORTH_A_RETRY = (400, 413, 422, 500)
"""A wake that gets one of these would get it again. A passing fault is a 503."""
_MAX_EVENT = 16 * 1024 * 1024
"""A Pub/Sub message holds 10 MB, and is pushed in base64."""
_CHUNK = 64 * 1024
_budget = contextvars.ContextVar[Budget]("budget")


def http_function(
    app: App,
    *,
    on_event: OnEvent | None = None,
    lease: Duration = 30,
    observers: Sequence[Observer] = (),
) -> Callable[[flask.Request], flask.Response]:
    """The function to deploy. It takes its settings from the environment.

    Args:
        app: The app to serve.
        on_event: `async def on_event(event, client)` gets the JSON of each POST to `/`, such as
            a Pub/Sub message. If it raises, or there is none, the sender sees a failure.
        lease: How long a run stays with an instance that has gone silent.
        observers: Told of what runs do.

    Raises:
        TypeError: `app` is not an `App`, or `on_event` is not such a function.
        BadInput: On Google Cloud, a setting is missing or wrong.
    """
    check_app_and_hook("http_function", app, on_event)
    if revision := os.environ.get("K_REVISION"):
        log_as_json()
        # So every deploy retries stalled runs, even one that changed only a setting or a library.
        os.environ.setdefault("TORPOR_BUILD", revision)
        read_settings(os.environ)  # A revision that fails to start is given no traffic.
    instances: dict[int, Instance] = {}
    starting = threading.Lock()

    def handler(request: flask.Request) -> flask.Response:
        # gunicorn forks after the import, and neither threads nor gRPC channels survive a fork.
        pid = os.getpid()
        try:
            with starting:
                if pid not in instances:
                    settings = read_settings(os.environ)
                    instances[pid] = Instance(
                        app, settings, on_event=on_event, lease=lease, observers=observers
                    )
                    if app.lifespan is not None:
                        atexit.register(instances[pid].close)
        except TorporError as error:
            log.error("%s", error)
            refusal = problem(500, str(error))
            return _response(bytes(refusal.body), 500, refusal.headers.items())
        return instances[pid].serve(request)

    return handler


class Instance:
    """One engine on an event loop of its own. The requests of every thread are served there."""

    def __init__(
        self,
        app: App,
        settings: Settings,
        clock: Clock = time.time,
        *,
        on_event: OnEvent | None = None,
        **options: Any,
    ) -> None:
        """`options` are the engine's."""
        self._timer = CloudTasksTimer(
            settings.queue,
            settings.url,
            settings.caller,
            settings.timeout,
            settings.tasks_emulator,
            clock,
        )
        # Google's clock starts before the request gets here, and may include a cold start.
        self._limit = settings.timeout - min(settings.timeout / 10, 15)
        self._clock = clock
        self._portal = Portal()
        self._engines = Engines(app, self._connect, clock=clock, **options)
        try:
            self._store: Store = self._portal.wait(open_store(settings.store))
        except BaseException:
            self._portal.close()
            raise
        id_tokens = IdTokens(
            settings.url, settings.allowed, settings.certs_url, aliases=settings.aliases
        )
        callers: list[Authenticator] = [bearer(settings.token), id_tokens]
        function = Function(self._engines, on_event)
        api = function_api(function, callers, lambda _: _budget.get())
        api = with_events(api, function, callers, "a caller's ID token", _MAX_EVENT)
        self._api = httpx.ASGITransport(api)

    def serve(self, request: flask.Request) -> flask.Response:
        """All the work is done before this returns, as Google takes the CPU away after a reply."""
        _budget.set(Budget(self._clock(), self._limit))
        target = f"{quote(request.path)}?{quote(request.query_string, safe='%&=+')}"
        sent = httpx.Request(
            request.method,
            httpx.URL("http://function", raw_path=target.encode()),
            headers=httpx.Headers([*request.headers.items()], encoding="latin-1"),
            stream=_Body(request.stream),
        )
        reply = self._portal.wait(self._exchange(sent))
        status = reply.status_code
        is_task = request.path == "/wake" and "X-CloudTasks-TaskName" in request.headers
        if is_task and status in _NOT_WORTH_A_RETRY:
            # Cloud Tasks would retry it, and slow the whole queue down. The run is still due.
            log.error("A task was dropped, and its run is left to the sweep: %s", reply.text)
            status = 200
        return _response(reply.content, status, reply.headers.multi_items())

    def close(self) -> None:
        """Stop the requests that are being served, as Google does when it ends an instance."""

        async def close() -> None:
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)
            await self._engines.close()
            await self._store.close()
            await self._timer.close()

        self._portal.close(close)

    async def _exchange(self, request: httpx.Request) -> httpx.Response:
        reply = await self._api.handle_async_request(request)
        await reply.aread()
        return reply

    async def _connect(self) -> Wiring:
        return Wiring(self._store, self._timer)


class _Body(httpx.AsyncByteStream):
    """A request's body, read only as the API asks for it, which is after the credentials."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        loop = asyncio.get_running_loop()
        # A thread of its own, so that slow senders cannot take the threads that steps use.
        reader = ThreadPoolExecutor(1)
        try:
            while chunk := await loop.run_in_executor(reader, self._stream.read, _CHUNK):
                yield chunk
        except (OSError, HTTPException):
            raise ClientDisconnect from None
        finally:
            reader.shutdown(wait=False)


def _response(content: bytes, status: int, headers: list[tuple[str, str]]) -> flask.Response:
    # Unless a reply is streamed, functions-framework first reads all of the request into memory.
    return flask.Response(iter([content]), status, headers)
