"""One start makes one run, on time. A fork is whole or gone. A deleted family leaves nothing."""

from tests.simulation.faults import MAX_SKEW
from tests.simulation.oracles.journals import Oracle
from torpor.model import journal as j
from torpor.model.lineage import mark_of


class Families(Oracle):
    """For the runs of `player`, whose inputs differ unless they are in different forks."""

    def __init__(self, world):
        super().__init__(world)
        self.erased = set()
        """The ids of the runs that were deleted with their descendants."""
        self.deleted_alone = set()
        """The ids of those that somebody has begun to delete without them."""
        self._starts = {}
        """By id: the marks of the runs above it, and its input."""
        self._marks = {}
        """By id, the mark of the last run that was made with it."""
        self._parents = {}
        """By id: the id and the mark of the run that started it."""
        self._whole_forks = set()
        self._delayed_until = {}

    def wrote_run(self, before, run, entries):
        id = run.record.id
        if before is None and not run.state.forked_from:
            start = [*run.state.ancestors], repr(entries[0].input)
            self.expect(start not in self._starts.values(), f"{id} is a second run for one start")
            self._starts[id] = start
            self._marks[id] = mark_of(run.record)
            mark = run.state.ancestors[-1] if run.state.ancestors else None
            self._parents[id] = run.state.parent, mark
            self._delayed_until[run.record.origin] = run.state.wake_at or 0
        if any(type(entry) is j.Began for entry in entries):
            until = self._delayed_until.get(run.record.origin, 0)
            self.expect(self.journals.now >= until - MAX_SKEW, f"{id} began before its delay ended")
        if run.state.forked_from and not run.state.copying:
            self._whole_forks.add(id)
        if before is not None and before.state.copying:
            has_acted = run.state.holder not in (None, "fork") or run.record.status == "stalled"
            self.expect(not has_acted, f"fork {id} was worked before it was whole")

    def was_forked(self, id):
        """A call of `fork` has returned."""
        self.expect(id in self._whole_forks, f"fork {id} was said to be made, and is not whole")
        self.seen["forks"] += 1

    def deleted(self, record):
        if record.kind == "run":
            self._starts.pop(record.id, None)

    def check(self):
        """At the end."""
        for id in self.journals.runs:
            ancestor = id
            while ancestor is not None:
                self.expect(ancestor not in self.erased, f"{id} outlived its deleted family")
                ancestor = self._parent_of(ancestor)

    def _parent_of(self, id):
        """None if another run has taken the parent's id, even before this child was stored."""
        parent, mark = self._parents.get(id, (None, None))
        is_replaced = parent in self._marks and self._marks[parent] != mark
        return None if is_replaced else parent
