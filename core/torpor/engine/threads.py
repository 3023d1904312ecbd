"""Threads for `def` steps and hooks.

`concurrent.futures` waits for its threads at exit, so a step that hangs would keep a worker from
ever stopping. These are daemons, and there are as many as are needed at once.
"""

import asyncio
import contextlib
import contextvars
import functools
import queue
import sys
import threading
from collections.abc import Callable
from typing import Any

_IDLE_SECONDS = 60
_idle: list["queue.SimpleQueue[Callable[[], Callable[[], None]]]"] = []


def in_thread(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> asyncio.Future[Any]:
    """The future gives `(value, None)` or `(None, exception)`: it could not raise every kind."""
    loop = asyncio.get_running_loop()
    future: asyncio.Future[Any] = loop.create_future()
    waiting = [future]
    context = contextvars.copy_context()

    def call() -> tuple[Any, BaseException | None]:
        try:
            return context.run(fn, *args, **kwargs), None
        except BaseException as error:
            return None, error

    def job() -> Callable[[], None]:
        # A traceback keeps this frame. So no variable here may hold the outcome, or the future.
        return functools.partial(_reply, loop, call(), waiting.pop())

    if sys.platform == "emscripten":
        future.set_result(call())
        return future
    try:
        jobs = _idle.pop()
    except IndexError:
        jobs = queue.SimpleQueue()
        threading.Thread(target=_serve, args=(jobs,), name="torpor-step", daemon=True).start()
    jobs.put(job)
    return future


def _reply(loop: asyncio.AbstractEventLoop, outcome: Any, future: asyncio.Future[Any]) -> None:
    def deliver() -> None:
        if not future.done():
            future.set_result(outcome)

    with contextlib.suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
        loop.call_soon_threadsafe(deliver)


def _serve(jobs: "queue.SimpleQueue[Callable[[], Callable[[], None]]]") -> None:
    while True:
        try:
            reply = jobs.get(timeout=_IDLE_SECONDS)()
        except queue.Empty:
            try:
                _idle.remove(jobs)
            except ValueError:
                continue  # It was taken at this very moment, so a job is on its way.
            return
        # Idle before the reply, so that the run's next step finds this thread free.
        _idle.append(jobs)
        reply()
        del reply


if sys.platform not in ("win32", "emscripten"):
    import os

    os.register_at_fork(after_in_child=_idle.clear)
