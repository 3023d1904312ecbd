"""What AWS does and moto does not: firing schedules, and invoking the function."""

import heapq
import itertools
import json
import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple

from torpor.engine import Observer
from torpor.model.logs import log
from torpor.model.store import Store
from torpor.model.times import to_datetime
from torpor.model.views import Event, RunInfo
from torpor.workflow.app import App
from torpor_aws.handler import Handler
from torpor_aws.testing.emulator import Emulator
from torpor_aws.timer import SqsTimer
from torpor_http.triggers import OnEvent

SWEEP = {"sweep": True}
SWEEP_EVERY = 60
_SCHEDULER_LATE = 59
"""Scheduler promises only the minute, so a schedule fires here as late as it may."""
_BATCH = 10


class LambdaContext:
    """As much of Lambda's context as the handler uses."""

    def __init__(self, seconds: float = 900) -> None:
        self._end = time.monotonic() + seconds

    def get_remaining_time_in_millis(self) -> int:
        return int((self._end - time.monotonic()) * 1000)


@dataclass(frozen=True)
class Invocation:
    """One call of the handler, with its event and its reply."""

    at: datetime
    event: Any
    reply: Any
    seconds: float
    """How long it took, in real time."""
    runs: list[RunInfo]
    """The runs that it moved on, as it left them."""


class _Pending(NamedTuple):
    at: float
    order: int
    message: dict[str, Any] | None
    schedule: dict[str, Any] | None


class _Function(Observer):
    """One instance of the function. Lambda gives it one invocation at a time."""

    def __init__(self, pump: "Pump") -> None:
        self.runs: dict[str, RunInfo] = {}
        self.app = pump.app
        self.handler = Handler(
            pump.app,
            pump.open,
            observers=[*pump.observers, self],
            clock=pump.emulator.clock,
            on_event=pump.on_event,
            **pump.engine_options,
        )

    def recorded(self, run: RunInfo, events: list[Event]) -> None:
        self.runs[run.id] = run


class Pump:
    """Delivers an emulator's messages and schedules to instances of the handler."""

    def __init__(
        self,
        emulator: Emulator,
        app: App,
        on_invocation: Callable[[Invocation], None],
        *,
        warm: bool = False,
        timeout: float = 900,
        observers: Sequence[Observer] = (),
        on_event: OnEvent | None = None,
        **engine_options: Any,
    ) -> None:
        self.emulator = emulator
        self.app = app
        self.observers = observers
        self.on_event = on_event
        self.engine_options = engine_options
        self.services = emulator.connect()
        """The function's own clients."""
        self.copies = 1
        self._on_invocation = on_invocation
        self._warm = warm
        self._timeout = timeout
        self._idle: list[_Function] = []
        self._pending: list[_Pending] = []
        self._order = itertools.count()
        self._schedules: set[str] = set()
        self._threads: list[threading.Thread] = []
        self._stopped = False

    async def open(self) -> tuple[Store, SqsTimer]:
        return self.emulator.wiring(self.services)

    def next_time(self) -> float:
        """When the next message or schedule is due."""
        self._collect()
        return self._pending[0].at if self._pending else math.inf

    def due_batches(self) -> list[list[dict[str, Any]]]:
        """Fire the schedules that are due, and take the messages that are."""
        messages: list[dict[str, Any]] = []
        while self.next_time() <= self.emulator.clock():
            _, _, message, schedule = heapq.heappop(self._pending)
            if schedule:
                self._fire(schedule)
            elif message and not self.copies:
                self._delete(message)
            elif message:
                messages.append(message)
        return [messages[at : at + _BATCH] for at in range(0, len(messages), _BATCH)]

    def deliver(self, messages: list[dict[str, Any]]) -> None:
        """Invoke the handler with these messages, as SQS does."""
        records = [
            {
                "messageId": message["MessageId"],
                "receiptHandle": message["ReceiptHandle"],
                "body": message["Body"],
                "eventSource": "aws:sqs",
                "eventSourceARN": self.emulator.address.queue_arn,
            }
            for message in messages
        ]
        failed: set[str] = set()
        for _ in range(self.copies):
            reply = self.invoke({"Records": records})
            failed = {failure["itemIdentifier"] for failure in reply["batchItemFailures"]}
        for message in messages:
            if message["MessageId"] not in failed:
                self._delete(message)

    def invoke(self, event: Any) -> Any:
        """Call the handler with an event, and give its reply."""
        function = self._take_function()
        at = to_datetime(self.emulator.clock())
        began = time.monotonic()
        try:
            reply = function.handler(event, LambdaContext(self._timeout))
            json.dumps(reply)  # Lambda fails an invocation whose reply is not JSON.
        finally:
            seconds = time.monotonic() - began
            runs = [*function.runs.values()]
            function.runs.clear()
            if self._warm:
                self._idle.append(function)
            else:
                function.handler.forget()
        self._on_invocation(Invocation(at, event, reply, seconds, runs))
        return reply

    def start(self, sweeps: Callable[[], bool] = lambda: True) -> None:
        """Go on by the real clock, in the background, with invocations side by side."""

        def pump() -> None:
            sweep_at = time.time() + SWEEP_EVERY
            while not self._stopped:
                for batch in self.due_batches():
                    self._spawn(self.deliver, batch)
                if time.time() >= sweep_at:
                    sweep_at += SWEEP_EVERY
                    if sweeps():
                        self._spawn(self.invoke, SWEEP)
                self.emulator.rung.wait(
                    min(self.next_time(), sweep_at, time.time() + 1) - time.time()
                )

        self._spawn(pump)

    def close(self) -> None:
        """An invocation that is in a long step is abandoned, as by a Lambda that is shut down."""
        self._stopped = True
        until = time.monotonic() + 3
        self.emulator.rung.set()
        for thread in self._threads:
            thread.join(max(until - time.monotonic(), 0))
        self.recycle()
        self.services.close()

    def recycle(self) -> None:
        """End the idle instances of the function, so that the next invocation is cold."""

        def end() -> None:
            while self._idle:
                self._idle.pop().handler.forget()

        # Each has an event loop to run, and the caller's thread may be running its own.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(end).result()

    def _take_function(self) -> _Function:
        while True:
            try:
                function = self._idle.pop()
            except IndexError:
                return _Function(self)
            if function.app is self.app:
                return function
            function.handler.forget()

    def _spawn(self, work: Callable[..., object], *args: Any) -> None:
        def run() -> None:
            try:
                work(*args)
            except Exception:
                if not self._stopped:
                    log.exception("An invocation failed.")

        thread = threading.Thread(target=run, name="torpor-lambda", daemon=True)
        thread.start()
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]

    def _collect(self) -> None:
        emulator = self.emulator
        if not emulator.rung.is_set():
            return
        emulator.rung.clear()
        receive = emulator.client("sqs").receive_message
        scheduler = emulator.client("scheduler")
        while True:
            reply = receive(QueueUrl=emulator.queue_url, MaxNumberOfMessages=_BATCH)
            for message in reply.get("Messages", []):
                at = emulator.visible_at.pop(message["MessageId"], 0)
                heapq.heappush(self._pending, _Pending(at, next(self._order), message, None))
            if len(reply.get("Messages", [])) < _BATCH:
                break
        group = emulator.address.group
        pages = scheduler.get_paginator("list_schedules").paginate(GroupName=group)
        for name in {*pages.search("Schedules[].Name")} - self._schedules:
            self._schedules.add(name)
            schedule = scheduler.get_schedule(Name=name, GroupName=group)
            written = datetime.fromisoformat(schedule["ScheduleExpression"][3:-1])
            at = written.replace(tzinfo=UTC).timestamp() + _SCHEDULER_LATE
            heapq.heappush(self._pending, _Pending(at, next(self._order), None, schedule))

    def _fire(self, schedule: dict[str, Any]) -> None:
        emulator = self.emulator
        name = schedule["Name"]
        emulator.client("scheduler").delete_schedule(Name=name, GroupName=schedule["GroupName"])
        self._schedules.discard(name)
        body = schedule["Target"]["Input"]
        emulator.client("sqs").send_message(QueueUrl=emulator.queue_url, MessageBody=body)

    def _delete(self, message: dict[str, Any]) -> None:
        self.emulator.client("sqs").delete_message(
            QueueUrl=self.emulator.queue_url, ReceiptHandle=message["ReceiptHandle"]
        )
