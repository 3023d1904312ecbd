"""`Consumer`: one member of the group that works an app's runs from its topics.

It starts by checking the connection, the topics and its rights. Then it has a `Reader` for each
topic, which gives each record to `Handlers`. An offset is committed only once its record has been
handled, so a record may come twice, and each is safe to repeat.
"""

import asyncio
import contextlib
import functools
import os
import re
import signal
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from torpor.engine import Engine, Observer
from torpor.engine.forking import default_signals_in_children
from torpor.model.duration import Duration, to_seconds
from torpor.model.errors import BadInput, TorporError
from torpor.model.plugins import open_store
from torpor.model.store import Store
from torpor.workflow.app import App
from torpor_http.triggers import OnEvent, check_app_and_hook
from torpor_kafka import checks
from torpor_kafka.cluster import Cluster
from torpor_kafka.commands import read_command, read_start
from torpor_kafka.dead_letters import DeadLetters
from torpor_kafka.handlers import Handlers, Read
from torpor_kafka.reader import Handle, Reader, Record
from torpor_kafka.timer import KafkaTimer

_COMMANDS_AT_ONCE = 256
_TOPIC = re.compile(r"[\w.-]{1,249}", re.ASCII)


class _Source(NamedTuple):
    """A topic of the user's, and what is done with its records."""

    topic: str
    read: Read | None
    """None if they go to `on_event`."""


class Consumer:
    """Call `run()` as a process's main work, or use `async with` to work in the background.

    Args:
        app: The workflows to work.
        url: kafka://HOST:PORT/PREFIX. The default is TORPOR_KAFKA.
        store: A store that every consumer reaches, or its URL. The default is TORPOR_STORE.
        on_event: `async def on_event(record, client)`, which gets each `Record` of `topics`, and
            each record on Torpor's topics that is not Torpor's own.
        topics: Your own topics, for `on_event`.
        config: Settings for librdkafka.
        concurrency: How many runs may be awake at once.
        lease: How long after a consumer dies its runs can be taken over.
        grace: How long steps get to finish when the consumer stops.
        observers: Each is told what happens to the runs.

    Raises:
        BadInput: On entering, if the URL or the store is missing or wrong.
        StoreError: On entering, if Kafka cannot be reached, or a topic or a right is missing.
            Also if the app belongs to other topics or to a function, or is later moved there.
    """

    engine: Engine

    def __init__(
        self,
        app: App,
        url: str | None = None,
        store: str | Store | None = None,
        *,
        on_event: OnEvent | None = None,
        topics: str | Sequence[str] = (),
        config: Mapping[str, Any] | None = None,
        concurrency: int = 256,
        lease: Duration = 30,
        grace: Duration = 20,
        observers: Sequence[Observer] = (),
    ) -> None:
        check_app_and_hook("Consumer", app, on_event)
        if concurrency < 1:
            raise ValueError(f"concurrency={concurrency!r}: it must be 1 or more.")
        if topics and on_event is None:
            raise TypeError("topics= needs on_event=, the function that gets their records.")
        self._on_event = on_event
        self._app = app
        self._url = url
        self._store = store
        self._config = config
        self._concurrency = concurrency
        self._lease = lease
        self._grace = to_seconds(grace)
        self._observers = observers
        self._sources = {
            f"on-event.{topic}": _Source(topic, None)
            for topic in map(_check_topic, [topics] if isinstance(topics, str) else topics)
        }
        """By the name of the group, without the prefix."""
        self._readers: list[Reader] = []

    def start_each(
        self,
        topic: str,
        workflow: Callable[..., Awaitable[Any]] | str,
        *,
        id: Callable[[Record], str] | None = None,
        value: Callable[[Record], Any] = Record.json,
    ) -> None:
        """Start a run for each record of `topic`, with its JSON value as the one argument.

        Args:
            topic: One of your own topics.
            workflow: The workflow's function, or its name.
            id: Names a record's run, the same way on every delivery.
            value: Reads a record whose value is not JSON.

        Raises:
            RuntimeError: The consumer is running already.
            ValueError: The topic starts this workflow already, or its name is not a topic's.
        """
        if self._readers:
            raise RuntimeError("Call start_each() before the consumer runs.")
        if isinstance(workflow, str):
            name = self._app.latest(workflow).name
        else:
            name = self._app.latest(self._app.definition_of(workflow).name).name
        topic = _check_topic(topic)
        group = f"{name}.from.{topic}"
        if group in self._sources:
            raise ValueError(f"Topic {topic} already starts workflow {name}.")
        self._sources[group] = _Source(
            topic, lambda record: read_start(record, self._app.name, name, id, value)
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
        cluster = Cluster.at(url, self._config)
        store = self._store or os.environ.get("TORPOR_STORE", "").strip()
        if not store:
            # With a default, records would be committed for runs that only this machine has.
            raise BadInput(
                "Set TORPOR_STORE to a store that every consumer and the scheduler reach, such as "
                "postgresql://HOST/DATABASE, or pass that as store=."
            )
        needs = self._needs(cluster)
        # Before the deployment, which would point the app's clients at this cluster.
        cluster_id = await checks.require(cluster, needs)
        async with contextlib.AsyncExitStack() as stack:
            if isinstance(store, str):
                store = await open_store(store)
                stack.push_async_callback(store.close)
            timer = KafkaTimer(cluster, needs, cluster_id)
            stack.push_async_callback(timer.close)
            self.engine = Engine(
                self._app, store, timer, lease=self._lease, observers=self._observers
            )
            stack.push_async_callback(self.engine.close)
            await self.engine.lifespan.enter()
            # Forced, since a fix for a stalled run may be in a file that the build does not cover.
            await self.engine.deploy(force=True)
            dead_letters = DeadLetters(timer.writer, cluster.topic("dead-letters"))
            stack.push_async_callback(dead_letters.close)
            stack.push_async_callback(self._close_readers)
            handlers = Handlers(self.engine, self._app.name, dead_letters, self._on_event)
            await handlers.function.deploy()  # From now on, it notices if the app is moved.
            self._start_readers(cluster, handlers)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *exc: object) -> None:
        failures = [reader.failure for reader in self._readers if reader.failure.done()]
        await self._stack.aclose()
        if failures:
            raise failures[0].result()

    def _needs(self, cluster: Cluster) -> checks.Needs:
        own = checks.Needs.of_consumer(cluster)
        reads = {cluster.topic(group): source.topic for group, source in self._sources.items()}
        return own._replace(reads={**own.reads, **reads})

    def _start_readers(self, cluster: Cluster, handlers: Handlers) -> None:
        def read_in_order(topic: str, group: str, handle: Handle) -> None:
            self._readers.append(
                Reader(cluster, topic, group, handle, limit=_COMMANDS_AT_ONCE, in_order=True)
            )

        wakes = cluster.topic("wakes")
        self._readers.append(
            Reader(cluster, wakes, wakes, handlers.wake, limit=self._concurrency, in_order=False)
        )
        commands = cluster.topic("commands")
        read_in_order(commands, commands, functools.partial(handlers.command, read_command))
        for group, (topic, read) in self._sources.items():
            handle = functools.partial(handlers.command, read) if read else handlers.event
            read_in_order(topic, cluster.topic(group), handle)

    async def _close_readers(self) -> None:
        readers = self._readers
        self._readers = []
        self.engine.stop(self._grace)
        # The first reads wakes, whose steps get the grace. The others' records can come again.
        waits = [self._grace + 5] + [1.0] * len(readers)
        await asyncio.gather(*map(Reader.close, readers, waits))


def _check_topic(topic: str) -> str:
    # librdkafka would take a name that begins with ^ for a pattern.
    if not isinstance(topic, str) or not _TOPIC.fullmatch(topic.strip()):
        raise ValueError(f"{topic!r} is not a topic's name: use letters, digits, '.', '_' and '-'.")
    return topic.strip()
