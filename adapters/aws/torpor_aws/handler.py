"""The Lambda handler: one function for rings, the sweep and the HTTP API."""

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
from torpor.model.store import Store
from torpor.model.times import Clock
from torpor.workflow.app import App
from torpor_aws.services import Services
from torpor_aws.store import DynamoStore, read_url
from torpor_aws.timer import Address, SqsTimer, read_ring
from torpor_http.function import Engines, Function, Wiring

if TYPE_CHECKING:
    from torpor_aws.web import Web


Event = dict[str, Any]
Opener = Callable[[], Awaitable[tuple[Store, SqsTimer | None]]]


def lambda_handler(app: App, *, observers: Sequence[Observer] = ()) -> "Handler":
    """The function for Lambda to call. It reads its settings at its first invocation.

    They are `TORPOR_STORE`, `TORPOR_TIMER` and, to let callers in without IAM, `TORPOR_TOKEN`.

    Args:
        app: The app to serve.
        observers: Told of what runs do.

    Raises:
        TypeError: `app` is not an `App`.
    """
    if not isinstance(app, App):
        raise TypeError(
            f"lambda_handler() takes an App, and got {type(app).__name__}.\n"
            "    right: handler = torpor_aws.lambda_handler(app)"
        )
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
    handler = Handler(app, functools.partial(_open_from_settings, services_in), observers=observers)
    if app.lifespan is not None:
        atexit.register(handler.forget)
        if root and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            # Lambda sends this before it ends an instance, if the function has an extension.
            signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    return handler


class Handler:
    """Translates Lambda's events. It keeps its event loop from one invocation to the next."""

    def __init__(
        self, app: App, open: Opener, clock: Clock = time.time, **engine_options: Any
    ) -> None:
        self._open = open
        self._clock = clock
        self._engines = Engines(app, self._connect, clock=clock, **engine_options)
        self._function = Function(self._engines)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._timer: SqsTimer | None = None
        self._web: Web | None = None

    def __call__(self, event: Event, context: Any) -> Any:
        self._loop = self._loop or asyncio.new_event_loop()
        if not (isinstance(event, dict) and "requestContext" in event):
            return self._loop.run_until_complete(self._handle(event, self._budget(context)))
        if self._web is None:
            from torpor_aws.web import Web  # A wake does not pay for the web stack.

            self._web = Web(self._loop, self._function, self._budget)
        return self._web(event, context)

    def forget(self) -> None:
        """Leave the lifespan, and drop the parked runs. The store and the timer stay open."""
        if self._loop is not None:
            self._loop.run_until_complete(self._engines.close())
            self._loop.close()
        self._loop = self._web = None

    async def _connect(self) -> Wiring:
        store, self._timer = await self._open()
        return Wiring(store, self._timer)

    def _budget(self, context: Any) -> Budget:
        return Budget(self._clock(), context.get_remaining_time_in_millis() / 1000)

    async def _handle(self, event: Event, budget: Budget) -> Event:
        if event == {"sweep": True}:
            return {"swept": await self._function.sweep(budget)}
        if _is_sqs(event):
            await self._function.deploy()  # A fault here is the whole batch's.
            messages = event["Records"]
            done = await asyncio.gather(*(self._deliver(message, budget) for message in messages))
            failed = [message for message, ok in zip(messages, done, strict=True) if not ok]
            return {"batchItemFailures": [{"itemIdentifier": m["messageId"]} for m in failed]}
        try:
            ring = read_ring(event)
        except ValueError:
            raise BadInput(
                "This function takes a Function URL request, an SQS batch, a ring "
                '({"id": "..."}) or {"sweep": true}. The event is none of these.'
            ) from None
        await self._function.wake(ring, budget)
        return {}

    async def _deliver(self, message: Event, budget: Budget) -> bool:
        try:
            ring = read_ring(json.loads(message["body"]))
        except (ValueError, RecursionError) as error:
            log.error(
                "Message %s is bound for the dead-letter queue: %s", message["messageId"], error
            )
            if self._timer is not None:
                with contextlib.suppress(StoreError):  # It then gets there slowly.
                    await self._timer.redeliver(message["receiptHandle"])
            return False
        return await self._function.try_wake(ring, budget)


def _is_sqs(event: object) -> bool:
    records = event.get("Records") if isinstance(event, dict) else None
    return isinstance(records, list) and all(
        isinstance(record, dict) and record.get("eventSource") == "aws:sqs" for record in records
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
