"""The journal's entries, the inbox's messages, and their stored form.

A page is what one commit adds: `[time, [tag, field, ...], ...]`, with trailing nulls left out.
A tag is the entry's place in `_ENTRIES`, so that list, and each entry's fields, may only grow.
A new field has the default None. `format_needed` says which format a page then needs.
"""

import json
import re
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, get_args

from torpor.model.blobs import is_blob
from torpor.model.calls import CallKind
from torpor.model.errors import NewerFormat, StoreError
from torpor.model.values.json_text import json_writer

How = Literal["ok", "error", "timeout", "cancelled"]
MessageKind = Literal[
    "signal", "settle", "outcome", "cancel", "suspend", "resume", "watch", "grant", "join", "leave"
]
ACTING: frozenset[CallKind] = frozenset({"step", "call", "spawn", "send", "publish"})
"""The calls that do something outside the run. The others only wait."""


class Message(NamedTuple):
    """Something from outside the run.

    A "settle" is for the promise at `position`, and an "outcome" for the call there; the `name` of
    both begins with the incarnation that they are for. A "watch" holds a `Link` to report to.
    A "grant" is from a limit, for the ticket `name`. A "join" and a "leave" are a limit's queue.
    """

    kind: MessageKind
    at: float
    name: str = ""
    value: Any = None
    position: int = 0
    how: How = "ok"
    question: str | None = None
    """For a signal that waits for an answer, the id of its question's record."""
    start: Any = None
    """For a signal of `signal_with_start`: the input, version and any delay to start afresh."""


class Started(NamedTuple):
    input: Any


class Began(NamedTuple):
    """The first turn. It has the input again if that was converted only now."""

    at: float
    input: Any = None


class Called(NamedTuple):
    position: int
    kind: CallKind
    name: str
    digest: str
    until: float | None = None
    target: Any = None
    """The id of the other run or, for a "result", the position of its promise."""
    bound: str | None = None
    """For steps of one turn that are otherwise alike, a digest of what their functions hold."""


class Attempted(NamedTuple):
    position: int
    name: str
    attempt: int
    alone: bool
    """Whether a crash could be blamed on it: no other suspect ran in its process."""


class Settled(NamedTuple):
    """A call's outcome reached the workflow, which began a turn.

    A signal's `value` is `[number in the inbox, time sent, payload]`, and then its `question` if
    it has one. An event's is `[time published, payload]`.
    """

    at: float
    position: int
    kind: CallKind
    name: str
    how: How
    value: Any = None
    unused: bool | None = None
    """The call succeeded, but the workflow had cancelled it or timed it out, and got no value."""


class AttemptFailed(NamedTuple):
    """An attempt ended, and there will be another."""

    position: int
    name: str
    attempt: int
    error: Any
    retry_at: float
    counted: bool
    crashed: bool


class Heartbeat(NamedTuple):
    position: int
    name: str
    progress: Any


class Dispatched(NamedTuple):
    """The child exists, or the event has this waiter. Either will report."""

    position: int


class Dropped(NamedTuple):
    """The workflow cancelled a call that only waits."""

    position: int
    kind: CallKind
    name: str


class Received(NamedTuple):
    """A message moved from the inbox to the journal."""

    number: int
    fields: Any

    @property
    def message(self) -> Message:
        return Message(*self.fields)


class Rejected(NamedTuple):
    """A signal, or with `promise` a settlement, did not fit its type."""

    number: int
    name: str
    reason: str
    promise: int | None = None


class Cancelling(NamedTuple):
    """`CancelledError` was raised in the workflow, which began a turn."""

    at: float


class Patched(NamedTuple):
    """`ctx.patched(name)` is true from here on."""

    name: str
    earlier_builds: Any = None
    """The last few builds that were first deployed before the one that recorded this."""


class Reported(NamedTuple):
    value: Any = None


class Accepted(NamedTuple):
    """From here on, the call at `position` counts as made with these arguments."""

    position: int
    digest: str


class Ended(NamedTuple):
    status: Literal["completed", "failed", "cancelled"]
    value: Any = None
    turn: int | None = None
    """The turn, from 1, in which it failed. None if it cannot go on from there."""
    causes: Any = None
    """The positions of the calls whose errors made it fail."""


class Rewound(NamedTuple):
    """A failed run was retried: only the first `length` entries still count, and what follows."""

    length: int
    refers: bool | None = None
    """Whether entries of this page refer to earlier values: see `torpor.control.reading`."""


class Renewed(NamedTuple):
    """A call that had failed is open again, with fresh attempts."""

    position: int


class Drawn(NamedTuple):
    """The turn drew from `ctx.uuid()` or `ctx.random()`."""

    counts: dict[str, int]
    """For the label of each statement that drew, how often it has since the run's first turn."""


class Refused(NamedTuple):
    """The body tried to start a thread in this turn, so the guard must watch each replay of it."""

    function: str


class PatchIgnored(NamedTuple):
    """A build that does not ask about a recorded patch has gone on with the run."""

    name: str
    build: str


class Postponed(NamedTuple):
    """The attempt that was just recorded did not start, as a limit had no room after all."""

    position: int
    name: str


class Answered(NamedTuple):
    """The workflow answered a question, or the question was rejected."""

    question: str
    name: str
    how: How
    value: Any = None


class AnswersSent(NamedTuple):
    """So many more of the answers, oldest first, are in their questions' records."""

    number: int


class Emitted(NamedTuple):
    """In a stream's journal, and never a run's: neighbouring items from one attempt or the body."""

    first: int
    """The number of the first of them."""
    values: list[Any]
    step: str | None = None
    attempt: int | None = None
    call: int | None = None


class BodyEmitted(NamedTuple):
    """The turn called `ctx.emit`. Its items are in the stream, or else the state has a note."""


Entry = (
    Started
    | Began
    | Called
    | Attempted
    | Settled
    | AttemptFailed
    | Heartbeat
    | Dispatched
    | Dropped
    | Received
    | Rejected
    | Cancelling
    | Patched
    | Reported
    | Accepted
    | Ended
    | Rewound
    | Renewed
    | Drawn
    | Refused
    | PatchIgnored
    | Postponed
    | Answered
    | AnswersSent
    | Emitted
    | BodyEmitted
)
Turn = Began | Settled | Cancelling

_ENTRIES: tuple[Any, ...] = get_args(Entry)
_TAGS = {entry: tag for tag, entry in enumerate(_ENTRIES)}
_BY_TAG = dict(enumerate(_ENTRIES))
_NULLS = [[[None] * n for n in range(len(entry._fields), -1, -1)] for entry in _ENTRIES]
"""By tag and by the number of fields that were stored: those that were left out."""
_SHORTEST_ROWS = [1 + len(entry._fields) - len(entry._field_defaults) for entry in _ENTRIES]
"""By tag: the length of a row that has the tag and the fields that are not optional."""
_AMENDS = re.compile(rf",\[(?:{_TAGS[Accepted]}|{_TAGS[Rewound]}),")

_FORMAT_1_FIELDS = (1, 2, 7, 4, 6, 7, 3, 1, 3, 2, 4, 1, 1, 1, 2, 4, 1, 1)
"""By tag: how many fields an entry has in format 1."""
_FORMAT_1_MESSAGE_FIELDS = 6
_FORMAT_2_CALLS = ("hold", "event", "publish")
_MESSAGE_KINDS = frozenset(get_args(MessageKind))
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)
"""What reading a damaged page or message may raise, before `damaged` names it."""

to_text = json_writer(ascii_only=True, sort_keys=False, allow_nan=False)
"""Compact JSON, all in ASCII."""


def write_page(at: float, entries: Iterable[Entry]) -> str:
    rows: list[Any] = [at]
    for entry in entries:
        tag = _TAGS[type(entry)]
        row = [tag, *entry]
        if type(entry) is Received:
            row[2] = _stored_fields(entry.fields)
        while row[-1] is None and len(row) > _SHORTEST_ROWS[tag]:
            row.pop()
        rows.append(row)
    return to_text(rows)


def write_message(message: Message) -> str:
    """The text for an inbox."""
    return to_text(_stored_fields(message))


def _stored_fields(message: Iterable[Any]) -> list[Any]:
    """Without the later fields that are not set, so that format 1 can read it."""
    fields = [*message]
    while len(fields) > _FORMAT_1_MESSAGE_FIELDS and fields[-1] is None:
        fields.pop()
    return fields


def format_needed(entries: Iterable[Entry]) -> int:
    """The lowest format that has these entries, with the fields that are set in them."""
    for entry in entries:
        tag = _TAGS[type(entry)]
        if tag >= len(_FORMAT_1_FIELDS):
            return 2
        if any(field is not None for field in entry[_FORMAT_1_FIELDS[tag] :]):
            return 2
        if _holds_error(entry) or (type(entry) is Called and entry.kind in _FORMAT_2_CALLS):
            return 2
        if type(entry) is Received and any(entry.fields[_FORMAT_1_MESSAGE_FIELDS:]):
            return 2
        if holds_blob(entry):
            return 2
    return 1


def holds_blob(entry: Entry) -> bool:
    """Whether the entry has a step's result that is kept in a blob."""
    if isinstance(entry, Received):
        return is_blob(entry.message.value)
    return isinstance(entry, Settled) and is_blob(entry.value)


def _holds_error(entry: Entry) -> bool:
    """Format 2 keeps more of an exception, in ways that format 1 would misread."""
    if isinstance(entry, Received):
        return entry.message.how == "error"
    if isinstance(entry, Ended):
        return entry.status == "failed"
    return isinstance(entry, Settled) and entry.how == "error"


def read_page(page: str) -> tuple[float, list[Entry]]:
    """When it was written, and its entries. Raises `StoreError` if it is damaged."""
    [at], entries = _parse([page])
    return at, entries


def read_pages(pages: list[str]) -> list[Entry]:
    """Their entries. Raises `StoreError` if one is damaged."""
    return _parse(pages)[1]


def may_amend(page: str) -> bool:
    """False if the page surely has no entry that changes the meaning of earlier ones."""
    return _AMENDS.search(page) is not None


def size_of(value: Any) -> int:
    """About how many characters a part of an entry takes in a page."""
    if type(value) is str and value.isascii():
        return len(value) + 2
    if type(value) is int:
        return len(str(value))
    if type(value) in (list, tuple) and len(value) <= 3:  # As is a signal, around its payload.
        return sum(map(size_of, value)) + 4
    return 4 if value is None else len(to_text(value))


def _parse(texts: list[str]) -> tuple[list[float], list[Entry]]:
    # Much quicker than calling each class, which counts in a long replay.
    new = tuple.__new__
    try:
        pages = json.loads(f"[{','.join(texts)}]")
        times = [page[0] for page in pages]
        if len(pages) != len(texts) or not {int, float}.issuperset(map(type, times)):
            raise ValueError("a page does not begin with its time")
        return times, [
            new(_BY_TAG[tag := row.pop(0)], row + _NULLS[tag][len(row)])
            for page in pages
            for row in page[1:]
        ]
    except MALFORMED as error:
        raise damaged() from error


def damaged(what: str = "A page of the journal") -> StoreError:
    """The error for a stored text that Torpor cannot have written."""
    return StoreError(
        f"{what} cannot be read: it was changed in the store. Restore it from a backup."
    )


def in_force(entries: list[Entry]) -> list[Entry]:
    """A whole journal, without what retries have taken back."""
    kept: list[Entry] = []
    for entry in entries:
        if type(entry) is Rewound:
            del kept[entry.length :]
        else:
            kept.append(entry)
    return kept


def read_message(text: str) -> Message:
    """Raises `NewerFormat` if only a later release understands it, and `StoreError` if damaged."""
    try:
        fields = json.loads(text)
        if fields[0] in _MESSAGE_KINDS and len(fields) <= len(Message._fields):
            return Message(*fields)
    except MALFORMED as error:
        raise damaged("A message in the inbox") from error
    raise NewerFormat(
        f"A message of the kind {fields[0]!r} was sent by a newer Torpor. It was left "
        "unread. Upgrade Torpor."
    )
