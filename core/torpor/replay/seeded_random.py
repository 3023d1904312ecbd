"""A run's random values, which are the same on every replay.

All come from the run's seed. Under the rules of format 1, the run has one sequence of UUIDs and one
of numbers. Under later rules each statement that draws has sequences of its own (see `draws`).
"""

import hashlib
from collections.abc import Callable
from functools import cached_property, wraps
from random import Random
from types import FrameType
from typing import TYPE_CHECKING, Any

from torpor.interpreter.bytecode import frame_at
from torpor.interpreter.hooks import unwatched
from torpor.model.errors import NotDurable
from torpor.replay import draws
from torpor.replay.draws import Draws

if TYPE_CHECKING:
    from uuid import UUID


class SeededRandom:
    """The source of one execution's UUIDs and random numbers.

    Args:
        seed: The run's secret.
        is_current: Says whether the caller is the workflow's body.
        by_statement: The execution's draws, or None under the rules of format 1.
    """

    def __init__(
        self, seed: str, is_current: Callable[[], bool], by_statement: Draws | None
    ) -> None:
        self._seed = seed
        self._is_current = is_current
        self._draws = by_statement
        self._uuids = 0
        self._sequences: dict[str, Random] = {}

    @cached_property
    def random(self) -> "_BodyOnly":
        generator = _BodyOnly(self._derive("random"))
        generator.is_current = self._is_current
        del generator.is_set_by_code  # Its constructor has seeded it.
        generator.choose_sequence = self._sequence_of_caller if self._draws else None
        return generator

    def uuid(self) -> "UUID":
        from uuid import UUID

        if self._draws is None:
            self._uuids += 1
            purpose = f"uuid {self._uuids}"
        else:
            label, number = unwatched(self._draws.draw, draws.UUID, frame_at(1))
            purpose = f"uuid {label} {number}"
        return UUID(bytes=self._derive(purpose)[:16], version=4)

    def reseed(self, seed: str) -> None:
        """Give other values from here on, even through a generator that the code holds already."""
        self._seed = seed
        self._sequences.clear()
        if "random" in vars(self) and not self.random.is_set_by_code:
            Random.seed(self.random, self._derive("random"))

    def _sequence_of_caller(self, frame: FrameType) -> Random:
        assert self._draws is not None
        label, _ = unwatched(self._draws.draw, draws.RANDOM, frame)
        if label not in self._sequences:
            self._sequences[label] = Random(self._derive(f"random {label}"))
        return self._sequences[label]

    def _derive(self, purpose: str) -> bytes:
        """Random bytes that do not give away the seed, which also signs promise ids."""
        return hashlib.sha256(f"{purpose} {self._seed}".encode()).digest()


class _BodyOnly(Random):
    """A draw in a step is not made again on replay, and would shift every later one.

    Stored runs name this class, where it was an argument of a step.
    """

    is_current: Callable[[], bool]
    choose_sequence: Callable[[FrameType], Random] | None = None
    """None if the numbers come from this generator's own state."""
    is_set_by_code = False

    # Code that sets the generator's state expects the numbers that follow from that state.

    def seed(self, *args: Any, **kwargs: Any) -> None:
        self.choose_sequence = None
        self.is_set_by_code = True
        super().seed(*args, **kwargs)

    def getstate(self) -> tuple[Any, ...]:
        if self.is_current():
            self.choose_sequence = None
        return super().getstate()

    def setstate(self, state: tuple[Any, ...]) -> None:
        self.choose_sequence = None
        self.is_set_by_code = True
        super().setstate(state)


def _drawing(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def draw(self: _BodyOnly, /, *args: Any, **kwargs: Any) -> Any:
        if not self.is_current():
            raise NotDurable(
                "The generator from ctx.random() works only in the workflow's own body. Give a "
                "step a number from it, or let the step use the random module."
            )
        sequence = self.choose_sequence(frame_at(1)) if self.choose_sequence else self
        return unwatched(method, sequence, *args, **kwargs)

    return draw


# Every other public method draws.
for _name in dir(Random):
    if _name.islower() and not _name.startswith("_") and _name not in vars(_BodyOnly):
        setattr(_BodyOnly, _name, _drawing(getattr(Random, _name)))
