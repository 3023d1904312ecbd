"""Tasks that have been cancelled and are cleaning up, so that nothing cuts them short."""

import asyncio
import sys
from collections.abc import Callable
from typing import Any

Gathering: Any = vars(asyncio.tasks)["_GatheringFuture"]


class CleanUps:
    def __init__(self, schedule: Callable[[asyncio.Handle], None]) -> None:
        self._schedule = schedule
        self.tasks: set[asyncio.Task[Any]] = set()
        self.held: dict[int, Any] = {}

    def __contains__(self, task: asyncio.Task[Any]) -> bool:
        return task in self.tasks and task.cancelling() > 0

    def __bool__(self) -> bool:
        return any(task.cancelling() for task in self.tasks)

    def cancelled(self, task: Any) -> None:
        if not task.done():
            self.tasks.add(task)
            task.add_done_callback(self.tasks.discard)
            _cancel_branches(task._fut_waiter)

    def note_work(self) -> None:
        """The current task starts something. If that is no clean-up, it has got over its cancel."""
        if self.tasks and (task := asyncio.current_task()) in self.tasks:
            error = sys.exception()
            while error is not None and not isinstance(error, asyncio.CancelledError):
                error = error.__context__
            if error is None and task is not None:
                self.tasks.discard(task)

    def holds(self, handle: Any, gathering: Any) -> bool:
        """Keep the end of a cancelled `gather` from whoever awaits it, until all its branches end.

        It ends with its first branch. Its caller would clean up, or end the run, while the other
        branches' steps and clean-up were still going.
        """
        left = [branch for branch in gathering._children if not branch.done()]
        if not (gathering._cancel_requested and left):
            return False
        self.held[id(handle)] = handle

        def branch_ended(branch: asyncio.Future[Any]) -> None:
            left.pop()
            error = None if branch.cancelled() else branch.exception()
            # asyncio would drop the error of a clean-up that failed.
            if isinstance(error, Exception) and handle._args == (gathering,):
                handle._args = (branch,)
            if not left and self.held.pop(id(handle), None):
                self._schedule(handle)

        for branch in left:
            branch.add_done_callback(branch_ended)
        return True

    def release(self) -> None:
        """Hold nothing more, as when the branches wait for their caller."""
        held, self.held = self.held, {}
        for handle in held.values():
            self._schedule(handle)


def _cancel_branches(awaited: Any) -> None:
    """A `gather` that is held has ended, so it would not pass a further cancel on."""
    if type(awaited) is Gathering and awaited.done() and awaited._cancel_requested:
        for branch in awaited._children:
            _cancel_branches(branch)
            branch.cancel()
