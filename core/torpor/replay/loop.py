"""The private event loop that a workflow runs on: real asyncio tasks, in a fixed order."""

# mypy: disable-error-code="override"

import asyncio
import contextlib
import contextvars
import itertools
import logging
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NoReturn

from torpor.model.errors import NotDurable
from torpor.replay.as_completed import AsCompletedOrder
from torpor.replay.cleanups import CleanUps, Gathering
from torpor.workflow.calls import TIMEOUT, Site

MAX_ROUNDS = 1_000_000
"""A turn that goes round this often without waiting for anything is taken to be endless."""


class Future(asyncio.Future[Any]):
    """Hashed by a counter, so that the sets in `asyncio.wait` have one order in every process."""

    __slots__ = ("_hash",)

    def __init__(self, loop: "WorkflowLoop") -> None:
        self._hash = next(loop.hashes)
        asyncio.Future.__init__(self, loop=loop)

    def __hash__(self) -> int:
        return self._hash


class _Task(asyncio.Task[Any]):
    def __init__(self, coroutine: Any, loop: "WorkflowLoop", **options: Any) -> None:
        self._hash, self._cleanups = next(loop.hashes), loop.cleanups
        super().__init__(coroutine, loop=loop, **options)

    def __hash__(self) -> int:
        return self._hash

    def cancel(self, msg: Any = None) -> bool:
        self._cleanups.cancelled(self)
        return super().cancel(msg)


class _Timer(asyncio.TimerHandle):
    future: asyncio.Future[Any]


class WorkflowLoop(asyncio.AbstractEventLoop):
    def __init__(self, salt: int, start_timer: Callable[[float, str, Site], Future]) -> None:
        self.now = 0.0
        self.tasks: dict[asyncio.Task[Any], None] = {}
        self.fault: BaseException | None = None
        """The first thing to go wrong that the workflow must not be able to catch and ignore."""
        self.quiet = False
        self.thread: int | None = None
        """The one in which it is the running loop just now."""
        # The salt keeps many runs' tasks from colliding in asyncio's own set of all tasks.
        self.hashes = itertools.count(salt)
        self._start_timer = start_timer
        self._ready: deque[asyncio.Handle] = deque()
        self._as_completed = AsCompletedOrder()
        self.cleanups = CleanUps(self._ready.append)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Be the running loop for a while."""
        host, hooks = asyncio._get_running_loop(), sys.get_asyncgen_hooks()
        # Python 3.14 lets no task be entered while another is current, even one of another loop.
        caller = host and asyncio.current_task(host)
        if host and caller:
            asyncio._leave_task(host, caller)
        asyncio._set_running_loop(self)
        sys.set_asyncgen_hooks(None, self._close_generator)
        self.thread = threading.get_ident()
        try:
            yield
        finally:
            self.thread = None
            sys.set_asyncgen_hooks(*hooks)
            asyncio._set_running_loop(host)
            if host and caller:
                asyncio._enter_task(host, caller)

    def run_until_idle(self) -> None:
        ready, as_completed, rounds = self._ready, self._as_completed, 0
        while ready or as_completed.held:
            if (rounds := rounds + 1) > MAX_ROUNDS:
                self.fault = self.fault or NotDurable(
                    "The workflow spins without waiting for anything. Wait with ctx.sleep() or "
                    "an Event."
                )
                return
            if as_completed.held:
                ready.extend(as_completed.release())
            for _ in range(len(ready)):
                handle = ready.popleft()
                try:
                    if not handle._cancelled:
                        handle._run()
                except SystemExit:
                    pass  # Its task holds it too, and fails like any other.

    def unwind(self) -> None:
        """End every task, so that none is left to run its `finally` at garbage collection."""
        if self.tasks:
            self._end_tasks()
        if not self.tasks:
            del self._start_timer  # The last cycle, so the run is now freed at once.

    def _end_tasks(self) -> None:
        with self.running():
            # Each round gets through one more `await` in a `finally`.
            for _ in range(100):
                if not self.tasks:
                    return
                for task in [*self.tasks]:
                    task.cancel()
                self.run_until_idle()
            for task in self.tasks:
                try:
                    task.get_coro().close()
                except Exception:
                    # It catches everything, in a loop. Finalised outside this loop, where every
                    # await raises, it would spin for ever. So it must never be finalised.
                    import ctypes

                    ctypes.pythonapi.Py_IncRef(ctypes.py_object(task))

    def is_current(self) -> bool:
        return self.thread == threading.get_ident()

    def time(self) -> float:
        return self.now

    def call_soon(self, callback: Any, *args: Any, context: Any = None) -> asyncio.Handle:
        handle = asyncio.Handle(callback, args, self, context)
        if not (args and type(args[0]) is Gathering and self.cleanups.holds(handle, args[0])):
            self._ready.append(handle)
        return handle

    def call_later(
        self, delay: float, callback: Any, *args: Any, context: Any = None
    ) -> asyncio.TimerHandle:
        return self.call_at(self.now + delay, callback, *args, context=context)

    def call_at(
        self, when: float, callback: Any, *args: Any, context: Any = None
    ) -> asyncio.TimerHandle:
        if when != when:
            raise ValueError("A timer cannot be set for NaN.")
        frame, name = sys._getframe(1), TIMEOUT
        while frame.f_back and (_in_asyncio(frame) or frame.f_globals is globals()):
            name = "" if frame.f_code is asyncio.sleep.__code__ else name
            frame = frame.f_back
        timer = _Timer(when, callback, args, self, context)
        timer.future = self._start_timer(when, name, (frame.f_code, frame.f_lasti))
        timer.future.add_done_callback(lambda _: self._ready.append(timer))
        return timer

    def _timer_handle_cancelled(self, timer: _Timer) -> None:
        timer.future.cancel()

    def create_future(self) -> Future:
        return Future(self)

    def create_task(self, coro: Any, **options: Any) -> _Task:
        self.cleanups.note_work()
        task = _Task(coro, self, **options)
        if self._as_completed.claims(coro, sys._getframe(1)):
            self._as_completed.held.append((coro, self._ready.pop()))
        self.tasks[task] = None
        task.add_done_callback(self.tasks.pop, context=contextvars.Context())
        return task

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        error = context.get("exception")
        if "handle" in context:
            self.fault = self.fault or error
        elif isinstance(error, Exception) and not self.quiet:
            logging.getLogger("torpor.workflow").warning(context["message"], exc_info=error)

    def _close_generator(self, generator: Any) -> None:
        if asyncio._get_running_loop() is self:
            self.create_task(generator.aclose())

    get_debug = bool  # False, and much quicker than a method. Each future and callback asks.

    def is_running(self) -> bool:
        return True

    def is_closed(self) -> bool:
        return False

    def get_task_factory(self) -> None:
        return None


def real_io(what: str) -> NotDurable:
    return NotDurable(
        f"The workflow's body awaits real I/O ({what}), which a replay would do again. "
        "Move it into a function, and run that with ctx.run().\n"
        "    wrong: reply = await http.get(url)\n"
        "    right: reply = await ctx.run(fetch, url)"
    )


def _refusal(method: str) -> Callable[..., NoReturn]:
    def refuse(loop: WorkflowLoop, *args: Any, **kwargs: Any) -> NoReturn:
        error = real_io(method)
        loop.fault = loop.fault or error
        raise error

    return refuse


# Every other method of an event loop reaches a socket, a thread or a process.
for _method in vars(asyncio.AbstractEventLoop):
    if not _method.startswith("_") and _method not in vars(WorkflowLoop):
        setattr(WorkflowLoop, _method, _refusal(_method))


def _in_asyncio(frame: FrameType) -> bool:
    return bool(frame.f_globals.get("__name__", "").startswith("asyncio."))
