"""`function_app`: three Azure functions over one engine.

    torpor_wake     a queue trigger, for rings
    torpor_sweep    a timer trigger, each minute
    torpor_api      an HTTP trigger, for the API

All are `async`, so they share the event loop of Azure's Python worker.
"""

import asyncio
import contextlib
import json
import os
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any

import azure.functions as func

from torpor.engine import Budget, Observer
from torpor.model import plugins
from torpor.model.errors import StoreError
from torpor.model.times import Clock
from torpor.workflow.app import App
from torpor_azure.account import Account
from torpor_azure.location import AZURITE, Location
from torpor_azure.settings import read_location, read_timeout
from torpor_azure.store import TableStore
from torpor_azure.timer import QueueTimer
from torpor_http.function import Engines, Function, Wiring
from torpor_http.triggers import OnEvent, check_app_and_hook, own_ring

if TYPE_CHECKING:
    import httpx

SWEEP_EVERY = 60
_LONGEST_REQUEST = 230
"""Azure's load balancer waits this many seconds for a reply, whatever the function's timeout."""


def function_app(
    app: App, *, on_event: OnEvent | None = None, observers: Sequence[Observer] = ()
) -> "Functions":
    """The `azure.functions.FunctionApp` to deploy. Add functions of your own to it, if you like.

    Its settings are `TORPOR_STORE` and, to let callers use the API, `TORPOR_TOKEN`.

    Args:
        app: The app to serve.
        on_event: `async def on_event(event, client)`. It gets what your own triggers pass to
            `hand_over`, and any message on Torpor's queue that is not a ring.
        observers: Told of what runs do.

    Raises:
        TypeError: `app` is not an `App`, or `on_event` is not such a function.
        StoreError: The host's `functionTimeout` cannot be read.
    """
    check_app_and_hook("function_app", app, on_event)
    queue = Location(AZURITE).queue
    # An error here would show only as an app with no functions. Each invocation raises it instead.
    with contextlib.suppress(StoreError):
        queue = read_location().queue
    return Functions(app, _connect, queue, read_timeout(), on_event, observers=observers)


async def _connect() -> Wiring:
    account = Account(read_location())
    store = TableStore(account)
    plugins.remember_url(store, str(account.location))
    return Wiring(store, QueueTimer(account))


class Functions(func.FunctionApp):
    """What `function_app` gives. `options` are the engine's."""

    def __init__(
        self,
        app: App,
        connect: Callable[[], Awaitable[Wiring]],
        queue: str,
        timeout: float | None,
        on_event: OnEvent | None = None,
        clock: Clock = time.time,
        **options: Any,
    ) -> None:
        super().__init__()  # A route of the user's own keeps Azure's default, and needs a key.
        self._timeout = timeout
        self._clock = clock
        self._engines = Engines(app, connect, clock=clock, **options)
        self._function = Function(self._engines, on_event)
        self._api: httpx.ASGITransport | None = None

        async def torpor_wake(message: func.QueueMessage) -> None:
            await self._wake(message)

        async def torpor_sweep(timer: func.TimerRequest) -> None:
            await self._sweep()

        async def torpor_api(request: func.HttpRequest) -> func.HttpResponse:
            return await self._serve(request)

        self.queue_trigger("message", queue, "AzureWebJobsStorage")(torpor_wake)
        self.timer_trigger("timer", "0 * * * * *", use_monitor=False)(torpor_sweep)
        # The API asks for its own token, and a promise can be settled with nothing but its id.
        self.route("{*path}", "request", auth_level=func.AuthLevel.ANONYMOUS)(torpor_api)

    async def hand_over(self, event: Any) -> Any:
        """For a trigger of your own: call `on_event` with the event and a client.

        Returns:
            What `on_event` returns.

        Raises:
            BadInput: There is no `on_event`.
        """
        return await self._function.event(event)

    async def close(self) -> None:
        """Leave the app's lifespan, and forget the parked runs."""
        await self._engines.close()

    def _budget(self) -> Budget | None:
        return None if self._timeout is None else Budget(self._clock(), self._timeout)

    async def _wake(self, message: func.QueueMessage) -> None:
        """After five errors, Azure moves the message to the poison queue. No other waits for it."""
        budget = self._budget()
        try:
            ring = own_ring(json.loads(message.get_body()))
        except (ValueError, RecursionError):
            ring = None
        if ring is None:
            await self._function.event(message, f"a queue message ({message.id})")
        else:
            await self._function.wake(ring, budget)

    async def _sweep(self) -> None:
        """Azure skips this trigger while it is running. So during a long step, it sweeps again."""
        budget = self._budget()
        sweeps: list[asyncio.Task[int]] = []
        while not sweeps or not all(sweep.done() for sweep in sweeps):
            sweeps.append(asyncio.create_task(self._function.sweep(budget)))
            await asyncio.wait(sweeps, timeout=SWEEP_EVERY)
        await asyncio.gather(*sweeps)

    async def _serve(self, request: func.HttpRequest) -> func.HttpResponse:
        # A wake does not pay for the web stack.
        import httpx

        from torpor_http.api import function_api
        from torpor_http.auth import bearer

        if self._api is None:
            limit = min(self._timeout or _LONGEST_REQUEST, _LONGEST_REQUEST)
            admits = bearer(os.environ.get("TORPOR_TOKEN"))
            api = function_api(self._function, [admits], lambda _: Budget(self._clock(), limit))
            # Azure's own AsgiMiddleware decodes a path as Latin-1, which would garble an id.
            self._api = httpx.ASGITransport(api)
        headers = httpx.Headers(dict(request.headers), encoding="utf-8")
        body = httpx.ByteStream(request.get_body())
        sent = httpx.Request(request.method, request.url, headers=headers, stream=body)
        reply = await self._api.handle_async_request(sent)
        return func.HttpResponse(
            await reply.aread(), status_code=reply.status_code, headers=reply.headers
        )
