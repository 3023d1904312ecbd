"""The one ASGI app that every platform serves: routing, credentials, and errors as problems.

`function_api` puts a `Function` behind it. A request is authenticated before its body is read.
Nothing on this path needs a thread or a socket, so it also runs under Pyodide.
"""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from torpor.control.control import Control
from torpor.engine import Budget
from torpor.model.backend import Backend
from torpor.model.timer import Ring
from torpor_http import read_only, wire
from torpor_http.auth import Authenticator, bearer
from torpor_http.bodies import BodyMemory, when_large
from torpor_http.exchange import Exchange, Operation, Platform, Refusal, problem, unauthorized
from torpor_http.function import Function
from torpor_http.models import Woken
from torpor_http.operations import OPERATIONS

log = logging.getLogger("torpor.http")

PUBLIC = "torpor.public"
"""A key of the scope: true where the route asks for no credentials."""
TRUSTED = "torpor.trusted"
"""A key of the scope: true once the caller's credentials have been accepted."""

_TOKEN = "the function's TORPOR_TOKEN"
_TRUSTED_BODIES = 32 * 1024 * 1024
_PUBLIC_BODIES = 16 * 1024 * 1024
"""Those who hold only a promise's id have memory of their own, so that they cannot take it all."""


def function_api(
    function: Function,
    authenticators: Sequence[Authenticator],
    budget: Callable[[Scope], Budget | None],
    keep_alive: Callable[[asyncio.Task[bool]], object] | None = None,
    *,
    streams_replies: bool = False,
    read_token: Callable[[Scope], str | None] = read_only.token_from_environment,
) -> ASGIApp:
    """The API of a deployed function.

    Args:
        function: What does the work.
        authenticators: A caller needs a yes from one of them.
        budget: Gives the time that a request has, or None if there is no limit.
        keep_alive: For a platform that lets work go on after a reply. With it, `/wake` replies at
            once, and this is handed the task that does the wake.
        streams_replies: Whether the platform sends a reply as it is made, for as long as it takes.
        read_token: Gives the token of those who may only look, if there is one.
    """
    background: set[asyncio.Task[bool]] = set()

    async def backend(scope: Scope) -> Backend:
        return await function.backend(deploy=not scope[PUBLIC])

    async def wake(ring: Ring, scope: Scope) -> Woken:
        allowed = budget(scope)
        identity = await function.deploy([ring.id])
        if keep_alive is None:
            await function.wake(ring, allowed)
        else:
            task = asyncio.create_task(function.try_wake(ring, allowed))
            background.add(task)
            task.add_done_callback(background.discard)
            keep_alive(task)
        return Woken(app=identity.app, store=identity.store)

    async def sweep(scope: Scope) -> int:
        return await function.sweep(budget(scope))

    return build_api(
        backend=backend,
        wake=wake,
        sweep=sweep,
        authenticators=authenticators,
        budget=budget,
        streams_replies=streams_replies,
        read_token=read_token,
    )


def build_api(
    *,
    backend: Callable[[Scope], Awaitable[Backend]],
    wake: Callable[[Ring, Scope], Awaitable[Woken]],
    sweep: Callable[[Scope], Awaitable[int]],
    authenticators: Sequence[Authenticator],
    public_promises: bool = True,
    budget: Callable[[Scope], Budget | None] = lambda scope: None,
    streams_replies: bool = False,
    read_token: Callable[[Scope], str | None] = read_only.token_from_environment,
) -> ASGIApp:
    """The API over any backend. A caller needs a yes from one authenticator.

    `sweep` gives how many records were due. Without `public_promises`, settling a promise needs
    credentials as well as its id. The last three are as for `function_api`.
    """
    platform = Platform(
        backend, wake, sweep, tuple(authenticators), budget, streams_replies, read_token
    )
    memory = _Memory(BodyMemory(_TRUSTED_BODIES), BodyMemory(_PUBLIC_BODIES))
    paths: dict[str, dict[str, Operation]] = {}
    for operation in OPERATIONS:
        if operation.path.startswith("/promises/") and not public_promises:
            operation = operation._replace(public=False)
        paths.setdefault(operation.path, {})[operation.method] = operation
    routes = [Route(path, _Endpoint(platform, memory, methods)) for path, methods in paths.items()]
    return Router(routes, redirect_slashes=False, default=_Endpoint(platform, memory, {}))


class _Memory(NamedTuple):
    trusted: BodyMemory
    public: BodyMemory


class _Endpoint:
    """The operations on one path, by method. With none, it stands for every unknown path."""

    def __init__(self, platform: Platform, memory: _Memory, methods: dict[str, Operation]) -> None:
        self._platform = platform
        self._memory = memory
        self._methods = methods
        self._public = any(operation.public for operation in methods.values())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await send({"type": "websocket.close"})
            return
        scope[PUBLIC] = self._public

        async def admit(size: int) -> None:
            await reserved.enter_async_context(await self._room_for(exchange, size))

        # It is asked first, so a read-only token that is also the full one gives no control.
        is_reader = await bearer(self._platform.read_token(scope))(scope)
        platform = read_only.platform_for_reader(self._platform) if is_reader else self._platform
        exchange = Exchange(Request(scope, when_large(scope, receive, admit)), platform)
        try:
            async with contextlib.AsyncExitStack() as reserved:
                response = await self._answer(exchange, is_reader)
        except Refusal as refusal:
            # By this name, Torpor's client knows to send the request again.
            name = "StoreUnavailable" if refusal.status in (408, 503) else None
            response = problem(refusal.status, refusal.detail, name, refusal.headers)
        except ClientDisconnect:
            response = problem(400, "The body was cut short.")
        except Exception as error:
            response = self._explain(error)
        await response(scope, receive, read_only.for_reader(send) if is_reader else send)

    async def _answer(self, exchange: Exchange, is_reader: bool) -> Response:
        if not (self._public or is_reader or await exchange.is_trusted()):
            raise unauthorized(_TOKEN)
        exchange.request.scope[TRUSTED] = not self._public
        if not self._methods:
            raise Refusal(404, "There is no such route. GET /openapi.json lists them.")
        method = exchange.request.method
        operation = self._methods.get("GET" if method == "HEAD" else method)
        if operation is None:
            allowed = ", ".join(self._methods)
            raise Refusal(405, f"This route takes {allowed}.", {"allow": allowed})
        if is_reader:
            read_only.check_allowed(operation)
        exchange.check_declared_length()
        return await operation.handler(exchange)

    async def _room_for(
        self, exchange: Exchange, size: int
    ) -> contextlib.AbstractAsyncContextManager[None]:
        """Memory for a large body. On a public route, the promise's id is the credential."""
        if not self._public or await exchange.is_trusted():
            exchange.request.scope[TRUSTED] = True
            return self._memory.trusted.reserve(size, wait=True)
        backend = await exchange.backend()
        if not isinstance(backend, Control):
            raise unauthorized(_TOKEN)
        await backend.messaging.run_of_promise(exchange.path["id"])
        return self._memory.public.reserve(size, wait=False)

    def _explain(self, error: Exception) -> Response:
        known = next((cls for cls in wire.STATUSES if isinstance(error, cls)), None)
        status = wire.STATUSES[known] if known else 500
        detail = str(error)
        if status >= 500:
            # The route's pattern is logged, since the path itself may hold a promise's id.
            route = next((operation.path for operation in self._methods.values()), "A request")
            log.error("%s failed: %s", route, error, exc_info=None if known else error)
            if known is None or self._public:
                detail = "The request failed inside the function. Its log has the cause."
        return problem(status, detail, known.__name__ if known else None)
