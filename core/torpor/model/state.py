"""What the core keeps in a record's `state`, for a run, a deployment and a schedule.

A state is stored as one JSON object. `torpor.model.formats` has the rules by which it may grow.
"""

import functools
import json
import operator
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple, Protocol, TypeVar

from torpor.model import formats
from torpor.model.journal_text import to_text
from torpor.model.store import Record

RULES = 2
"""The rules of replay that a new run follows."""

Unknown = Mapping[str, Any] | None
"""Optional fields that a later release wrote. They are written back as they were read."""

DELAY = "delay"
"""What a run waits for until its code first runs, if it was started with `delay=`."""


class Link(NamedTuple):
    """The call of another run that waits for this one's outcome."""

    id: str
    incarnation: str
    position: int
    round: int
    """How often that call has been renewed by a retry."""


class Deferred(NamedTuple):
    """The unread signals of one name that a wake has left in the inbox."""

    next: int
    """They are all the signals of that name from this number up to where the scan has got."""
    count: int  # type: ignore[assignment]
    size: int
    """Of all of them, in characters."""
    at: float
    """None counts as sent before this time."""
    last_at: float
    """None counts as sent after this time."""


class RunState(NamedTuple):
    """A run's lease, and a summary of its journal for those who do not replay it."""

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
    """The engine that has the lease."""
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
    """Whether the next replay takes changed arguments as the recorded ones."""
    reports_pending: bool = False
    """It has ended, and other runs, or an `Announcer`, have yet to be told."""
    hook_pending: bool = False
    """It has failed or stalled, and the `on_trouble` hooks have yet to be called."""
    forced: bool = False
    """It was ended from outside, so it may have children at work and an unread inbox."""
    rules: int = 1
    """The format whose rules of replay it follows. It is fixed at the run's first start."""
    ancestors: Sequence[str] = ()
    """The marks of the runs above it, as `torpor.model.lineage` describes."""
    unread_names: Sequence[Sequence[Any]] = ()
    """The number and name of each unread message in the journal. Empty if there are many."""
    deferred: Mapping[str, Sequence[Any]] | None = None
    """A `Deferred` for each name that has any."""
    inbox_scanned: int = 0
    """While signals are deferred, how many messages have been scanned."""
    owed_signal: int | None = None
    """The number of the signal that it was started for, until `Ledger.has_worked_off` that."""
    ended_at_message: int = 0
    """If it was started afresh, how many messages had come when it ended. Only signals go on."""
    claims: Sequence[Sequence[Any]] = ()
    """A `Claim` for each place that it has, or waits for, under a limit."""
    has_stream: bool = False
    """Whether it has emitted, so that its stream may exist."""
    unstreamed: Sequence[Any] = ()
    """A `torpor.model.streams.Note`, while its stream may lack what its body has emitted."""
    forked_from: Sequence[Any] = ()
    """For a fork: the incarnation of the original, and the position."""
    forebears: Sequence[Sequence[Any]] = ()
    """For a fork: each `Forebear`. Their seeds are secrets, as its own is."""
    copying: bool = False
    """It is a fork whose journal is not yet whole, so its code must not run."""
    was_cut_off: bool = False
    """A wake of it has lost its lease, so a start that this wake began may still arrive."""
    parent_mark: str = ""
    """The mark of its parent, if it has no `ancestors`."""
    deadlines: Sequence[float | None] = ()
    """One for each of `waits`. `torpor.control.waits` describes this and the next two."""
    failing: Sequence[Any] = ()
    cancelling: bool = False
    handling: str | None = None
    """As `RunInfo.handling`."""
    signal_schemas: Mapping[str, Any] | None = None
    """By the name of an awaited signal, the JSON Schema of its payload."""
    life: str = ""
    """A random mark from its first park, which a copy in a cache must share.

    A start whose reply was lost is sent again. If the run has been deleted meanwhile, that stores
    it anew with the same incarnation, and it may then take another course.
    """
    half_deleted: bool = False
    """A delete has begun to remove its stream or its questions, so it must never run again."""
    only_joined: bool = False
    """The first of its `links` joined it, and did not start it. So no caller may cancel it."""
    unknown: Unknown = None

    def delayed_until(self, at: float) -> "RunState":
        """The state of a run that is to begin only then. The notes on its earlier waits go."""
        return self._replace(
            wake_at=at,
            waits=[DELAY],
            deadlines=(),
            failing=(),
            cancelling=False,
            handling=None,
            signal_schemas=None,
        )

    @property
    def format(self) -> int:
        """The lowest format in which these fields can be understood."""
        if self.rules >= 2:
            return self.rules
        has_new_fields = self.deferred or self.claims or self.ended_at_message
        uses_new_feature = self.has_stream or self.forked_from or DELAY in self.waits
        return 2 if has_new_fields or uses_new_feature else self.rules

    @property
    def reports_to_parent(self) -> bool:
        """Whether the call that started it awaits it. One that only joined it does not count."""
        if self.only_joined or not self.links:
            return False
        return Link(*self.links[0]).id == self.parent

    def is_leased(self, now: float) -> bool:
        """Whether an engine holds the run, and its lease has not ended."""
        return self.holder is not None and self.lease > now


class Deployment(NamedTuple):
    """The build of an app that was last deployed, as a client without its code needs it."""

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
    followed: bool = False
    """Whether this build has armed its schedules, and tried all the stalled runs again."""
    builds: Sequence[str] = ()
    """The latest builds, in the order in which each was first deployed."""
    written_in: int = 1
    """The format of the release that recorded the build."""
    schedules: Sequence[str] = ()
    """The names of those that the build declares. Format 1 does not record them."""
    labelled: bool = False
    """Whether the app's runs of format 1 have been given their labels."""
    label_cursor: str | None = None
    """How far that has got."""
    schemas: Mapping[str, Any] | None = None
    """By workflow and parameter, its JSON Schema."""
    limit_cursor: str | None = None
    """How far this build has got with waking the limits that have waiters."""
    unknown: Unknown = None

    @property
    def format(self) -> int:
        """The lowest format in which these fields can be understood."""
        return 1


class ScheduleState(NamedTuple):
    """A cron schedule, and how far it has fired."""

    cron: str
    tz: str
    cursor: float
    """Every cron time up to this one has been dealt with."""
    digest: str | None = None
    """Of the workflow and the arguments that it starts. Format 1 has none."""
    workflow: str | None = None
    """The name of that workflow. Format 1 has none."""
    from_client: bool = False
    """Whether a client made it, and not the app's code."""
    unknown: Unknown = None

    @property
    def format(self) -> int:
        """The lowest format in which these fields can be understood."""
        return 1 if self.digest is None else 2


class RecordState(Protocol):
    """The state of any kind of record: a named tuple, whose last field is `unknown`."""

    @property
    def _fields(self) -> tuple[str, ...]: ...

    @property
    def _field_defaults(self) -> dict[str, Any]: ...

    def __iter__(self) -> Iterator[Any]: ...

    @property
    def format(self) -> int:
        """The lowest format in which these fields can be understood."""


AnyState = TypeVar("AnyState", bound=RecordState)

_STORED_KEYS = {
    "rejected_settlements": "misfits",
    "crashed_wakes": "strikes",
    "mismatched_since": "foreign_since",
    "reports_pending": "owes_reports",
    "hook_pending": "owes_trouble",
}
"""The fields that are stored under another name than their own."""
_FIELD_NAMES = {key: name for name, key in _STORED_KEYS.items()}


_NO_DEFAULT = object()


class _Shape(NamedTuple):
    """How the fields of one kind of state are stored."""

    keys: list[str]
    defaults: list[Any]
    required: frozenset[str]


@functools.cache
def _shape_of(kind: Any) -> _Shape:
    keys = [_STORED_KEYS.get(name, name) for name in kind._fields]
    defaults = [kind._field_defaults.get(name, _NO_DEFAULT) for name in kind._fields]
    return _Shape(keys, defaults, frozenset(kind._fields).difference(kind._field_defaults))


def write_state(state: RecordState, lowest_format: int = 1) -> str:
    """The text to store. Fields that are empty, or at their defaults, are left out."""
    stored: dict[str, Any] = {"format": max(state.format, lowest_format)}
    kind: Any = type(state)
    shape = _shape_of(kind)
    is_set = map(operator.ne, state, shape.defaults)
    for key, value in compress(zip(shape.keys, state, strict=True), is_set):
        if value or value == 0 or key in shape.required:
            stored[key] = value
    if "unknown" in stored:
        stored |= stored.pop("unknown")
    return to_text(stored)


def read_state(record: Record, kind: type[AnyState]) -> AnyState:
    """The record's state. Raises `NewerFormat` or `MissingKey` if it cannot be read here."""
    stored = json.loads(record.state)
    if stored.pop("format") > formats.FORMAT or "sealed" in stored:
        raise formats.unreadable(record)
    known: Any = kind._fields
    fields: dict[str, Any] = {}
    for key, value in stored.items():
        name = _FIELD_NAMES.get(key, key)
        if name in known:
            fields[name] = value
        else:
            fields.setdefault("unknown", {})[key] = value
    return kind(**fields)
