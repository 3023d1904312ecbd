"""An app belongs to one function: the one whose timer its deployment names.

A second function on the same store, such as staging's, would run the first one's runs with its own
code and secrets. So a function with another timer is refused, until `torpor move` names it. What
has no timer, such as a worker, takes nothing over, and is never refused.
"""

import shlex
from typing import Protocol, runtime_checkable

from torpor.model.errors import StoreError
from torpor.model.timer import Ring, Timer


class OtherOwner(StoreError):
    """The app belongs to another function."""


@runtime_checkable
class ComparesAddresses(Protocol):
    """A timer with its own rule for whose an address is. By default only the query may differ."""

    def has_address(self, address: str) -> bool:
        """Whether the same function recorded this address, which may be of any kind of timer."""


class SilentTimer:
    """The timer of a function for which something watches the store, so that it needs no rings.

    It only names the function, so that no other can take the app over.
    """

    SCHEME = "watched://"

    def __init__(self, function: str) -> None:
        self.address = self.SCHEME + function

    async def ring(self, ring: Ring, at: float) -> None:
        pass

    async def close(self) -> None:
        pass


def check_owner(app: str, recorded: str | None, timer: Timer | None) -> None:
    """Raises `OtherOwner` if the recorded address is of another function than `timer`'s."""
    if recorded is None or timer is None or _is_own(recorded, timer):
        return
    raise OtherOwner(
        f'App "{app}" on this store belongs to another function, so this one works none of its '
        "runs.\n"
        f"    the app's timer: {recorded}\n"
        f"    this function's: {timer.address}\n"
        "Give each function a store of its own. Or, to move the app here, stop the other one and "
        "run:\n"
        f"    torpor move {shlex.quote(timer.address)} --app {shlex.quote(app)} --store STORE"
    )


def _is_own(recorded: str, timer: Timer) -> bool:
    if isinstance(timer, ComparesAddresses):
        return timer.has_address(recorded)
    # The query holds settings, such as a role or a time limit, that a redeploy may change.
    return recorded.partition("?")[0] == timer.address.partition("?")[0]
