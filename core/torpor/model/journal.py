"""The journal's entries, and the inbox's messages. `journal_text` has their stored form.

An entry is stored by its place in `Entry`, so that union, and each entry's fields, may only grow.
A new field has the default None.
"""

from typing import Any, Literal, NamedTuple

from torpor.model.blobs import is_blob
from torpor.model.calls import CallKind

How = Literal["ok", "error", "timeout", "cancelled"]
MessageKind = Literal[
    "signal",
    "settle",
    "outcome",
    "cancel",
    "suspend",
    "resume",
    "watch",
    "unwatch",
    "grant",
    "join",
    "leave",
]
ACTING: frozenset[CallKind] = frozenset({"step", "call", "spawn", "send", "publish"})
"""The calls that do something outside the run. The others only wait."""


class Message(NamedTuple):
    """Something from outside the run.

    A "settle" is for the promise at `position`, and an "outcome" for the call there; the `name` of
    both begins with the incarnation that they are for. A "watch" holds a `Link` to report to,
    and an "unwatch" takes it back. A "grant" is from a limit, for the ticket `name`. A "join" and a
    "leave" are a limit's queue.
    """

    kind: MessageKind
    at: float
    name: str = ""
    value: Any = None
    position: int = 0
    how: How = "ok"
    question: str | None = None
    """For a signal that waits for an answer, where that goes: see `talk.answer_address`."""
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
    repeatable: bool | None = None
    """For a step with no result: False if it is `at_most_once`. Format 1 does not say."""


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
    """A message moved from the inbox to the journal.

    `number` is its place in the inbox, or -1 if it was never there. The messages that a fork
    inherits have numbers below -1, so they come before its own, and share a number with none.
    """

    number: int
    fields: Any

    @property
    def message(self) -> Message:
        return Message(*self.fields)

    @property
    def is_inherited(self) -> bool:
        """Whether it came to a run that this one is a fork of."""
        return self.number < -1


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


class ChildCancelled(NamedTuple):
    """The turn cancelled a child, whose outcome may come much later."""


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
    | ChildCancelled
)
Turn = Began | Settled | Cancelling


def holds_blob(entry: Entry) -> bool:
    """Whether the entry has a step's result that is kept in a blob."""
    if isinstance(entry, Received):
        return is_blob(entry.message.value)
    return isinstance(entry, Settled) and is_blob(entry.value)


def in_force(entries: list[Entry]) -> list[Entry]:
    """A whole journal, without what retries have taken back."""
    kept: list[Entry] = []
    for entry in entries:
        if type(entry) is Rewound:
            del kept[entry.length :]
        else:
            kept.append(entry)
    return kept
