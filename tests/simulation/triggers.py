"""Meddling that is set off by what a run does.

A time that is drawn blindly seldom falls in the few milliseconds in which a race can happen.
"""

from collections import defaultdict

from tests.simulation.oracles.journals import Oracle
from torpor.model import journal as j

_MOMENTS = (0, 0, 0.01, 0.2, 1)


class Triggers(Oracle):
    """It checks nothing, and only uses an oracle's view of the writes."""

    def __init__(self, world):
        super().__init__(world)
        self._writes = 0
        self._waiting = defaultdict(list)
        self._courts_timeouts = world.rng.random() < 0.5

    def at_some_write(self, operation, *args):
        """Do it to a run, just after one of that run's commits."""
        rng = self.world.rng
        self._waiting[rng.randint(1, rng.choice([10, 40]))].append((operation, args))

    def wrote_run(self, before, run, entries):
        world = self.world
        if world.is_calm:
            return
        self._writes += 1
        for operation, args in self._waiting.pop(self._writes, ()):
            world.later(world.rng.choice(_MOMENTS), operation, run.record.id, *args)
        has_failed = run.record.status == "failed" and entries
        if has_failed and world.rng.random() < 0.5:
            world.later(world.rng.choice([0, 1, 10]), world.retry, run.record.id)
        for entry in entries if self._courts_timeouts else ():
            if type(entry) is j.Called and entry.until and world.rng.random() < 0.5:
                self._come_just_in_time(run, entry)

    def _come_just_in_time(self, run, call):
        world = self.world
        seconds = max(call.until - self.journals.now - world.rng.uniform(0, 5), 0)
        if call.kind == "signal":
            # With small bounds, a wake needs several rounds to read past the others.
            for _ in range(4 * world.has_small_bounds):
                world.later(max(seconds - 1, 0), world.signal, run.record.id, "unwanted")
            world.later(seconds, world.message(), run.record.id, call.name)
        elif call.kind == "event":
            world.later(seconds, world.publish, call.name)
