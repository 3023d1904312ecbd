"""The Lambda handler: one function for rings, the sweep, the HTTP API and the user's own triggers.

`Handler` tells Lambda's events apart by their shape. Whatever is not Torpor's goes to `on_event`.
"""

import asyncio
import atexit
import contextlib
import functools
import json
import logging
import os
import signal
import sys
import time
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torpor.engine import Budget, Observer
from torpor.model import plugins
from torpor.model.errors import BadInput, StoreError
from torpor.model.logs import log
from torpor.model.store import Query, Store
from torpor.model.times import Clock
from torpor.workflow.app import App
from torpor_aws.batches import Batch, is_batch
from torpor_aws.services import Services
from torpor_aws.store import DynamoStore, read_url
from torpor_aws.timer import Address, SqsTimer
from torpor_http.function import Engines, Function, Wiring
from torpor_http.triggers import OnEvent, check_app_and_hook, own_ring

if TYPE_CHECKING:
    from torpor_aws.web import Web


Opener = Callable[[], Awaitable[tuple[Store, SqsTimer | None]]]


def lambda_handler(
    app: App, *, on_event: OnEvent | None = None, observers: Sequence[Observer] = ()
) -> "Handler":
    """The function for Lambda to call. It reads its settings at its first invocation.

    They are `TORPOR_STORE`, `TORPOR_TIMER` and, to let callers in without IAM,
    `TORPOR_TOKEN_SECRET` or `TORPOR_TOKEN`.

    Args:
        app: The app to serve.
        on_event: `async def on_event(event, client)` gets each event that is not Torpor's own, and
            Lambda gets what it returns or raises. Without it, such an event is an error.
        observers: Told of what runs do.

    Raises:
        TypeError: `app` is not an `App`, or `on_event` is not such a function.
    """
    check_app_and_hook("lambda_handler", app, on_event)
    services_in = functools.cache(Services)  # One session parses botocore's data files once.
    if root := os.environ.get("LAMBDA_TASK_ROOT"):
        # Half of a cold start. Made now, it is a part of what provisioned concurrency prepares.
        for service in "dynamodb", "sqs":
            services_in(os.environ.get("AWS_REGION")).client(service)
        # infra/aws/pack.py leaves a digest of all that it packed, steps and libraries too.
        with contextlib.suppress(FileNotFoundError):
            os.environ.setdefault("TORPOR_BUILD", Path(root, "torpor-build").read_text())
        # Lambda's root logger would drop what `ctx.log.info` says.
        log.setLevel(log.level or logging.INFO)
    opener = functools.partial(_open_from_settings, services_in)
    handler = Handler(app, opener, on_event=on_event, observers=observers)
    if app.lifespan is not None:
        atexit.register(handler.forget)
        if root and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            # Lambda sends this before it ends an instance, if the function has an extension.
            signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    return handler


class Handler:
    """Translates Lambda's events. It keeps its event loop from one invocation to the next."""

    def __init__(
        self,
        app: App,
        open: Opener,
        clock: Clock = time.time,
        on_event: OnEvent | None = None,
        **engine_options: Any,
    ) -> None:
        self._open = open
        self._clock = clock
        self._engines = Engines(app, self._connect, clock=clock, **engine_options)
        self._function = Function(self._engines, on_event)
        self._has_hook = on_event is not None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._timer: SqsTimer | None = None
        self._web: Web | None = None

    def __call__(self, event: Any, context: Any) -> Any:
        self._loop = self._loop or asyncio.new_event_loop()
        if not _is_request(event):
            return self._loop.run_until_complete(self._handle(event, self._budget(context)))
        if self._web is None:
            from torpor_aws.web import Web  # A wake does not pay for the web stack.

            self._web = Web(self._loop, self._function, self._budget, self._clock)
        return self._web(event, context)

    def forget(self) -> None:
        """Leave the lifespan, and drop the parked runs. The store and the timer stay open."""
        if self._loop is not None:
            self._loop.run_until_complete(self._engines.close())
            self._loop.close()
        self._loop = None
        self._web = None

    async def _connect(self) -> Wiring:
        store, self._timer = await self._open()
        return Wiring(store, self._timer)

    def _budget(self, context: Any) -> Budget:
        return Budget(self._clock(), context.get_remaining_time_in_millis() / 1000)

    async def _handle(self, event: Any, budget: Budget) -> Any:
        if event == {"sweep": True}:
            await self._report_health()
            return {"swept": await self._function.sweep(budget)}
        if is_batch(event):
            await self._engines()  # Connecting tells which queue is Torpor's own.
            return await Batch(event, self._function, self._timer).deliver(budget, self._has_hook)
        if ring := own_ring(event):
            await self._function.wake(ring, budget)
            return {}
        return await self._function.event(event)

    async def _report_health(self) -> None:
        """Print the line from which the template's alarms learn of sweeps and of stalled runs.

        It comes before the sweep's work, which can last as long as a step does.
        """
        if not os.environ.get("AWS_LAMBDA_FUNCTION_NAME"):
            return
        identity = await self._function.deploy()
        store = (await self._engines())[0].store
        try:
            stalled = await store.count(Query("run", identity.app, "stalled"), None)
        except StoreError as error:
            log.error("Could not count the stalled runs: %s", error)
        else:
            print(json.dumps({"torpor_stalled_runs": stalled.number}), flush=True)


def _is_request(event: object) -> bool:
    """Others have a `requestContext` too, such as the record of a failed invocation."""
    context = event.get("requestContext") if isinstance(event, dict) else None
    return isinstance(context, dict) and not context.keys().isdisjoint(
        {"http", "httpMethod", "elb"}
    )


def _setting(name: str, how: str) -> str:
    if value := os.environ.get(name, "").strip():
        return value
    raise StoreError(
        f"The function's environment has no {name}. Set it to {how}. "
        "infra/aws/template.yaml shows how."
    )


async def _open_from_settings(
    services_in: Callable[[str | None], Services],
) -> tuple[Store, SqsTimer | None]:
    target = _setting("TORPOR_STORE", "dynamodb://TABLE")
    address = _setting(
        "TORPOR_TIMER",
        "sqs://REGION/ACCOUNT/QUEUE?group=SCHEDULE_GROUP&role=SCHEDULER_ROLE_ARN, "
        "or to none if `torpor scheduler` wakes it",
    )
    where = None if address.lower() == "none" else Address.read(address)
    home = where.region if where else os.environ.get("AWS_REGION")
    timer = where and SqsTimer(services_in(home), where)
    if target.lower().startswith("sqlite:"):
        raise BadInput("TORPOR_STORE cannot be SQLite: a function's disk vanishes with it.")
    if not target.lower().startswith("dynamodb:"):
        return await plugins.open_store(target), timer
    table, region = read_url(target)
    region = region or home
    store = DynamoStore(services_in(region), table)
    # The region is spelled out, as it may be the timer's and not the environment's.
    plugins.remember_url(store, f"dynamodb://{table}?region={region}" if region else target)
    return store, timer
