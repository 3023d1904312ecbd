"""One attempt at a step, on the host's loop: its timeout, its heartbeats and its cancellation.

An attempt is a task. It calls the middleware, and inside that the step's function: on the loop if
it is `async def`, or else in a thread. When it has ended, the runner reads its `value`, `error`
and `stopped`, and records them. It writes nothing itself, except a large result to a blob.
"""

import asyncio
import contextvars
import functools
import inspect
from collections.abc import Awaitable, Callable, Sequence
from types import FunctionType
from typing import Any, cast

from torpor.control.table import StoredRun, Table
from torpor.engine.threads import in_thread
from torpor.engine.watchdog import AttemptWatchdog
from torpor.model.errors import UnknownClass, Unserializable
from torpor.model.ledger import OpenCall
from torpor.model.names import step_key
from torpor.model.streams import Item, Quota, Source
from torpor.model.values import decode_or_plain, encode
from torpor.model.wrappers import setting
from torpor.workflow.calls import StepWork
from torpor.workflow.steps import running_step

AttemptMiddleware = Callable[["Attempt", Callable[[], Awaitable[Any]]], Awaitable[Any]]


class Attempt:
    """It is also the `Step` that `current_step()` gives, and that middleware gets."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    state: Any = None
    began_late = False
    """Whether its invocation had already used some of the time that the platform allows."""

    def __init__(
        self,
        table: Table,
        run: StoredRun,
        call: OpenCall,
        work: StepWork,
        on_item: Callable[[Item], None],
    ) -> None:
        self.run = run
        """As it stood when the attempt began."""
        self.call = call
        self.work = work
        self.run_id = run.record.id
        self.key = step_key(run.record.incarnation, call.position)
        self.name = call.name
        self.attempt = call.attempts
        self.value: Any = None
        """The result, encoded."""
        self.error: BaseException | None = None
        self.stopped = False
        """It was cancelled, and did stop short of an outcome of its own."""
        self.saved = call.progress
        """The last progress, encoded."""
        self.emitted: Quota | None = None
        """None until it emits."""
        self._table = table
        self._host_variables = contextvars.copy_context()
        self._on_item = on_item
        self._is_cancelled = False
        self._saw_cancel = False
        self._is_abandoned = False
        self._loop = asyncio.get_running_loop()
        self._expired: TimeoutError | None = None
        self._begun = False
        self._in_thread = False
        self._is_storing = False
        self._watchdog: AttemptWatchdog | None = None

    @property
    def progress(self) -> Any:
        """The last progress given to `heartbeat`, by this attempt or an earlier one."""
        return decode_or_plain(self.saved)

    @property
    def cancelled(self) -> bool:
        """Whether its result is no longer wanted. A step that is told so may return half done."""
        if self._is_cancelled:
            self._saw_cancel = True
        return self._saw_cancel

    def heartbeat(self, progress: Any = None) -> None:
        """Show that the attempt is alive, and save `progress`. Any thread may call it."""
        if watchdog := self._watchdog:
            watchdog.heard()
        if progress is None or self._task.done():
            return
        was_recorded = self.saved is self.call.progress
        self.saved = encode(progress, f"The progress of step {self.name}")
        if was_recorded:
            self._loop.call_soon_threadsafe(self._on_progress)

    def emit(self, value: Any) -> None:
        """Add an item to the run's stream. Any thread may call it."""
        encoded = encode(value, f"What step {self.name} emits")
        if self._is_abandoned or self._task.done():
            return
        if self.emitted is None:
            source = Source(self.name, self.attempt, self.call.position)
            self.emitted = Quota(f"An attempt of step {self.name}", source)
        self._on_item(self.emitted.admit(encoded))

    def start(
        self,
        middleware: Sequence[AttemptMiddleware],
        on_end: Callable[["Attempt"], None],
        on_progress: Callable[[], None],
    ) -> None:
        """Begin in the background. `on_progress` is called when there is some to record."""
        self._on_progress = on_progress
        self._task = self._loop.create_task(self._run(middleware, on_end))

    def cancel(self) -> None:
        """Ask it to stop. A thread cannot be stopped, so that is waited for, as a result is."""
        self._is_cancelled = True
        if self._begun and not (self._in_thread or self._is_storing):
            self._task.cancel()

    def abandon(self) -> None:
        """Stop waiting for it. A thread goes on by itself, and its result is dropped."""
        self._is_abandoned = True
        self._is_cancelled = True
        if self._begun:
            self._task.cancel()

    async def invoke(self, fn: Callable[..., Any]) -> Any:
        """Call a function with the step's arguments: its own function, or a stand-in."""
        if _is_plainly_async(fn) or inspect.iscoroutinefunction(fn):
            return await fn(*self.args, **self.kwargs)
        self._in_thread = True
        result, error = await in_thread(fn, *self.args, **self.kwargs)
        self._in_thread = False
        if error is not None:
            try:
                raise _ordinary(error)
            finally:
                del error  # Through its traceback, it and this frame would be a cycle.
        if not inspect.isawaitable(result):
            return result
        if self._is_cancelled:
            self._task.cancel()
        return await result

    async def _run(
        self, middleware: Sequence[AttemptMiddleware], on_end: Callable[["Attempt"], None]
    ) -> None:
        self._begun = True
        # An eager task gets here before `start` has it.
        self._task = cast("asyncio.Task[None]", asyncio.current_task())
        for variable, value in self.work.variables.items():
            variable.set(value)
        running_step.set(self)
        try:
            if self._is_cancelled:
                self.stopped = True
            else:
                await self._take_result(await self._watched(self._call(middleware)))
        except asyncio.CancelledError as error:
            # If the host's loop is closing, the wake is cancelled too, and records nothing.
            self.stopped = self._is_cancelled
            self.error = _ordinary(error)
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:
            self.error = _ordinary(error)
        finally:
            if self._watchdog:
                self._watchdog.stop()
                self._watchdog = None
        running_step.set(None)  # Or this and its task would be a cycle.
        on_end(self)

    def _call(self, middleware: Sequence[AttemptMiddleware]) -> Awaitable[Any]:
        """The step, inside its middleware. Each layer sees a timeout as a `TimeoutError`."""
        args, self.kwargs = self.work.arguments.thaw()
        self.args = tuple(args)
        if not middleware:
            return self._within_limits(self.invoke, self.work.fn)
        call_next = functools.partial(self._within_limits, self.invoke, self.work.fn)
        for layer in reversed(middleware):
            call_next = functools.partial(self._within_limits, layer, self, call_next)
        return call_next()

    async def _within_limits(self, fn: Callable[..., Awaitable[Any]], *args: Any) -> Any:
        try:
            result = await fn(*args)
        except asyncio.CancelledError as cancelled:
            if self._expired:
                raise self._expired.with_traceback(cancelled.__traceback__) from None
            raise
        if self._expired:
            raise self._expired  # It swallowed the cancellation, so its work may be half done.
        return result

    async def _take_result(self, result: Any) -> None:
        if self._saw_cancel:
            self.stopped = True  # Or a retry or a fork would take it for the whole result.
        else:
            self.value = await self._encode(result)

    async def _encode(self, result: Any) -> Any:
        what = f"The result of step {self.name}"
        try:
            data = encode(result, what)
        except Unserializable:
            if not setting("TORPOR_BLOBS"):
                raise
        else:
            self._check_readable(data)
            return data
        from torpor.engine.large_results import store_result

        # The step is over, so neither its timeout nor a cancel may cost it its result.
        self._is_storing = True
        if self._watchdog:
            self._watchdog.stop()
        return await store_result(self._table, self.run.record, result, what, self._check_readable)

    def _check_readable(self, data: Any) -> None:
        if isinstance(data, (dict, list)):
            try:
                # As in a replay, a registered `decode` sees no variable of the body or the step.
                self._host_variables.run(self.work.read_early, data)
            except UnknownClass as error:
                raise Unserializable(
                    f"The result of step {self.name} could not be read back. {error}"
                ) from None

    def _watched(self, work: Awaitable[Any]) -> Awaitable[Any]:
        timeout = self.work.options.get("timeout")
        heartbeat = self.work.options.get("heartbeat")
        if not (timeout or heartbeat):
            return work
        self._watchdog = AttemptWatchdog(timeout, heartbeat, self._expire)
        return self._watchdog.timed(work)

    def _expire(self, why: str) -> None:
        self._expired = TimeoutError(f"Step {self.name} {why}.")
        self.abandon()


def _is_plainly_async(fn: object) -> bool:
    """Whether it is an `async def`. Most steps are, and `inspect` is slow to say so."""
    return type(fn) is FunctionType and fn.__code__.co_flags & inspect.CO_COROUTINE != 0


def _ordinary(error: BaseException) -> Exception:
    """An exception that the workflow can await and catch like any other."""
    if isinstance(error, Exception) and not isinstance(error, StopIteration):
        return error
    ordinary = RuntimeError(f"The step raised {error!r}.")
    ordinary.__context__ = error
    ordinary.__suppress_context__ = True
    return ordinary.with_traceback(error.__traceback__)
