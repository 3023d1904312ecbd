"""Views: what Torpor tells the outside about runs and deployments.

A view is a frozen dataclass, and crosses HTTP as its fields. Times are aware, in UTC.
"""

import json
from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import Annotated, Any, Literal

from torpor.model.calls import CallKind, Parameter
from torpor.model.store import Status

Encoded = Annotated[Any, "encoded"]
"""A user's value in the form that `torpor.model.values.encode` gives, which keeps its type."""

EventType = Literal[
    "started",  # value: the arguments
    "called",  # until: a sleep's end or a wait's deadline; value: the id of the other run, if any
    "attempted",  # a step's attempt began
    "retrying",  # the attempt ended with `error`; the next begins at `until`
    "postponed",  # the attempt did not begin after all, and waits for a limit
    "heartbeat",  # value: the progress
    "returned",  # value: what the call gave
    "raised",  # the call gave `error`
    "expired",  # a wait for a signal or a promise timed out
    "dropped",  # the workflow cancelled the call
    "signalled",  # name, and value: the payload
    "asked",  # as "signalled", for a signal that waits for an answer
    "answered",  # name, and value: the answer; or `error`
    "rejected",  # a signal or a promise's value did not fit; `error` says how
    "reported",  # value: the progress
    "patched",
    "suspended",
    "resumed",
    "cancelling",
    "retried",
    "completed",  # value: the result
    "failed",
    "cancelled",
]


@dataclass(frozen=True, slots=True)
class Wait:
    """One thing that a run waits for."""

    what: str
    """As in `RunInfo.waiting_on`."""
    until: datetime | None = None
    """When this sleep ends, this wait times out, or this step is tried again."""


@dataclass(frozen=True, slots=True)
class FailingStep:
    """A step that has failed, and has attempts left."""

    name: str
    attempts: int
    """How many have failed."""
    error: str
    """Of the last one, in one line."""
    retry_at: datetime | None
    """None while the next attempt is running."""
    others: int
    """How many more of the run's steps are failing."""


@dataclass(frozen=True, slots=True)
class CallMismatch:
    """The recorded call that today's code does not make in the same way."""

    call: int
    recorded: str
    """Such as "step charge"."""
    now: str
    """What the code does in its place, and where."""
    arguments: list[str]
    """The names of those that have changed, if that is the difference."""


@dataclass(frozen=True, slots=True)
class RunInfo:
    """How a run stood when it was read. `Run.info` gives it."""

    id: str
    app: str
    workflow: str
    version: int | None
    """None until the first wake, for a run started by a name that no deployment had recorded."""
    status: Status
    created_at: datetime
    updated_at: datetime
    error: str | None = None
    """Why it failed or is stalled."""
    wake_at: datetime | None = None
    """The earliest sleep, timeout or retry that it waits for, or when its delay ends."""
    waiting_on: list[str] = field(default_factory=list)
    """Its first 20 open calls, such as "sleep", "signal approval" or "step charge"."""
    progress: Encoded = None
    """The last `ctx.report`, which `Run.info` decodes. Listings leave it out."""
    parent: str | None = None
    """The id of the run that started this one, if any did."""
    priority: int = 0
    unread: list[str] = field(default_factory=list)
    """The names of the signals, and the requests such as "cancel", that it has yet to take.

    Oldest first. Listings leave it out.
    """
    tags: list[str] = field(default_factory=list)
    """Those that it inherited, and then its own."""
    waits: list[Wait] = field(default_factory=list)
    """`waiting_on`, each with its own deadline."""
    failing: FailingStep | None = None
    cancelling: bool = False
    """It has taken a cancel, and is cleaning up."""
    cause: str | None = None
    """Its `error`, or that of `failing`, in one line that runs with the same trouble share."""
    has_new_message: bool = False
    """It has a message that no wake has looked at."""
    overdue_since: datetime | None = None
    """When it fell due, if it should have been woken by now. Nothing may be working its app."""
    handling: str | None = None
    """The class of an error, if it waits in an `except` or a `finally` after that error.

    A `TimeoutError` does not count, since it is a usual way for a wait to end.
    """


@dataclass(frozen=True, slots=True)
class Event:
    """One line of a run's history. `value` is plain JSON, for display."""

    type: EventType
    at: datetime
    call: int | None = None
    """The position, from 1, of the call that this is about."""
    kind: CallKind | None = None
    name: str | None = None
    """Of the step, the signal, the child's workflow or the patch."""
    attempt: int | None = None
    """The number of a step's attempt, from 1."""
    until: datetime | None = None
    """When a sleep ends, a wait times out, or the next attempt begins."""
    value: Any = None
    """What it holds depends on `type`: see `EventType`."""
    error: str | None = None
    """One line, such as "CardDeclined: no funds"."""
    traceback: str | None = None
    unused: bool = False
    """The call succeeded after the workflow had cancelled it, or timed it out."""


@dataclass(frozen=True, slots=True)
class RunPage:
    """A part of a listing, newest first."""

    runs: list[RunInfo]
    cursor: str | None
    """Leads to the next page. None if this is the last."""


@dataclass(frozen=True, slots=True)
class RunCount:
    """How many runs match, in all of a store or in one part of it."""

    number: int
    cursor: str | None
    """Leads to the next part, whose number is to be added. None if this is the last."""


@dataclass(frozen=True, slots=True)
class ScheduleInfo:
    """A schedule, as `Client.schedules` gives it."""

    name: str
    app: str
    workflow: str | None
    """None until this release has deployed one that was stored in format 1."""
    cron: str
    tz: str
    next_at: datetime | None
    """When it next starts a run. None if it never will."""
    declared: bool
    """True if the app's code declares it, and false if a client made it."""


@dataclass(frozen=True, slots=True)
class SchedulePage:
    """A part of the list of schedules, newest first."""

    schedules: list[ScheduleInfo]
    cursor: str | None
    """Leads to the next page. None if this is the last."""


@dataclass(frozen=True, slots=True)
class HistoryPage:
    """Events in the order in which they happened, and the cursors of the pages on either side."""

    events: list[Event]
    earlier: str | None
    later: str | None
    end: str | None = None
    """The cursor just past these events, for a reader that will come back for more."""
    journal: str | None = None
    """Changes when the run restarts. Cursors from before then no longer apply."""


@dataclass(frozen=True, slots=True)
class StreamItem:
    """One thing that a run emitted. `Run.stream` gives them."""

    value: Encoded
    offset: int
    """Its place in the stream. The next item's is one higher."""
    step: str | None = None
    """The name of the step that emitted it, or None for the workflow's body."""
    attempt: int | None = None
    """Which attempt of that step did, from 1."""
    call: int | None = None
    """That step's position, which tells apart several calls of one step."""


@dataclass(frozen=True, slots=True)
class StreamPage:
    """A part of a run's stream, in order."""

    items: list[StreamItem]
    ended: bool
    """Whether the run has ended, and no item follows these."""


@dataclass(frozen=True, slots=True)
class JournalPart:
    """As much of a run's stored journal as fits in one reply. Empty if the journal has gone."""

    pages: list[str]
    fragment: str = ""
    """In place of `pages`, a piece of a page that is too long. Ask for the rest with `offset`."""


@dataclass(frozen=True, slots=True)
class Outcome:
    """How a run stands, with its encoded result if it completed or its exception if it failed."""

    status: Status
    data: Encoded = None
    error: str | None = None
    """Why it failed or is stalled, as text."""


@dataclass(frozen=True, slots=True)
class Answer:
    """How a question stands, with the encoded value or exception that the workflow gave."""

    question: str
    """By which to read it again."""
    status: Literal["pending", "answered", "raised"]
    value: Encoded = None
    error: str | None = None
    """The exception, as text."""


@dataclass(frozen=True, slots=True)
class WorkflowInfo:
    """A workflow that has been deployed on the store."""

    app: str
    name: str
    versions: list[int]
    parameters: list[Parameter]
    """Of the highest version."""
    schemas: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By parameter, its JSON Schema with any default, as far as the deployment records them."""


@dataclass(frozen=True, slots=True)
class LimitInfo:
    """One key of a limit that is busy. `Client.limits` gives them."""

    app: str
    name: str
    key: str
    """As text, up to 256 characters of it. Empty for a limit that has no key."""
    holding: int
    """How many have a `concurrent` place."""
    waiting: int
    place: int | None = None
    """If one run was asked about: its place in the queue, from 1."""


def to_json(data: Any) -> bytes:
    """Compact JSON in UTF-8. A dataclass is written as its fields, and a time in ISO 8601."""
    text = json.dumps(data, ensure_ascii=False, separators=(",", ":"), default=_as_json)
    return text.encode("utf-8", "backslashreplace")


def fields_of(view: Any) -> dict[str, Any]:
    """A dataclass's fields by name. Unlike `dataclasses.asdict`, it copies no value."""
    return {each.name: getattr(view, each.name) for each in fields(view)}


def _as_json(value: Any) -> Any:
    return value.isoformat() if isinstance(value, datetime) else fields_of(value)
