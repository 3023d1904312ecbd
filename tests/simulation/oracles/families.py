"""One start makes one run, a fork is whole or gone, and a deleted family leaves nothing behind."""

from tests.simulation.oracles.journals import Oracle


class Families(Oracle):
    """For the runs of `player`, whose inputs differ unless they are in different forks."""

    def __init__(self, world):
        super().__init__(world)
        self.erased = set()
        """The ids of the runs that were deleted with their descendants."""
        self._starts = {}
        """By id: the parent and the input."""
        self._parents = {}

    def wrote_run(self, before, run, entries):
        id = run.record.id
        if before is None and not run.state.forked_from:
            start = run.state.parent, repr(entries[0].input)
            self.expect(start not in self._starts.values(), f"{id} is a second run for one start")
            self._starts[id] = start
            self._parents[id] = run.state.parent
        if before is not None and before.state.copying:
            has_acted = run.state.holder not in (None, "fork") or run.record.status == "stalled"
            self.expect(not has_acted, f"fork {id} was worked before it was whole")

    def deleted(self, record):
        if record.kind == "run":
            self._starts.pop(record.id, None)

    def check(self):
        """At the end."""
        for id in self.journals.runs:
            ancestor = id
            while ancestor is not None:
                self.expect(ancestor not in self.erased, f"{id} outlived its deleted family")
                ancestor = self._parents.get(ancestor)
