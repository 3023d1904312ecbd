"""`Context`: a workflow's only door to the world. It checks each call and hands it on.

Each method checks that it is called from the workflow's own body, describes what is wanted as a
`Call`, and gives a coroutine. Nothing happens until that is awaited: it then hands the call to the
`Runtime`, and waits for its outcome.

The methods that start work or wait for time are here. The others are in `context_messages` and
`context_values`. Stored runs name this module's classes, so they must not be moved or renamed.
"""

import functools
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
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
from torpor.model.errors import BadInput
from torpor.model.times import from_datetime
from torpor.workflow.calls import Call
from torpor.workflow.context_base import Pending
from torpor.workflow.context_messages import MessageMethods, Question, Signal
from torpor.workflow.context_values import ValueMethods
from torpor.workflow.inputs import checkable, unpack
from torpor.workflow.limits import Limit
from torpor.workflow.steps import Options, checked

__all__ = ["Context", "Pending", "Promise", "Question", "Signal", "Workflow"]

P = ParamSpec("P")
T = TypeVar("T")
Workflow = Callable[Concatenate["Context", P], Awaitable[T]]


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

    if not TYPE_CHECKING:  # So that a type checker still finds the mistake.

        def __await__(self):
            raise TypeError(
                "A promise is not awaited itself.\n"
                "    wrong: await promise\n"
                "    right: await promise.result()"
            )


class Context(MessageMethods, ValueMethods):
    """A workflow's first argument: all that it needs to run steps, wait, and reach other runs.

    Torpor makes it. Its methods work only in the workflow's own body and the helpers that the body
    calls, and raise `NotDurable` in a step or a thread. Those that give a coroutine must be
    awaited, or given to asyncio as any coroutine can be. To drop one, call its `close()`.
    """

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
        if isinstance(duration, datetime):
            raise BadInput(
                f"ctx.sleep() takes a length of time, and got the moment {duration}.\n"
                "    right: await ctx.sleep_until(when)"
            )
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

    def _child(
        self, kind: Literal["call", "spawn"], site: Site, workflow: Any, args: Any, kw: Any
    ) -> Pending[Any]:
        call = unwatched(self._runtime.builder.child, kind, site, self._options, workflow, args, kw)
        return self._pending(self._issue(call), f"ctx.{kind}", site)
