"""What the core keeps in a record's `state`, for a run, a deployment and a schedule."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from torpor.model.errors import NewerFormat
from torpor.model.journal import to_text
from torpor.model.store import Record

FORMAT = 1
"""Covers a record's state, journal and inbox."""


class Link(NamedTuple):
    """The call of another run that waits for this one's outcome."""

    id: str
    incarnation: str
    position: int
    round: int
    """How often that call has been renewed by a retry."""


class RunState(NamedTuple):
    seed: str
    """The secret behind promise ids, `ctx.random` and `ctx.uuid`. New with each incarnation."""
    inputs: Sequence[str]
    """Digests of the input that the run was first started with, as given and as converted."""
    at: float
    """The time of the last commit."""
    version: int | None = None
    parent: str | None = None
    links: Sequence[Sequence[Any]] = ()
    holder: str | None = None
    lease: float = 0
    """When the holder's lease ends."""
    wake_at: float | None = None
    waits: Sequence[str] = ()
    error: str | None = None
    progress: int | None = None
    """The page that holds the last report."""
    unread: int = 0
    """Signals in the journal that no wait has taken."""
    rejected_settlements: Mapping[str, int] | None = None
    """For each unsettled promise that has had any, how many settlements did not fit."""
    crashed_wakes: int = 0
    """Wakes in a row that may have died without progress."""
    stalls: int = 0
    """Wakes in a row that found the run stalled."""
    mismatched_since: float | None = None
    """When an instance with older code first failed to work it."""
    accept: bool = False
    reports_pending: bool = False
    """It has ended, and other runs, or an `Announcer`, have yet to be told."""
    hook_pending: bool = False
    forced: bool = False
    """It was ended from outside, so it may have children at work and an unread inbox."""
    rules: int = 1
    """The format whose rules of replay it follows. It is fixed at the run's first start."""


class Deployment(NamedTuple):
    build: str
    at: float
    workflows: Sequence[Sequence[Any]]
    """For each: its name, its versions, and the parameters of the highest."""
    timer: str | None = None
    announces: bool = False
    """Whether that timer is an `Announcer`."""
    retain: float | None = None
    cursor: str | None = None
    """How far this build has got with trying the stalled runs again."""


class ScheduleState(NamedTuple):
    cron: str
    tz: str
    cursor: float
    """Every cron time up to this one has been dealt with."""


State = TypeVar("State", RunState, Deployment, ScheduleState)

_STORED_KEYS = {
    "rejected_settlements": "misfits",
    "crashed_wakes": "strikes",
    "mismatched_since": "foreign_since",
    "reports_pending": "owes_reports",
    "hook_pending": "owes_trouble",
}
"""The fields that are stored under another name than their own."""
_FIELD_NAMES = {key: name for name, key in _STORED_KEYS.items()}


def write_state(state: RunState | Deployment | ScheduleState) -> str:
    stored: dict[str, Any] = {"format": FORMAT}
    defaults = state._field_defaults
    for name, value in zip(state._fields, state, strict=True):
        if name not in defaults or (value != defaults[name] and (value or value == 0)):
            stored[_STORED_KEYS.get(name, name)] = value
    return to_text(stored)


def read_state(record: Record, kind: type[State]) -> State:
    stored = json.loads(record.state)
    found = stored.pop("format")
    if found > FORMAT:
        raise NewerFormat(
            f'"{record.id}" is stored in format {found}, and this Torpor reads up to format '
            f"{FORMAT}. It was left untouched. Upgrade Torpor."
        )
    return kind(**{_FIELD_NAMES.get(key, key): value for key, value in stored.items()})
