"""What a run remembers of its ancestors, so that it can be traced to them after some have gone.

Its labels hold the ids of its parent and of the top of its family, by which a store finds it. But
an id can be used again, and a family has branches. So its state also holds the **marks** of its
ancestors, which are never used again: that of the topmost, and then those of the nearest.

A run that was stored in format 1 has no marks, and so neither have its descendants. These are
traced by ids alone, and have a family label for more than one ancestor.
"""

from collections.abc import Sequence
from typing import NamedTuple

from torpor.model.labels import FAMILY, PARENT, labelled
from torpor.model.state import RunState, read_state
from torpor.model.store import Record

NEAREST = 16
"""How many generations above it a run has the marks of, besides the topmost."""

CLOCK_SLACK = 5
"""By how many seconds a child may seem older than its parent, as clocks differ."""

_MOST_FAMILY_LABELS = 3
"""With 8 tags and a parent, that is all the labels that a store takes."""


class Lineage(NamedTuple):
    """What a new run is stored with."""

    parent: str | None = None
    labels: Sequence[str] = ()
    ancestors: Sequence[str] = ()
    """Marks, from the top down."""
    parent_mark: str = ""
    """Only where there are no `ancestors`."""


def mark_of(record: Record) -> str:
    """What stands for this run among its descendants' `ancestors`. It outlasts restarts."""
    return record.origin[:12]


def lineage_below(parent: Record | None) -> Lineage:
    """The lineage of a run that `parent` starts."""
    if parent is None:
        return Lineage()
    state = read_state(parent, RunState)
    if state.parent is None:
        return Lineage(parent.id, [PARENT + parent.id], [mark_of(parent)])
    above = [*labelled(parent, FAMILY), state.parent]
    if not state.ancestors:
        return Lineage(parent.id, labels_by_ids([*above, parent.id]), parent_mark=mark_of(parent))
    top, *nearer = [*state.ancestors, mark_of(parent)]
    return Lineage(parent.id, [PARENT + parent.id, FAMILY + above[0]], [top, *nearer[-NEAREST:]])


def labels_by_ids(ancestors: Sequence[str]) -> list[str]:
    """The labels of a run with no marks, from the ids of its ancestors, topmost first."""
    *above, parent = ancestors
    family = [*dict.fromkeys(above)][:_MOST_FAMILY_LABELS]
    return [PARENT + parent, *(FAMILY + id for id in family)]


def is_started_by(child: Record, parent: Record) -> bool:
    """Whether this very parent started the child, and did not only join it."""
    state = read_state(child, RunState)
    if state.ancestors:
        return state.ancestors[-1] == mark_of(parent)
    return state.parent == parent.id and child.created_at + CLOCK_SLACK >= parent.created_at
