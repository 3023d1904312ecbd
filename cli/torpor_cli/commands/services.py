"""`torpor worker`, `serve` and `scheduler`: the commands that go on until they are stopped."""

import asyncio
import contextlib
import dataclasses
import json
import secrets
import socket
from collections.abc import AsyncIterator
from typing import Annotated

import typer
from rich.text import Text

from torpor.engine.engine import Engine
from torpor.engine.observer import Observer
from torpor.engine.worker import Worker
from torpor.model.logs import without_promise_ids
from torpor.model.views import Event, RunInfo
from torpor.workflow.app import App
from torpor_cli import options
from torpor_cli.arguments import seconds_of
from torpor_cli.loading import load_app
from torpor_cli.logs import logging_to_stderr, stamped
from torpor_cli.output import err, out, safe, say, span, to_json, without_passwords, write
from torpor_cli.stopping import Stop
from torpor_cli.target import Target, needs_extra
from torpor_cli.timeline import Row, headline

Concurrency = Annotated[
    int, typer.Option(metavar="N", min=1, help="How many runs may be awake at once.")
]
Idle = Annotated[
    str | None,
    typer.Option(
        metavar="DURATION",
        help="With nothing due, leave the store alone this long, so that it can scale to zero.",
    ),
]
Verbose = Annotated[
    bool, typer.Option("--verbose", "-v", help="Log every call, with the value that it gave.")
]


class Activity(Observer):
    """A line as each run ends. Failures and stalls are in Torpor's own log."""

    def __init__(self, verbose: bool) -> None:
        self._verbose = verbose

    def recorded(self, run: RunInfo, events: list[Event]) -> None:
        for event in events:
            if event.type in ("completed", "cancelled"):
                took = span((event.at - run.created_at).total_seconds())
                ended = Event(event.type, event.at)  # The line leaves out the result.
                line = headline(Row(ended, ended))
                line.append(f"  {safe(run.workflow)}, after {took}", "dim")
            elif self._verbose and event.type not in ("attempted", "heartbeat", "failed"):
                value = json.loads(without_promise_ids(to_json(event.value)))
                event = dataclasses.replace(event, value=value)
                line = headline(Row(event, event, event.attempt or 1))
            else:
                continue
            write(err, [stamped(line, run.id)])


def _seconds_idle(idle: str | None) -> float | None:
    return None if idle is None else seconds_of("--idle", idle, least=1)


def _introduce(app: App, target: Target) -> str:
    return f'app "{app.name}" ({", ".join(app.workflows)}) on {target}'


def facts(named: dict[str, str | None]) -> list[Text]:
    """A line for each that has a value."""
    width = max(map(len, named)) + 2
    return [Text.assemble((f"  {k:{width}}", "dim"), fact) for k, fact in named.items() if fact]


def _work(
    worker: Worker, grace: float, beside: contextlib.AbstractAsyncContextManager[None]
) -> None:
    """Until a signal comes. `beside` is entered once the worker runs, and left before it ends."""

    async def work() -> None:
        with Stop(grace) as stop:
            async with worker, stop.hurrying(worker), beside:
                await stop.unless_asked(worker.wait())
                worker.engine.stop(0 if stop.hurried else grace)
                say(f"Stopping. Steps get {span(grace)} to finish; Ctrl-C stops them now.")
        if stop.hurried:
            raise typer.Exit(stop.status or 1)

    with logging_to_stderr():
        asyncio.run(work())


def worker(
    file: options.File,
    app: options.AppName = None,
    concurrency: Concurrency = 256,
    grace: options.Grace = "20s",
    lease: Annotated[
        str,
        typer.Option(
            metavar="DURATION", help="How long other machines wait for this one if it goes silent."
        ),
    ] = "30s",
    idle: Idle = None,
    verbose: Verbose = False,
    store: options.Store = None,
) -> None:
    """Work all of an app's runs, as they fall due.

    Any number of workers may share a store. On SIGTERM or Ctrl-C it lets its steps finish,
    releases its runs and exits with 0. A second signal stops it at once.

    Examples:
        torpor worker orders.py
        torpor worker orders.py --store postgresql://db.internal/orders
    """
    target = Target(store)
    grace_seconds = seconds_of("--grace", grace)
    url = target.store_for("worker")
    lease_seconds = seconds_of("--lease", lease, least=1)
    idle_seconds = _seconds_idle(idle)
    code = load_app(file, app)

    @contextlib.asynccontextmanager
    async def announce() -> AsyncIterator[None]:
        say(f"Working {_introduce(code, target)}")
        yield

    observers = [Activity(verbose)]
    worker = Worker(
        code,
        url,
        concurrency=concurrency,
        lease=lease_seconds,
        grace=grace_seconds,
        idle=idle_seconds,
        observers=observers,
    )
    _work(worker, grace_seconds, announce())


def serve(
    file: options.File,
    port: options.Port = 8000,
    host: options.Host = "127.0.0.1",
    token: Annotated[
        str | None,
        typer.Option(
            envvar="TORPOR_TOKEN",
            help="What callers must send. Default: $TORPOR_TOKEN, or a new one.",
        ),
    ] = None,
    app: options.AppName = None,
    concurrency: Concurrency = 256,
    grace: options.Grace = "20s",
    idle: Idle = None,
    verbose: Verbose = False,
    store: options.Store = None,
) -> None:
    """Serve an app's HTTP API and dashboard, with a worker behind them.

    Examples:
        torpor serve orders.py --port 8000
        TORPOR_TOKEN=... torpor list --store http://127.0.0.1:8000
    """
    with needs_extra("http", "torpor serve"):
        from torpor_http.asgi import engine_api
        from torpor_http.dashboard import link, with_dashboard
        from torpor_http.server import hosting, listen

    target = Target(store)
    grace_seconds = seconds_of("--grace", grace)
    url = target.store_for("serve")
    code = load_app(file, app)
    given = (token or "").strip()
    secret = given or secrets.token_hex(24)
    new_token = None if given else secret
    worker = Worker(
        code,
        url,
        concurrency=concurrency,
        grace=grace_seconds,
        idle=_seconds_idle(idle),
        observers=[Activity(verbose)],
    )

    async def engine() -> Engine:
        return worker.engine

    @contextlib.asynccontextmanager
    async def serving(listener: socket.socket) -> AsyncIterator[None]:
        api = with_dashboard(engine_api(engine, secret))
        async with hosting(api, listener, grace=int(grace_seconds) + 5) as address:
            say(f"Serving {_introduce(code, target)}")
            write(
                out,
                facts({"URL": address, "Dashboard": link(address, new_token), "Token": new_token}),
            )
            yield

    with listen(host, port) as listener:
        _work(worker, grace_seconds, serving(listener))


async def scheduler(
    wake: Annotated[
        str, typer.Option(metavar="URL", help="Required: the function's URL, or a Kafka topic's.")
    ],
    app: options.AppName = None,
    concurrency: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Wakes at once. Default: 64, or 512 for a topic."),
    ] = None,
    idle: Idle = None,
    store: options.Store = None,
    token: options.Token = None,
) -> None:
    """Watch a store, and wake a function for each run that is due.

    It holds no workflow code. Give it the store that the function uses. Two may run at once.

    Examples:
        torpor scheduler --wake https://fn.example.com --store postgresql://...
    """
    with needs_extra("http", "torpor scheduler"):
        from torpor_http.scheduler import run_scheduler

    target = Target(store)
    url = target.store_for("scheduler")

    def ready(name: str) -> None:
        say(f'Waking app "{name}" at {without_passwords(wake)} for the runs in {target}')

    with logging_to_stderr(), Stop(0) as stop:
        await stop.unless_asked(
            run_scheduler(
                wake,
                store=url,
                app=app,
                token=token,
                concurrency=concurrency,
                idle=_seconds_idle(idle),
                on_ready=ready,
            )
        )
