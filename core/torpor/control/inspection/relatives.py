"""A run's relatives: its family tree, and the stalled runs that hold others up.

A child tells its parent only of its end, and not of a stall. So a stall is traced from below: a
stalled run's state has a link to each call that waits for it. Every walk here is bounded.
"""

import asyncio
from collections import deque

from torpor.control.inspection import history
from torpor.control.table import StoredRun, Table
from torpor.control.waits import WAITS_SHOWN
from torpor.model import formats
from torpor.model.labels import PARENT
from torpor.model.lineage import is_started_by
from torpor.model.reports import Blocked, Family
from torpor.model.state import Link
from torpor.model.store import FINAL, Listing, Query, Record, Status
from torpor.workflow.calls import describe_call

_MOST_STALLED = 100
_MOST_WAITERS = 100
_MOST_ANCESTORS = 10
_MOST_PARENTS = 10
"""Of how many runs in a tree the children are listed."""
_MOST_CHILDREN = 12


async def find_blocked(table: Table) -> list[Blocked]:
    """The runs that wait for one of the newest stalled runs, directly or through children."""
    return await _trace(table, Query("run", status="stalled"))


async def find_blocker(table: Table, run: StoredRun) -> str | None:
    """The id of a stalled run that this one waits for, if one is found."""
    waits = run.state.waits
    if len(waits) < WAITS_SHOWN and not any(wait.startswith("child ") for wait in waits):
        return None
    # Its own children come first, since newer stalls elsewhere could crowd them out.
    for label in (PARENT + run.record.id, None):
        for blocked in await _trace(table, Query("run", status="stalled", label=label)):
            if blocked.id == run.record.id:
                return blocked.by
    return None


async def read_family(table: Table, run: StoredRun) -> Family:
    """Its ancestors, its siblings, and its descendants, nearest first for as long as they fit."""
    line = await _line_down_to(table, run)
    found = {record.id: record for record in line}
    cut = []
    parents = deque(reversed(line[-2:]))
    for _ in range(_MOST_PARENTS):
        if not parents:
            break
        parent = parents.popleft()
        children, has_more = await _children(table, parent.id)
        if has_more:
            cut.append(parent.id)
        new = [each for each in children if each.id not in found and not _is_stranger(each, parent)]
        found |= {child.id: child for child in new}
        are_siblings = len(line) > 1 and parent.id == line[-2].id
        if not are_siblings:
            parents += new
    now = table.now()
    return Family([history.describe_listed(record, now) for record in found.values()], cut)


async def _trace(table: Table, stalled: Query) -> list[Blocked]:
    listing = await table.retry_unavailable(table.store.list, stalled, None, _MOST_STALLED)
    level = [(StoredRun.of(each), each.id) for each in listing.records if formats.is_readable(each)]
    blockers: dict[str, str] = {}
    seen: set[str] = set()
    while level:
        calls = {}
        for awaited, blocker in level:
            for link in map(Link._make, awaited.state.links):
                if link.id not in seen and len(seen) < _MOST_WAITERS:
                    seen.add(link.id)
                    calls[link] = awaited.record, blocker
        level = []
        records = await asyncio.gather(*(table.load(link.id) for link in calls))
        for (link, (child, blocker)), record in zip(calls.items(), records, strict=True):
            if record and _still_waits(record, link, child):
                blockers[record.id] = blocker
                level.append((StoredRun.of(record), blocker))
    return [Blocked(id, by) for id, by in blockers.items()]


def _still_waits(record: Record, link: Link, child: Record) -> bool:
    is_live = record.incarnation == link.incarnation and record.status not in FINAL
    if not is_live or not formats.is_readable(record):
        return False
    waits = StoredRun.of(record).state.waits
    return describe_call("call", child.workflow) in waits or len(waits) >= WAITS_SHOWN


async def _line_down_to(table: Table, run: StoredRun) -> list[Record]:
    line = [run.record]
    parent = run.state.parent
    while parent is not None and len(line) <= _MOST_ANCESTORS:
        record = await table.load(parent)
        if record is None or any(record.id == each.id for each in line):
            break
        if _is_stranger(line[0], record):
            break
        line.insert(0, record)
        parent = history.describe_listed(record).parent
    return line


def _is_stranger(child: Record, parent: Record) -> bool:
    """Whether the child was started by an earlier run that had this parent's id."""
    return formats.is_readable(child) and not is_started_by(child, parent)


async def _children(table: Table, parent: str) -> tuple[list[Record], bool]:
    """The newest few, and whether there are more. Stalled and failed ones come first."""

    async def read(status: Status | None) -> Listing:
        query = Query("run", status=status, label=PARENT + parent)
        return await table.retry_unavailable(table.store.list, query, None, _MOST_CHILDREN)

    newest, cursor = await read(None)
    if cursor is None:
        return newest, False
    troubled = [*(await read("stalled")).records, *(await read("failed")).records]
    return [*{each.id: each for each in [*troubled, *newest]}.values()][:_MOST_CHILDREN], True
