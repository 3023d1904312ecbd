"""What is stored for a run's stream, and the stream's limits.

A stream is a record of its own, made when the run first emits. Each page of its journal is one
batch of items, so the run's own journal, and its replay, know nothing of them. Items are numbered
from 0, through all the run's restarts.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torpor.model.errors import StreamFull
from torpor.model.journal_text import size_of
from torpor.model.state import Unknown
from torpor.model.store import Record

MAX_ITEMS = 1_000_000
MAX_SIZE = 64 * 1024 * 1024
"""What one attempt may emit, in items and in characters. So may a body, until it restarts."""

BATCH_SIZE = 1024 * 1024
BATCH_ITEMS = 5000
"""A page, or a reply, takes no further item once it has this many characters, or items."""


class StreamState(NamedTuple):
    """How far a stream has been written, and by whom."""

    length: int = 0
    """How many items it has."""
    recent_pages: Sequence[int] = ()
    """For each of the last few pages, the number of its first item."""
    run_revision: int = 0
    """Of the run, as the last writer had it. A writer with a lower one has lost the run."""
    batch: str = ""
    """The name of the body's latest batch of items."""
    batch_written: int = 0
    """How many items of that batch are here."""
    unknown: Unknown = None

    @property
    def format(self) -> int:
        """The lowest format in which these fields can be understood."""
        return 2


class Note(NamedTuple):
    """In a run's state: what its body emitted from `turn` on may be missing from its stream."""

    incarnation: str
    """Of the journal that has those turns."""
    turn: int
    batch: str


class Source(NamedTuple):
    """The attempt that emitted an item. For a workflow's body, each field is None."""

    step: str | None = None
    attempt: int | None = None
    call: int | None = None


class Item(NamedTuple):
    """An item that has yet to be written."""

    source: Source
    value: Any
    """Encoded."""
    size: int


class Quota:
    """Counts what one attempt, or one body, emits. `who` begins the message of a refusal."""

    def __init__(self, who: str, source: Source) -> None:
        self._who = who
        self._source = source
        self._size = 0
        self.items = 0

    def admit(self, value: Any) -> Item:
        """The item for an encoded value. Raises `StreamFull` if it would pass a limit."""
        size = size_of(value)
        if self.items >= MAX_ITEMS or self._size + size > MAX_SIZE:
            raise StreamFull(
                f"{self._who} may emit up to {MAX_ITEMS:,} items and {MAX_SIZE >> 20} MiB, and has "
                f"emitted {self.items:,} items of {self._size:,} bytes in all. Emit less, or split "
                "the work into several steps."
            )
        self.items += 1
        self._size += size
        return Item(self._source, value, size)


def stream_id(run: Record) -> str:
    """The id of the run's stream. A run whose id is used again has another origin."""
    return f"stream/{run.origin}"


def first_offset(run: Record) -> int:
    """The offset of the run's first item. The others follow it one by one.

    It differs from run to run, so an offset of an earlier run with the same id is known as stale.
    It has 13 digits, which JavaScript's numbers hold exactly.
    """
    return (100_000 + int(run.origin[:12], 16) % 900_000) * 10**7 + 1
