"""Makes the steps of one agent run.

A replay may make a call early, before the library asks for it. The library then gets that call.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from torpor.replay.current import is_whole_turn
from torpor_pydantic_ai import body

_work: ContextVar[Callable[[], Awaitable[Any]]] = ContextVar("torpor_agent_work")
_early: ContextVar[dict[str, asyncio.Task[Any]]] = ContextVar("torpor_agent_early_calls")


async def _perform(*identity: Any) -> Any:
    """The function of every step. A step has the context variables of its call, and so its work."""
    return await _work.get()()


@contextlib.contextmanager
def agent_run() -> Iterator[None]:
    """Around one run of an agent. It ends the early calls that the library has not taken."""
    early: dict[str, asyncio.Task[Any]] = {}
    token = _early.set(early)
    try:
        yield
    finally:
        _early.reset(token)
        for task in early.values():
            task.cancel()


async def make(
    options: Mapping[str, Any], identity: list[Any], work: Callable[[], Awaitable[Any]]
) -> Any:
    """Run `work` as a step, or wait for the same call if it was made early."""
    early = _early.get(None)
    key = _key(options["name"], identity) if early else ""
    if early and key in early:
        return await early.pop(key)
    token = _work.set(work)
    try:
        return await body.workflow_context().options(**options).run(_perform, *identity)
    finally:
        _work.reset(token)


def are_finished(wanted: Sequence[tuple[str, list[Any]]]) -> bool:
    """Whether this turn recorded these calls and no others, and all have outcomes."""
    return is_whole_turn(body.workflow_context(), _perform, wanted)


def make_early(name: str, identity: list[Any]) -> asyncio.Task[Any]:
    """Make a call that has finished. It needs no work, since it will not run."""

    async def call() -> Any:
        return await body.workflow_context().options(name=name).run(_perform, *identity)

    task = asyncio.create_task(call())
    _early.get()[_key(name, identity)] = task
    return task


def forget(name: str, identity: list[Any]) -> None:
    """Drop an early call for which the library will not ask."""
    del _early.get()[_key(name, identity)]


def _key(name: str, identity: list[Any]) -> str:
    return f"{name} {identity!r}"
