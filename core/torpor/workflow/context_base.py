"""What all the methods of `Context` share: checking a call, and handing it to the `Runtime`."""

from collections.abc import Coroutine
from typing import (
    Any,
    TypeVar,
)

from torpor.interpreter import bytecode, hooks
from torpor.interpreter.bytecode import Site
from torpor.model.errors import NotDurable
from torpor.model.times import later
from torpor.workflow.calls import NOT_RECALLED, Call
from torpor.workflow.options import refuse_ignored
from torpor.workflow.runtime import Runtime
from torpor.workflow.steps import running_step

T = TypeVar("T")
Pending = Coroutine[Any, Any, T]


class ContextBase:
    """The state of a `Context`, and its private methods."""

    def __init__(self, runtime: Runtime, options: dict[str, Any] | None = None) -> None:
        self._runtime = runtime
        self._options = options or {}
        self._for_one_call: tuple[str, ...] = ()
        """The options that were written just before a call, which that call must take."""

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

    async def _issue(self, call: Call) -> Any:
        hooks.pause()
        result = self._runtime.recall(call)
        return await self._runtime.issue(call) if result is NOT_RECALLED else result

    async def _wait(self, call: Call, seconds: float | None) -> Any:
        hooks.pause()
        if seconds is not None:
            call.until = later(self._runtime.now(), seconds)
        return await self._runtime.issue(call)

    # The names and arguments of these two order the calls of `as_completed`, so they must stay.
    _issue.__qualname__ = "Context._issue"
    _wait.__qualname__ = "Context._wait"
