"""How a run is started, apart from its workflow and its arguments.

`client.options`, `ctx.options`, the HTTP API and the command line all read what their user gave
with `StartOptions.updated`, and send the result in a `Start`. `torpor.control.starting` applies it.
Options are no part of a run's input, so a start that reconnects to a run ignores them.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from torpor.model.duration import to_seconds
from torpor.model.errors import BadInput
from torpor.model.names import check_name
from torpor.model.store import MAX_PRIORITY, MIN_PRIORITY

MAX_TAGS = 8


class StartOptions(NamedTuple):
    """The options of one start, checked."""

    priority: int = 0
    delay: float = 0
    """Seconds from the start until the run's code first runs."""
    tags: tuple[str, ...] = ()

    def updated(self, **given: Any) -> "StartOptions":
        """These options, with those that a user gave. None leaves an option as it is.

        Tags are added to those that are there.

        Raises:
            BadInput: A value is not allowed.
        """
        read = {name: READERS[name](value) for name, value in given.items() if value is not None}
        if self.tags and "tags" in read:
            read["tags"] = _add_tags(self.tags, read["tags"])
        return self._replace(**read)


def read_tag(given: Any) -> str:
    """A tag without the spaces around it. Raises `BadInput` if no run can have it."""
    return check_name(given.strip() if isinstance(given, str) else given, "A tag")


def _read_tags(given: Any) -> tuple[str, ...]:
    if not isinstance(given, list | tuple):
        example = given if isinstance(given, str) else "customer:42"
        raise BadInput(
            f"The tags must be a list of texts.\n    wrong: tags={given!r:.80}\n"
            f"    right: tags=[{example!r:.80}]"
        )
    tags = tuple(dict.fromkeys(map(read_tag, given)))
    if len(tags) > MAX_TAGS:
        raise BadInput(f"A run can have up to {MAX_TAGS} tags, and {len(tags):,} were given.")
    return tags


def _add_tags(present: tuple[str, ...], added: tuple[str, ...]) -> tuple[str, ...]:
    tags = tuple(dict.fromkeys([*present, *added]))
    if len(tags) > MAX_TAGS:
        raise BadInput(
            f"A run can have up to {MAX_TAGS} tags, and this one would have {len(tags)}: "
            f"{len(present)} that it inherits, and {len(tags) - len(present)} more."
        )
    return tags


def _read_priority(given: Any) -> int:
    is_whole = isinstance(given, int) and not isinstance(given, bool)
    if not (is_whole and MIN_PRIORITY <= given <= MAX_PRIORITY):
        raise BadInput(
            f"The priority must be a whole number from {MIN_PRIORITY} to {MAX_PRIORITY}, such as "
            f"5, and is {given!r:.80}. A higher one goes first."
        )
    return int(given)


def _read_delay(given: Any) -> float:
    try:
        return to_seconds(given)
    except BadInput as error:
        raise BadInput(f"The delay does not fit. {error}") from None


READERS: dict[str, Callable[[Any], Any]] = {
    "priority": _read_priority,
    "delay": _read_delay,
    "tags": _read_tags,
}
"""For each option, what checks a user's value and gives the field's."""
NO_OPTIONS = StartOptions()
