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
`CleanUps` and `CancelScopes` are the only other things that hold a callback back.
"""

# mypy: disable-error-code="override"

import asyncio
import contextvars
import itertools
import logging
import sys
import threading
from collections import deque
from collections.abc import Callable
from types import FrameType
from typing import Any, NoReturn

from torpor.interpreter import hooks
from torpor.interpreter import tasks as internals
from torpor.interpreter.assumptions import check_python
from torpor.interpreter.bytecode import Site, frame_at, site_of
from torpor.interpreter.tasks import Gathering, context_of, run_handle
from torpor.model.errors import NotDurable
from torpor.replay.as_completed import AsCompletedOrder, FirstStep
from torpor.replay.cancel_scopes import CancelScopes
from torpor.replay.cleanups import CleanUps
from torpor.replay.pending import PendingCalls
from torpor.workflow.calls import TIMEOUT
from torpor.workflow.context import Context

MAX_ROUNDS = 1_000_000
"""A turn that goes round this often without waiting for anything is taken to be endless."""

_MAX_CANCELS = 100
"""How often `unwind` cancels a task. Each time gets it through one more `await` in a `finally`."""

unguarded = contextvars.ContextVar("torpor_unguarded", default=False)
"""True for code that the guard leaves alone."""


class Future(asyncio.Future[Any]):
    """Hashed by a counter, so that the sets in `asyncio.wait` have one order in every process."""

    __slots__ = ("_hash",)

    def __init__(self, loop: "WorkflowLoop") -> None:
        self._hash = next(loop.hashes)
        asyncio.Future.__init__(self, loop=loop)

    def __hash__(self) -> int:
        return self._hash


class _Task(asyncio.Task[Any]):
    """Hashed as `Future` is. It is cancelled through its loop."""

    def __init__(self, coroutine: Any, loop: "WorkflowLoop", **options: Any) -> None:
        self._hash = next(loop.hashes)
        self._workflow_loop = loop
        super().__init__(coroutine, loop=loop, **options)

    def __hash__(self) -> int:
        return self._hash

    def cancel(self, msg: Any = None) -> bool:
        return self._workflow_loop.cancel_task(self, super().cancel, msg)


class _Timer(asyncio.TimerHandle):
    future: asyncio.Future[Any]
    """The durable sleep at whose end it fires."""


class WorkflowLoop(asyncio.AbstractEventLoop):
    """The event loop of one execution.

    Args:
        salt: Where the hashes begin. It keeps many runs' tasks from colliding in asyncio's own set
            of all tasks.
        start_timer: Starts a durable sleep, given its end, its name and where it was asked for.
        rules: The format whose rules of replay the run follows.

    Raises:
        TorporError: This Python is not one that Torpor can run workflows on.
    """

    def __init__(
        self, salt: int, start_timer: Callable[[float, str, Site], Future], rules: int
    ) -> None:
        check_python()
        self.now = 0.0
        self.context: Context | None = None
        """The workflow's `ctx`, once it has begun."""
        self.tasks: dict[asyncio.Task[Any], None] = {}
        """Those that have not ended, oldest first."""
        self.fault: BaseException | None = None
        """The first thing to go wrong that the workflow must not be able to catch and ignore."""
        self.halted = False
        """Set when the run must stall. No further callback runs."""
        self.rules = rules
        self.quiet = False
        """Whether what happens now has happened before, or does not count, and is not logged."""
        self.thread: int | None = None
        """The one in which it is the running loop just now."""
        self.is_watched = False
        """Whether the guard's hooks watch this turn."""
        self.cancelled_for: BaseException | None = None
        """The first error for which a task may have been cancelled, until `MainTask` takes it."""
        self._task_error: BaseException | None = None
        """The latest with which a task has ended, since the loop was last idle."""
        self.hashes = itertools.count(salt)
        self._start_timer = start_timer
        self._latest_deadline = 0.0
        self._rounds = 0
        self._ready: deque[asyncio.Handle] = deque()
        self._as_completed = AsCompletedOrder()
        self._scopes = CancelScopes(self._ready)
        self.cleanups = CleanUps(self._ready.append)
        self.pending_calls = PendingCalls()

    # Called by `Execution`.

    def __enter__(self) -> None:
        """Be the running loop for a while. The host's loop and task step aside."""
        self._host_hooks = sys.get_asyncgen_hooks()
        self._host = internals.take_over(self)
        sys.set_asyncgen_hooks(None, self._close_generator)
        self.thread = threading.get_ident()

    def __exit__(self, *_: object) -> None:
        self.thread = None
        sys.set_asyncgen_hooks(*self._host_hooks)
        internals.hand_back(self._host)
        del self._host  # Or a cached run would keep the task of its last wake.

    def is_current(self) -> bool:
        """Whether the caller is the workflow's own code, in a turn."""
        return self.thread == threading.get_ident()

    def run_until_idle(self) -> None:
        """Run callbacks in rounds, as asyncio does, until none is left."""
        ready = self._ready
        as_completed = self._as_completed
        self._rounds = 0
        while True:
            if as_completed.held:
                ready.extend(as_completed.release())
            if self._scopes.is_active:
                self._scopes.before_round()
            if not ready:
                self._task_error = None
                if self.is_watched:
                    hooks.pause()
                return
            if self.pending_calls.searched:
                self.pending_calls.searched.clear()
            self._rounds += 1
            if self._rounds > MAX_ROUNDS:
                self.fault = self.fault or _spins()
                return
            for _ in range(len(ready)):
                if self.halted:
                    return
                handle = ready.popleft()
                if handle.cancelled():
                    continue
                if self.is_watched and context_of(handle).get(unguarded):
                    hooks.pause()
                elif self.is_watched:
                    hooks.resume()  # A task pauses them when it awaits a call.
                try:  # noqa: SIM105 (`suppress` is slower)
                    run_handle(handle)
                except SystemExit:
                    pass  # Its task holds it too, and fails like any other.

    def would_go_idle(self, waiter: FrameType) -> bool:
        """Whether nothing more would run in this turn, if the `await` in that frame had to wait."""
        if self._ready or self._as_completed.held or self._scopes.is_active or self.halted:
            return False
        if self.cleanups.tasks:  # The call may show that its task has got over a cancel.
            return False
        task = asyncio.current_task(self)
        return internals.would_wait(task) and internals.suspends_its_task(waiter)

    def skip_wait(self) -> None:
        """Be as if the running task had waited for a new future, and been woken in a new turn."""
        next(self.hashes)
        self._rounds = 1
        if self.is_watched and unguarded.get():
            hooks.pause()
        elif self.is_watched:
            hooks.resume()

    def unwind(self, guarded: Callable[[Callable[[], None]], None] | None) -> None:
        """End every task, so that none is left to run its `finally` at garbage collection.

        Args:
            guarded: Runs a function under the body's guard, if it has one.
        """
        if self.tasks:
            with self:
                if guarded:
                    guarded(self._end_tasks)
                else:
                    self._end_tasks()
        self.pending_calls.close_unstarted()
        self.cancelled_for = self._task_error = None
        if not self.tasks:
            # These are the last cycles, so the run is now freed without the garbage collector.
            del self._start_timer
            self.context = None

    def _end_tasks(self) -> None:
        for _ in range(_MAX_CANCELS):
            if not self.tasks:
                return
            for task in [*self.tasks]:
                task.cancel()
            self._run_even_if_halted()
        for task in [*self.tasks]:
            try:
                task.get_coro().close()
            except Exception:
                # It catches everything, in a loop. Finalised outside this loop, where every
                # await raises, it would spin for ever.
                internals.keep_for_ever(task)

    def _run_even_if_halted(self) -> None:
        """The guard stops a `finally` that reads the clock, and the other tasks must still end."""
        for _ in range(len(self.tasks) + 1):
            self.halted = False
            self.run_until_idle()
            if not self.halted:
                return

    # Called by asyncio.

    def cancel_task(self, task: _Task, cancel: Callable[[Any], bool], message: Any) -> bool:
        """Do what goes with cancelling the task, around `cancel`, which is asyncio's own method."""
        if self.cancelled_for is None:
            handled = sys.exception()
            self.cancelled_for = handled if isinstance(handled, Exception) else self._task_error
        self.pending_calls.excuse_held_by(task)
        self.cleanups.cancelled(task)
        queue_length = len(self._ready)
        was_running = cancel(message)
        if self.rules >= 2 and internals.is_scope_cancel(message):
            self._scopes.hold_wake_ups(hash(task), queue_length)
        return was_running

    def time(self) -> float:
        return max(self.now, self._latest_deadline)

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
        timer.future.add_done_callback(lambda _: self._fire(timer))
        return timer

    def _fire(self, timer: _Timer) -> None:
        # A sleep's end is rounded to a microsecond. anyio sets a timer again if it fires early.
        if self.rules >= 2 and self.now < timer.when() < self.now + 1e-6:
            self._latest_deadline = max(self._latest_deadline, timer.when())
        # If a deploy has made the timeout longer, the one that has begun keeps its time.
        if self.rules >= 2 and self.time() < timer.when():
            internals.bring_deadline_forward(timer, self.time())
        self._ready.append(timer)

    def _timer_handle_cancelled(self, timer: _Timer) -> None:
        timer.future.cancel()

    def create_future(self) -> Future:
        # A wait for a queue or an event also shows whether a task has got over its cancel.
        if self.cleanups.tasks and self.rules >= 2 and not internals.is_group_exit(frame_at(1)):
            self.cleanups.note_work()
        return Future(self)

    def create_task(self, coro: Any, **options: Any) -> _Task:
        self.cleanups.note_work()
        task = _Task(coro, self, **options)
        if self._as_completed.claims(coro, frame_at(1)):
            self._as_completed.held.append(FirstStep(coro, self._ready.pop()))
        if self.rules >= 2:
            self.cleanups.adopt(task)
        self.tasks[task] = None
        task.add_done_callback(self._task_ended, context=contextvars.Context())
        return task

    def _task_ended(self, task: asyncio.Task[Any]) -> None:
        del self.tasks[task]
        error = internals.error_of(task)
        if error is not None:
            self._task_error = error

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
    """The error for a body that awaits something outside its loop."""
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
        # When another thread calls is a matter of chance, so that must not steer the run.
        if loop.is_current():
            loop.fault = loop.fault or error
        raise error

    return refuse


# Every other method of an event loop reaches a socket, a thread or a process.
for _method in vars(asyncio.AbstractEventLoop):
    if not _method.startswith("_") and _method not in vars(WorkflowLoop):
        setattr(WorkflowLoop, _method, _refusal(_method))
