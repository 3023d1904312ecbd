"""What Torpor tells the outside about runs and deployments. Times are aware, in UTC."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from torpor.model.store import Status

CallKind = Literal["step", "sleep", "signal", "promise", "result", "call", "spawn", "send"]
"""A "signal" call waits for one, a "send" sends one, and a "result" waits for a promise."""

EventType = Literal[
    "started",  # value: the arguments
    "called",  # until: a sleep's end or a wait's deadline; value: the id of the other run, if any
    "attempted",  # a step's attempt began
    "retrying",  # the attempt ended with `error`; the next begins at `until`
    "heartbeat",  # value: the progress
    "returned",  # value: what the call gave
    "raised",  # the call gave `error`
    "expired",  # a wait for a signal or a promise timed out
    "dropped",  # the workflow cancelled the call
    "signalled",  # name, and value: the payload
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
class RunInfo:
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
    """The earliest sleep, timeout or retry that it waits for."""
    waiting_on: list[str] = field(default_factory=list)
    """Its first 20 open calls, such as "sleep", "signal approval" or "step charge"."""
    progress: Any = None
    """The last `ctx.report`. Listings leave it out."""
    parent: str | None = None


@dataclass(frozen=True, slots=True)
class Event:
    """One line of a run's history. `value` is plain JSON, for display."""

    type: EventType
    at: datetime
    call: int | None = None
    """The position, from 1, of the call that this is about."""
    kind: CallKind | None = None
    name: str | None = None
    attempt: int | None = None
    until: datetime | None = None
    value: Any = None
    error: str | None = None
    traceback: str | None = None
    unused: bool = False
    """The call succeeded after the workflow had cancelled it, or timed it out."""


@dataclass(frozen=True, slots=True)
class RunPage:
    runs: list[RunInfo]
    cursor: str | None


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
class Outcome:
    """How a run stands, with its encoded result if it completed or its exception if it failed."""

    status: Status
    data: Any = None
    error: str | None = None


@dataclass(frozen=True, slots=True)
class Parameter:
    """As much of a workflow's parameter as a process without the code needs."""

    name: str
    kind: Literal["positional", "either", "keyword", "args", "kwargs"]
    type: str
    """The name of a simple type, such as "int", "duration" or "str?" (or None). Else "any"."""
    required: bool


@dataclass(frozen=True, slots=True)
class WorkflowInfo:
    app: str
    name: str
    versions: list[int]
    parameters: list[Parameter]
    """Of the highest version."""
