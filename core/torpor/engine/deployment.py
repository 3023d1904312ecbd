"""An app's deployment: the record that says which build is the current one.

An instance whose build differs from the record's writes its own, and makes the record due. Waking
it then follows the build up: it arms the schedules, tries the stalled runs again, and labels
the runs of format 1.

The last build to start is not always the one that stays, as when an old worker restarts during a
rollout. So an instance that has been superseded makes the record due now and then, as a question.
An instance of the recorded build answers by waking it. With no answer for the length of a rollout,
that build is gone, and the instance that asked deploys its own again.

A function whose timer is not the recorded one deploys nothing: see `torpor.model.ownership`.
"""

import contextlib
import dataclasses
import json

from torpor.control.table import Commit, StoredRun, WriteConflict
from torpor.engine.host import Host
from torpor.engine.kinds import WakeRequest, handle_early_ring
from torpor.engine.rollout import ROLLOUT
from torpor.engine.schedules import Schedules
from torpor.model import formats
from torpor.model.names import deployment_id
from torpor.model.ownership import check_owner
from torpor.model.state import Deployment, read_state
from torpor.model.store import Query, Record
from torpor.model.timer import Announcer, Timer
from torpor.model.wrappers import setting, unwrapped

_RETRIED_AT_ONCE = 100
_REMEMBERED_BUILDS = 20
_MAX_SCHEMAS_SIZE = 48 * 1024


class Deployer:
    """Records a build, and is the handler for records of the kind "app"."""

    def __init__(self, host: Host, timer: Timer | None, schedules: Schedules) -> None:
        self._host = host
        self._timer = timer
        self._schedules = schedules
        self._app = host.app
        self._table = host.table
        self._id = deployment_id(host.app.name)

    async def deploy(self, force: bool) -> Record:
        """Record this build. The record is then due if the build is new, or with `force`."""
        now = self._table.now()
        record = await self._table.load(self._id)
        if record is None:
            state = self._with_schemas(self._describe(None, now))
            app = self._app.name
            priority = await self._host.control.directory.ahead_of_runs(app)
            record, is_new = await self._table.create(
                self._id, "app", app, state, now, priority=priority
            )
            if not is_new:
                raise WriteConflict
            return record
        if formats.is_locked(record):
            raise formats.unreadable(record)
        self._check_owner(record)
        if not formats.is_readable(record):
            # A later release wrote it, and it stays as it is. The runs do not depend on it.
            self._host.announces = isinstance(self._timer, Announcer)
            await self._schedules.arm(now, is_recorded=False)
            return record
        stored = read_state(record, Deployment)
        state = self._describe(stored, now)
        has_same_timer = state.timer == stored.timer and state.announces == stored.announces
        is_same = state.build == stored.build and has_same_timer
        if force or not is_same or stored.written_in < state.written_in:
            state = self._with_schemas(state)
            return (await self._table.commit(record, Commit(state, now))).record
        if setting("TORPOR_KEYS") and not await self._is_encrypted():
            # From now on a process with no key is refused, and cannot start a run in plain text.
            return (await self._table.commit(record, Commit(stored, now))).record
        return record

    def _check_owner(self, record: Record) -> None:
        # The field is read by its key, so that a later release's record is respected too.
        check_owner(self._app.name, json.loads(record.state).get("timer"), self._timer)

    async def _is_encrypted(self) -> bool:
        stored = await self._table.retry_unavailable(unwrapped(self._table.store).load, self._id)
        return stored is not None and formats.is_locked(stored)

    async def question_other_build(self) -> None:
        """If another build is recorded, ask whether it is still there."""
        record = await self._table.load(self._id)
        if record is None:
            return
        self._check_owner(record)
        if record.due_at is not None or not formats.is_readable(record):
            return
        state = read_state(record, Deployment)
        if state.build != self._host.build:
            with contextlib.suppress(WriteConflict):
                await self._commit(record, state, self._table.now())

    async def wake(self, request: WakeRequest) -> None:
        """Follow this build up, or answer for it. Take over from another that does not answer."""
        if request.lateness < 0:
            await handle_early_ring(self._host, request)
            return
        record = request.record
        state = read_state(record, Deployment)
        if state.build != self._host.build:
            if request.lateness >= ROLLOUT:
                await self.deploy(force=True)
                raise WriteConflict
        elif state.followed:
            await self._label_and_commit(record, state)
        else:
            await self._follow_build(record, state)

    def _describe(self, stored: Deployment | None, now: float) -> Deployment:
        workflows = []
        for name, versions in self._app.workflows.items():
            parameters = self._app.latest(name).inputs.parameters()
            workflows.append((name, sorted(versions), [*map(dataclasses.astuple, parameters)]))
        state = Deployment(
            self._host.build,
            now,
            workflows,
            retain=self._app.retain,
            written_in=formats.FORMAT,
            schedules=sorted(self._app.schedules),
        )
        if stored is not None:
            # A worker that is pointed at a function's store must not take its timer away.
            state = state._replace(
                timer=stored.timer,
                announces=stored.announces,
                labelled=stored.labelled,
                label_cursor=stored.label_cursor,
                unknown=stored.unknown,
            )
        if self._timer is not None:
            announces = isinstance(self._timer, Announcer)
            state = state._replace(timer=self._timer.address, announces=announces)
        self._host.announces = state.announces
        builds = [*(stored.builds or [stored.build])] if stored else []
        if state.build not in builds:
            builds.append(state.build)
        self._host.earlier_builds = builds[: builds.index(state.build)]
        return state._replace(builds=builds[-_REMEMBERED_BUILDS:])

    def _with_schemas(self, state: Deployment) -> Deployment:
        """Only for a state that is about to be written, since describing a type is slow."""
        from torpor.workflow.schemas import within

        app = self._app
        schemas = ((name, app.latest(name).inputs.schemas()) for name in app.workflows)
        return state._replace(schemas=within(_MAX_SCHEMAS_SIZE, schemas))

    async def _follow_build(self, record: Record, state: Deployment) -> None:
        """Arm the schedules, and take a page of the busy limits, or else of the stalled runs."""
        table = self._table
        if state.cursor is None:
            if state.limit_cursor is None:
                await self._schedules.arm(state.at)
            limit_cursor = await self._host.limits.follow_build(state.limit_cursor)
            state = state._replace(limit_cursor=limit_cursor)
            if limit_cursor is not None:
                await self._commit(record, state, table.now())
                return
        query = Query("run", self._app.name, "stalled")
        stalled, cursor = await table.retry_unavailable(
            table.store.list, query, state.cursor, _RETRIED_AT_ONCE
        )
        for listed in stalled:
            await self._retry_if_stalled(listed.id)
        state = state._replace(cursor=cursor, followed=cursor is None)
        await self._label_and_commit(record, state)

    async def _label_and_commit(self, record: Record, state: Deployment) -> None:
        """Take the backfill one page on. The record stays due while anything is left to do."""
        state = await self._host.control.backfill.next_page(self._app.name, state)
        is_done = state.followed and state.labelled
        await self._commit(record, state, None if is_done else self._table.now())

    async def _retry_if_stalled(self, id: str) -> None:
        record = await self._table.load(id)
        if record is None or record.status != "stalled" or not formats.is_readable(record):
            return
        run = StoredRun.of(record)
        if run.state.holder is None:
            with contextlib.suppress(WriteConflict):
                await self._host.control.lifecycle.retry(run)

    async def _commit(self, record: Record, state: Deployment, due_at: float | None) -> None:
        written = await self._table.commit(record, Commit(state, due_at))
        await self._host.ring(written.record)
