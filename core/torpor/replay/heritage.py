"""Whose id and random values a forked run's code sees.

The calls that a fork inherits were made with the original's `run_id`, UUIDs, random numbers and
promise ids, and may have them among their arguments. So the code goes on seeing those until the end
of the turn that makes the fork's first call of its own. A fork of a fork has several forebears.
"""

from collections.abc import Sequence

from torpor.model.forks import Forebear
from torpor.workflow.calls import Call


class Heritage:
    """`forebears` are oldest first. A run that is no fork has none."""

    def __init__(self, run_id: str, seed: str, forebears: Sequence[Forebear]) -> None:
        self._own = Forebear(0, run_id, seed, "")
        self._forebears = forebears
        self.current = self.owner_of(0)
        """The run whose id and seed the code sees now."""

    def owner_of(self, position: int) -> Forebear:
        """The run that first made the call at this position."""
        return next((each for each in self._forebears if position < each.until), self._own)

    @property
    def is_borrowed(self) -> bool:
        """Whether the code still sees another run's values."""
        return self.current is not self._own

    def move_on(self, calls: Sequence[Call]) -> bool:
        """Given the calls of a turn that has ended: True if the code now sees another's values."""
        before = self.current
        if calls:
            self.current = self.owner_of(max(call.position for call in calls))
        return self.current is not before
