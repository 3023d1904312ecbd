"""`Control`: the `Backend` that works on a store, and so holds the rule of every verb.

Each verb is documented where it is declared, in `torpor.model.backend`. Its method here checks the
arguments, reads the run, and hands over to the module that has the job: `starting`, `messaging`,
`lifecycle` and so on. If the run changes in between, it is read again and the verb starts over.
No workflow's code runs here. A verb writes to the store and rings the timer, and a wake follows.

A module that only a client's verb needs is imported by that verb, so a cold wake does without it.
So are the views, whose classes are slow to make.
"""

import functools
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar

from torpor.control import starting, streams
from torpor.control.backfill import Backfill
from torpor.control.directory import Directory
from torpor.control.events import Events
from torpor.control.lifecycle import Lifecycle
from torpor.control.messaging import Messaging
from torpor.control.questions import Questions, check_wait
from torpor.control.scheduling import Scheduling
from torpor.control.table import StoredRun, Table, retry_on_conflict
from torpor.model.duration import to_seconds
from torpor.model.errors import BadInput, PromiseRejected
from torpor.model.failures import encode_error
from torpor.model.names import check_app_name, check_id, check_name, message_key
from torpor.model.start import Start
from torpor.model.state import Link
from torpor.model.store import FINAL, Record
from torpor.model.timer import Timer
from torpor.workflow.app import App

if TYPE_CHECKING:
    from torpor.control.doctor.checkups import Checkups
    from torpor.control.inspection.finding import Filters
    from torpor.model.checks import Diagnosis
    from torpor.model.reports import Blocked, Family, Overview, Standing
    from torpor.model.views import (
        Answer,
        HistoryPage,
        JournalPart,
        LimitInfo,
        Outcome,
        RunCount,
        RunInfo,
        RunPage,
        SchedulePage,
        StreamPage,
        WorkflowInfo,
    )

T = TypeVar("T")

MAX_PAGE = 1000


class Control:
    """Carries out the verbs of `Backend` on the store of `table`.

    Args:
        table: The store.
        directory: That of another `Control`, to share its deployments and its timers.
    """

    def __init__(self, table: Table, directory: Directory | None = None) -> None:
        self.table = table
        self.apps: dict[str, App] = {}
        """The apps whose code this process has. Other apps are known by their deployments."""
        self._timers: dict[str, Timer | None] = {}
        self.directory = directory or Directory(table, self._timers)
        self.messaging = Messaging(table, self.directory)
        self.lifecycle = Lifecycle(table, self.directory, self.messaging)
        self.events = Events(table, self.directory, self.messaging)
        self.questions = Questions(table, self.messaging)
        self.backfill = Backfill(table, self.directory)
        self._scheduling = Scheduling(table, self.directory, self.apps)

    def host(self, app: App, timer: Timer | None) -> None:
        """Use this code and this timer for the app, and not the deployment that is stored."""
        self.apps[app.name] = app
        self._timers[app.name] = timer

    def owner_of(self, workflow: str) -> App | None:
        """The hosted app that has this workflow, if exactly one does."""
        owners = [app for app in self.apps.values() if workflow in app.workflows]
        return owners[0] if len(owners) == 1 else None

    async def start(self, request: Start, code: App | None = None) -> bool:
        _, is_new = await self.start_run(request, code)
        return is_new

    async def start_run(
        self,
        request: Start,
        code: App | None = None,
        parent: Record | None = None,
        link: Link | None = None,
    ) -> tuple[StoredRun, bool]:
        """The run, and whether it is new.

        Args:
            request: What to start.
            code: The workflow's app, for checking the arguments if no hosted app has it.
            parent: The run that starts this one.
            link: The parent's call that waits for the result.
        """
        code = self._code_for(request, code)
        return await starting.start(self.table, self.directory, request, code, parent, link)

    async def info(self, id: str) -> "RunInfo":
        from torpor.control.inspection import history

        return await self._with_run(id, functools.partial(history.read_info, self.table))

    async def standing(self, id: str) -> "Standing":
        from torpor.control.inspection.standing import read_standing

        return await self._with_run(id, functools.partial(read_standing, self.table))

    async def family(self, id: str) -> "Family":
        from torpor.control.inspection.relatives import read_family

        await self.backfill.finish()
        return await self._with_run(id, functools.partial(read_family, self.table))

    async def blocked(self) -> "list[Blocked]":
        from torpor.control.inspection.relatives import find_blocked

        return await find_blocked(self.table)

    async def overview(self, *, app: str | None = None) -> "Overview":
        from torpor.control.inspection.overview import read_overview

        only_app = None if app is None else check_app_name(app)
        return await read_overview(self.table, await self.directory.deployments(), only_app)

    async def outcome(self, id: str) -> "Outcome":
        from torpor.model.views import Outcome

        async def read(run: StoredRun) -> "Outcome":
            record, state = run
            data = (await self.lifecycle.ended(record)).value if record.status in FINAL else None
            return Outcome(record.status, data, state.error)

        return await self._with_run(id, read)

    async def runs(
        self,
        *,
        app: str | None = None,
        status: str | None = None,
        workflow: str | None = None,
        tag: str | None = None,
        parent: str | None = None,
        search: str | None = None,
        since: str | None = None,
        until: str | None = None,
        cursor: str | None = None,
        limit: int = 100,
    ) -> "RunPage":
        from torpor.control.inspection import paging

        filters = await self._filters(
            app=app,
            status=status,
            workflow=workflow,
            tag=tag,
            parent=parent,
            search=search,
            since=since,
            until=until,
        )
        return await paging.read_runs(self.table, filters, cursor, _check_limit(limit))

    async def count(
        self,
        *,
        app: str | None = None,
        status: str | None = None,
        workflow: str | None = None,
        tag: str | None = None,
        parent: str | None = None,
        search: str | None = None,
        since: str | None = None,
        until: str | None = None,
        cursor: str | None = None,
    ) -> "RunCount":
        from torpor.control.inspection import finding

        filters = await self._filters(
            app=app,
            status=status,
            workflow=workflow,
            tag=tag,
            parent=parent,
            search=search,
            since=since,
            until=until,
        )
        return await finding.count(self.table, filters, cursor)

    async def history(
        self, id: str, *, cursor: str | None = None, limit: int = 100
    ) -> "HistoryPage":
        from torpor.control.inspection import paging

        async def read(run: StoredRun) -> "HistoryPage":
            return await paging.read_history(self.table, run.record, cursor, limit)

        _check_limit(limit)
        return await self._with_run(id, read)

    async def items(self, id: str, *, after: int | None = None, wait: float = 0) -> "StreamPage":
        return await streams.read_stream(self.table, id, after, wait)

    async def record(self, id: str) -> dict[str, Any]:
        run = await self.table.run(id)
        return run.record._asdict()

    async def journal(
        self, id: str, *, incarnation: str, start: int, stop: int, offset: int = 0
    ) -> "JournalPart":
        from torpor.control.inspection import paging
        from torpor.model.views import JournalPart

        async def read(run: StoredRun) -> "JournalPart":
            if run.record.incarnation != incarnation:
                return JournalPart([])
            return await paging.read_journal(self.table, run.record, start, stop, offset)

        return await self._with_run(id, read)

    async def inbox(
        self, id: str, *, origin: str, start: int, stop: int, offset: int = 0
    ) -> "JournalPart":
        from torpor.control.inspection import paging
        from torpor.model.views import JournalPart

        async def read(run: StoredRun) -> "JournalPart":
            if run.record.origin != origin:
                return JournalPart([])
            return await paging.read_inbox(self.table, run.record, start, stop, offset)

        return await self._with_run(id, read)

    async def limits(self, *, app: str | None = None, run: str | None = None) -> "list[LimitInfo]":
        from torpor.control.limits.listing import busy_limits

        if app is not None:
            await self.directory.check_key(check_app_name(app))
        elif run is None:
            await self.directory.deployments()  # It names a missing key.
        return await busy_limits(self.table, app, run)

    async def workflows(self) -> "list[WorkflowInfo]":
        return await self.directory.workflows()

    async def signal(self, id: str, name: str, payload: Any = None, key: str | None = None) -> None:
        stored_key = await self.messaging.signal_key(id, name, key)
        await self.messaging.signal(id, name, payload, stored_key)

    async def signal_with_start(
        self,
        id: str,
        name: str,
        start: Start,
        payload: Any = None,
        key: str | None = None,
        code: App | None = None,
    ) -> bool:
        from torpor.control.signal_start import SignalStarter

        check_name(name, "A signal's name")
        key = await self.messaging.signal_key(id, name, key)
        request = start._replace(id=check_id(id))
        accepted = await starting.accept(self.directory, request, self._code_for(request, code))
        starter = SignalStarter(self.table, self.messaging, self.lifecycle)
        return await starter.signal(request, accepted, name, payload, key)

    async def ask(
        self, id: str, name: str, payload: Any = None, key: str | None = None, wait: float = 10
    ) -> "Answer":
        check_wait(wait)
        question = await self.questions.ask(id, name, payload, key)
        return await self.questions.read(id, question, wait)

    async def answer(self, id: str, question: str, *, wait: float = 10) -> "Answer":
        return await self.questions.read(id, check_id(question, "A question", 64), check_wait(wait))

    async def publish(
        self,
        name: str,
        payload: Any = None,
        *,
        keep: float | str = "30d",
        app: str | None = None,
        key: str | None = None,
    ) -> bool:
        name = check_name(name, "An event's name")
        seconds = to_seconds(keep)
        key = self.table.token() if key is None else check_name(key, "A publish's key", 1024)
        app = await self.directory.only_app([*self.apps]) if app is None else check_app_name(app)
        return await self.events.publish(app, name, payload, seconds, message_key("client", key))

    async def resolve(self, id: str, value: Any = None) -> None:
        await self.messaging.settle(id, "ok", value)

    async def reject(self, id: str, reason: str = "") -> None:
        await self.messaging.settle(id, "error", encode_error(PromiseRejected(reason)))

    async def suspend(self, id: str) -> None:
        await self._with_run(id, functools.partial(self.lifecycle.pause, kind="suspend"))

    async def resume(self, id: str) -> None:
        await self._with_run(id, functools.partial(self.lifecycle.pause, kind="resume"))

    async def cancel(self, id: str, force: bool = False) -> None:
        _refuse_text("cancel", force=force)
        await self._with_run(id, functools.partial(self.lifecycle.cancel, force=force))

    async def retry(self, id: str, accept: bool = False) -> None:
        _refuse_text("retry", accept=accept)
        await self._with_run(id, functools.partial(self.lifecycle.retry, accept=accept))

    async def delete(self, id: str, *, force: bool = False, descendants: bool = False) -> None:
        from torpor.control.deletion.deleting import Deleter
        from torpor.control.deletion.erasing import Erasure

        _refuse_text("delete", force=force, descendants=descendants)
        deleter = Deleter(self.table, self.lifecycle, self.events, force)
        if descendants:
            await Erasure(self.table, deleter, self.backfill).erase(id)
        else:
            await self._with_run(id, deleter.delete)

    async def schedule(
        self, name: str, cron: str, start: Start, tz: str = "UTC", code: App | None = None
    ) -> None:
        await self._scheduling.schedule(name, cron, start, tz, self._code_for(start, code))

    async def unschedule(self, name: str, *, app: str | None = None) -> bool:
        return await self._scheduling.unschedule(name, app)

    async def schedules(
        self, *, app: str | None = None, cursor: str | None = None, limit: int = 100
    ) -> "SchedulePage":
        return await self._scheduling.schedules(app, cursor, _check_limit(limit))

    async def fork(self, id: str, at: int, new_id: str | None = None) -> str:
        from torpor.control import forks

        fork_id = self.table.token() if new_id is None else check_id(new_id, "The fork's id")
        await self._with_run(
            id, lambda run: forks.fork(self.table, self.directory, run, at, fork_id)
        )
        return fork_id

    async def check_up(
        self, id: str, app: str | None = None, wait: float = 90, long: bool = False
    ) -> list[str]:
        return await self._checkups(id, app).advance(wait, long)

    async def diagnose(self, id: str, *, app: str | None = None) -> "list[Diagnosis]":
        return await self._checkups(id, app).diagnose()

    async def end_checkup(self, id: str, *, app: str | None = None) -> None:
        await self._checkups(id, app).end()

    async def close(self) -> None:
        """Close the store, and the timers of other apps."""
        await self.directory.close()
        await self.table.store.close()

    async def _filters(self, **given: str | None) -> "Filters":
        """Check the filters, and make sure that the store can be asked by them."""
        from torpor.control.inspection.finding import read_filters

        filters = read_filters(self.table, **given)
        if given["parent"] is not None:
            await self.backfill.finish()
        return filters

    def _checkups(self, id: str, app: str | None) -> "Checkups":
        from torpor.control.doctor.checkups import Checkups

        return Checkups(self.table, self.directory, [*self.apps], id, app)

    def _code_for(self, request: Start, code: App | None) -> App | None:
        """A hosted app comes before the caller's own code."""
        if request.app is not None:
            return self.apps.get(request.app, code)
        return self.owner_of(request.workflow) or code

    async def _with_run(self, id: str, operation: Callable[[StoredRun], Awaitable[T]]) -> T:
        """Apply the operation to the run as it is now, and again after each write conflict."""

        async def once() -> T:
            return await operation(await self.table.run(id))

        return await retry_on_conflict(once)


def _refuse_text(verb: str, **flags: object) -> None:
    """Any text would count as true. So `cancel("a reason")` would skip the run's clean-up."""
    for name, value in flags.items():
        if isinstance(value, str):
            raise BadInput(
                f"{verb}() takes True or False as {name}, and got {value!r:.80}.\n"
                f"    right: {verb}() or {verb}({name}=True)"
            )


def _check_limit(limit: int) -> int:
    if not 1 <= limit <= MAX_PAGE:
        raise BadInput(f"A page's limit must be from 1 to {MAX_PAGE}, and is {limit}.")
    return limit
