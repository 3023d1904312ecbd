"""Schedules: each is a record that is due at its next cron time, and then starts a run.

The record holds a digest of what it starts. Any instance whose code declares just that fires it,
whichever build was deployed last. Any other instance leaves it due, for one that does declare it.
Only if none has come for the length of a rollout, with the store up, is the record changed or
deleted. So a build that passes by, or an old one that restarts, cannot take another's schedule.

Only the recorded build changes or deletes a schedule, because any other is armed again when it
takes over. It reads the schedule, checks that it is still recorded, and then writes. Arming always
writes, so if a later build has armed the schedule meanwhile, that write is refused.

A schedule that a client made holds what it starts, so any instance of the app fires it. A deploy
touches it only if the new code declares its name, and then the code's takes its place.
"""

import contextlib
from datetime import UTC

from torpor.control.scheduling import read_start
from torpor.control.table import Commit, WriteConflict
from torpor.engine.host import Host
from torpor.engine.kinds import WakeRequest, handle_early_ring
from torpor.engine.rollout import ROLLOUT, is_superseded
from torpor.model import formats
from torpor.model.digest import digest_encoded
from torpor.model.errors import RunConflict, WrongCall
from torpor.model.logs import log
from torpor.model.names import deployment_id, schedule_id
from torpor.model.start import Start
from torpor.model.state import Deployment, ScheduleState, read_state
from torpor.model.store import Record
from torpor.model.times import to_datetime
from torpor.workflow.schedule import Schedule


class Schedules:
    """The handler for records of the kind "schedule"."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._table = host.table
        self._app = host.app

    async def arm(self, since: float, *, is_recorded: bool = True) -> None:
        """Record the schedules that the code declares. New and changed ones fire after `since`.

        Unless `is_recorded` is false, it stops when another build has been deployed.
        """
        app = self._app.name
        priority = await self._host.control.directory.ahead_of_runs(app)
        for schedule in self._app.schedules.values():
            id = schedule_id(app, schedule.name)
            state = ScheduleState(
                schedule.cron, schedule.tz, since, _digest(schedule), schedule.workflow
            )
            due_at = schedule.after(since)
            record, is_new = await self._table.create(
                id, "schedule", app, state, due_at, priority=priority
            )
            if is_new:
                await self._host.ring(record)
            elif is_recorded and await is_superseded(self._host):
                return
            elif formats.is_readable(record):
                await self._adopt(record, schedule, since)

    async def wake(self, request: WakeRequest) -> None:
        """Fire a schedule that is due, or else leave it for the build that declares it."""
        if request.lateness < 0:
            await handle_early_ring(self._host, request)
            return
        record = request.record
        state = read_state(record, ScheduleState)
        name = record.id.rpartition("/")[2]
        schedule = self._app.schedules.get(name)
        if state.from_client:
            await self._fire_for_client(request, name, state)
        elif schedule is not None and _is_stored_as(schedule, state):
            await self._fire(record, state, schedule)
        elif not await self._is_abandoned(request):
            return
        elif schedule is None:
            await self._table.delete(record)
        else:
            await self._adopt(record, schedule, self._table.now())
            raise WriteConflict  # It may still be due, and can be fired now.

    async def _is_abandoned(self, request: WakeRequest) -> bool:
        """Whether the build that declares it has had its time, and this one may take over."""
        if min(request.lateness, request.loaded_at - self._table.outage_seen_at) < ROLLOUT:
            return False
        record = await self._table.load(deployment_id(self._app.name))
        if record is None or not formats.is_readable(record):
            return False
        deployment = read_state(record, Deployment)
        # An instance that has just started cannot know of an outage before that.
        return deployment.build == self._host.build and request.loaded_at - deployment.at >= ROLLOUT

    async def _adopt(self, record: Record, schedule: Schedule, since: float) -> None:
        """Make the record this schedule's. Where the times are the same, none of them is lost."""
        stored = read_state(record, ScheduleState)
        if stored.from_client:
            log.warning("The code's schedule %r replaces one that a client made.", schedule.name)
        state = stored._replace(
            digest=_digest(schedule), workflow=schedule.workflow, from_client=False
        )
        if not _has_same_times(schedule, stored):
            state = state._replace(cron=schedule.cron, tz=schedule.tz, cursor=since)
        await self._advance(record, state, schedule)

    async def _fire_for_client(self, request: WakeRequest, name: str, state: ScheduleState) -> None:
        """Where this code refuses the start, another build gets a rollout's time to take it."""
        record = request.record
        times = Schedule(name, state.cron, state.tz, state.workflow or "", [], {})
        try:
            await self._fire(record, state, times)
        except WrongCall as refusal:
            if request.lateness >= ROLLOUT:
                log.error("Schedule %r could not start its run. %s", name, refusal)
                await self._advance(record, state._replace(cursor=self._table.now()), times)

    async def _fire(self, record: Record, state: ScheduleState, schedule: Schedule) -> None:
        at = schedule.latest(state.cursor, self._table.now())
        if at is not None:
            stamp = to_datetime(at).astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
            app = self._app.name
            id = f"{app}.{schedule.name}@{stamp}"
            if state.from_client:
                request = await read_start(self._table, record, schedule.workflow, id)
            else:
                request = Start(id, schedule.workflow, schedule.args, schedule.kwargs, {}, app)
            # A conflict is this very run, started before a crash by a build with other arguments.
            with contextlib.suppress(RunConflict):
                await self._host.control.start(request)
            state = state._replace(cursor=at)
        await self._advance(record, state, schedule)

    async def _advance(self, record: Record, state: ScheduleState, schedule: Schedule) -> None:
        written = await self._table.commit(record, Commit(state, schedule.after(state.cursor)))
        await self._host.ring(written.record)


def _digest(schedule: Schedule) -> str:
    return digest_encoded([schedule.workflow, schedule.args, [*map(list, schedule.kwargs.items())]])


def _has_same_times(schedule: Schedule, state: ScheduleState) -> bool:
    return schedule.cron == state.cron and schedule.tz == state.tz


def _is_stored_as(schedule: Schedule, state: ScheduleState) -> bool:
    return _has_same_times(schedule, state) and state.digest in (None, _digest(schedule))
