"""The methods that keep a body the same on every replay: its time, chance, patches and log."""

import functools
import logging
from contextlib import AbstractContextManager
from datetime import datetime
from typing import (
    TYPE_CHECKING,
    Any,
)

from torpor.model.names import check_name
from torpor.model.times import to_datetime
from torpor.workflow.context_base import ContextBase
from torpor.workflow.runtime import Runtime

if TYPE_CHECKING:
    from random import Random
    from uuid import UUID


class ValueMethods(ContextBase):
    """A part of `Context`. None of them makes a call, so none is awaited."""

    @property
    def run_id(self) -> str:
        """The run's id. In a fork it is the original's, until the fork's first call of its own."""
        return self._runtime.visible_run_id

    @functools.cached_property
    def log(self) -> "logging.LoggerAdapter[logging.Logger]":
        """A logger that is silent during replay. Its records have a `run_id`."""
        return _Log(self._runtime)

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

    def unchecked(self) -> AbstractContextManager[None]:
        """Let the body use the clock, randomness, the environment or a file, without a stall.

        It is for what cannot change the workflow's course, such as a metric, since the block runs
        again on each replay. It holds for the current task, and not for tasks that it starts.

        Returns:
            A context manager: `with ctx.unchecked():`.
        """
        self._enter("ctx.unchecked", must_await=False)
        return self._runtime.unchecked()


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
