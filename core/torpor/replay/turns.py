"""A journal, cut into the turns that a replay goes through."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from torpor.model import journal as j
from torpor.model.ledger import Ledger

_FEW = 16
"""Past this many calls in a turn, looking through them for each one would be quadratic."""


class RecordedPatch(NamedTuple):
    entry: j.Patched
    calls: int
    """How many of the turn's calls older code had recorded before it."""
    drops: int


class RecordedTurn:
    """What began a turn, and what the journal says that the workflow did in it."""

    __slots__ = (
        "calls",
        "draws",
        "drops",
        "ignored_patches",
        "ledger",
        "patches",
        "refused",
        "turn",
    )

    def __init__(self, turn: j.Turn, ledger: Ledger | None = None) -> None:
        self.turn = turn
        self.ledger = ledger
        """In a replay: where the run stands, as far as the journal has been read."""
        self.calls: list[j.Called] = []
        self.drops: list[j.Dropped] = []
        self.draws: dict[str, int] = {}
        self.refused = False
        self.patches: dict[str, RecordedPatch] = {}
        """The patches that took effect here, by name."""
        self.ignored_patches: tuple[j.PatchIgnored, ...] = ()

    def has_finished(self, step: str) -> bool:
        """Whether just one step of that name was recorded here, and it has an outcome."""
        if self.ledger is None or len(self.calls) > _FEW:
            return False
        named = [call for call in self.calls if call.name == step and call.kind == "step"]
        return len(named) == 1 and named[0].position not in self.ledger.open


def turns_of(
    batches: Iterable[list[j.Entry]], ledger: Ledger
) -> Iterator[tuple[RecordedTurn, bool]]:
    """Each turn, and whether it is the last."""
    turn: RecordedTurn | None = None
    for entries in batches:
        accepted = _accepted(entries)
        for entry in entries:
            if type(entry) is j.Attempted:
                continue
            if type(entry) is j.Settled or type(entry) is j.Began or type(entry) is j.Cancelling:
                if turn is not None:
                    yield turn, False
                turn = RecordedTurn(entry, ledger)
            elif turn is None:
                continue
            elif type(entry) is j.Called:
                digest = accepted.get(entry.position) if accepted else None
                turn.calls.append(entry._replace(digest=digest) if digest else entry)
            elif type(entry) is j.Dropped:
                turn.drops.append(entry)
            elif type(entry) is j.Drawn:
                turn.draws.update(entry.counts)
            elif type(entry) is j.Refused:
                turn.refused = True
            elif type(entry) is j.Patched:
                turn.patches[entry.name] = RecordedPatch(entry, len(turn.calls), len(turn.drops))
            elif type(entry) is j.PatchIgnored:
                turn.ignored_patches += (entry,)
    if turn is not None:
        yield turn, True


def _accepted(entries: list[j.Entry]) -> dict[int, str]:
    """By position, the digests that have replaced recorded ones."""
    accepted: dict[int, str] = {}
    for entry in entries if j.Accepted in map(type, entries) else ():
        if type(entry) is j.Accepted:
            accepted[entry.position] = entry.digest
        elif type(entry) is j.Called:  # A retry took back the call that had this position.
            accepted.pop(entry.position, None)
    return accepted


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
