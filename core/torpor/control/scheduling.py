"""Making, replacing, removing and listing schedules from a client.

Such a schedule is the same kind of record as one that the code declares, and shares its names. But
no code says what it starts, so its journal does, in one page. `torpor.engine.schedules` fires both.
"""

from typing import TYPE_CHECKING

from torpor.control.directory import Directory
from torpor.control.starting import accept
from torpor.control.table import Commit, Table, WriteConflict, retry_on_conflict
from torpor.model import formats
from torpor.model import journal as j
from torpor.model.digest import digest_encoded
from torpor.model.errors import BadInput
from torpor.model.journal_text import to_text
from torpor.model.names import check_app_name, check_schedule_name, schedule_id
from torpor.model.start import Start
from torpor.model.start_options import NO_OPTIONS, StartOptions
from torpor.model.state import Deployment, ScheduleState, read_state
from torpor.model.store import Query, Record
from torpor.model.timer import Ring
from torpor.model.times import to_datetime
from torpor.workflow.app import App
from torpor.workflow.cron import check_cron
from torpor.workflow.schedule import Schedule, check_zone

if TYPE_CHECKING:
    from torpor.model.views import ScheduleInfo, SchedulePage


class Scheduling:
    """The verbs for schedules. They are documented in `torpor.model.backend`."""

    def __init__(self, table: Table, directory: Directory, apps: dict[str, App]) -> None:
        self._table = table
        self._directory = directory
        self._apps = apps

    async def schedule(self, name: str, cron: str, start: Start, tz: str, code: App | None) -> None:
        """Make or replace a schedule. `code` is the workflow's app, if this process has it."""
        name = check_schedule_name(name)
        times = Schedule(name, check_cron(cron), check_zone(str(tz)), start.workflow, [], {})
        app = (await accept(self._directory, start, code)).app
        if code is not None and name in code.schedules:
            raise _is_declared(name, app)
        await retry_on_conflict(self._write, app, times, start)

    async def unschedule(self, name: str, app: str | None) -> bool:
        """Remove a client's schedule. False if there is none of that name."""
        name = check_schedule_name(name)
        apps = await self._apps_with(name) if app is None else [check_app_name(app)]
        if len(apps) > 1:
            raise BadInput(
                f"Several apps have a schedule {name!r}: {', '.join(apps)}. Choose with "
                "connect(..., app=NAME) or --app NAME."
            )
        return bool(apps) and await retry_on_conflict(self._remove, apps[0], name)

    async def schedules(self, app: str | None, cursor: str | None, limit: int) -> "SchedulePage":
        """A page of schedules, without those that the deployed code no longer declares."""
        from torpor.model.views import SchedulePage

        table = self._table
        query = Query("schedule", None if app is None else check_app_name(app))
        listing = await table.retry_unavailable(table.store.list, query, cursor, limit)
        for record in listing.records:
            if formats.is_locked(record):
                raise formats.unreadable(record)
        records = [*filter(formats.is_readable, listing.records)]
        deployments = {
            each: await self._directory.deployment(each)
            for each in {record.app for record in records}
        }
        found = [
            info
            for info in map(_describe, records)
            if not info.declared or _declares(deployments[info.app], info.name, if_unknown=True)
        ]
        return SchedulePage(found, listing.cursor)

    async def _write(self, app: str, times: Schedule, start: Start) -> None:
        table = self._table
        record = await self._load_to_change(app, times.name)
        entry = _write_start(start)
        digest = digest_encoded([start.workflow, to_text(entry.input)])
        state = ScheduleState(
            times.cron, times.tz, table.now(), digest, start.workflow, from_client=True
        )
        if record is None:
            id = schedule_id(app, times.name)
            due_at = times.after(state.cursor)
            priority = await self._directory.ahead_of_runs(app)
            record, is_new = await table.create(
                id, "schedule", app, state, due_at, entries=[entry], priority=priority
            )
            if not is_new:
                raise WriteConflict
        else:
            stored = read_state(record, ScheduleState)
            if stored.from_client and (stored.cron, stored.tz) == (state.cron, state.tz):
                state = state._replace(cursor=stored.cursor)  # A time that is due is not lost.
            if state != stored:
                commit = Commit(state, times.after(state.cursor), entries=[entry], restarts=True)
                record = (await table.commit(record, commit)).record
        if record.due_at is not None:
            await self._directory.ring(app, Ring.current(record), record.due_at)

    async def _remove(self, app: str, name: str) -> bool:
        record = await self._load_to_change(app, name)
        if record is None or not read_state(record, ScheduleState).from_client:
            return False
        if not await self._table.delete(record) and await self._table.load(record.id):
            raise WriteConflict
        return True

    async def _load_to_change(self, app: str, name: str) -> Record | None:
        """Raises `BadInput` if the name belongs to the app's code."""
        record = await self._table.load(schedule_id(app, name))
        is_stored_by_code = record is not None and not read_state(record, ScheduleState).from_client
        deployment = await self._directory.deployment(app)
        is_hosted = app in self._apps and name in self._apps[app].schedules
        if is_hosted or _declares(deployment, name, if_unknown=is_stored_by_code):
            raise _is_declared(name, app)
        return record

    async def _apps_with(self, name: str) -> list[str]:
        deployed = {*self._apps, *await self._directory.deployments()}
        apps = [app for app in sorted(deployed) if await self._table.load(schedule_id(app, name))]
        if apps:
            return apps
        # It may be of an app that has yet to be deployed.
        search = name if self._table.store.can_search else None
        records = self._table.records(Query("schedule", search=search))
        return [
            record.app async for record in records if record.id == schedule_id(record.app, name)
        ]


async def read_start(table: Table, record: Record, workflow: str, id: str) -> Start:
    """What a client's schedule starts, as a request for the run `id`."""
    [entry] = await table.entries(record)
    assert isinstance(entry, j.Started)
    args, kwargs, text, options = entry.input
    known = {name: options.get(name) for name in StartOptions._fields}
    return Start(id, workflow, args, kwargs, text, record.app, NO_OPTIONS.updated(**known))


def _write_start(start: Start) -> j.Started:
    given = start.options._asdict().items()
    options = {name: value for name, value in given if value != getattr(NO_OPTIONS, name)}
    return j.Started([start.args, start.kwargs, start.text, options])


def _declares(deployment: Deployment | None, name: str, if_unknown: bool) -> bool:
    """A deployment of format 1 does not name its schedules."""
    if deployment is None or deployment.written_in == 1:
        return if_unknown
    return name in deployment.schedules


def _describe(record: Record) -> "ScheduleInfo":
    from torpor.model.views import ScheduleInfo

    state = read_state(record, ScheduleState)
    return ScheduleInfo(
        name=record.id.rpartition("/")[2],
        app=record.app,
        workflow=state.workflow,
        cron=state.cron,
        tz=state.tz,
        next_at=None if record.due_at is None else to_datetime(record.due_at),
        declared=not state.from_client,
    )


def _is_declared(name: str, app: str) -> BadInput:
    return BadInput(
        f'Schedule {name!r} is declared in the code of app "{app}", so a client cannot replace or '
        "remove it. Change the code, or choose another name."
    )
