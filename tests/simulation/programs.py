"""Random programs. A program is a list of operations, which `player` performs in a workflow."""

from typing import NamedTuple

from tests.simulation.oracles.events import KEEPS

SIGNALS = ("a", "b")
SHAPES = ("arguments", "lambda", "method")
"""The ways in which a step is told what to work on."""
ROOTS = ("r0", "r1", "r2")
_BRANCHES = {"gather", "race", "timeout", "finally", "call", "spawn", "hold"}


class Grammar(NamedTuple):
    """What one kind of seed makes its programs of."""

    operations: dict
    """The weight of each."""
    styles: dict
    """The weight of each way in which a step behaves."""
    limits_of_a_step: tuple = (0,)
    """How many limits a step has: one of these."""
    seconds: tuple = (0, 0.3, 2, 5, 20, 70)
    longest: int = 4

    def program(self, rng, free="bcdef", depth=0):
        """`free` has the limits that it may take. It takes them in order, so it cannot deadlock."""
        length = rng.randint(1, 2 if depth else self.longest)
        return [self._operation(rng, free, depth) for _ in range(length)]

    def _operation(self, rng, free, depth):
        def inner():
            return self.program(rng, free, depth + 1)

        weights = self.operations
        if depth >= 2:
            weights = {name: weight for name, weight in weights.items() if name not in _BRANCHES}
        kind = _pick(rng, weights)
        seconds = rng.choice(self.seconds)
        match kind:
            case "step":
                limits = rng.sample(free, rng.choice(self.limits_of_a_step))
                return kind, _pick(rng, self.styles), "".join(limits)
            case "sleep" | "promise" | "choice":
                return kind, seconds
            case "fan" | "loop":
                return kind, rng.choice(SHAPES)
            case "wait":
                return kind, rng.choice(SIGNALS), rng.choice([seconds, seconds, None])
            case "event":
                return kind, rng.choice([*KEEPS]), rng.choice([seconds, seconds, None])
            case "publish":
                return kind, rng.choice([*KEEPS])
            case "send":
                return kind, rng.choice(ROOTS), rng.choice(SIGNALS)
            case "gather" | "race" | "finally":
                return kind, inner(), inner()
            case "timeout":
                return kind, seconds, inner()
            case "call" | "spawn":
                return kind, inner()
            case "hold":
                # The oracle learns from these steps when the place is held.
                mark = "step", "plain", ""
                return kind, free[0], [mark, *self.program(rng, free[1:], depth + 1), mark]
        return (kind,)


def _pick(rng, weights):
    return rng.choices([*weights], [*weights.values()])[0]


_CORE_OPERATIONS = {
    "step": 8,
    "sleep": 3,
    "wait": 4,
    "send": 1.5,
    "promise": 1,
    "patch": 1,
    "fan": 1,
    "loop": 1,
    "choice": 2,
    "gather": 2,
    "race": 2,
    "timeout": 1.5,
    "finally": 1,
    "call": 2,
    "spawn": 0.5,
}
_CORE_STYLES = {"plain": 10, "flaky": 3, "once": 2, "fatal": 1, "slow": 0.5}

CORE = Grammar(_CORE_OPERATIONS, _CORE_STYLES)
LIMITS = Grammar(
    {"step": 8, "sleep": 1, "hold": 4, "gather": 2, "timeout": 1, "call": 0.7},
    {"long": 12, "flaky": 2, "told": 1, "fatal": 1, "slow": 0.5},
    limits_of_a_step=(0, 1, 1, 1, 2),
    seconds=(0.3, 5, 20, 70),
    longest=3,
)
EVERYTHING = Grammar(
    _CORE_OPERATIONS | {"fan": 0.5, "hold": 3, "event": 4, "publish": 2, "emit": 3, "spawn": 1},
    _CORE_STYLES | {"plain": 5, "long": 2, "told": 0.5, "emits": 4},
    limits_of_a_step=(0, 0, 1, 1, 2),
)
FORKED = EVERYTHING._replace(
    operations=EVERYTHING.operations | {"call": 1, "spawn": 0.3, "choice": 0, "loop": 0}, longest=2
)
FAMILY = Grammar(
    {"spawn": 4, "call": 2, "gather": 1, "step": 1, "sleep": 1},
    {"plain": 1},
    seconds=(0, 2, 20),
    longest=3,
)
