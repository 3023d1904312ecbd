"""The options by which a command chooses runs."""

import re
from typing import NamedTuple, Self

from torpor.model.duration import to_seconds
from torpor.model.errors import BadInput
from torpor.model.times import to_datetime
from torpor_cli.output import now


class Filter(NamedTuple):
    """The keyword arguments of `Backend.runs`. None is no filter."""

    status: str | None
    workflow: str | None
    app: str | None
    tag: str | None
    parent: str | None
    search: str | None
    since: str | None
    until: str | None

    @classmethod
    def given(
        cls,
        status: str | None,
        workflow: str | None,
        app: str | None,
        tags: list[str] | None,
        parent: str | None,
        search: str | None,
        since: str | None,
        until: str | None,
    ) -> Self:
        """From what was typed. Raises `BadInput` where it would match more than was meant."""
        if tags and len(set(tags)) > 1:
            raise BadInput(f"A filter takes one --tag, and {len(tags)} were given.")
        typed = cls(status, workflow, app, tags[0] if tags else None, parent, search, since, until)
        for name, value in typed._asdict().items():
            if value == "":  # As from a shell's variable that is not set.
                raise BadInput(f"--{name} is empty. Leave it out to match every run.")
        return typed._replace(since=_time(since), until=_time(until))

    @property
    def besides_status(self) -> dict[str, str | None]:
        """For a command that lists each status by itself."""
        return {name: value for name, value in self._asdict().items() if name != "status"}


def _time(given: str | None) -> str | None:
    """A duration becomes the time so long ago, which all pages share. The backend checks others."""
    if given is None or not re.fullmatch(r"[\d. a-z]*[a-z] *", given.lower()):
        return given
    return to_datetime(max(now().timestamp() - to_seconds(given), 0)).isoformat()
