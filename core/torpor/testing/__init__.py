"""Testing workflows: the real engine on a virtual clock, and a crash at every point."""

from torpor.testing.crashes import crash_everywhere
from torpor.testing.simulator import Simulator
from torpor.testing.waiting import NeverEnds

__all__ = ["NeverEnds", "Simulator", "crash_everywhere"]
