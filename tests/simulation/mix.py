"""The kinds of seed, and each one's share of a range of seeds."""

import itertools
import random

from tests.simulation.outages import Outages
from tests.simulation.plans import Contention, Core, Erasing, Everything, Forking, Streaming
from tests.simulation.schedules import Schedules
from tests.simulation.talking import Jobs, Questions, Waiters

SHARES = {
    Everything: 15,
    Core: 12,
    Forking: 3,
    Contention: 3,
    Erasing: 2,
    Waiters: 4,
    Jobs: 4,
    Questions: 3,
    Streaming: 2,
    Schedules: 1,
    Outages: 1,
}
KINDS = {kind.__name__.lower(): kind for kind in SHARES}
_CYCLE = [name for name, kind in KINDS.items() for _ in range(SHARES[kind])]
random.Random(0).shuffle(_CYCLE)


def kind_of(seed):
    return _CYCLE[seed % len(_CYCLE)]


def seeds_with(traits, kind):
    """The seeds of this kind that have all these traits, such as a fault or a weak spot."""
    for seed in itertools.count():
        world = KINDS[kind](seed)
        world.loop.close()
        if world.traits >= {*traits}:
            yield seed


def simulate(seed, kind, is_traced=False):
    """What the seed exercised. Raises AssertionError, with the seed, if a promise was broken."""
    world = KINDS[kind](seed)
    world.is_traced = is_traced
    world.run()
    if not (world.broken or world.errors):
        return world.seen
    complaint = world.broken[0] if world.broken else f"{world.errors[0]!r} was raised"
    again = f"python -m tests.simulation --kind {kind} --first {seed} --seeds 1"
    cause = world.errors[0] if world.errors else None
    raise AssertionError(f"Seed {seed}: {complaint}\n    {again}") from cause
