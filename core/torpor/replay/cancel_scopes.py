"""What anyio's cancel scopes, and so its task groups and timeouts, need from a workflow's loop.

A cancelled scope cancels its tasks again in every round of the loop, until they have all left it.
But a task that awaits a step can leave only in a later turn, when the step has stopped. So once a
round has done nothing else, these repeats are put aside until a task has moved on to another wait.

A scope also goes through its inner scopes in the order of a set, which differs between processes.
So the tasks that it wakes are held, and then woken oldest first.
"""

import asyncio
from collections import deque
from typing import Any

from torpor.interpreter.tasks import is_scope_repeat, task_of


class CancelScopes:
    """Arranges the loop's queue between rounds, once a scope has cancelled one of its tasks."""

    def __init__(self, ready: deque[asyncio.Handle]) -> None:
        self.is_active = False
        self._ready = ready
        self._wake_ups: list[tuple[int, asyncio.Handle]] = []
        self._put_aside: list[asyncio.Handle] = []
        self._last_round_only_repeated = False
        self._tasks_of_last_round: list[asyncio.Task[Any] | None] = []

    def hold_wake_ups(self, task_number: int, queue_length: int) -> None:
        """A scope has cancelled a task. Hold what that added to a queue of this length."""
        self.is_active = True
        added = [self._ready.pop() for _ in range(len(self._ready) - queue_length)]
        self._wake_ups += [(task_number, handle) for handle in reversed(added)]

    def before_round(self) -> None:
        ready = self._ready
        self._wake_ups.sort(key=lambda wake_up: wake_up[0])
        ready.extend(handle for _, handle in self._wake_ups)
        self._wake_ups.clear()
        if any(task and not task.done() for task in self._tasks_of_last_round):
            ready.extend(self._put_aside)
            self._put_aside.clear()
        self._tasks_of_last_round = [*map(task_of, ready)]
        only_repeats = all(map(is_scope_repeat, ready))
        if only_repeats and self._last_round_only_repeated:
            self._put_aside += ready
            ready.clear()
        self._last_round_only_repeated = only_repeats and bool(ready)
        self.is_active = bool(ready or self._put_aside)
