"""What the Azure Functions host does: polling the queue, and invoking the functions.

Azurite's delays know only real time. So on a virtual clock a ring is sent with no delay, and the
host keeps it hidden until its time.
"""

import asyncio
import base64
import binascii
import contextlib
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import azure.functions as func
from azure.core.exceptions import ResourceExistsError
from azure.functions.timer import TimerRequest
from azure.storage.queue import QueueMessage

from torpor.engine import Observer
from torpor.model.logs import log
from torpor.model.times import Clock, to_datetime
from torpor.model.views import Event, RunInfo
from torpor.workflow.app import App
from torpor_azure.account import Account
from torpor_azure.functions import SWEEP_EVERY, Functions
from torpor_azure.store import TableStore
from torpor_azure.timer import MAX_DELAY, QueueTimer
from torpor_http.function import Wiring

MAX_DEQUEUE_COUNT = 5
RETRY_AFTER = 10
"""These two are as in infra/azure/host.json."""
_POLL = 0.1


@dataclass(frozen=True)
class Invocation:
    """One call of one function."""

    function: str
    at: datetime
    seconds: float
    """How long it took, in real time."""
    runs: list[RunInfo]
    """The runs that it moved on, as it left them."""


class _RecordedRuns(Observer):
    def __init__(self) -> None:
        self.runs: dict[str, RunInfo] = {}

    def recorded(self, run: RunInfo, events: list[Event]) -> None:
        self.runs[run.id] = run


class _VirtualTimer(QueueTimer):
    def __init__(self, account: Account, clock: Clock, visible_at: dict[str, float]) -> None:
        super().__init__(account, clock)
        self._visible_at = visible_at

    async def send(self, content: str, delay: int) -> str:
        id = await super().send(content, 0)
        self._visible_at[id] = self._clock() + delay
        return id


class Host:
    """Gives each invocation a new instance, which remembers nothing. Use it from one event loop.

    Args:
        account: From `Azurite.new_account`.
        app: The code.
        on_invocation: Told of each invocation when it has ended.
        clock: A virtual clock, or None for real time.
        timeout: The functions' time limit, in seconds.
        observers: Told of what runs do.
        options: For `Functions`, such as `on_event`.
    """

    def __init__(
        self,
        account: Account,
        app: App,
        on_invocation: Callable[[Invocation], object],
        clock: Clock | None = None,
        timeout: float = 1800,
        observers: Sequence[Observer] = (),
        **options: Any,
    ) -> None:
        self.account = account
        self.app = app
        self.clock = clock or time.time
        self.copies = 1
        """How many times each message is delivered."""
        self.sweeps = True
        """Whether the sweep runs each minute."""
        self._on_invocation = on_invocation
        self._observers = observers
        self._options: dict[str, Any] = options | {"timeout": timeout, "clock": self.clock}
        self._taken: list[QueueMessage] = []
        self._visible_at: dict[str, float] = {}
        self.timer = QueueTimer(account)
        if clock is not None:
            self.timer = _VirtualTimer(account, clock, self._visible_at)
            self._options["linger"] = 0

    async def invoke(self, function: str, trigger: Any) -> Any:
        """Call the function of this name, and give what it returns."""

        async def connect() -> Wiring:
            return Wiring(TableStore(self.account, self.clock), self.timer)

        recorded = _RecordedRuns()
        queue = self.account.location.queue
        observers = [*self._observers, recorded]
        instance = Functions(self.app, connect, queue, observers=observers, **self._options)
        by_name = {each.get_function_name(): each for each in instance.get_functions()}
        at = to_datetime(self.clock())
        began = time.monotonic()
        try:
            return await by_name[function].get_user_function()(trigger)
        finally:
            seconds = time.monotonic() - began
            await instance.close()
            self._on_invocation(Invocation(function, at, seconds, [*recorded.runs.values()]))

    async def sweep(self) -> None:
        """Fire the timer trigger."""
        await self.invoke("torpor_sweep", TimerRequest())

    async def next_message_at(self) -> float:
        """Poll the queue, and say when the first message is to be delivered."""

        def receive() -> list[QueueMessage]:
            queue = self.account.queue
            return [*queue.receive_messages(messages_per_page=32, visibility_timeout=MAX_DELAY)]

        self._taken += await self.account.call("queue", receive)
        return min(map(self._time_of, self._taken), default=math.inf)

    def take_due(self) -> list[QueueMessage]:
        """Those of the polled messages whose time has come. Each must be given to `deliver`."""
        now = self.clock()
        due = [message for message in self._taken if self._time_of(message) <= now]
        self._taken = [message for message in self._taken if self._time_of(message) > now]
        return due

    async def deliver(self, message: QueueMessage) -> None:
        """Fire the queue trigger. A message that fails comes again, and is at last set aside."""
        self._visible_at.pop(message.id, None)
        try:
            body = base64.b64decode(message.content, validate=True)
            for _ in range(self.copies):
                await self.invoke("torpor_wake", func.QueueMessage(id=message.id, body=body))
        except Exception as error:
            log.error("torpor_wake failed: %s", error)
            tries = message.dequeue_count or 1
            if tries < MAX_DEQUEUE_COUNT and not isinstance(error, binascii.Error):
                message.dequeue_count = tries + 1
                self._visible_at[message.id] = self.clock() + RETRY_AFTER
                self._taken.append(message)
                return
            await self.account.call("queue", lambda: self._set_aside(message))
        await self.account.call("queue", lambda: self.account.queue.delete_message(message))

    async def serve(self) -> None:
        """Go on by the real clock, with invocations side by side, until cancelled."""

        async def sweep() -> None:
            while True:
                await asyncio.sleep(SWEEP_EVERY)
                try:
                    if self.sweeps:
                        await self.sweep()
                except Exception as error:
                    log.error("torpor_sweep failed: %s", error)

        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(sweep())
            while True:
                await self.next_message_at()
                for message in self.take_due():
                    tasks.create_task(self.deliver(message))
                await asyncio.sleep(_POLL)

    def _time_of(self, message: QueueMessage) -> float:
        return self._visible_at.get(message.id, 0)

    def _set_aside(self, message: QueueMessage) -> None:
        poison = self.account.queue_named(f"{self.account.location.queue}-poison")
        with contextlib.suppress(ResourceExistsError):
            poison.create_queue()
        poison.send_message(message.content)
