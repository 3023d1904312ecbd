"""Giving each call its position in the run, and answering `ctx.patched`.

A turn's calls are collected until the workflow is idle. Those that the journal recorded for that
turn get their recorded positions. The others get new ones, which only the last turn may add.
"""

from collections.abc import Callable, Container, Iterable, Sequence

from torpor.model import journal as j
from torpor.model.names import child_id
from torpor.replay.matching import located, mark_alike, match, mismatch, unmatched
from torpor.replay.turns import RecordedTurn
from torpor.workflow.calls import Call


class Positions:
    """The calls and patches of one execution, held against its journal."""

    def __init__(self, run_id: str, incarnation: str, rules: int) -> None:
        self._run_id = run_id
        self._incarnation = incarnation
        self._rules = rules
        self._count = 0
        self._patches: set[str] = set()
        self._notes: list[j.Entry] = []
        self._recorded: RecordedTurn
        self._last = True
        self._accept = False

    def begin_turn(self, recorded: RecordedTurn, last: bool, accept: bool) -> None:
        self._recorded = recorded
        self._last = last
        self._accept = accept

    def assign(self, calls: Sequence[Call], instead: Callable[[], tuple[str, str]]) -> None:
        """Give the turn's calls their positions: the recorded ones, or new ones.

        Args:
            calls: What the turn asked for, in order.
            instead: Says what the code did, if it left out a recorded call.

        Raises:
            ReplayMismatch: The calls do not fit the journal.
        """
        recorded = self._recorded.calls
        if len(calls) == len(recorded) == 1 and self._reopen(calls[0], recorded[0]):
            return
        if len(calls) > 1:
            mark_alike(calls)
        if recorded:
            if left := match(calls, recorded, self._accept):
                raise unmatched(left[0], calls, instead())
            self._count += len(recorded)
            if self._accept:
                digests = {record.position: record.digest for record in recorded}
                changed = (c for c in calls if digests.get(c.position, c.digest) != c.digest)
                self._notes += (j.Accepted(call.position, call.digest) for call in changed)
        for call in calls:
            if not call.position:
                self._add(call)

    def patched(self, name: str, issued: Iterable[Call], dropped: Container[int]) -> bool:
        """Whether the patch is in force, given the calls made and cancelled so far in the turn."""
        if name in self._patches:
            return True
        marked = name in self._recorded.patches
        if not (marked or self._last):
            return False
        if not self._recorded.is_retraced(name, issued, dropped, self._accept):
            return False
        if not marked:
            self._notes.append(j.Patched(name))
        self._patches.add(name)
        return True

    def has_finished(self, name: str) -> bool:
        """Whether the turn recorded just one step of that name, and its outcome is recorded too."""
        return not self._accept and self._recorded.has_finished(name)

    def take_notes(self) -> list[j.Entry]:
        """The entries that the journal lacks."""
        notes = self._notes
        self._notes = []
        return notes

    def _reopen(self, call: Call, record: j.Called) -> bool:
        """The short way for most turns of a replay: one step, just as it was recorded."""
        same = call.digest == record.digest and call.name == record.name
        if not (same and call.kind == record.kind == "step"):
            return False
        call.position = record.position
        self._count += 1
        return True

    def _add(self, call: Call) -> None:
        if not self._last:
            raise mismatch(self._count + 1, "not made at this point", "asks for", located(call))
        self._count += 1
        call.position = self._count
        if call.kind in ("call", "spawn") and call.target is None:
            call.target = child_id(self._run_id, self._incarnation, call.position)
        identity = call.position, call.kind, call.name, call.digest
        self._notes.append(j.Called(*identity, call.until, call.target, call.bound))
