"""Recording an app in the store, and what follows a new build: schedules, and stalled runs."""

import contextlib
import dataclasses
import hashlib
import os
from datetime import UTC

from torpor.control.table import StoredRun, WriteConflict
from torpor.engine.host import Host
from torpor.engine.lease import generation
from torpor.model.backend import Start
from torpor.model.errors import RunConflict
from torpor.model.names import deployment_id, schedule_id
from torpor.model.state import Deployment, ScheduleState, read_state
from torpor.model.store import Query, Record
from torpor.model.timer import Announcer, Ring, Timer
from torpor.model.times import to_datetime
from torpor.model.values.hints import underlying
from torpor.workflow.app import App
from torpor.workflow.schedule import Schedule

ROLLOUT = 300
"""For how many seconds an instance leaves alone what seems to be a newer build's."""


def build_of(app: App) -> str:
    """Changes with the files that hold the workflows, the schedules, and `TORPOR_BUILD`."""
    definitions = [d for versions in app.workflows.values() for d in versions.values()]
    listed = [(d.name, d.version, getattr(d.fn, "__qualname__", "")) for d in definitions]
    described = listed, [*app.schedules.values()], app.retain, os.environ.get("TORPOR_BUILD")
    digest = hashlib.blake2b(ascii(described).encode(), digest_size=8)
    for path in dict.fromkeys(underlying(d.fn).__code__.co_filename for d in definitions):
        # Code that was typed in, or is served from a bundle, has no file.
        with contextlib.suppress(OSError), open(path, "rb") as file:  # noqa: PTH123
            digest.update(file.read())
    return digest.hexdigest()


class Deployer:
    def __init__(self, host: Host, timer: Timer | None) -> None:
        self._host, self._timer = host, timer
        self._app, self._table = host.app, host.control.table

    async def deploy(self, force: bool) -> Record:
        """Record this build. The record is due if the build is new, or with `force`."""
        app, now = self._app, self._table.now()
        record = await self._table.load(deployment_id(app.name))
        stored = record and read_state(record, Deployment)
        # A worker that is pointed at a function's store must not take its doorbell away.
        timer, announces = (stored.timer, stored.announces) if stored else (None, False)
        if self._timer is not None:
            timer, announces = self._timer.address, isinstance(self._timer, Announcer)
        self._host.announces = announces
        if (
            record
            and stored
            and not force
            and (stored.build, stored.timer) == (self._host.build, timer)
        ):
            return record
        workflows = [
            (
                name,
                sorted(versions),
                [*map(dataclasses.astuple, app.latest(name).inputs.parameters())],
            )
            for name, versions in app.workflows.items()
        ]
        state = Deployment(self._host.build, now, workflows, timer, announces, app.retain)
        if record is not None:
            return (await self._table.commit(record, state, now))[0]
        record, new = await self._table.create(deployment_id(app.name), "app", app.name, state, now)
        if not new:
            raise WriteConflict
        return record

    async def is_superseded(self) -> bool:
        stored = await self._host.control.directory.deployment(self._app.name)
        return stored is not None and stored.build != self._host.build

    async def wake(self, record: Record) -> None:
        """Work a deployment's or a schedule's record that is due."""
        assert record.due_at is not None
        if await self.is_superseded():
            if self._table.now() - record.due_at < ROLLOUT:
                return
            await self.deploy(force=True)  # No instance of that build has come, so it is gone.
            raise WriteConflict
        if record.kind == "app":
            await self._follow_build(record)
        else:
            await self._fire(record)

    async def _follow_build(self, record: Record) -> None:
        table, state = self._table, read_state(record, Deployment)
        if state.cursor is None:
            for schedule in self._app.schedules.values():
                await self._arm(schedule, state.at)
        query = Query("run", self._app.name, "stalled")
        stalled, cursor = await table.retry_unavailable(table.store.list, query, state.cursor, 100)
        for listed in stalled:
            found = await table.load(listed.id)
            if found and found.status == "stalled" and not StoredRun.of(found).state.holder:
                with contextlib.suppress(WriteConflict):
                    await self._host.control.lifecycle.retry(StoredRun.of(found))
        await self._commit(record, state._replace(cursor=cursor), table.now() if cursor else None)

    async def _arm(self, schedule: Schedule, since: float) -> None:
        id = schedule_id(self._app.name, schedule.name)
        state = ScheduleState(schedule.cron, schedule.tz, since)
        due_at = schedule.after(since)
        record, new = await self._table.create(id, "schedule", self._app.name, state, due_at)
        if new:
            await self._ring(record)
        elif read_state(record, ScheduleState)[:2] != state[:2]:
            await self._commit(record, state, due_at)

    async def _fire(self, record: Record) -> None:
        table, state = self._table, read_state(record, ScheduleState)
        schedule = self._app.schedules.get(record.id.rpartition("/")[2])
        now = table.now()
        if schedule is None:
            await table.retry_unavailable(table.store.delete, record)
            return
        if (schedule.cron, schedule.tz) != state[:2]:
            await self._arm(schedule, now)
            return
        at = schedule.latest(state.cursor, now)
        if at is not None:
            stamp = to_datetime(at).astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
            id = f"{self._app.name}.{schedule.name}@{stamp}"
            request = Start(
                id, schedule.workflow, schedule.args, schedule.kwargs, {}, self._app.name
            )
            # A conflict is this very run, started before a crash by a build with other arguments.
            with contextlib.suppress(RunConflict):
                await self._host.control.start(request)
            state = state._replace(cursor=at)
        await self._commit(record, state, schedule.after(state.cursor))

    async def _commit(
        self, record: Record, state: Deployment | ScheduleState, due_at: float | None
    ) -> None:
        await self._ring((await self._table.commit(record, state, due_at))[0])

    async def _ring(self, record: Record) -> None:
        if record.due_at is not None:
            ring = Ring(record.id, generation(record))
            await self._host.control.directory.ring(record.app, ring, record.due_at)
