"""A journal, cut into the turns that a replay goes through."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from torpor.model import journal as j
from torpor.model.ledger import Ledger

_EMPTY: Mapping[str, Any] = MappingProxyType({})
_FEW = 16
"""Past this many calls in a turn, looking through them for each one would be quadratic."""


class RecordedPatch(NamedTuple):
    """A patch, and where in its turn it took effect."""

    entry: j.Patched
    calls: int
    """How many of the turn's calls older code had recorded before it."""
    drops: int


class RecordedTurn:
    """What began a turn, and what the journal says that the workflow did in it."""

    # Few turns have any of these, so they begin as shared empty values, and are then replaced.
    drops: Sequence[j.Dropped] = ()
    draws: Mapping[str, int] = _EMPTY
    refused = False
    has_emitted = False
    has_reported = False
    has_cancelled_child = False
    answered: tuple[str, ...] | set[str] = ()
    """The questions that it answered."""
    patches: Mapping[str, RecordedPatch] = _EMPTY
    """The patches that took effect here, by name."""
    ignored_patches: tuple[j.PatchIgnored, ...] = ()

    def __init__(self, turn: j.Turn, ledger: Ledger | None = None) -> None:
        self.turn = turn
        self.ledger = ledger
        """In a replay: where the run stands, as far as the journal has been read."""
        self.calls: list[j.Called] = []

    def note(self, entry: j.Entry) -> None:
        """Add an entry of the turn that is not a call."""
        if type(entry) is j.Dropped:
            if not isinstance(self.drops, list):
                self.drops = []
            self.drops.append(entry)
        elif type(entry) is j.Answered:
            if not isinstance(self.answered, set):
                self.answered = set()
            self.answered.add(entry.question)
        elif type(entry) is j.Drawn:
            self.draws = {**self.draws, **entry.counts}
        elif type(entry) is j.BodyEmitted:
            self.has_emitted = True
        elif type(entry) is j.Reported:
            self.has_reported = True
        elif type(entry) is j.ChildCancelled:
            self.has_cancelled_child = True
        elif type(entry) is j.Refused:
            self.refused = True
        elif type(entry) is j.Patched:
            patch = RecordedPatch(entry, len(self.calls), len(self.drops))
            self.patches = {**self.patches, entry.name: patch}
        elif type(entry) is j.PatchIgnored:
            self.ignored_patches += (entry,)

    def has_finished(self, step: str) -> bool:
        """Whether just one step of that name was recorded here, and it has an outcome."""
        if self.ledger is None or len(self.calls) > _FEW:
            return False
        named = [call for call in self.calls if call.name == step and call.kind == "step"]
        return len(named) == 1 and named[0].position not in self.ledger.open


class TurnCutter:
    """Cuts a journal into turns, as its entries come. They must be those that are in force."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.last: RecordedTurn | None = None
        """The latest turn, to which further entries may still add."""

    def cut(self, entries: list[j.Entry]) -> list[RecordedTurn]:
        """The turns that these further entries show to be complete."""
        complete = []
        turn = self.last
        for entry in entries:
            if type(entry) is j.Attempted:
                continue
            if type(entry) is j.Called and turn is not None:
                turn.calls.append(entry)
            elif type(entry) is j.Settled or type(entry) is j.Began or type(entry) is j.Cancelling:
                if turn is not None:
                    complete.append(turn)
                turn = RecordedTurn(entry, self._ledger)
            elif turn is not None:
                turn.note(entry)
        self.last = turn
        return complete


def continues(entries: list[j.Entry]) -> bool:
    """Whether these later entries leave every earlier turn as it was."""
    opened = False
    for entry in entries:
        opened = opened or isinstance(entry, j.Turn)
        if isinstance(entry, j.Rewound | j.Accepted):
            return False
        if not opened and isinstance(entry, j.Called | j.Patched | j.Dropped | j.Drawn | j.Refused):
            return False
    return True
