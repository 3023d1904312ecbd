"""What a workflow's body gives to `ctx.emit`, until it is in the run's stream.

Those items must reach the stream exactly once, though they are in no journal. So they are written
only after the commit of the turns that emitted them, and that commit holds a **note**: the first of
those turns, and a name for the batch. If the wake dies before the write, the next replay gathers
the items again from that turn on. The stream knows how many of the named batch it has.

The journal marks each turn that emitted. Its last turn may lack the mark and emit all the same: one
that stalled, a fork's first, or one that takes a patch. Those items are new, so they are gathered.
"""

import math
from collections.abc import Sequence
from typing import Any

from torpor.model.store import Record
from torpor.model.streams import Item, Note, Quota, Source


class BodyItems:
    """Those of one execution. Turns are counted from 1."""

    def __init__(self) -> None:
        self.turns_begun = 0
        self.turns_ended = 0
        """One less than `turns_begun` if the run stalled in its last turn."""
        self.batch = ""
        """The name of the batch that is waiting, once it has been noted."""
        self._quota = Quota("A workflow's body, until it restarts,", Source())
        self._waiting: list[tuple[int, Item]] = []
        self._gather_from: float = math.inf

    def expect(self, record: Record, stored_note: Sequence[Any]) -> None:
        """Before a replay: have it gather the items that the run's state has a note of."""
        self._gather_from = math.inf  # A cached execution may have had an earlier note.
        note = Note(*stored_note) if stored_note else None
        if note is not None and note.incarnation == record.incarnation:
            self._gather_from = note.turn
            self.batch = note.batch

    def gather_this_turn(self) -> None:
        """In a replay: take what the turn that has just begun emits as new."""
        self._gather_from = min(self._gather_from, self.turns_begun)

    def add(self, value: Any, is_replay: bool) -> None:
        """Take an encoded value. Raises `StreamFull`, in a replay as it did the first time."""
        item = self._quota.admit(value)
        if not is_replay or self.turns_begun >= self._gather_from:
            self._waiting.append((self.turns_begun, item))

    @property
    def has_any_of_this_turn(self) -> bool:
        """Whether the latest turn has added items to those that are waiting."""
        return bool(self._waiting) and self._waiting[-1][0] == self.turns_begun

    @property
    def is_waiting(self) -> bool:
        """Whether there is anything to write. A turn that stalled will be taken again."""
        return bool(self._waiting) and self._waiting[0][0] <= self.turns_ended

    def note(self, record: Record) -> Sequence[Any]:
        """What the next commit of this record must hold. It is empty if nothing is owed."""
        if not self.is_waiting:
            self.batch = ""
            return ()
        self.batch = self.batch or str(record.revision)
        first_turn, _ = self._waiting[0]
        return Note(record.incarnation, first_turn, self.batch)

    def take(self) -> tuple[str, list[Item]]:
        """The batch's name and items. Its note must have been committed."""
        items = [item for turn, item in self._waiting if turn <= self.turns_ended]
        batch = self.batch
        self._waiting = []
        self.batch = ""
        return batch, items
