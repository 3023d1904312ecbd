"""The library's clock and threads, which must be one way in a body and another in a step.

Its own integrations set these too, but it has no public way to. No other module uses its insides.
"""

import contextlib
from collections.abc import Iterator
from datetime import UTC, datetime

from pydantic_ai import _utils

from torpor import Context, NotDurable
from torpor.replay.current import body_context


def context() -> Context:
    """The running workflow's context. Raises `NotDurable` anywhere but in its body."""
    ctx = body_context()
    if ctx is None:
        raise NotDurable("This part of a durable agent must run in its workflow's own body.")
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
