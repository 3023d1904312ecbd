"""What a turn did besides its calls: the waits that it cancelled, its answers and its report."""

from torpor.model import journal as j
from torpor.replay.turns import RecordedTurn


class TurnNotes:
    """Those of one execution that the journal may lack."""

    def __init__(self) -> None:
        self.dropped: dict[int, j.Dropped] = {}
        """By position. A replay removes each one that it finds in the journal."""
        self.answers: dict[str, j.Answered] = {}
        """Of the current turn, by question."""
        self.report: j.Reported | None = None

    def take(self, recorded: RecordedTurn) -> list[j.Entry]:
        """The entries to add at the end of the journal's last turn."""
        notes: list[j.Entry] = []
        if self.dropped:
            notes += self.dropped.values()
            self.dropped.clear()
        if self.answers:
            # A turn that stalled is recorded without its answers, so a replay may be their first.
            answers = self.answers.values()
            notes += [each for each in answers if each.question not in recorded.answered]
        if self.report is not None:
            notes.append(self.report)
            self.report = None
        return notes
