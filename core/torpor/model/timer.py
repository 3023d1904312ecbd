"""The `Timer` protocol: a doorbell. The store says when a record is due; a ring says "look"."""

from typing import TYPE_CHECKING, NamedTuple, Protocol, runtime_checkable

from torpor.model.store import Record

if TYPE_CHECKING:
    from torpor.model.views import Outcome, RunInfo

FRESH = "*"
"""The generation of a ring from something that has just read the due times. It is never stale."""


class Ring(NamedTuple):
    """What a timer delivers: a request to look at one record."""

    id: str
    """The record to wake."""
    generation: str | None
    """Handed back to `Engine.wake`. A current ring that arrives early is rung again."""

    @classmethod
    def current(cls, record: Record) -> "Ring":
        """The ring for the record's due time. The record's next commit makes it stale."""
        return cls(record.id, record.writer)


class Timer(Protocol):
    """A platform's service that delivers a ring at a given time.

    One that has a short range, and cannot drop a repeated ring, may set `longest_delay` to that
    range in seconds. The engine then spends a commit on each hop, so that only one copy of a
    repeated ring goes on.
    """

    @property
    def address(self) -> str:
        """A URL without secrets, from which `open_timer` makes this timer in another process."""

    async def ring(self, ring: Ring, at: float) -> None:
        """Have the platform call `Engine.wake(ring)` at about `at`, which may be in the past.

        Early, late and repeated are all harmless, so a timer whose range is too short for `at`
        rings as late as it can.
        """

    async def close(self) -> None:
        """Let go of connections."""


@runtime_checkable
class Announcer(Protocol):
    """A timer whose platform also publishes how runs end."""

    async def announce(self, run: "RunInfo", outcome: "Outcome") -> None:
        """Called at least once for each run that ends. Return once that is durable, or raise."""
