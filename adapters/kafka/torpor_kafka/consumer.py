"""`Consumer`: one member of the group that works an app's runs from its topics.

It has a `Reader` for each topic. A record of PREFIX.wakes is a ring, which the engine turns into a
wake. A record of PREFIX.commands, or of a topic given to `start_each`, is a start or a signal.
An offset is committed only once its record has been handled, so a record may come twice, and each
is safe to repeat. While the store is down, a record waits. One that can never be handled is copied
to PREFIX.dead-letters, with the reason.
"""

import asyncio
import contextlib
import functools
import os
import signal
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Self

from torpor.engine import Engine, Observer
from torpor.engine.dispatcher import report_failure
from torpor.engine.forking import default_signals_in_children
from torpor.model.backend import Start
from torpor.model.duration import Duration, to_seconds
from torpor.model.errors import BadInput, RunNotFound, StoreError, StoreUnavailable, TorporError
from torpor.model.plugins import open_store
from torpor.model.store import Store
from torpor.workflow.app import App
from torpor_http import wire
from torpor_kafka.cluster import Cluster, log
from torpor_kafka.commands import Signal, read_command, read_json, read_start
from torpor_kafka.reader import Reader, Record
from torpor_kafka.timer import KafkaTimer
from torpor_kafka.writer import TooLarge

_Read = Callable[[Record], Start | Signal]

_COMMANDS_AT_ONCE = 256
_WAIT_FOR_START = 5
"""For how many seconds a signal waits for its run, whose start may be on another topic."""
_PAUSE = 0.25
"""Seconds before a second try."""
_LONGEST_PAUSE = _WAIT_FOR_START - 1
"""After an outage, a start is tried again before its signals give up on it."""


class Consumer:
    """Call `run()` as a process's main work, or use `async with` to work in the background.

    Args:
        app: The workflows to work.
        url: kafka://HOST:PORT/PREFIX. The default is TORPOR_KAFKA.
        store: A store that every consumer reaches, or its URL. The default is TORPOR_STORE.
        config: Settings for librdkafka.
        concurrency: How many runs may be awake at once.
        lease: How long after a consumer dies its runs can be taken over.
        grace: How long steps get to finish when the consumer stops.
        observers: Each is told what happens to the runs.

    Raises:
        BadInput: On entering, if the URL or the store is missing or wrong.
    """

    engine: Engine

    def __init__(
        self,
        app: App,
        url: str | None = None,
        store: str | Store | None = None,
        *,
        config: Mapping[str, Any] | None = None,
        concurrency: int = 256,
        lease: Duration = 30,
        grace: Duration = 20,
        observers: Sequence[Observer] = (),
    ) -> None:
        if not isinstance(app, App):
            raise TypeError(f"Consumer takes an App, and got {app!r}.")
        if concurrency < 1:
            raise ValueError(f"concurrency={concurrency!r}: it must be 1 or more.")
        self._app = app
        self._url = url
        self._store = store
        self._config = config
        self._concurrency = concurrency
        self._lease = lease
        self._grace = to_seconds(grace)
        self._observers = observers
        self._sources: dict[tuple[str, str], _Read] = {}
        self._readers: list[Reader] = []

    def start_each(
        self,
        topic: str,
        workflow: Callable[..., Awaitable[Any]] | str,
        *,
        id: Callable[[Record], str] | None = None,
        value: Callable[[Record], Any] = read_json,
    ) -> None:
        """Start a run for each record of `topic`, with its JSON value as the one argument.

        Args:
            topic: One of your own topics.
            workflow: The workflow's function, or its name.
            id: Names a record's run, the same way on every delivery.
            value: Reads a record whose value is not JSON.

        Raises:
            RuntimeError: The consumer is running already.
            ValueError: The topic starts this workflow already.
        """
        if self._readers:
            raise RuntimeError("Call start_each() before the consumer runs.")
        if isinstance(workflow, str):
            name = self._app.latest(workflow).name
        else:
            name = self._app.latest(self._app.definition_of(workflow).name).name
        if (topic, name) in self._sources:
            raise ValueError(f"Topic {topic} already starts workflow {name}.")
        self._sources[topic, name] = lambda record: read_start(
            record, self._app.name, name, id, value
        )

    def run(self) -> None:
        """Work until SIGTERM or SIGINT, and then release every run and leave the group."""
        try:
            asyncio.run(self._run())
        except TorporError as error:
            raise SystemExit(str(error)) from None

    async def _run(self) -> None:
        loop = asyncio.get_running_loop()
        stopped: asyncio.Future[Any] = loop.create_future()
        numbers = (signal.SIGINT, signal.SIGTERM)

        def stop(number: int, frame: object) -> None:
            loop.call_soon_threadsafe(stopped.cancel)
            for each in numbers:
                signal.signal(each, signal.SIG_DFL)

        async with self:
            for number in numbers:
                signal.signal(number, stop)
            failures = [reader.failure for reader in self._readers]
            with default_signals_in_children():
                await asyncio.wait([stopped, *failures], return_when=asyncio.FIRST_COMPLETED)

    async def __aenter__(self) -> Self:
        url = self._url or os.environ.get("TORPOR_KAFKA")
        if not url:
            raise BadInput("Set TORPOR_KAFKA to kafka://HOST:PORT/PREFIX, or pass that as url=.")
        cluster = self._cluster = Cluster.at(url, self._config)
        store = self._store or os.environ.get("TORPOR_STORE", "").strip()
        if not store:
            # With a default, records would be committed for runs that only this machine has.
            raise BadInput(
                "Set TORPOR_STORE to a store that every consumer and the scheduler reach, such as "
                "postgresql://HOST/DATABASE, or pass that as store=."
            )
        async with contextlib.AsyncExitStack() as stack:
            if isinstance(store, str):
                store = await open_store(store)
                stack.push_async_callback(store.close)
            self._timer = KafkaTimer(cluster)
            stack.push_async_callback(self._timer.close)
            self.engine = Engine(
                self._app, store, self._timer, lease=self._lease, observers=self._observers
            )
            stack.push_async_callback(self.engine.close)
            await self.engine.lifespan.enter()
            # Forced, since a fix for a stalled run may be in a file that the build does not cover.
            await self.engine.deploy(force=True)
            stack.push_async_callback(self._close_readers)
            wakes = cluster.topic("wakes")
            commands = cluster.topic("commands")
            self._readers.append(
                Reader(cluster, wakes, wakes, self._wake, limit=self._concurrency, in_order=False)
            )
            self._read_commands(commands, commands, read_command)
            for (topic, name), read in self._sources.items():
                self._read_commands(topic, cluster.topic(f"{name}.from.{topic}"), read)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *exc: object) -> None:
        failures = [reader.failure for reader in self._readers if reader.failure.done()]
        await self._stack.aclose()
        if failures:
            raise failures[0].result()

    def _read_commands(self, topic: str, group: str, read: _Read) -> None:
        handle = functools.partial(self._run_command, read)
        self._readers.append(
            Reader(self._cluster, topic, group, handle, limit=_COMMANDS_AT_ONCE, in_order=True)
        )

    async def _close_readers(self) -> None:
        readers = self._readers
        self._readers = []
        self.engine.stop(self._grace)
        # The first reads wakes, whose steps get the grace. The others' records can come again.
        waits = [self._grace + 5] + [1.0] * len(readers)
        await asyncio.gather(*map(Reader.close, readers, waits))

    async def _wake(self, record: Record) -> None:
        try:
            ring = wire.read_ring(read_json(record))
        except BadInput as error:
            await self._dead_letter(record, error)
            return
        try:
            await _retry_through_outage(record, lambda: self.engine.wake(ring), StoreUnavailable)
        except Exception as error:
            # The run is still due, so the scheduler produces another wake.
            report_failure(ring.id, error)

    async def _run_command(self, read: _Read, record: Record) -> None:
        try:
            command = read(record)
            if isinstance(command, Start):
                await _retry_through_outage(record, lambda: self.engine.control.start(command))
            else:
                await self._signal(record, command)
        except Exception as error:
            await self._dead_letter(record, error)

    async def _signal(self, record: Record, command: Signal) -> None:
        # Time spent behind other records counts, or many signals to one missing run would each
        # wait in turn and fill the reader. Time spent waiting for the store does not.
        wait_left = _WAIT_FOR_START - (time.monotonic() - record.read_at)
        while True:
            try:
                return await _retry_through_outage(
                    record, lambda: self.engine.control.signal(*command)
                )
            except RunNotFound:
                if wait_left <= 0:
                    raise
            await asyncio.sleep(_PAUSE)
            wait_left -= _PAUSE

    async def _dead_letter(self, record: Record, error: Exception) -> None:
        topic = self._cluster.topic("dead-letters")
        write = self._timer.writer.write
        reason = str(error)[:2000]
        log.warning("Record %s goes to %s: %r", record.place, topic, reason)
        reason_headers = [
            ("torpor-error", type(error).__name__),
            ("torpor-reason", reason.encode(errors="backslashreplace")),
            ("torpor-topic", record.topic),
            ("torpor-partition", str(record.partition)),
            ("torpor-offset", str(record.offset)),
        ]
        own_headers = [header for header in record.headers if header[0] not in dict(reason_headers)]

        async def send() -> None:
            try:
                await write(topic, record.key, record.value, [*own_headers, *reason_headers])
            except TooLarge:
                await write(topic, None, None, [*reason_headers, ("torpor-too-large", "true")])

        await _retry_through_outage(record, send)


async def _retry_through_outage(
    record: Record, action: Callable[[], Awaitable[object]], outage: type[Exception] = StoreError
) -> None:
    """An outage is not the record's fault, so the record waits, and its offset with it."""
    pause = _PAUSE
    while True:
        try:
            await action()
            return
        except outage as error:
            log.error("Record %s waits, and will be tried again: %s", record.place, error)
        await asyncio.sleep(pause)
        pause = min(pause * 2, _LONGEST_PAUSE)
