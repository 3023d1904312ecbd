"""`Context`: a workflow's only door to the world. It checks each call and hands it on."""

import functools
import logging
import sys
from collections.abc import Awaitable, Callable, Coroutine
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

from torpor.model.duration import Duration, to_seconds
from torpor.model.errors import NotDurable
from torpor.model.names import check_name
from torpor.model.times import from_datetime, later, to_datetime
from torpor.model.values import encode
from torpor.workflow.calls import Call, Runtime, Site, discards_result
from torpor.workflow.inputs import checkable, unpack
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
    payload: T
    sent_at: datetime


class Promise(Generic[T]):
    """A value that someone outside will give, to whom you hand `id`. The id is a secret."""

    def __init__(self, ctx: "Context", id: str, call: Call) -> None:
        self._ctx, self._call = ctx, call
        self.id = id

    def result(self, timeout: Duration | None = None) -> Pending[T]:
        """The value. Raises `PromiseRejected`, or `TimeoutError`."""
        site = self._ctx._enter("promise.result")
        read = functools.partial(unpack, as_type=self._call.work)
        position = self._call.position
        call = Call("result", "", site, str(position), read=read, target=position)
        return self._ctx._wait(call, None if timeout is None else to_seconds(timeout))


class Context:
    def __init__(self, runtime: Runtime, options: dict[str, Any] | None = None) -> None:
        self._runtime = runtime
        self._options = options or {}

    @property
    def run_id(self) -> str:
        return self._runtime.run_id

    @functools.cached_property
    def log(self) -> "logging.LoggerAdapter[logging.Logger]":
        """A logger that is silent during replay. Its records have a `run_id`."""
        return _Log(self._runtime)

    def options(self, **options: Unpack[Options]) -> "Context":
        """This context, with options for `run`, or `id=` and `app=` for `call` and `spawn`."""
        return Context(self._runtime, self._options | checked(options, Options.__annotations__))

    @overload
    def run(
        self, fn: Callable[P, Awaitable[T]], /, *args: P.args, **kw: P.kwargs
    ) -> Pending[T]: ...
    @overload
    def run(self, fn: Callable[P, T], /, *args: P.args, **kw: P.kwargs) -> Pending[T]: ...
    def run(self, fn: Any, /, *args: Any, **kw: Any) -> Pending[Any]:
        """Run a step. Once its result or exception is recorded, it never runs again."""
        site = self._enter("ctx.run", must_await=False)
        pending = self._issue(self._runtime.builder.step(site, self._options, fn, args, kw))
        if discards_result(site):
            self._runtime.spawn(pending)
        return pending

    def sleep(self, duration: Duration) -> Pending[None]:
        return self._wait(Call("sleep", "", self._enter("ctx.sleep")), to_seconds(duration))

    def sleep_until(self, when: datetime) -> Pending[None]:
        site = self._enter("ctx.sleep_until")
        if not isinstance(when, datetime):
            raise TypeError(f"ctx.sleep_until() takes a datetime, and got {when!r}.")
        if when.utcoffset() is None:
            raise ValueError(
                f"ctx.sleep_until() got a naive datetime, {when}, which could be in any time zone."
                "\n    right: await ctx.sleep_until(when.replace(tzinfo=datetime.UTC))"
            )
        return self._issue(Call("sleep", "", site, until=from_datetime(when)))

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
        """The oldest unread signal of that name, or None at the timeout."""
        site = self._enter("ctx.wait_for_signal")
        checkable(as_type)

        def read(value: Any) -> Signal[Any]:
            _, sent_at, payload = value
            return Signal(unpack(payload, as_type), to_datetime(sent_at))

        call = Call("signal", check_name(name, "A signal's name"), site, work=as_type, read=read)
        return self._wait(call, None if timeout is None else to_seconds(timeout))

    def send_signal(self, run_id: str, name: str, payload: Any = None) -> Pending[None]:
        """Signal another run, once. Raises `RunNotFound` or `RunFinished`."""
        site = self._enter("ctx.send_signal")
        return self._issue(self._runtime.builder.send(site, self._options, run_id, name, payload))

    @overload
    def promise(self, as_type: type[T]) -> Pending[Promise[T]]: ...
    @overload
    def promise(self, as_type: Any = ...) -> Pending[Promise[Any]]: ...
    def promise(self, as_type: Any = Any) -> Pending[Promise[Any]]:
        """Make a one-shot value that is settled from outside, by its id."""
        call = Call("promise", "", self._enter("ctx.promise"), work=as_type)
        checkable(as_type)

        async def make() -> Promise[Any]:
            await self._runtime.issue(call)
            return Promise(self, self._runtime.promise_id(call.position, call.target), call)

        # Recorded, so that the id stays the same if a later deploy adds or removes the type.
        call.target = as_type is not Any
        return make()

    @overload
    def call(self, workflow: Workflow[P, T], /, *args: P.args, **kw: P.kwargs) -> Pending[T]: ...
    @overload
    def call(self, workflow: str, /, *args: Any, **kw: Any) -> Pending[Any]: ...
    def call(self, workflow: Any, /, *args: Any, **kw: Any) -> Pending[Any]:
        """Run a workflow as a child: give its result, or raise its exception."""
        return self._child("call", self._enter("ctx.call"), workflow, args, kw)

    @overload
    def spawn(
        self, workflow: Workflow[P, Any], /, *args: P.args, **kw: P.kwargs
    ) -> Pending[str]: ...
    @overload
    def spawn(self, workflow: str, /, *args: Any, **kw: Any) -> Pending[str]: ...
    def spawn(self, workflow: Any, /, *args: Any, **kw: Any) -> Pending[str]:
        """Start a detached run, and give its id."""
        return self._child("spawn", self._enter("ctx.spawn"), workflow, args, kw)

    def restart(self, /, *args: Any, **kw: Any) -> Pending[NoReturn]:
        """Go on from the top, with these arguments, a fresh journal and the unread signals."""
        self._enter("ctx.restart")

        async def restart() -> NoReturn:
            self._runtime.restart(args, kw)

        return restart()

    def now(self) -> datetime:
        """When the workflow last got an outcome, in UTC. The same on every replay."""
        self._enter("ctx.now", must_await=False)
        return to_datetime(self._runtime.now())

    def random(self) -> "Random":
        """The run's own generator, which gives the same numbers on every replay."""
        self._enter("ctx.random", must_await=False)
        return self._runtime.random()

    def uuid(self) -> "UUID":
        """A new UUID, the same on every replay."""
        self._enter("ctx.uuid", must_await=False)
        return self._runtime.uuid()

    def patched(self, name: str) -> bool:
        """False where this run went past this point under older code."""
        self._enter("ctx.patched", must_await=False)
        return self._runtime.patched(check_name(name, "A patch's name"))

    def report(self, value: Any) -> None:
        """Set what `info().progress` shows."""
        self._enter("ctx.report", must_await=False)
        self._runtime.report(encode(value, "The value given to ctx.report()"))

    def _enter(self, method: str, must_await: bool = True) -> Site:
        if not self._runtime.is_current():
            step = running_step.get()
            where = f"inside step {step.name}" if step else "outside its workflow"
            raise NotDurable(
                f"{method}() was called {where}. ctx works only in the workflow's own body: "
                "return from the step and call it there, or run a child workflow with ctx.call()."
            )
        frame = sys._getframe(2)
        site = frame.f_code, frame.f_lasti
        if must_await and discards_result(site):
            raise TypeError(
                f"{method}() does nothing until it is awaited.\n"
                f"    wrong: {method}(...)\n    right: await {method}(...)"
            )
        return site

    async def _issue(self, call: Call) -> Any:
        return await self._runtime.issue(call)

    async def _wait(self, call: Call, seconds: float | None) -> Any:
        if seconds is not None:
            call.until = later(self._runtime.now(), seconds)
        return await self._runtime.issue(call)

    def _child(
        self, kind: Literal["call", "spawn"], site: Site, workflow: Any, args: Any, kw: Any
    ) -> Pending[Any]:
        call = self._runtime.builder.child(kind, site, self._options, workflow, args, kw)
        return self._issue(call)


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
