"""For integrations, whose code a library calls with no way to pass it the workflow's `ctx`."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

from torpor.interpreter import bytecode, hooks
from torpor.replay.execution import Execution
from torpor.replay.loop import WorkflowLoop, unguarded
from torpor.workflow.context import Context


def body_context() -> Context | None:
    """The context of the workflow whose body is running. None in a step, or outside any run."""
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        return None
    return loop.context if isinstance(loop, WorkflowLoop) else None


def is_replaying(ctx: Context) -> bool:
    """Whether what the body does now has been done before, or does not count."""
    return ctx._runtime.silent


def is_whole_turn(
    ctx: Context, fn: Callable[..., Any], steps: Sequence[tuple[str, Sequence[Any]]]
) -> bool:
    """Whether this turn recorded just these steps, and none of them will run again.

    The answer differs between replays. It may only choose between ways to make the same calls.

    Args:
        ctx: The running workflow's.
        fn: The steps' function.
        steps: The name and the arguments of each.
    """
    execution = cast(Execution, ctx._runtime)
    site = bytecode.site_of(bytecode.frame_at(1))
    calls = [execution.builder.step(site, {"name": name}, fn, args, {}) for name, args in steps]
    return execution.positions.is_whole_turn(calls)


@contextlib.contextmanager
def guard_off() -> Iterator[None]:
    """Like `ctx.unchecked()`, but it covers the tasks that the block starts, and runs faster."""
    token = unguarded.set(True)
    hooks.pause()
    try:
        yield
    finally:
        unguarded.reset(token)
        hooks.resume()
