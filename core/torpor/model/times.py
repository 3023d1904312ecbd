"""Times as the core keeps them: seconds since 1970, to the microsecond."""

import math
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

Clock = Callable[[], float]

LATEST = 253_402_128_000.0
"""The end of 9999-12-29: the last time that `datetime` can show in every zone."""

CLOCK_TOLERANCE = 0.25
"""A sender's time that is more seconds than this ahead of ours shows that the clocks differ."""


def later(at: float, seconds: float) -> float:
    """The time so many seconds after `at`, and at most `LATEST`."""
    return min(round(at + seconds, 6), LATEST)


def from_datetime(when: datetime) -> float:
    """Never before `when`, though from the 23rd century on a float lacks some microseconds."""
    at = later(max(when.timestamp(), 0), 0)
    return math.nextafter(at, math.inf) if to_datetime(at) < when and at < LATEST else at


def to_datetime(at: float) -> datetime:
    """The time as a datetime in UTC."""
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=at)
