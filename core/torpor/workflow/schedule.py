"""A cron schedule, and the times at which it fires."""

from bisect import bisect_left
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

from torpor.model.errors import BadInput
from torpor.model.times import to_datetime


class Schedule(NamedTuple):
    """When a schedule fires, and what it starts."""

    name: str
    cron: str
    tz: str
    workflow: str
    args: list[Any]
    """Each encoded, as are the values of `kwargs`."""
    kwargs: dict[str, Any]

    def after(self, at: float) -> float | None:
        """The first time after `at`, or None if there is none."""
        return next(self._times(at), None)

    def latest(self, cursor: float, now: float) -> float | None:
        """The last time after `cursor` that is not after `now`."""
        # Looks forwards from ever further back, so it agrees with `after` around clock changes.
        back = 60.0
        while True:
            start = max(cursor, now - back)
            found = None
            for time in self._times(start):
                if time > now:
                    break
                found = time
            if found is not None or start == cursor:
                return found
            back *= 8

    def _times(self, at: float) -> Iterator[float]:
        from zoneinfo import ZoneInfo

        from cronsim import CronSim

        # Given the zone, cronsim would fire a field with a * twice in a repeated hour.
        zone = ZoneInfo(self.tz)
        for local in CronSim(self.cron, to_datetime(at).astimezone(zone).replace(tzinfo=None)):
            instant = _first_instant(local.replace(tzinfo=zone))
            if instant > at:
                at = instant
                yield instant


def _first_instant(local: datetime) -> float:
    """When the zone's clocks first show this time, or else jump over it."""
    late = int(local.replace(fold=0).timestamp())
    early = int(local.replace(fold=1).timestamp())
    if late <= early:
        return late
    return early + bisect_left(
        range(early, late), True, key=lambda at: to_datetime(at).astimezone(local.tzinfo) >= local
    )


def check_zone(tz: str) -> str:
    """The zone's own name, for a name in any case. Raises `BadInput` if there is no such zone."""
    from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

    try:
        return ZoneInfo(tz).key
    except (ZoneInfoNotFoundError, ValueError, OSError):
        wanted = tz.strip().lower().replace(" ", "_")
        for zone in available_timezones():
            if zone.lower() == wanted:
                return zone
        raise BadInput(f'There is no time zone {tz!r}. Use a name like "Europe/Paris".') from None
