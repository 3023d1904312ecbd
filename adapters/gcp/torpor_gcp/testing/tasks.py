"""A stand-in for Cloud Tasks: CreateTask with Google's limits, and the queue behind it."""

import math
import re
import secrets
from dataclasses import dataclass
from typing import Any, ClassVar

from google.cloud.tasks_v2 import CreateTaskRequest

from torpor.model.times import Clock
from torpor_gcp.testing.service import Service, require

_DAY = 86_400


@dataclass(eq=False)
class Task:
    """A task in a queue, which is next dispatched at `at`."""

    message: Any
    """The `google.cloud.tasks.v2.Task`, as a plain protobuf message."""
    at: float
    attempts: int = 0


class CloudTasks(Service):
    """Holds tasks until `take_due` is called. It makes no request itself."""

    NAME = "google.cloud.tasks.v2.CloudTasks"
    METHODS: ClassVar = {"CreateTask": ("_create", CreateTaskRequest, False)}

    def __init__(self, clock: Clock) -> None:
        super().__init__()
        self.queues: dict[str, int] = {}
        """The queues that exist, each with its most attempts."""
        self.pending: list[Task] = []
        """Remove a task to lose it, or add a copy to double it."""
        self.created: list[Task] = []
        self._clock = clock
        self._taken_until: dict[str, float] = {}

    def next_time(self) -> float:
        """When the next task is due. Infinite if there is none."""
        with self._lock:
            return min((task.at for task in self.pending), default=math.inf)

    def take_due(self) -> list[Task]:
        """The tasks to dispatch now. Give each one's outcome to `settle`."""
        with self._lock:
            now = self._clock()
            due = sorted((task for task in self.pending if task.at <= now), key=lambda t: t.at)
            self.pending[:] = [task for task in self.pending if task.at > now]
            return due

    def settle(self, task: Task, succeeded: bool) -> None:
        """Note how a dispatch went. A failed task is tried again, while it has attempts."""
        with self._lock:
            task.attempts += 1
            name = task.message.name
            if succeeded or task.attempts >= self.queues[name.rpartition("/tasks/")[0]]:
                self._taken_until[name] = self._clock() + _DAY
            else:
                task.at = self._clock() + 2 ** (task.attempts - 1)
                self.pending.append(task)

    def _create(self, request: Any) -> Any:
        task = request.task
        now = self._clock()
        queue = request.parent
        require(queue in self.queues, "Queue does not exist.", "NOT_FOUND")
        require(task.ByteSize() <= 1024 * 1024, "Task size too large.")
        task.name = task.name or f"{queue}/tasks/{secrets.randbits(63)}"
        named = re.fullmatch(re.escape(queue) + r"/tasks/[A-Za-z0-9_-]{1,500}", task.name)
        require(named, "A task's id may hold only letters, numbers, hyphens and underscores.")
        free = self._taken_until.get(task.name, -math.inf) <= now
        require(free, "A task with this name exists, or existed too recently.", "ALREADY_EXISTS")
        at = task.schedule_time.ToMicroseconds() / 1e6
        require(at <= now + 30 * _DAY, "The schedule time is more than 720h in the future.")
        if task.HasField("dispatch_deadline"):
            seconds = task.dispatch_deadline.ToSeconds()
            require(15 <= seconds <= 1800, "The dispatch deadline must be from 15 s to 30 min.")
        url = task.http_request.url
        require(re.match("https?://", url) and len(url) <= 2083, "The URL is not valid.")
        self._taken_until[task.name] = math.inf
        self.created.append(Task(task, max(at, now)))
        self.pending.append(self.created[-1])
        return task
