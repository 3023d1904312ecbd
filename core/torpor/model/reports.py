"""Views that take several reads to make, for a person who is looking for trouble."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from torpor.model.store import Status
from torpor.model.views import CallMismatch, Event, LimitInfo, RunInfo


@dataclass(frozen=True, slots=True)
class Standing:
    """A run, with what holds it up and what can be done about it."""

    run: RunInfo
    signal_schemas: dict[str, dict[str, Any]]
    """The JSON Schema of the payload, for each awaited signal whose wait names a type."""
    queues: list[LimitInfo]
    """The limits that it waits for."""
    blocked_by: str | None
    """The id of a stalled run that it waits for, directly or through its children."""
    mismatch: CallMismatch | None
    """If it stalled because its code has changed."""
    culprits: list[Event]
    """If it failed: the first few "raised" events that made it fail."""
    retry_refusal: str | None
    """If it failed, and a retry would be refused: why."""
    has_stream: bool


@dataclass(frozen=True, slots=True)
class Blocked:
    """A run that cannot go on until a stalled one does."""

    id: str
    by: str


@dataclass(frozen=True, slots=True)
class Family:
    """The runs around one run. Each names its `parent`, so they make a tree."""

    runs: list[RunInfo]
    """The topmost comes first."""
    cut: list[str]
    """The ids of those that are known to have more children than are here."""


@dataclass(frozen=True, slots=True)
class Tally:
    """How many of the runs that were read have this workflow and this status."""

    app: str
    workflow: str
    status: Status
    number: int


@dataclass(frozen=True, slots=True)
class Trouble:
    """Runs of one workflow that have the same `RunInfo.cause`."""

    kind: Literal["stalled", "failed", "failing"]
    """A "failing" run is live, and is trying a step again."""
    app: str
    workflow: str
    cause: str
    number: int
    last_at: datetime
    examples: list[str]
    """The ids of the newest few."""
    may_retry: bool
    """False for "failing" runs, and for failed ones if each that was checked refuses a retry."""


@dataclass(frozen=True, slots=True)
class Hour:
    """The runs that were started in one hour, by the status that they have now."""

    start: datetime
    numbers: dict[str, int]
    is_sample: bool
    """Whether there may be more than were read."""


@dataclass(frozen=True, slots=True)
class LateApp:
    """An app whose work has been due since this time, and has not been picked up."""

    app: str
    since: datetime


@dataclass(frozen=True, slots=True)
class Overview:
    """Whether all is well, as far as a bounded part of the store shows."""

    at: datetime
    tallies: list[Tally]
    sampled: list[Status]
    """The statuses of which only the newest runs were read. Their numbers are lower bounds."""
    troubles: list[Trouble]
    """The largest groups of each kind."""
    troubles_left_out: int
    late_apps: list[LateApp]
    overdue: list[RunInfo]
    """The first few, the longest overdue first."""
    hours: list[Hour]
    """The last 24, oldest first. The last one has not ended."""
