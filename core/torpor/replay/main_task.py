"""The task that runs the workflow's function, and what becomes of the rest when it ends.

The function ends by returning, by raising, or because it is interrupted: by a cancel of the run, by
a fault on the loop, or by another task's `ctx.restart`. The tasks that are left are then cancelled.
What happens to their steps depends on the ending:

| the function | its steps |
| --- | --- |
| returned or restarted | All that were issued run to their end. |
| failed | Attempts that are running end. No other attempt starts. |
| was cancelled | They are cancelled. |

A step that was started by a bare `ctx.run(...)` statement runs to its end, unless the run is
cancelled.
"""

import asyncio
import contextvars
from collections.abc import Coroutine
from typing import Any, NoReturn

from torpor.model import journal as j
from torpor.model.failures import describe_error
from torpor.replay.call_future import CallFuture
from torpor.replay.ending import FailureCauses, Restart, Restarting, raised_at
from torpor.replay.loop import WorkflowLoop
from torpor.workflow.app import Definition

_FINISHED_AT_THE_END = ("step", "spawn", "send", "publish")
"""The kinds of call that the workflow's end waits for. A child is cancelled with it."""


class MainTask:
    """The life of one execution's function.

    Args:
        definition: The workflow.
        loop: The workflow's loop.
        open: The execution's open calls, by position.
        issued: The calls of the current turn, which have no position yet.
        cancelling: Where to put the positions of calls that the engine must stop.
    """

    task: asyncio.Task[Any]

    def __init__(
        self,
        definition: Definition,
        loop: WorkflowLoop,
        open: dict[int, CallFuture],
        issued: list[CallFuture],
        cancelling: list[int],
    ) -> None:
        self.ending: j.Ended | Restart | None = None
        self.causes = FailureCauses()
        self._definition = definition
        self._loop = loop
        self._open = open
        self._issued = issued
        self._cancelling = cancelling
        self._restart: Restart | None = None
        self._restart_asker: asyncio.Task[Any] | None = None
        self._unawaited_steps: set[asyncio.Task[Any]] = set()
        """The tasks of bare `ctx.run(...)` statements."""
        self._leftover: list[asyncio.Task[Any]] = []
        """Tasks that outlived the function, and have yet to be cancelled."""
        self._run_cancelled = False
        self._interrupted = False

    def start(self, coroutine: Any) -> None:
        # An empty context: the host's variables differ from one process to the next.
        self.task = self._loop.create_task(coroutine, context=contextvars.Context())

    def start_unawaited_step(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        task = self._loop.create_task(coroutine)
        self._unawaited_steps.add(task)
        task.add_done_callback(self._unawaited_steps.discard)

    def restart(self, input: Any) -> NoReturn:
        """Unwind the current task. The first request of a turn is the one that counts."""
        if self._restart is None:
            self._restart = Restart(input)
            self._restart_asker = asyncio.current_task()
        raise Restarting

    def cancel(self) -> None:
        """The run was cancelled from outside."""
        self._run_cancelled = True
        self._unawaited_steps.clear()
        if self.ending is None:
            self.task.cancel()
            return
        # The function has ended, and the run is only finishing the steps that it left behind.
        if isinstance(self.ending, Restart):
            self.ending = j.Ended("cancelled")
        for future in [*self._open.values()]:
            future.shielded = False
            future.cancel_requested = False
            future.cancel()

    @property
    def goes_on(self) -> bool:
        """Whether `look_for_end` would find nothing to do."""
        return not (self._restart or self._loop.fault or self.task.done())

    def look_for_end(self, turn: int) -> None:
        """Once the loop is idle in that turn: set `ending` if the function has ended.

        Raises:
            ReplayMismatch: It has returned or restarted, with a call that was never awaited.
        """
        if self._loop.cancelled_for is not None:
            self.causes.cancelled_for.append((self._loop.cancelled_for, turn))
            self._loop.cancelled_for = None
        if self.ending is not None:
            if self._leftover:
                self._cancel_leftover()
            return
        if (self._loop.fault or self._restart) and not self.task.done():
            self._interrupt()
        if not self.task.done():
            return
        ended = self.causes.ending(self.task, self._definition.name, turn, self._run_cancelled)
        if self._loop.fault:
            self.ending = self.causes.failure(self._loop.fault, turn)
        elif self._restart and ended.status != "cancelled" and self._restart_holds():
            self.ending = self._restart
        else:
            self.ending = ended
        self._wind_down(cancelled=ended.status == "cancelled")
        has_returned = not self.task.cancelled() and self.task.exception() is None
        if isinstance(self.ending, Restart) or (has_returned and not self._loop.fault):
            self._loop.pending_calls.check()

    def instead(self) -> tuple[str, str]:
        """What the code did in place of a recorded call, as a verb and the rest."""
        ending = self.ending
        if isinstance(ending, j.Ended) and ending.status == "failed":
            line = raised_at(self.task, self._definition.fn)
            return "raises", f"{describe_error(ending.value)}{line}"
        return ("ends", "before it") if ending else ("does not", "make it here")

    def forget(self) -> None:
        """Once all is unwound, let go of the tasks and errors, which hold the workflow's frames."""
        self._restart_asker = None
        self._leftover.clear()
        if hasattr(self, "task"):  # It may never have begun.
            self.causes.forget(self.task)
            del self.task

    def _interrupt(self) -> None:
        """Cancel the function, once: for a fault, or when a task that restarts has unwound."""
        asker = self._restart_asker
        if not self._interrupted and (self._loop.fault or (asker and asker.done())):
            self._interrupted = True
            self.task.cancel()
            self._loop.run_until_idle()

    def _restart_holds(self) -> bool:
        """False if the workflow raised something else on its way out."""
        error = None if self.task.cancelled() else self.task.exception()
        if isinstance(error, BaseExceptionGroup):
            _, others = error.split(Restarting)
            return others is None
        return error is None or isinstance(error, Restarting)

    def _wind_down(self, cancelled: bool) -> None:
        """Cancel the tasks that are left, and shield the calls that must be finished."""
        failed = isinstance(self.ending, j.Ended) and self.ending.status == "failed"
        begun = [*self._open.values()]
        if not cancelled:
            for future in begun if failed else begun + self._issued:
                is_finished = future.call.kind in _FINISHED_AT_THE_END
                future.shielded = is_finished and not future.cancel_requested
        self._leftover = [task for task in self._loop.tasks if task not in self._unawaited_steps]
        self._cancel_leftover()
        if failed:
            for future in begun:
                if future.shielded and future.cancel_requested and future.call.kind == "step":
                    future.no_more_attempts = True
                    self._cancelling.append(future.call.position)

    def _cancel_leftover(self) -> None:
        """Each once. One that is cleaning up after an earlier cancel may finish that first."""
        cleanups = self._loop.cleanups
        to_cancel = [task for task in self._leftover if task not in cleanups]
        self._leftover = [task for task in self._leftover if task in cleanups]
        for task in to_cancel:
            task.cancel()
        self._loop.run_until_idle()
