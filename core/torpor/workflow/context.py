"""`Context`: a workflow's only door to the world. It checks each call and hands it on.

Each method checks that it is called from the workflow's own body, describes what is wanted as a
`Call`, and gives a coroutine. Nothing happens until that is awaited: it then hands the call to the
`Runtime`, and waits for its outcome.

Stored runs name the classes of this module, so they must not be moved or renamed.
"""

import functools
import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from dataclasses import dataclass
from datetime import datetime
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    Literal,
    NoReturn,
    ParamSpec,
    TypeVar,
    Unpack,
    overload,
)

from torpor.interpreter import bytecode, hooks
from torpor.interpreter.bytecode import Site
from torpor.interpreter.hooks import unwatched
from torpor.model.duration import Duration, to_seconds
from torpor.model.errors import NotDurable
from torpor.model.failures import encode_error
from torpor.model.journal import Answered
from torpor.model.names import check_name
from torpor.model.times import from_datetime, later, to_datetime
from torpor.model.values import encode
from torpor.workflow.calls import Call
from torpor.workflow.inputs import checkable, unpack
from torpor.workflow.limits import Limit
from torpor.workflow.options import refuse_ignored
from torpor.workflow.runtime import Runtime
from torpor.workflow.steps import Options, checked, running_step

if TYPE_CHECKING:
    from random import Random
    from uuid import UUID

P = ParamSpec("P")
T = TypeVar("T")
Pending = Coroutine[Any, Any, T]
Workflow = Callable[Concatenate["Context", P], Awaitable[T]]


@dataclass(frozen=True)
class Signal(Generic[T]):
    """A message that `ctx.wait_for_signal` took, or an event that `ctx.wait_for_event` got.

    Attributes:
        payload: What was sent, as the type that the wait asked for.
        sent_at: When it was sent, in UTC.
    """

    payload: T
    sent_at: datetime


@dataclass(frozen=True)
class Question(Signal[T]):
    """A signal from `Run.ask`, whose sender waits for `ctx.reply`.

    Attributes:
        name: The signal's name.
        address: Where its answer goes.
    """

    name: str
    address: str


class Promise(Generic[T]):
    """A value that someone outside will give, made by `ctx.promise`.

    Attributes:
        id: What to hand to them. It is a secret: whoever has it can settle the promise.
    """

    def __init__(self, ctx: "Context", id: str, call: Call) -> None:
        self._ctx = ctx
        self._call = call
        self.id = id

    def result(self, timeout: Duration | None = None) -> Pending[T]:
        """Wait until the promise is settled. It may be awaited again.

        Args:
            timeout: How long to wait, or None for no limit.

        Returns:
            The first value given that fits the promise's type.

        Raises:
            PromiseRejected: It was rejected. The argument is the reason.
            TimeoutError: It was not settled in time. It still can be.
        """
        site = self._ctx._enter("promise.result")
        read = functools.partial(unpack, as_type=self._call.work)
        position = self._call.position
        call = Call("result", "", site, str(position), read=read, target=position)
        waiting = self._ctx._wait(call, None if timeout is None else to_seconds(timeout))
        return self._ctx._pending(waiting, "promise.result", site)


class Context:
    """A workflow's first argument: all that it needs to run steps, wait, and reach other runs.

    Torpor makes it. Its methods work only in the workflow's own body and the helpers that the body
    calls, and raise `NotDurable` in a step or a thread. Those that give a coroutine must be
    awaited, or given to asyncio as any coroutine can be. To drop one, call its `close()`.
    """

    def __init__(self, runtime: Runtime, options: dict[str, Any] | None = None) -> None:
        self._runtime = runtime
        self._options = options or {}
        self._for_one_call: tuple[str, ...] = ()
        """The options that were written just before a call, which that call must take."""

    @property
    def run_id(self) -> str:
        """The run's id. In a fork it is the original's, until the fork's first call of its own."""
        return self._runtime.visible_run_id

    @functools.cached_property
    def log(self) -> "logging.LoggerAdapter[logging.Logger]":
        """A logger that is silent during replay. Its records have a `run_id`."""
        return _Log(self._runtime)

    def options(self, **options: Unpack[Options]) -> "Context":
        """Give options to a call: `await ctx.options(timeout="5s").run(fn)`.

        A call that would ignore them raises `TypeError`. But a context that is kept in a variable
        may serve calls of any kind, and each takes those of its options that are for it.

        Args:
            **options: For `run`, those of `@step`, which they override. For `call` and `spawn`,
                the new run's `id`, the `app` that has its workflow, and its `tags`, `priority` and
                `delay` as in `Client.options`. It inherits this run's tags and priority.

        Returns:
            A context of the same run, with these options added. This one is unchanged.

        Raises:
            TypeError: There is no such option, or its value is of the wrong type.
            ValueError: A value is not allowed.
        """
        given = checked(options, Options.__annotations__)
        if "tags" in given:
            given["tags"] = (*self._options.get("tags", ()), *given["tags"])
        context = Context(self._runtime, self._options | given)
        site = bytecode.site_of(bytecode.frame_at(1))
        if self._runtime.rules >= 2 and bytecode.is_used_at_once(site):
            context._for_one_call = (*self._for_one_call, *options)
        return context

    @overload
    def run(
        self, fn: Callable[P, Awaitable[T]], /, *args: P.args, **kw: P.kwargs
    ) -> Pending[T]: ...
    @overload
    def run(self, fn: Callable[P, T], /, *args: P.args, **kw: P.kwargs) -> Pending[T]: ...
    def run(self, fn: Any, /, *args: Any, **kw: Any) -> Pending[Any]:
        """Run a step. Once its result or exception is recorded, it never runs again.

        As a statement of its own, with no `await`, it runs while the workflow goes on.

        Args:
            fn: Any function. A `def` runs in a thread.
            *args: Its arguments. It gets a copy of each that can be stored.
            **kw: Its keyword arguments, likewise.

        Returns:
            What the function returned.

        Raises:
            Exception: What its last attempt raised.
            TimeoutError: Its last attempt passed its `timeout` or missed its `heartbeat`.
            Unserializable: Its result cannot be stored.
            StepInterrupted: The process died during an attempt, and there may be no other.
            TypeError: `fn` is not a function, or is a workflow.
        """
        hooks.pause()
        suspends_next = False
        try:
            site = self._enter("ctx.run", must_await=False)
            coroutine = self._issue(self._runtime.builder.step(site, self._options, fn, args, kw))
            suspends_next = bytecode.is_awaited_at_once(site)
        finally:
            if not suspends_next:
                hooks.resume()
        if suspends_next:
            return coroutine
        if bytecode.discards_result(site):
            self._runtime.spawn(coroutine)
            return coroutine
        return self._pending(coroutine, "ctx.run", site)

    def sleep(self, duration: Duration) -> Pending[None]:
        """Sleep, with the run parked. The end is fixed when the sleep begins.

        Args:
            duration: A `timedelta`, a number of seconds, or text such as "1h 30m".

        Raises:
            BadInput: It is not a length of time.
        """
        site = self._enter("ctx.sleep")
        waiting = self._wait(Call("sleep", "", site), unwatched(to_seconds, duration))
        return self._pending(waiting, "ctx.sleep", site)

    def sleep_until(self, when: datetime) -> Pending[None]:
        """Sleep until a time, with the run parked. A time that has passed ends the sleep at once.

        Args:
            when: A datetime with a time zone.

        Raises:
            TypeError: It is not a datetime.
            ValueError: It has no time zone.
        """
        site = self._enter("ctx.sleep_until")
        if not isinstance(when, datetime):
            raise TypeError(f"ctx.sleep_until() takes a datetime, and got {when!r}.")
        if when.utcoffset() is None:
            raise ValueError(
                f"ctx.sleep_until() got a naive datetime, {when}, which could be in any time zone."
                "\n    right: await ctx.sleep_until(when.replace(tzinfo=datetime.UTC))"
            )
        call = Call("sleep", "", site, until=from_datetime(when))
        return self._pending(self._issue(call), "ctx.sleep_until", site)

    @overload
    def wait_for_signal(
        self, name: str, as_type: type[T], *, timeout: None = None
    ) -> Pending[Signal[T]]: ...
    @overload
    def wait_for_signal(
        self, name: str, as_type: type[T], *, timeout: Duration | None
    ) -> Pending[Signal[T] | None]: ...
    @overload
    def wait_for_signal(
        self, name: str, as_type: Any = ..., *, timeout: None = None
    ) -> Pending[Signal[Any]]: ...
    @overload
    def wait_for_signal(
        self, name: str, as_type: Any = ..., *, timeout: Duration | None
    ) -> Pending[Signal[Any] | None]: ...
    def wait_for_signal(
        self, name: str, as_type: Any = Any, *, timeout: Duration | None = None
    ) -> Pending[Signal[Any] | None]:
        """Take the oldest unread signal of a name, and wait for one if there is none.

        Args:
            name: The signal's name, matched exactly.
            as_type: What its payload is converted to. One that does not fit is rejected, and the
                wait goes on.
            timeout: How long to wait, or None for no limit.

        Returns:
            The signal, or None at the timeout.

        Raises:
            BadInput: The name is not a valid one.
        """
        site = self._enter("ctx.wait_for_signal")
        checkable(as_type)

        def read(value: Any) -> Signal[Any]:
            _, sent_at, payload, *question = value
            if question:
                return Question(unpack(payload, as_type), to_datetime(sent_at), name, *question)
            return Signal(unpack(payload, as_type), to_datetime(sent_at))

        call = Call("signal", check_name(name, "A signal's name"), site, work=as_type, read=read)
        waiting = self._wait(call, None if timeout is None else to_seconds(timeout))
        return self._pending(waiting, "ctx.wait_for_signal", site)

    def send_signal(self, run_id: str, name: str, payload: Any = None) -> Pending[None]:
        """Send a signal to another run, exactly once.

        Args:
            run_id: The run to send it to.
            name: The signal's name.
            payload: Any value that can be stored.

        Raises:
            RunNotFound: No run has that id.
            RunFinished: That run has ended.
            InboxFull: That run has too many unread signals.
            Unserializable: The payload cannot be stored.
        """
        site = self._enter("ctx.send_signal")
        call = unwatched(self._runtime.builder.send, site, self._options, run_id, name, payload)
        return self._pending(self._issue(call), "ctx.send_signal", site)

    def reply(self, signal: Signal[Any], value: Any = None) -> None:
        """Answer a signal that came from `Run.ask`. For any other signal it does nothing.

        The asker gets the answer once this turn is recorded. The first answer stands.

        Args:
            signal: What `wait_for_signal` gave.
            value: Any value that can be stored, or an exception to raise to the asker.

        Raises:
            TypeError: The first argument is not a signal.
            Unserializable: The value cannot be stored.
        """
        self._enter("ctx.reply", must_await=False)
        if not isinstance(signal, Signal):
            raise TypeError(
                f"ctx.reply() takes the signal first, and got {signal!r:.80}.\n"
                "    right: ctx.reply(await ctx.wait_for_signal(name), value)"
            )
        if not isinstance(signal, Question):
            return
        if isinstance(value, BaseException):
            answer = Answered(signal.address, signal.name, "error", unwatched(encode_error, value))
        else:
            encoded = unwatched(encode, value, f"The answer to {signal.name}")
            answer = Answered(signal.address, signal.name, "ok", encoded)
        self._runtime.reply(answer)

    def publish(self, name: str, payload: Any = None, *, keep: Duration = "30d") -> Pending[bool]:
        """State a fact once, for whichever runs of this app wait for it.

        Args:
            name: The event's name, such as "paid:42".
            payload: Any value that can be stored.
            keep: For how long later waits get it too. After that the name is new again.

        Returns:
            True if it is new. If not, the first payload stands.

        Raises:
            BadInput: The name is not a valid one, or `keep` is not a length of time.
            Unserializable: The payload cannot be stored.
        """
        site = self._enter("ctx.publish")
        call = unwatched(self._runtime.builder.publish, site, self._options, name, payload, keep)
        return self._pending(self._issue(call), "ctx.publish", site)

    @overload
    def wait_for_event(
        self, name: str, as_type: type[T], *, timeout: None = None
    ) -> Pending[Signal[T]]: ...
    @overload
    def wait_for_event(
        self, name: str, as_type: type[T], *, timeout: Duration | None
    ) -> Pending[Signal[T] | None]: ...
    @overload
    def wait_for_event(
        self, name: str, as_type: Any = ..., *, timeout: None = None
    ) -> Pending[Signal[Any]]: ...
    @overload
    def wait_for_event(
        self, name: str, as_type: Any = ..., *, timeout: Duration | None
    ) -> Pending[Signal[Any] | None]: ...
    def wait_for_event(
        self, name: str, as_type: Any = Any, *, timeout: Duration | None = None
    ) -> Pending[Signal[Any] | None]:
        """Get an event of this app, and wait for it if it has not been published.

        Args:
            name: The event's name, matched exactly.
            as_type: What its payload is converted to.
            timeout: How long to wait, or None for no limit.

        Returns:
            The event, or None at the timeout.

        Raises:
            BadInput: The name is not a valid one, or the payload does not fit.
        """
        site = self._enter("ctx.wait_for_event")
        checkable(as_type)
        check_name(name, "An event's name")

        def read(value: Any) -> Signal[Any]:
            published_at, payload = value
            return Signal(unpack(payload, as_type), to_datetime(published_at))

        call = Call("event", name, site, work=as_type, read=read, target=name)
        waiting = self._wait(call, None if timeout is None else to_seconds(timeout))
        return self._pending(waiting, "ctx.wait_for_event", site)

    @overload
    def promise(self, as_type: type[T]) -> Pending[Promise[T]]: ...
    @overload
    def promise(self, as_type: Any = ...) -> Pending[Promise[Any]]: ...
    def promise(self, as_type: Any = Any) -> Pending[Promise[Any]]:
        """Make a promise: one value that someone outside gives, by the promise's id.

        Args:
            as_type: What the value is converted to. One that does not fit is rejected.

        Returns:
            The promise. Hand out its `id`, and await its `result()`.
        """
        call = Call("promise", "", self._enter("ctx.promise"), work=as_type)
        checkable(as_type)

        async def make() -> Promise[Any]:
            await self._runtime.issue(call)
            return Promise(self, self._runtime.promise_id(call.position, call.target), call)

        # Recorded, so that the id stays the same if a later deploy adds or removes the type.
        call.target = as_type is not Any
        return self._pending(make(), "ctx.promise", call.site)

    @overload
    def call(self, workflow: Workflow[P, T], /, *args: P.args, **kw: P.kwargs) -> Pending[T]: ...
    @overload
    def call(self, workflow: str, /, *args: Any, **kw: Any) -> Pending[Any]: ...
    def call(self, workflow: Any, /, *args: Any, **kw: Any) -> Pending[Any]:
        """Run a workflow as a child, and wait for it. It is cancelled with its caller.

        Args:
            workflow: The workflow, or its name.
            *args: Its arguments, without `ctx`.
            **kw: Its keyword arguments.

        Returns:
            The child's result.

        Raises:
            Exception: What the child raised.
            RunCancelled: The child was cancelled from outside.
            RunConflict: The `id` option names a run with other input.
            WorkflowNotFound: There is no such workflow.
            Unserializable: An argument cannot be stored.
        """
        return self._child("call", self._enter("ctx.call"), workflow, args, kw)

    @overload
    def spawn(
        self, workflow: Workflow[P, Any], /, *args: P.args, **kw: P.kwargs
    ) -> Pending[str]: ...
    @overload
    def spawn(self, workflow: str, /, *args: Any, **kw: Any) -> Pending[str]: ...
    def spawn(self, workflow: Any, /, *args: Any, **kw: Any) -> Pending[str]:
        """Start a run that is detached: it goes on whatever becomes of this one.

        Args:
            workflow: The workflow, or its name.
            *args: Its arguments, without `ctx`.
            **kw: Its keyword arguments.

        Returns:
            The new run's id.

        Raises:
            RunConflict: The `id` option names a run with other input.
            WorkflowNotFound: There is no such workflow.
            Unserializable: An argument cannot be stored.
        """
        return self._child("spawn", self._enter("ctx.spawn"), workflow, args, kw)

    def hold(self, limit: Limit, key: Any = None) -> AbstractAsyncContextManager[None]:
        """Have a place in a limit for the length of a block: a durable lock or semaphore.

        The run is parked while it waits. The place outlasts sleeps, crashes and suspension.

        Args:
            limit: With `concurrent=1`, it is a lock.
            key: Any storable value. Each has an allowance of its own.

        Returns:
            A context manager: `async with ctx.hold(limit, key=account):`.

        Raises:
            LimitDeadlock: On entry, if what encloses the block holds every place.
            BadInput: The limit needs a key, or the app has its name with other numbers.
            Unserializable: The key cannot be stored.
        """
        site = self._enter("ctx.hold", must_await=False)
        if bytecode.discards_result(site):
            raise TypeError(
                "ctx.hold() does nothing until it is entered.\n"
                "    wrong: ctx.hold(...)\n    right: async with ctx.hold(...):"
            )
        return unwatched(self._runtime.holds.block, self._runtime.issue, site, limit, key)

    def restart(self, /, *args: Any, **kw: Any) -> Pending[NoReturn]:
        """Go on from the top, with an empty journal, the same id, and the unread signals.

        It never returns, but `finally` blocks do run.

        Args:
            *args: The workflow's new arguments, without `ctx`.
            **kw: Its new keyword arguments.

        Raises:
            BadInput: They do not fit the workflow.
        """
        site = self._enter("ctx.restart")

        async def restart() -> NoReturn:
            self._runtime.restart(args, kw)

        return self._pending(restart(), "ctx.restart", site)

    def now(self) -> datetime:
        """The time, in place of `datetime.now()`.

        Returns:
            When the workflow last got an outcome, in UTC. It is the same on every replay.
        """
        self._enter("ctx.now", must_await=False)
        return to_datetime(self._runtime.now())

    def random(self) -> "Random":
        """Random numbers, in place of the `random` module.

        Returns:
            The run's own generator, which gives the same numbers on every replay.
        """
        self._enter("ctx.random", must_await=False)
        return self._runtime.random()

    def uuid(self) -> "UUID":
        """A random id, in place of `uuid4()`.

        Returns:
            A new UUID of version 4, which is the same on every replay.
        """
        self._enter("ctx.uuid", must_await=False)
        return self._runtime.uuid()

    def patched(self, name: str) -> bool:
        """Choose between new code and the old code that it replaces.

        Args:
            name: A name for this change, unique in the workflow.

        Returns:
            False if this run went past this point under the older code, and otherwise True.

        Raises:
            BadInput: The name is not a valid one.
        """
        self._enter("ctx.patched", must_await=False)
        return self._runtime.patched(check_name(name, "A patch's name"))

    def report(self, value: Any) -> None:
        """Set what `info().progress` shows.

        Args:
            value: Any value that can be stored.

        Raises:
            Unserializable: It cannot be.
        """
        self._enter("ctx.report", must_await=False)
        self._runtime.report(unwatched(encode, value, "The value given to ctx.report()"))

    def emit(self, value: Any) -> None:
        """Add an item to the run's stream, once, however often the code is replayed.

        Args:
            value: Any value that can be stored.

        Raises:
            Unserializable: It cannot be.
            StreamFull: The body has emitted 1,000,000 items, or 64 MiB, since the last restart.
        """
        self._enter("ctx.emit", must_await=False)
        unwatched(self._runtime.emit, value)

    def unchecked(self) -> AbstractContextManager[None]:
        """Let the body use the clock, randomness, the environment or a file, without a stall.

        It is for what cannot change the workflow's course, such as a metric, since the block runs
        again on each replay. It holds for the current task, and not for tasks that it starts.

        Returns:
            A context manager: `with ctx.unchecked():`.
        """
        self._enter("ctx.unchecked", must_await=False)
        return self._runtime.unchecked()

    def _enter(self, method: str, must_await: bool = True) -> Site:
        """Check the use of the public method that calls this, and say where it was called."""
        if not self._runtime.is_current():
            step = running_step.get()
            where = f"inside step {step.name}" if step else "outside its workflow"
            raise NotDurable(
                f"{method}() was called {where}. ctx works only in the workflow's own body: "
                "return from the step and call it there, or run a child workflow with ctx.call()."
            )
        if self._for_one_call:
            refuse_ignored(method, self._for_one_call)
        site = bytecode.site_of(bytecode.frame_at(2))
        if must_await and bytecode.discards_result(site):
            raise TypeError(
                f"{method}() does nothing until it is awaited.\n"
                f"    wrong: {method}(...)\n    right: await {method}(...)"
            )
        return site

    def _pending(self, coroutine: Pending[T], method: str, site: Site) -> Pending[T]:
        """What a method that must be awaited gives. Every one of them goes through here."""
        if self._runtime.rules < 2 or bytecode.is_awaited_at_once(site):
            return coroutine
        return self._runtime.keep_track(coroutine, method, site)

    # The names and arguments of these two order the calls of `as_completed`, so they must stay.

    async def _issue(self, call: Call) -> Any:
        hooks.pause()
        return await self._runtime.issue(call)

    async def _wait(self, call: Call, seconds: float | None) -> Any:
        hooks.pause()
        if seconds is not None:
            call.until = later(self._runtime.now(), seconds)
        return await self._runtime.issue(call)

    def _child(
        self, kind: Literal["call", "spawn"], site: Site, workflow: Any, args: Any, kw: Any
    ) -> Pending[Any]:
        call = unwatched(self._runtime.builder.child, kind, site, self._options, workflow, args, kw)
        return self._pending(self._issue(call), f"ctx.{kind}", site)


class _Log(logging.LoggerAdapter):  # type: ignore[type-arg]
    def __init__(self, runtime: Runtime) -> None:
        super().__init__(logging.getLogger("torpor.workflow"))
        self._runtime = runtime

    def isEnabledFor(self, level: int) -> bool:
        muted = self._runtime.silent and self._runtime.is_current()
        return not muted and super().isEnabledFor(level)

    def process(self, msg: Any, kwargs: Any) -> Any:
        extra = {**(kwargs.get("extra") or {}), "run_id": self._runtime.run_id}
        return msg, {**kwargs, "extra": extra}
