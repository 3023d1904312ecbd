"""`Observer`: how progress displays and tracing learn what an engine does."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torpor.model.views import Event, RunInfo


class Observer:
    """Override what you need. Nothing is told twice on replay, and no method may block."""

    def woke(self, run: "RunInfo", late: float) -> None:
        """A wake has begun, `late` seconds after the run was due."""

    def recorded(self, run: "RunInfo", events: list["Event"]) -> None:
        """A commit was made. It may change only the status, and have no events."""

    def could_not_wake(self, id: str, error: Exception) -> None:
        """A wake was cut short, as a rule by the store. The record stays due."""
