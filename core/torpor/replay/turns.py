"""A journal, cut into the turns that a replay goes through."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator

from torpor.model import journal as j
from torpor.workflow.calls import Call

_FEW = 16
"""Past this many calls in a turn, looking through them for each one would be quadratic."""


class RecordedTurn:
    """What began a turn, and what the journal says that the workflow did in it."""

    __slots__ = ("calls", "drops", "patches", "still_open", "turn")

    def __init__(self, turn: j.Turn, still_open: Container[int] = ()) -> None:
        self.turn = turn
        self.still_open = still_open
        """The positions of the calls with no outcome, as far as the journal has been read."""
        self.calls: list[j.Called] = []
        self.drops: list[j.Dropped] = []
        self.patches: dict[str, tuple[int, int]] = {}
        """For each patch that took effect here, how many calls and drops older code recorded."""

    def has_finished(self, step: str) -> bool:
        """Whether just one step of that name was recorded here, and it has an outcome."""
        if len(self.calls) > _FEW:
            return False
        named = [call for call in self.calls if call.name == step and call.kind == "step"]
        return len(named) == 1 and named[0].position not in self.still_open

    def is_retraced(
        self, patch: str, issued: Iterable[Call], dropped: Container[int], accept: bool
    ) -> bool:
        """Whether the code has done again all that was recorded before the patch took effect."""
        calls, drops = self.patches.get(patch, (len(self.calls), len(self.drops)))
        if not all(drop.position in dropped for drop in self.drops[:drops]):
            return False
        if not calls:
            return True
        issued = list(issued)
        loose = {(call.kind, call.name) for call in issued if call.loose or accept}

        def identity(call: Call | j.Called) -> tuple[str, str, str]:
            return call.kind, call.name, "" if (call.kind, call.name) in loose else call.digest

        return Counter(map(identity, self.calls[:calls])) <= Counter(map(identity, issued))


def turns_of(
    batches: Iterable[list[j.Entry]], still_open: Container[int]
) -> Iterator[tuple[RecordedTurn, bool]]:
    """Each turn, and whether it is the last."""
    turn: RecordedTurn | None = None
    for entries in batches:
        accepted = {entry.position: entry.digest for entry in entries if type(entry) is j.Accepted}
        for entry in entries:
            if type(entry) is j.Attempted:
                continue
            if type(entry) is j.Settled or type(entry) is j.Began or type(entry) is j.Cancelling:
                if turn is not None:
                    yield turn, False
                turn = RecordedTurn(entry, still_open)
            elif turn is None:
                continue
            elif type(entry) is j.Called:
                digest = accepted.get(entry.position) if accepted else None
                turn.calls.append(entry._replace(digest=digest) if digest else entry)
            elif type(entry) is j.Dropped:
                turn.drops.append(entry)
            elif type(entry) is j.Patched:
                turn.patches[entry.name] = len(turn.calls), len(turn.drops)
    if turn is not None:
        yield turn, True


def continues(entries: list[j.Entry]) -> bool:
    """Whether these later entries leave every earlier turn as it was."""
    opened = False
    for entry in entries:
        opened = opened or isinstance(entry, j.Turn)
        if isinstance(entry, j.Rewound | j.Accepted):
            return False
        if not opened and isinstance(entry, j.Called | j.Patched | j.Dropped):
            return False
    return True
