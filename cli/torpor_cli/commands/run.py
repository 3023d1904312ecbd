"""`torpor run`: start a run or reconnect to it, and work it in the foreground.

`Foreground` starts the run, and then has it worked: by a `Worker` for this run alone, or by a
platform's handler on emulators. Meanwhile it follows the run in the store and feeds `Progress`,
until the run ends, stalls, or a signal stops the command.
"""

import asyncio
import contextlib
import functools
import importlib
import logging
from collections.abc import AsyncIterator, Sequence
from typing import Annotated, Literal

import typer
from rich.text import Text

from torpor.client.run import is_over
from torpor.client.starts import start_with_code
from torpor.control.control import Control
from torpor.engine.observer import Observer
from torpor.engine.rollout import newer_version_needed
from torpor.engine.worker import Worker
from torpor.model.backend import Backend
from torpor.model.errors import (
    BadInput,
    RunNotFound,
    RunStalled,
    StoreError,
    StoreUnavailable,
    WrongStatus,
)
from torpor.model.start import Start
from torpor.model.start_options import NO_OPTIONS
from torpor.model.store import FINAL
from torpor.model.views import Outcome, RunInfo
from torpor.model.wrappers import unwrapped
from torpor.workflow.app import App
from torpor_cli import options
from torpor_cli.arguments import request_for, seconds_of
from torpor_cli.commands.result import report
from torpor_cli.commands.start import check_input
from torpor_cli.loading import load_workflow, split
from torpor_cli.logs import logging_to_stderr, stamped
from torpor_cli.output import count, err, now, relative, safe, say, span, write
from torpor_cli.progress import Progress
from torpor_cli.stopping import Stop
from torpor_cli.streams import tapped
from torpor_cli.target import Target, needs_extra

_POLL = 0.5
"""How often to look for what other processes have done to the run."""
_RECENT_COMMITS = 50
"""How many commits are read to learn where a run stands."""


def run(
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE.py[:WORKFLOW]", help="The file, and the workflow if it has several."
        ),
    ],
    pairs: options.Pairs = None,
    id: options.NewId = None,
    input: options.Input = None,
    tags: options.Tags = None,
    priority: options.Priority = None,
    delay: options.Delay = None,
    on: Annotated[
        Literal["local", "aws", "gcp", "azure", "vercel"],
        typer.Option(
            metavar="local|aws|gcp|azure|vercel",
            case_sensitive=False,
            help="Go through that platform's real handler, on local emulators.",
        ),
    ] = "local",
    app: options.AppName = None,
    grace: options.Grace = "20s",
    store: options.Store = None,
) -> None:
    """Work a run in the foreground until it ends, and print its result.

    Progress goes to stderr. The result is JSON, on the last line of stdout. Stop it at any time,
    in any way: the same command with the same --id goes on from there.

    Examples:
        torpor run countdown.py count=3 delay=10s --id demo
        torpor run orders.py:checkout --input order.json
        torpor run countdown.py count=3 delay=2s --on aws
    """
    target = Target(store)
    seconds = seconds_of("--grace", grace)
    if on == "local":
        target.store_for("run")
    with tapped() as taps:
        code, workflow = load_workflow(file, app)
        request = request_for(id, workflow, code.name, pairs or [], input)
        request = request._replace(
            options=NO_OPTIONS.updated(tags=tags, priority=priority, delay=delay)
        )
        check_input(request, code)
        rerun_command = target.command(
            "run",
            file,
            *pairs or [],
            input=str(input) if input else None,
            app=app,
            id=request.id,
            grace=grace if grace != "20s" else None,
        )
        progress = Progress(request.id, target if on == "local" else None, taps)
        foreground = Foreground(code, request, progress, seconds)
        with logging_to_stderr(request.id, foreground.is_worth_showing):
            if on == "local":
                worker = target.command("worker", split(file)[0], app=app)
                outcome = asyncio.run(foreground.locally(target, rerun_command, worker))
            else:
                outcome = asyncio.run(foreground.emulated(on))
    report(request.id, outcome)


class Foreground(Observer):
    """Works one run, `locally` or `emulated`, and gives its outcome."""

    def __init__(self, app: App, request: Start, progress: Progress, grace: float) -> None:
        self._app = app
        self._request = request
        self._id = request.id
        self._progress = progress
        self._grace = grace
        self._store_error: StoreError | None = None
        self._changed = asyncio.Event()

    def could_not_wake(self, id: str, error: Exception) -> None:
        """A worker tries again after a refusal by the store, but here it ends the command."""
        if isinstance(error, StoreError) and not isinstance(error, StoreUnavailable):
            self._store_error = error
            self._progress.on_change()

    def is_worth_showing(self, record: logging.LogRecord) -> bool:
        if record.name != "torpor":
            return True
        # Retries, failures and stalls are in the display already, and a refusal is said at the end.
        is_shown = self._store_error is not None or record.getMessage().startswith("Run ")
        return record.levelno >= logging.WARNING and not is_shown

    async def locally(self, target: Target, rerun_command: str, worker_command: str) -> Outcome:
        after_stop = f'Run "{self._id}" is saved. To go on with it:\n    {rerun_command}'
        async with target.open(create=True) as backend:
            assert isinstance(backend, Control)
            async with self._stoppable(after_stop) as stop:
                if (await self._start_or_reconnect(backend)).status not in FINAL:
                    await self._work(backend, stop)
                outcome = await self._read_outcome(backend, stop)
            left = await self._count_unfinished(backend, self._progress.spawned)
            if left:
                say(f"It spawned {count(left, 'run')} with more to do:\n    {worker_command}")
            return outcome

    async def emulated(self, platform: str) -> Outcome:
        progress = self._progress
        name = platform.upper()
        after_stop = f"The run is gone, as the {name} emulators keep nothing."
        async with self._stoppable(after_stop) as stop, contextlib.AsyncExitStack() as stack:
            with needs_extra("all", f"--on {platform}"):
                emulate = importlib.import_module(f"torpor_{platform}.testing").emulate
                if err.is_terminal:
                    progress.note(f"starting the {name} emulators")
                backend = await stack.enter_async_context(
                    emulate(self._app, observers=[progress], on_invocation=progress.note)
                )
            await self._start_or_reconnect(backend)
            await stop.unless_asked(self._follow(backend))
            return await self._read_outcome(backend, stop)

    @contextlib.asynccontextmanager
    async def _stoppable(self, after_stop: str) -> AsyncIterator[Stop]:
        loop = asyncio.get_running_loop()

        def changed() -> None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(self._changed.set)

        @functools.cache
        def leave() -> None:
            self._progress.close()
            say(f"Stopped. {after_stop}")

        self._progress.on_change = changed
        with Stop(self._grace, hurry_on_interrupt=True) as stop:
            stop.before_forced_exit = leave
            try:
                yield stop
            except typer.Exit:
                leave()
                raise
            except StoreError as error:
                started = self._progress.run is not None
                raise StoreError(f"{error}\n{after_stop}" if started else str(error)) from None
            finally:
                self._progress.close()

    async def _start_or_reconnect(self, backend: Backend) -> RunInfo:
        new = await start_with_code(backend, self._request, self._app)
        run = await backend.info(self._id)
        name = Text.assemble("run ", (safe(run.id), "bold"), f" of {safe(run.workflow)}")
        if new:
            write(err, [stamped(Text("▸ started ") + name)])
            self._progress.run = self._progress.run or run
        elif run.status in FINAL:
            say(f'Run "{run.id}" ended {relative(run.updated_at)}, so nothing was run.', "dim")
            return run
        else:
            state = (f"  {run.status}, started {relative(run.created_at)}", "dim")
            write(err, [stamped(Text.assemble("▸ reconnected to ", name, state))])
            page = await backend.history(self._id, cursor="last", limit=_RECENT_COMMITS)
            self._progress.reconnect(run, page.events)
        self._progress.start()
        return run

    async def _work(self, backend: Control, stop: Stop) -> None:
        run = await backend.table.run(self._id)
        # A worker would wait for that newer build, and here none is coming.
        if missing := newer_version_needed(self._app, run):
            raise RunStalled(f'Run "{self._id}" cannot go on with this file: {missing}')
        if run.record.status == "stalled":
            with contextlib.suppress(WrongStatus):
                await backend.retry(self._id)
        store = unwrapped(backend.table.store)
        observers = [self._progress, self]
        worker = Worker(self._app, store, only=self._id, grace=self._grace, observers=observers)
        async with worker, stop.hurrying(worker):
            await stop.unless_asked(self._follow(backend))
            if self._store_error:
                stop.hurried = True
            elif stop.status and not stop.hurried:
                self._progress.note(f"stopping: steps get {span(self._grace)} to finish")

    async def _follow(self, backend: Backend) -> None:
        while self._store_error is None:
            self._changed.clear()
            run = await backend.info(self._id)
            known = self._progress.run
            if known is None or run.updated_at > known.updated_at:
                page = await backend.history(self._id, cursor="last", limit=_RECENT_COMMITS)
                self._progress.catch_up(run, page.events)
            if run.status in FINAL or run.status == "stalled":
                return
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), _POLL)

    async def _read_outcome(self, backend: Backend, stop: Stop) -> Outcome:
        outcome = await backend.outcome(self._id)
        run = self._progress.run
        if not is_over(outcome):
            raise self._store_error or typer.Exit(stop.status or 1)
        self._progress.close()
        if run and outcome.status == "completed":
            took = span((now() - run.created_at).total_seconds())
            write(
                err, [stamped(Text.assemble(("✓ completed", "bold green"), (f"  {took}", "dim")))]
            )
        return outcome

    async def _count_unfinished(self, backend: Backend, ids: Sequence[str]) -> int:
        left = 0
        for id in ids:
            with contextlib.suppress(RunNotFound, BadInput):
                left += (await backend.info(id)).status not in FINAL
        return left
