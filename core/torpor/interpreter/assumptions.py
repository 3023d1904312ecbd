"""Trying this package's tricks on the Python that is running, before a workflow relies on them."""

import asyncio
import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any

from torpor.interpreter import bytecode, tasks
from torpor.model.errors import TorporError


@functools.cache
def check_python() -> None:
    """Try each assumption, once in a process.

    Raises:
        TorporError: One does not hold. The message names it, and this Python.
    """
    for subject, holds in _ASSUMPTIONS.items():
        cause = None
        try:
            if holds():
                continue
        except Exception as error:
            cause = error
        version = ".".join(map(str, sys.version_info[:3]))
        raise TorporError(
            f"Torpor cannot run workflows on {sys.implementation.name} {version}: {subject} not "
            "as it expects. Nothing was run or lost. Upgrade Torpor, or use CPython 3.11 to 3.14."
        ) from cause


class _ProbeLoop(asyncio.AbstractEventLoop):
    """Just enough of an event loop to hold futures. It runs nothing by itself."""

    def __init__(self) -> None:
        self.handles: list[asyncio.Handle] = []
        self.seen: Any = None

    def get_debug(self) -> bool:
        return False

    def call_soon(self, callback: Any, *args: Any, context: Any = None) -> Any:  # type: ignore[override]
        self.handles.append(asyncio.Handle(callback, args, self, context))

    def create_task(self, coro: Any, **options: Any) -> Any:
        self.seen = tasks.as_completed_input(bytecode.frame_at(1))
        coro.close()
        return asyncio.Future(loop=self)

    def run(self) -> None:
        while self.handles:
            tasks.run_handle(self.handles.pop(0))


def _with_own_loop(probe: Callable[[_ProbeLoop], bool]) -> Callable[[], bool]:
    def holds() -> bool:
        loop = _ProbeLoop()  # type: ignore[abstract]
        host = tasks.take_over(loop)
        try:
            return asyncio.get_running_loop() is loop and probe(loop)
        finally:
            tasks.hand_back(host)

    return holds


def _handles(loop: _ProbeLoop) -> bool:
    received: list[str] = []
    loop.call_soon(received.append, "old")
    handle = loop.handles[0]
    tasks.replace_argument(handle, "old", "new")
    loop.run()
    return received == ["new"] and tasks.callback_of(handle) == received.append


def _tasks(loop: _ProbeLoop) -> bool:
    future: asyncio.Future[None] = asyncio.Future(loop=loop)

    async def wait() -> None:
        await future

    task = asyncio.Task(wait(), loop=loop)
    loop.run()
    try:
        return tasks.awaited_by(task) is future and tasks.error_of(task) is None
    finally:
        future.set_result(None)
        loop.run()


def _waits(loop: _ProbeLoop) -> bool:
    answers = []

    async def driven_by_hand() -> None:
        answers.append(tasks.suspends_its_task(bytecode.frame_at(1)))

    async def sample() -> None:
        with contextlib.suppress(StopIteration):
            driven_by_hand().send(None)
        answers.append(tasks.would_wait(task))
        task.cancel()
        answers.append(tasks.would_wait(task))

    task = asyncio.Task(sample(), loop=loop)
    loop.run()
    return answers == [False, True, False]


def _gather(loop: _ProbeLoop) -> bool:
    branch: asyncio.Future[None] = asyncio.Future(loop=loop)
    gathering = asyncio.gather(branch)
    gathering.cancel()
    return (
        type(gathering) is tasks.Gathering
        and tasks.branches_of(gathering) == [branch]
        and tasks.was_asked_to_cancel(gathering)
    )


def _as_completed(loop: _ProbeLoop) -> bool:
    given = [asyncio.sleep(0)]
    next(iter(asyncio.as_completed(given))).close()  # type: ignore[attr-defined]
    return loop.seen is given


def _bytecode() -> bool:
    sites: list[bytecode.Site] = []

    def note() -> Any:
        nonlocal sites
        sites = [*sites, bytecode.site_of(bytecode.frame_at(1))]
        return asyncio.sleep(0) if len(sites) == 2 else None

    async def sample() -> None:
        note()
        await note()

    coroutine = sample()
    coroutine.send(None)
    coroutine.close()
    return (
        [bytecode.discards_result(site) for site in sites] == [True, False]
        and [bytecode.is_awaited_at_once(site) for site in sites] == [False, True]
        and bytecode.assigned_free_variables(note.__code__) == {"sites"}
    )


def _statements() -> bool:
    counts = []
    statements = []
    sites = []

    def note(*_: object) -> Any:
        frame = bytecode.frame_at(1)
        counts.append(bytecode.argument_count(frame))
        statements.append(bytecode.statement_at(bytecode.site_of(frame)))
        sites.append(bytecode.site_of(frame))
        return 0

    def sample() -> Any:
        note(1)
        note(1)
        note(1, 2).bit_length()
        return note()

    sample()
    first, same, other, last = statements
    return (
        counts == [1, 1, 2, 0]
        and first.label == same.label != other.label
        and last.returns
        and not other.returns
        and [bytecode.is_used_at_once(site) for site in sites] == [False, False, True, False]
    )


_ASSUMPTIONS: dict[str, Callable[[], bool]] = {
    "asyncio's handles are": _with_own_loop(_handles),
    "asyncio's tasks are": _with_own_loop(_tasks),
    "the waits of asyncio's tasks are": _with_own_loop(_waits),
    "asyncio.gather is": _with_own_loop(_gather),
    "asyncio.as_completed is": _with_own_loop(_as_completed),
    "its bytecode for calls is": _bytecode,
    "its bytecode for statements is": _statements,
}
