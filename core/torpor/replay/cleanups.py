"""Tasks that have been cancelled and are cleaning up, so that nothing cuts them short.

This is the one place where the loop departs from asyncio. A cancelled `gather` ends with its first
branch, so its caller would clean up, or end the run, while the other branches' steps were still
going. Here the caller is woken only when every branch has ended.
"""

import asyncio
import sys
from collections.abc import Callable
from typing import Any

from torpor.interpreter.tasks import (
    Gathering,
    awaited_by,
    branches_of,
    replace_argument,
    was_asked_to_cancel,
)


class CleanUps:
    """The tasks of one loop that are cleaning up. It is true while there is one."""

    def __init__(self, schedule: Callable[[asyncio.Handle], None]) -> None:
        self._schedule = schedule
        self.tasks: set[asyncio.Task[Any]] = set()
        self._owners: dict[asyncio.Task[Any], asyncio.Task[Any]] = {}
        """For each task that a clean-up has started, the task whose clean-up that is."""
        self.held: dict[int, asyncio.Handle] = {}
        """The callbacks that would wake the callers of cancelled `gather`s, by their ids."""

    def __contains__(self, task: asyncio.Task[Any]) -> bool:
        return self._is_cleaning_up(task) or self._is_cleaning_up(self._owners.get(task))

    def __bool__(self) -> bool:
        return any(task.cancelling() for task in self.tasks)

    def cancelled(self, task: asyncio.Task[Any]) -> None:
        """The task is about to be cancelled."""
        if task.done():
            return
        if task not in self.tasks:
            self.tasks.add(task)
            task.add_done_callback(self.tasks.discard)
        _cancel_branches(awaited_by(task))

    def note_work(self) -> None:
        """The current task starts something. If that is no clean-up, it has got over its cancel."""
        task = asyncio.current_task() if self.tasks else None
        if task is not None and task in self.tasks and not _is_handling_cancel():
            self.tasks.discard(task)

    def adopt(self, task: asyncio.Task[Any]) -> None:
        """If a clean-up has started this task, as `gather` does, it is part of that clean-up."""
        owner = asyncio.current_task() if self.tasks else None
        if owner is None or owner not in self:
            return
        self._owners[task] = owner if self._is_cleaning_up(owner) else self._owners[owner]
        task.add_done_callback(self._owners.pop)

    def holds(self, handle: asyncio.Handle, gathering: Any) -> bool:
        """Keep back the callback of a `gather` that was cancelled, until all its branches end."""
        left = [branch for branch in branches_of(gathering) if not branch.done()]
        if not (was_asked_to_cancel(gathering) and left):
            return False
        self.held[id(handle)] = handle

        def branch_ended(branch: asyncio.Future[Any]) -> None:
            left.pop()
            error = None if branch.cancelled() else branch.exception()
            # asyncio would drop the error of a clean-up that failed.
            if isinstance(error, Exception):
                replace_argument(handle, gathering, branch)
            if not left and id(handle) in self.held:
                self._schedule(self.held.pop(id(handle)))

        for branch in left:
            branch.add_done_callback(branch_ended)
        return True

    def release(self) -> None:
        """Hold nothing more, as when the branches wait for their caller."""
        for handle in self.held.values():
            self._schedule(handle)
        self.held = {}

    def _is_cleaning_up(self, task: asyncio.Task[Any] | None) -> bool:
        return task is not None and task in self.tasks and task.cancelling() > 0


def _is_handling_cancel() -> bool:
    error = sys.exception()
    while error is not None and not isinstance(error, asyncio.CancelledError):
        error = error.__context__
    return error is not None


def _cancel_branches(awaited: Any) -> None:
    """A `gather` that is held has ended, so it would not pass a further cancel on."""
    if type(awaited) is Gathering and awaited.done() and was_asked_to_cancel(awaited):
        for branch in branches_of(awaited):
            _cancel_branches(branch)
            branch.cancel()
