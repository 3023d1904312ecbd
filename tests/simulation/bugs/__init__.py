"""Planted bugs. The simulation is only worth its seeds if it can fail, so each bug must make it.

A bug is a function that takes one guard out of the product. `@planted` says which kind of seed
must catch it, and with what complaint. seeds.json has a seed that is known to catch each, which
is tried first. It is only a short cut: after a change to the engine, a bug may show at another
seed, and `python -m tests.simulation.bugs` finds those again.
"""

from tests.simulation.bugs import core, families, limits, streams, talking, workers
from tests.simulation.bugs.planting import BUGS

__all__ = ["BUGS", "core", "families", "limits", "streams", "talking", "workers"]
