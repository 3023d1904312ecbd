"""What a workflow's body gives to `ctx.emit`, until it is in the run's stream.

Those items must reach the stream exactly once, though they are in no journal. So they are written
only after the commit of the turns that emitted them, and that commit holds a **note**: the first of
those turns, and a name for the batch. If the wake dies before the write, the next replay gathers
the items again from that turn on. The stream knows how many of the named batch it has.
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
        if note is not None and (note.incarnation or record.origin) == record.incarnation:
            self._gather_from = note.turn
            self.batch = note.batch

    def add(self, value: Any, is_replay: bool) -> None:
        """Take an encoded value. Raises `StreamFull`, in a replay as it did the first time."""
        item = self._quota.admit(value)
        if not is_replay or self.turns_begun >= self._gather_from:
            self._waiting.append((self.turns_begun, item))

    @property
    def is_waiting(self) -> bool:
        """Whether there is anything to write. A turn that stalled will be taken again."""
        return bool(self._waiting) and self._waiting[0][0] <= self.turns_ended

    def note(self, record: Record) -> Sequence[Any]:
        """What the next commit of this record must hold. It is empty if nothing is owed."""
        if not self._waiting and self.turns_begun == self.turns_ended:
            self.batch = ""
            return ()
        self.batch = self.batch or str(record.revision)
        turn = self._waiting[0][0] if self._waiting else self.turns_begun
        return Note(record.incarnation, turn, self.batch)

    def take(self) -> tuple[str, list[Item]]:
        """The batch's name and items. Its note must have been committed."""
        items = [item for turn, item in self._waiting if turn <= self.turns_ended]
        batch = self.batch
        self._waiting = []
        self.batch = ""
        return batch, items
