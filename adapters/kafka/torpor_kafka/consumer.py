"""`Consumer`: one member of the group that works an app's runs from its topics."""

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
_EARLY_SIGNAL = 5
"""For how many seconds a signal waits for its run, whose start may be on another topic."""
_PAUSE, _LONGEST_PAUSE = 0.25, _EARLY_SIGNAL - 1
"""Between tries. After an outage, a start is tried again before its signals give up on it."""


class Consumer:
    """Call `run()` as a process's main work, or use `async with` to work in the background."""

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
        """`url` defaults to TORPOR_KAFKA, and `store` to TORPOR_STORE. `config` is librdkafka's.

        Up to `concurrency` runs are awake at once. On leaving, steps get `grace` to finish.
        """
        if not isinstance(app, App):
            raise TypeError(f"Consumer takes an App, and got {app!r}.")
        if concurrency < 1:
            raise ValueError(f"concurrency={concurrency!r}: it must be 1 or more.")
        self._app, self._url, self._store, self._config = app, url, store, config
        self._concurrency, self._lease, self._grace = concurrency, lease, to_seconds(grace)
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

        `id` names the run, the same way on every delivery. `value` reads another format.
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
            # Forced, since a fix for a stalled run may be in a file that the build does not cover.
            await self.engine.deploy(force=True)
            stack.push_async_callback(self._close_readers)
            wakes, commands = cluster.topic("wakes"), cluster.topic("commands")
            self._readers.append(
                Reader(cluster, wakes, wakes, self._wake, limit=self._concurrency, in_order=False)
            )
            self._follow(commands, commands, read_command)
            for (topic, name), read in self._sources.items():
                self._follow(topic, cluster.topic(f"{name}.from.{topic}"), read)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *exc: object) -> None:
        failures = [reader.failure for reader in self._readers if reader.failure.done()]
        await self._stack.aclose()
        if failures:
            raise failures[0].result()

    def _follow(self, topic: str, group: str, read: _Read) -> None:
        handle = functools.partial(self._obey, read)
        self._readers.append(
            Reader(self._cluster, topic, group, handle, limit=_COMMANDS_AT_ONCE, in_order=True)
        )

    async def _close_readers(self) -> None:
        readers, self._readers = self._readers, []
        self.engine.stop(self._grace)
        # The first reads wakes, whose steps get the grace. The others' records can come again.
        waits = [self._grace + 5] + [1.0] * len(readers)
        await asyncio.gather(*map(Reader.close, readers, waits))

    async def _wake(self, record: Record) -> None:
        try:
            ring = wire.read_ring(read_json(record))
        except BadInput as error:
            await self._set_aside(record, error)
            return
        try:
            await _persist(record, lambda: self.engine.wake(ring), StoreUnavailable)
        except Exception as error:
            # The run is still due, so the scheduler produces another wake.
            report_failure(ring.id, error)

    async def _obey(self, read: _Read, record: Record) -> None:
        try:
            command = read(record)
            if isinstance(command, Start):
                await _persist(record, lambda: self.engine.control.start(command))
            else:
                await self._signal(record, command)
        except Exception as error:
            await self._set_aside(record, error)

    async def _signal(self, record: Record, command: Signal) -> None:
        # Time spent behind other records counts, or many signals to one missing run would each
        # wait in turn and fill the reader. Time spent waiting for the store does not.
        patience = _EARLY_SIGNAL - (time.monotonic() - record.read_at)
        while True:
            try:
                return await _persist(record, lambda: self.engine.control.signal(*command))
            except RunNotFound:
                if patience <= 0:
                    raise
            await asyncio.sleep(_PAUSE)
            patience -= _PAUSE

    async def _set_aside(self, record: Record, error: Exception) -> None:
        topic, write = self._cluster.topic("dead-letters"), self._timer.writer.write
        reason = str(error)[:2000]
        log.warning("Record %s goes to %s: %r", record.place, topic, reason)
        why = [
            ("torpor-error", type(error).__name__),
            ("torpor-reason", reason.encode(errors="backslashreplace")),
            ("torpor-topic", record.topic),
            ("torpor-partition", str(record.partition)),
            ("torpor-offset", str(record.offset)),
        ]
        own = [header for header in record.headers if header[0] not in dict(why)]

        async def send() -> None:
            try:
                await write(topic, record.key, record.value, [*own, *why])
            except TooLarge:
                await write(topic, None, None, [*why, ("torpor-too-large", "true")])

        await _persist(record, send)


async def _persist(
    record: Record, action: Callable[[], Awaitable[object]], passing: type[Exception] = StoreError
) -> None:
    """An outage is not the record's fault, so the record waits, and its offset with it."""
    pause = _PAUSE
    while True:
        try:
            await action()
            return
        except passing as error:
            log.error("Record %s waits, and will be tried again: %s", record.place, error)
        await asyncio.sleep(pause)
        pause = min(pause * 2, _LONGEST_PAUSE)
