"""Finding all the runs that a run started, and all that those started.

No one source is enough, so three are read:

- A run's journal names its children at once, while a listing may lag. But a restart empties it.
- The parent label finds the children of every incarnation. But it stops at a run that is gone.
- The family label finds what lies past such a run, among other branches of the same family.

Whatever they offer is only a candidate. It may have been joined and not started, or belong to an
earlier run with the same id. Its lineage decides: see `torpor.model.lineage`.
"""

import math
from collections.abc import Awaitable, Callable, Iterable

from torpor.control.batches import in_parallel
from torpor.control.table import StoredRun, Table, WriteConflict
from torpor.model import journal as j
from torpor.model.errors import WrongStatus
from torpor.model.journal_text import read_pages
from torpor.model.labels import FAMILY, PARENT, UNTRACED, labelled
from torpor.model.lineage import CLOCK_SLACK, NEAREST, mark_of
from torpor.model.store import Query, Record

Visit = Callable[[StoredRun], Awaitable[None]]


class Descendants:
    """One run and its descendants, as far as they have been found.

    Args:
        table: The store.
        id: The id of the run at the top.
        top: That run, or None if it is gone.
        visit: Called for each run before its children are looked for.
    """

    def __init__(self, table: Table, id: str, top: StoredRun | None, visit: Visit) -> None:
        self._table = table
        self._id = id
        self._top = top
        self._visit = visit
        self._found: list[StoredRun] = []
        """Those that have yet to be visited."""
        self._taken: set[str] = set()
        """The origins of all that have been found."""
        self._marks: set[str] = set()
        """Of the runs that belong, whether or not they are still there."""
        self._created_at: dict[str, float] = {}
        """By id, for the same runs: when each was started, or a time before that."""
        self._families: set[str] = set()
        self._links_lost_since = math.inf
        """Of the runs from format 1 whose journals are gone, when the first was started."""
        self.parents: set[str] = set()
        """The origins of the runs that have, or may have, called or spawned any."""
        self.marks_of_gone_top: set[str] = set()
        """If there is no top, those by which its descendants remember it."""
        self._missing: dict[str, list[str]] = {}
        """By a parent's id, the runs that its journal has started and the store did not have."""
        if top is None:
            self._created_at[id] = -math.inf
            self._families.add(id)
        else:
            self._take(top)

    async def find(self, parents: Iterable[str]) -> list[list[StoredRun]]:
        """Those that no earlier call gave, in generations from the top down.

        Args:
            parents: The ids of runs that are gone, whose children are to be looked for too.

        Raises:
            WrongStatus: It cannot be told whether a run belongs.
        """
        generations: list[list[StoredRun]] = []
        await in_parallel(map(self._look_again, parents))
        while True:
            if not self._found:
                await self._take_from_families()
            if not self._found:
                return generations
            generation = self._found
            self._found = []
            await in_parallel(map(self._visit_and_take_children, generation))
            generations.append(generation)

    async def check_none_is_untraced(self) -> None:
        """Call it once all that were found are deleted. Raises `WrongStatus` if more may be left.

        A run from format 1 knows only its parent's id. If that parent is gone, and so is the
        journal that started it, nothing links the run to this family, or to any other.
        """
        if self._links_lost_since == math.inf:
            return
        async for record in self._table.records(Query(label=UNTRACED)):
            if record.created_at + CLOCK_SLACK < self._links_lost_since:
                return
            if record.origin not in self._taken:
                above = [*labelled(record, FAMILY), *labelled(record, PARENT)][0]
                raise WrongStatus(
                    f'Run "{self._id}" is deleted, with all that could be traced to it. But run '
                    f'"{record.id}" may descend from it too: 0.1.0 stored it, and nothing says who '
                    f'started "{above}", which is above it and is gone. If it does, delete '
                    f'"{above}" with its descendants. There may be more such runs.'
                )

    async def _visit_and_take_children(self, run: StoredRun) -> None:
        await self._visit(run)
        await self._take_children(run.record.id)
        targets = await self._read_targets(run)
        has_restarted = run.record.incarnation != run.record.origin
        if targets or has_restarted:
            self.parents.add(run.record.origin)
        if has_restarted and run.state.rules == 1:
            self._lose_links(run.record.created_at)
        for id in [id for id in targets if id not in self._created_at]:
            record = await self._table.load(id)
            if record is not None:
                self._consider(record)
                continue
            self._missing.setdefault(run.record.id, []).append(id)
            if run.state.rules == 1:
                # What it started has no marks, and only this journal leads there.
                self._created_at[id] = run.record.created_at
                self._families.add(id)
                self._lose_links(run.record.created_at)
                await self._take_children(id)

    async def _look_again(self, parent: str) -> None:
        await self._take_children(parent)
        for id in self._missing.pop(parent, ()):  # One that has just come may not be listed yet.
            if record := await self._table.load(id):
                self._consider(record)

    async def _read_targets(self, run: StoredRun) -> set[str]:
        """The ids of the runs that its journal, as it is now, has called or spawned."""
        while True:
            record = await self._table.load_again(run.record)
            if record is None:
                self.parents.add(run.record.origin)  # Nothing says any more that it is not one.
                return set()
            try:
                return {
                    entry.target
                    async for pages in self._table.page_batches(record, 0, record.pages)
                    for entry in read_pages(pages)
                    if isinstance(entry, j.Called) and entry.kind in ("call", "spawn")
                }
            except WriteConflict:
                continue

    async def _take_children(self, id: str) -> None:
        async for record in self._table.records(Query(label=PARENT + id)):
            self._consider(record)

    async def _take_from_families(self) -> None:
        relatives: list[Record] = []

        async def read(id: str) -> None:
            async for record in self._table.records(Query(label=FAMILY + id)):
                relatives.append(record)

        await in_parallel(map(read, self._families))
        relatives.sort(key=lambda record: record.created_at)
        for record in relatives:
            self._consider(record)
        if not self._found:
            self._check_are_outside([each for each in relatives if each.origin not in self._taken])

    def _consider(self, record: Record) -> None:
        if record.origin not in self._taken:
            run = StoredRun.of(record)
            if self._belongs(run):
                self._take(run)

    def _belongs(self, run: StoredRun) -> bool:
        record, state = run
        ids_above = [*labelled(record, FAMILY), state.parent or ""]
        if self._top is None and self._id in ids_above:
            if state.ancestors:
                mark = state.ancestors[-1 if state.parent == self._id else 0]
                self._marks.add(mark)
                self.marks_of_gone_top.add(mark)
            return True
        if state.ancestors:
            return not self._marks.isdisjoint(state.ancestors)
        started_at = min(self._created_at.get(id, math.inf) for id in ids_above)
        return started_at <= record.created_at + CLOCK_SLACK

    def _take(self, run: StoredRun) -> None:
        record, state = run
        if self._top is None and state.rules == 1:
            self._lose_links(-math.inf)
        self._found.append(run)
        self._taken.add(record.origin)
        self._created_at[record.id] = record.created_at
        is_below = False
        for mark in state.ancestors:
            is_below = is_below or mark in self._marks
            if is_below:
                self._marks.add(mark)
        self._marks.add(mark_of(record))
        if state.ancestors and state.parent:
            self._families.add([*labelled(record, FAMILY), state.parent][0])
        else:
            self._families.add(record.id)

    def _lose_links(self, since: float) -> None:
        self._links_lost_since = min(self._links_lost_since, since)

    def _check_are_outside(self, relatives: list[Record]) -> None:
        """Refuse to guess about a run whose nearest ancestors have all gone. Oldest first."""
        if self._top is None or not self._top.state.ancestors:
            return
        topmost = self._top.state.ancestors[0]
        outside = set(self._top.state.ancestors)
        for record in relatives:
            ancestors = StoredRun.of(record).state.ancestors
            has_gap = len(ancestors) > NEAREST and ancestors[0] == topmost
            is_younger = record.created_at + CLOCK_SLACK >= self._top.record.created_at
            line = [*ancestors[1:], mark_of(record)]
            if has_gap and is_younger and outside.isdisjoint(line):
                raise WrongStatus(
                    f'Run "{record.id}" may descend from "{self._id}", but the {NEAREST} runs '
                    "above it are gone, so that cannot be told. Delete it first, or delete the "
                    f'whole family, from "{labelled(record, FAMILY)[0]}".'
                )
            outside.update(line)
