"""The library's clock and threads, which must be one way in a body and another in a step.

Its own integrations set these too, but it has no public way to.
"""

import contextlib
from collections.abc import Iterator
from datetime import UTC, datetime

from pydantic_ai import _utils

from torpor import Context, NotDurable
from torpor.replay.current import body_context


def workflow_context() -> Context:
    """Find the running workflow's `ctx`, from code that the agent calls in the workflow's body.

    Raises:
        NotDurable: This is a step, such as a tool, or no workflow is running.
    """
    ctx = body_context()
    if ctx is None:
        raise NotDurable(
            "workflow_context() works only in a workflow's own body. A tool is a step, unless it "
            "is an async def with durable=False."
        )
    return ctx


def now() -> datetime:
    """The workflow's time in a body, and the real time anywhere else."""
    ctx = body_context()
    return datetime.now(UTC) if ctx is None else ctx.now()


@contextlib.contextmanager
def replayable() -> Iterator[None]:
    """Stamp messages with the workflow's time, and call a `def` without a thread."""
    with _utils.override_now_utc(now), _utils.disable_threads():
        yield


def allow_threads() -> None:
    """For a step, which has a copy of the body's context variables."""
    _utils._disable_threads.set(False)
