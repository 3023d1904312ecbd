"""A run's random values, which are the same on every replay."""

import hashlib
from collections.abc import Callable
from functools import cached_property
from random import Random
from typing import TYPE_CHECKING

from torpor.model.errors import NotDurable
from torpor.model.names import PromiseAddress

if TYPE_CHECKING:
    from uuid import UUID


class SeededRandom:
    def __init__(self, seed: str, is_current: Callable[[], bool]) -> None:
        self._seed, self._is_current, self._uuids = seed, is_current, 0

    @cached_property
    def random(self) -> Random:
        generator = _BodyOnly(self._derive("random"))
        generator.is_current = self._is_current
        return generator

    def uuid(self) -> "UUID":
        from uuid import UUID

        self._uuids += 1
        return UUID(bytes=self._derive(f"uuid {self._uuids}")[:16], version=4)

    def promise_id(self, address: PromiseAddress) -> str:
        return address.sign(self._seed)

    def _derive(self, purpose: str) -> bytes:
        """Random bytes that do not give away the seed, which also signs promise ids."""
        return hashlib.sha256(f"{purpose} {self._seed}".encode()).digest()


class _BodyOnly(Random):
    """A draw in a step is not made again on replay, and would shift every later one."""

    is_current: Callable[[], bool]

    def random(self) -> float:
        self._check()
        return super().random()

    def getrandbits(self, k: int, /) -> int:
        self._check()
        return super().getrandbits(k)

    def _check(self) -> None:
        if not self.is_current():
            raise NotDurable(
                "The generator from ctx.random() works only in the workflow's own body. Give a "
                "step a number from it, or let the step use the random module."
            )
