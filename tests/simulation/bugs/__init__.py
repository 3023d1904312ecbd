"""Planted bugs. The simulation is only worth its seeds if it can fail, so each bug must make it.

A bug is a function that takes one guard out of the product. `@planted` says which kind of seed
must catch it, and with what complaint. seeds.json has a seed that is known to catch each, which
is tried first. It is only a short cut: after a change to the engine, a bug may show at another
seed, and `python -m tests.simulation.bugs` finds those again.

Some races are too rare for seeds, and some are in what the simulation lacks, such as blobs. For
those, `@planted_for` names a test that stages the race, and so must fail with the bug.
"""

from tests.simulation.bugs import (
    clocks,
    core,
    families,
    lifespans,
    limits,
    processes,
    streams,
    talking,
    upkeep,
    workers,
)
from tests.simulation.bugs.planting import BUGS, STAGED_BUGS

__all__ = [
    "BUGS",
    "STAGED_BUGS",
    "clocks",
    "core",
    "families",
    "lifespans",
    "limits",
    "processes",
    "streams",
    "talking",
    "upkeep",
    "workers",
]
