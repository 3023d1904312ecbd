"""How a run is started, apart from its workflow and its arguments.

`client.options`, `ctx.options`, the HTTP API and the command line all read what their user gave
with `StartOptions.updated`, and send the result in a `Start`. `torpor.control.starting` applies it.
Options are no part of a run's input, so a start that reconnects to a run ignores them.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from torpor.model.duration import to_seconds
from torpor.model.errors import BadInput
from torpor.model.store import MAX_PRIORITY, MIN_PRIORITY


class StartOptions(NamedTuple):
    """The options of one start, checked."""

    priority: int = 0
    delay: float = 0
    """Seconds from the start until the run's code first runs."""

    def updated(self, **given: Any) -> "StartOptions":
        """These options, with those that a user gave. None leaves an option as it is.

        Raises:
            BadInput: A value is not allowed.
        """
        read = {name: READERS[name](value) for name, value in given.items() if value is not None}
        return self._replace(**read)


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


READERS: dict[str, Callable[[Any], Any]] = {"priority": _read_priority, "delay": _read_delay}
"""For each option, what checks a user's value and gives the field's."""
NO_OPTIONS = StartOptions()
