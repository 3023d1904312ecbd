"""What a forked run keeps in its state about the runs that it came from."""

from collections.abc import Iterable
from typing import NamedTuple

from torpor.model.state import RunState
from torpor.model.store import Record


class Forebear(NamedTuple):
    """A run that made some of a fork's calls: those before the position `until`."""

    until: int
    run_id: str
    seed: str
    incarnation: str


def forebears_of(record: Record, state: RunState) -> list[Forebear]:
    """Oldest first. A fork that has restarted has a journal of its own, and so has none."""
    if record.incarnation != record.origin:
        return []
    return [Forebear(*fields) for fields in state.forebears]


def forebears_before(position: int, forebears: Iterable[Forebear]) -> list[Forebear]:
    """Those of a run that inherits only the calls before this position, and makes the rest."""
    kept = []
    for forebear in forebears:
        kept.append(forebear._replace(until=min(forebear.until, position)))
        if forebear.until >= position:
            break
    return kept
