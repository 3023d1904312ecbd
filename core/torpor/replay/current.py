"""For integrations, whose code a library calls with no way to pass it the workflow's `ctx`."""

import asyncio

from torpor.replay.loop import WorkflowLoop
from torpor.workflow.context import Context


def body_context() -> Context | None:
    """The context of the workflow whose body is running. None in a step, or outside any run."""
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        return None
    return loop.context if isinstance(loop, WorkflowLoop) else None
