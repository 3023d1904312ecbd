"""The overview of a store, made from a bounded number of records.

It reads the newest runs of each status, so a million completed runs cannot hide one that stalled.
Overdue work comes from the front of each app's due index, however old its runs are. Only a
journal says whether a failed run can be retried, so a few short ones are read for each group.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import datetime
from itertools import islice
from typing import Literal, NamedTuple, get_args

from torpor.control.inspection import history, lateness
from torpor.control.inspection.standing import retry_refusal
from torpor.control.reading import read_outline
from torpor.control.table import StoredRun, Table, WriteConflict
from torpor.model import formats
from torpor.model.errors import StoreError
from torpor.model.names import is_doctors
from torpor.model.reports import Hour, LateApp, Overview, Tally, Trouble
from torpor.model.store import FINAL, Query, Record, Status
from torpor.model.times import to_datetime
from torpor.model.views import RunInfo

SAMPLE = 500
"""How many runs of each status are read."""
_MOST_PAGES = 3
"""A store may give short pages."""
_MOST_APPS = 20
_MOST_OVERDUE = 10
_MOST_GROUPS = 20
_EXAMPLES = 3
_MOST_CHECKED = 5
_MOST_PAGES_CHECKED = 200
"""Of how many runs in a group of failures the journals are read, and how many pages in all."""
_HOUR = 3600

_Kind = Literal["stalled", "failed", "failing"]


class _Sample(NamedTuple):
    """The newest runs of one status."""

    status: Status
    runs: list[RunInfo]
    is_whole: bool
    records: list[Record]


async def read_overview(table: Table, apps: Iterable[str], only_app: str | None) -> Overview:
    """The overview of one app, or of all. `apps` are those that have been deployed."""
    now = table.now()
    samples = [await _read_sample(table, only_app, status, now) for status in get_args(Status)]
    # A run whose status changed between two reads counts once.
    runs = [*{run.id: run for sample in samples for run in sample.runs}.values()]
    runs = [run for run in runs if not is_doctors(run.id)]
    names = {only_app} if only_app else {*apps, *(run.app for run in runs)}
    late_apps = []
    overdue = []
    for app in sorted(names)[:_MOST_APPS]:
        since, late_runs = await _read_overdue(table, app, now)
        overdue += late_runs
        if since is not None:
            late_apps.append(LateApp(app, to_datetime(since)))
    overdue.sort(key=lambda run: run.overdue_since or run.updated_at)
    numbers = Counter((run.app, run.workflow, run.status) for run in runs)
    records = {record.id: record for sample in samples for record in sample.records}
    groups = [_group(runs, kind) for kind in get_args(_Kind)]
    shown = [members for of_kind in groups for members in of_kind[:_MOST_GROUPS]]
    return Overview(
        at=to_datetime(now),
        tallies=[Tally(*key, number) for key, number in sorted(numbers.items())],
        sampled=[sample.status for sample in samples if not sample.is_whole],
        troubles=[await _describe(table, members, records) for members in shown],
        troubles_left_out=sum(len(of_kind[_MOST_GROUPS:]) for of_kind in groups),
        late_apps=late_apps,
        overdue=overdue[:_MOST_OVERDUE],
        hours=_hours(runs, samples, now),
    )


async def _read_sample(table: Table, app: str | None, status: Status, now: float) -> _Sample:
    records: list[Record] = []
    cursor = None
    for _ in range(_MOST_PAGES):
        page, cursor = await table.retry_unavailable(
            table.store.list, Query("run", app, status), cursor, SAMPLE - len(records)
        )
        records += page
        if cursor is None or len(records) == SAMPLE:
            break
    runs = [history.describe_listed(record, now) for record in records]
    return _Sample(status, runs, cursor is None, records)


async def _read_overdue(table: Table, app: str, now: float) -> tuple[float | None, list[RunInfo]]:
    """Since when the app has had overdue work of any kind, and its first overdue runs."""
    due = await table.retry_unavailable(
        table.store.due, app, now - lateness.AFTER_A_RING, _MOST_OVERDUE
    )
    ids = [each.id for each in due if not is_doctors(each.id)]
    times = []
    runs = []
    # The index may be behind, so each record has the last word.
    for record in await asyncio.gather(*map(table.load, ids)):
        if record is None or record.due_at is None:
            continue
        if record.kind == "run" and record.status not in FINAL:
            run = history.describe_listed(record, now)
            if run.overdue_since:
                runs.append(run)
                times.append(run.overdue_since.timestamp())
        elif record.kind == "schedule" and now - record.due_at > lateness.AFTER_A_TIMER:
            times.append(record.due_at)
    return min(times, default=None), runs


def _kind_of(run: RunInfo) -> _Kind:
    return run.status if run.status in ("stalled", "failed") else "failing"


def _group(runs: list[RunInfo], kind: _Kind) -> list[list[RunInfo]]:
    """The groups of this kind, largest first."""
    groups: defaultdict[tuple[str, str, str], list[RunInfo]] = defaultdict(list)
    for run in runs:
        if run.cause is not None and _kind_of(run) == kind:
            groups[run.app, run.workflow, run.cause].append(run)
    return sorted(groups.values(), key=lambda group: (len(group), _last_at(group)), reverse=True)


def _last_at(runs: list[RunInfo]) -> datetime:
    return max(run.updated_at for run in runs)


async def _describe(table: Table, members: list[RunInfo], records: dict[str, Record]) -> Trouble:
    newest = members[0]
    kind = _kind_of(newest)
    may_retry = kind == "stalled"
    if kind == "failed":
        may_retry = await _may_retry(table, [records[run.id] for run in members])
    return Trouble(
        kind=kind,
        app=newest.app,
        workflow=newest.workflow,
        cause=newest.cause or "",
        number=len(members),
        last_at=_last_at(members),
        examples=[run.id for run in members[:_EXAMPLES]],
        may_retry=may_retry,
    )


async def _may_retry(table: Table, failed: list[Record]) -> bool:
    """Whether any of the newest few can be retried. True if not even one can be checked."""
    runs = map(StoredRun.of, filter(formats.is_readable, failed))
    unseen_by_parent = (run for run in runs if not run.state.reports_to_parent)
    pages_left = _MOST_PAGES_CHECKED
    for checked, run in enumerate(islice(unseen_by_parent, _MOST_CHECKED)):
        pages_left -= run.record.pages
        if pages_left < 0:
            return not checked
        try:
            if await retry_refusal(table, run, await read_outline(table, run.record)) is None:
                return True
        except (WriteConflict, StoreError):
            return True
    return False


def _hours(runs: list[RunInfo], samples: list[_Sample], now: float) -> list[Hour]:
    last = int(now // _HOUR)
    numbers: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for run in runs:
        numbers[int(run.created_at.timestamp() // _HOUR)][run.status] += 1
    ends = [
        sample.runs[-1].created_at.timestamp() if sample.runs else now
        for sample in samples
        if not sample.is_whole
    ]
    whole_after = max(ends, default=0)
    return [
        Hour(to_datetime(hour * _HOUR), {**numbers[hour]}, is_sample=hour * _HOUR <= whole_after)
        for hour in range(last - 23, last + 1)
    ]
