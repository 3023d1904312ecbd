"""The private event loop that a workflow runs on: real asyncio tasks, in a fixed order.

The loop is a queue of callbacks and nothing else. It never waits: `run_until_idle` runs callbacks
until the queue is empty, and then every task is waiting for a durable call. It has no clock of its
own, and it has no sockets, threads or processes:

- `time()` is the time at which the turn first ran.
- A timer is a durable sleep, whose outcome comes in a later turn.
- Every method that would do I/O raises `NotDurable`, and sets `fault`, which fails the run.

The same outcomes in the same order must give the same callbacks in the same order, in any process.
Where asyncio loops over a set, its order would follow addresses in memory. So tasks and futures are
hashed by a counter, and `AsCompletedOrder` sorts the coroutines of `as_completed`.
"""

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
from typing import Any, NoReturn

from torpor.interpreter import tasks as internals
from torpor.interpreter.assumptions import check_python
from torpor.interpreter.bytecode import Site, frame_at, site_of
from torpor.interpreter.tasks import Gathering, run_handle
from torpor.model.errors import NotDurable
from torpor.replay.as_completed import AsCompletedOrder, FirstStep
from torpor.replay.cleanups import CleanUps
from torpor.workflow.calls import TIMEOUT

MAX_ROUNDS = 1_000_000
"""A turn that goes round this often without waiting for anything is taken to be endless."""

_MAX_CANCELS = 100
"""How often `unwind` cancels a task. Each time gets it through one more `await` in a `finally`."""


class Future(asyncio.Future[Any]):
    """Hashed by a counter, so that the sets in `asyncio.wait` have one order in every process."""

    __slots__ = ("_hash",)

    def __init__(self, loop: "WorkflowLoop") -> None:
        self._hash = next(loop.hashes)
        asyncio.Future.__init__(self, loop=loop)

    def __hash__(self) -> int:
        return self._hash


class _Task(asyncio.Task[Any]):
    """Hashed as `Future` is. It also tells the loop when it is cancelled."""

    def __init__(self, coroutine: Any, loop: "WorkflowLoop", **options: Any) -> None:
        self._hash = next(loop.hashes)
        self._cleanups = loop.cleanups
        super().__init__(coroutine, loop=loop, **options)

    def __hash__(self) -> int:
        return self._hash

    def cancel(self, msg: Any = None) -> bool:
        self._cleanups.cancelled(self)
        return super().cancel(msg)


class _Timer(asyncio.TimerHandle):
    future: asyncio.Future[Any]
    """The durable sleep at whose end it fires."""


class WorkflowLoop(asyncio.AbstractEventLoop):
    """The event loop of one execution.

    Args:
        salt: Where the hashes begin. It keeps many runs' tasks from colliding in asyncio's own set
            of all tasks.
        start_timer: Starts a durable sleep, given its end, its name and where it was asked for.

    Raises:
        TorporError: This Python is not one that Torpor can run workflows on.
    """

    def __init__(self, salt: int, start_timer: Callable[[float, str, Site], Future]) -> None:
        check_python()
        self.now = 0.0
        self.tasks: dict[asyncio.Task[Any], None] = {}
        """Those that have not ended, oldest first."""
        self.fault: BaseException | None = None
        """The first thing to go wrong that the workflow must not be able to catch and ignore."""
        self.quiet = False
        """Whether what happens now has happened before, or does not count, and is not logged."""
        self.thread: int | None = None
        """The one in which it is the running loop just now."""
        self.hashes = itertools.count(salt)
        self._start_timer = start_timer
        self._ready: deque[asyncio.Handle] = deque()
        self._as_completed = AsCompletedOrder()
        self.cleanups = CleanUps(self._ready.append)

    # Called by `Execution`.

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Be the running loop for a while. The host's loop and task step aside."""
        host_hooks = sys.get_asyncgen_hooks()
        host = internals.take_over(self)
        sys.set_asyncgen_hooks(None, self._close_generator)
        self.thread = threading.get_ident()
        try:
            yield
        finally:
            self.thread = None
            sys.set_asyncgen_hooks(*host_hooks)
            internals.hand_back(host)

    def is_current(self) -> bool:
        """Whether the caller is the workflow's own code, in a turn."""
        return self.thread == threading.get_ident()

    def run_until_idle(self) -> None:
        """Run callbacks in rounds, as asyncio does, until none is left."""
        ready = self._ready
        as_completed = self._as_completed
        rounds = 0
        while ready or as_completed.held:
            rounds += 1
            if rounds > MAX_ROUNDS:
                self.fault = self.fault or _spins()
                return
            if as_completed.held:
                ready.extend(as_completed.release())
            for _ in range(len(ready)):
                handle = ready.popleft()
                try:
                    if not handle.cancelled():
                        run_handle(handle)
                except SystemExit:
                    pass  # Its task holds it too, and fails like any other.

    def unwind(self) -> None:
        """End every task, so that none is left to run its `finally` at garbage collection."""
        if self.tasks:
            with self.running():
                self._end_tasks()
        if not self.tasks:
            del self._start_timer  # The last cycle, so the run is now freed at once.

    def _end_tasks(self) -> None:
        for _ in range(_MAX_CANCELS):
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
                # await raises, it would spin for ever.
                internals.keep_for_ever(task)

    # Called by asyncio.

    def time(self) -> float:
        return self.now

    def call_soon(self, callback: Any, *args: Any, context: Any = None) -> asyncio.Handle:
        handle = asyncio.Handle(callback, args, self, context)
        ends_gather = args and type(args[0]) is Gathering
        if not (ends_gather and self.cleanups.holds(handle, args[0])):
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
        asker, is_sleep = internals.timer_origin(frame_at(1), globals())
        timer = _Timer(when, callback, args, self, context)
        timer.future = self._start_timer(when, "" if is_sleep else TIMEOUT, site_of(asker))
        timer.future.add_done_callback(lambda _: self._ready.append(timer))
        return timer

    def _timer_handle_cancelled(self, timer: _Timer) -> None:
        timer.future.cancel()

    def create_future(self) -> Future:
        return Future(self)

    def create_task(self, coro: Any, **options: Any) -> _Task:
        self.cleanups.note_work()
        task = _Task(coro, self, **options)
        if self._as_completed.claims(coro, frame_at(1)):
            self._as_completed.held.append(FirstStep(coro, self._ready.pop()))
        self.tasks[task] = None
        task.add_done_callback(self.tasks.pop, context=contextvars.Context())
        return task

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        error = context.get("exception")
        if "handle" in context:  # A callback raised it, so no task can.
            self.fault = self.fault or error
        elif isinstance(error, Exception) and not self.quiet:
            logging.getLogger("torpor.workflow").warning(context["message"], exc_info=error)

    def _close_generator(self, generator: Any) -> None:
        if internals.running_loop() is self:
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


def _spins() -> NotDurable:
    return NotDurable(
        "The workflow spins without waiting for anything. Wait with ctx.sleep() or an Event."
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
