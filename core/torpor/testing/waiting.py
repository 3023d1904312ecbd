"""What the Simulator and the platforms' fixtures share, to wait for a run on a virtual clock."""

from collections.abc import Awaitable, Callable

from torpor.model.backend import Backend
from torpor.model.errors import RunStalled, TorporError
from torpor.model.views import StreamPage

Condition = Callable[[], Awaitable[bool]]


class NeverEnds(TorporError, TimeoutError):
    """The Simulator was asked for the result of a run that shows no sign of ending."""


async def next_items(
    backend: Backend, id: str, after: int | None, move_until: Callable[[Condition], Awaitable[None]]
) -> StreamPage:
    """The next items of a run's stream, or its end.

    Args:
        backend: Where the run is.
        id: The run's id.
        after: The offset of the last item that the reader has.
        move_until: Moves the clock until its condition holds, or the run is over.

    Raises:
        RunStalled: The run has stalled, so no item will come.
    """

    async def has_items() -> bool:
        return bool((await backend.items(id, after=after)).items)

    await move_until(has_items)
    page = await backend.items(id, after=after)
    if not (page.items or page.ended):
        raise RunStalled((await backend.outcome(id)).error)
    return page
