"""A store and a timer through which the simulated process can die."""

from collections.abc import Awaitable, Callable
from typing import Any

from torpor.model.store import Record, Store
from torpor.model.timer import Ring

WRITES = ("create", "commit", "append", "delete")


class Crash(BaseException):
    """The process has died. Nothing in the engine catches it."""


class CrashPoints:
    """Counts the points at which a process could die, and blows at one of them."""

    def __init__(self, blow_at: int | None = None) -> None:
        self._blow_at = blow_at
        self.points = 0
        self.blown: str | None = None
        """Where it blew."""

    def blows(self, where: str) -> bool:
        """Count one point, and say whether the process dies at it."""
        self.points += 1
        if self.points == self._blow_at:
            self.blown = where
        return self.points == self._blow_at


class Process:
    """One engine's store and timer. Once it is dead, nothing that it does has any effect."""

    address = "simulator://"
    can_search = False

    def __init__(self, store: Store, fuse: CrashPoints) -> None:
        self._store = store
        self._fuse = fuse
        self.dead = False

    def __getattr__(self, name: str) -> Callable[..., Awaitable[Any]]:
        method = getattr(self._store, name)

        async def call(*args: Any, **kwargs: Any) -> Any:
            if name not in WRITES:
                self._pass(None)
                return await method(*args, **kwargs)
            write = describe_write(name, *args[:2])
            self._pass(f"before {write}")
            result = await method(*args, **kwargs)
            self._pass(f"after {write}")
            return result

        return call

    async def ring(self, ring: Ring, at: float) -> None:
        # The Simulator wakes whatever the store says is due, so a ring is only a place to die.
        self._pass(f'while ringing "{ring.id}"')

    def _pass(self, where: str | None) -> None:
        self.dead = self.dead or (where is not None and self._fuse.blows(where))
        if self.dead:
            raise Crash


def describe_write(method: str, record: Record, second: Any = None) -> str:
    """A write in words, given the store's method and its first two arguments."""
    if method == "commit":
        return f'commit {second.revision} of "{record.id}", which leaves it {second.status}'
    verb = {"create": "creating", "append": "a message to", "delete": "deleting"}[method]
    return f'{verb} "{record.id}"'
