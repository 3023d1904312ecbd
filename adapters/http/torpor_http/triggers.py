"""Tells Torpor's own rings from the events that a user has pointed at the same function.

A ring that is taken for an event fails loudly, and the sweep makes up for it. An event that is
taken for a ring is acknowledged and lost. So `own_ring` accepts only exactly what a timer sends.
Where the platform says which queue a message came from, ask that first: what comes from another
queue is never a ring.
"""

import inspect
import re
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from torpor.model.timer import FRESH, Ring
from torpor.workflow.app import App

if TYPE_CHECKING:
    from torpor.client.client import Client

OnEvent: TypeAlias = Callable[[Any, "Client"], Awaitable[Any]]
"""A user's hook, `async def on_event(event, client)`, for each trigger that is not Torpor's own."""

_MAX_ID_BYTES = 2048
_WRITER = re.compile(r"(?:[0-9a-f]{12})+")
"""A generation is the `writer` of a record."""


def own_ring(message: object) -> Ring | None:
    """The ring that `message`, which is parsed JSON, stands for. None if it is anything else.

    Every release has sent `{"id": ..., "generation": ...}`, with both keys and no other.
    """
    if not isinstance(message, dict) or message.keys() != set(Ring._fields):
        return None
    ring = Ring(**message)
    return ring if _is_id(ring.id) and _is_generation(ring.generation) else None


def check_app_and_hook(factory: str, app: App, on_event: OnEvent | None = None) -> None:
    """Check what a user gave a platform's `factory`, such as "asgi_app". Raises `TypeError`."""
    if not isinstance(app, App):
        raise TypeError(f"{factory} takes an App, and got {app!r}.\n    right: {factory}(app)")
    check_hook(on_event)


def check_hook(on_event: OnEvent | None) -> None:
    """Raises `TypeError` unless `on_event` is None or can be called with an event and a client."""
    if on_event is None:
        return
    try:
        inspect.signature(on_event).bind("event", "client")
    except TypeError:
        raise _not_a_hook(on_event) from None
    is_plain_def = inspect.isfunction(on_event) and not inspect.iscoroutinefunction(on_event)
    # A lambda, or a decorator's wrapper, may well hand on the coroutine of an `async def`.
    if is_plain_def and on_event.__name__ != "<lambda>" and not hasattr(on_event, "__wrapped__"):
        raise _not_a_hook(on_event)


def _not_a_hook(given: object) -> TypeError:
    return TypeError(
        f"on_event must be an async function of an event and a client, and got {given!r}.\n"
        "    right: async def on_event(event, client): ..."
    )


def _is_id(id: object) -> bool:
    if not isinstance(id, str):
        return False
    try:
        return 0 < len(id.encode()) <= _MAX_ID_BYTES
    except UnicodeEncodeError:
        return False


def _is_generation(generation: object) -> bool:
    if isinstance(generation, str):
        return generation == FRESH or _WRITER.fullmatch(generation) is not None
    return generation is None
