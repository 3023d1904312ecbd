"""`Client`: the one asynchronous client, over any `Backend`.

It encodes its user's values and asks the backend for a verb. It holds no rule about runs, so it
behaves the same on a store and on a function. The calls on one run are in `torpor.client.run`.
"""

import builtins
import copy
import os
from collections.abc import Sequence
from datetime import datetime
from typing import Any, ParamSpec, Self, TypeVar, overload

from torpor.client.run import Run, Runs, count_in_parts, result_hint
from torpor.client.starts import identify, signal_with_code, start_with_code
from torpor.client.transactions import backend_in, transaction_of
from torpor.control.control import MAX_PAGE, Control
from torpor.model.backend import Backend
from torpor.model.duration import Duration, to_seconds
from torpor.model.errors import BadInput
from torpor.model.names import check_id, check_name, check_schedule_name
from torpor.model.start_options import NO_OPTIONS
from torpor.model.store import Status
from torpor.model.transactions import Transaction
from torpor.model.values import encode
from torpor.model.views import LimitInfo, ScheduleInfo
from torpor.workflow.context import Workflow

P = ParamSpec("P")
T = TypeVar("T")


class Client:
    """Starts, finds and steers runs from outside a workflow. `connect` gives one.

    Args:
        backend: The store or the function to ask.
        app: If given, workflows are looked for in this app, and only its runs are listed.

    Raises:
        StoreError: From any call, if the store or the function fails. After `StoreUnavailable`,
            a write may or may not have been made.
    """

    def __init__(self, backend: Backend, app: str | None = None) -> None:
        self.backend = backend
        self._app = app
        self._options = NO_OPTIONS
        self._key: str | None = None
        self._transaction: Transaction | None = None

    def options(
        self,
        *,
        tags: Sequence[str] | None = None,
        priority: int | None = None,
        delay: Duration | None = None,
        key: str | None = None,
        connection: object = None,
    ) -> Self:
        """Give options to a start: `await client.options(delay="1h").start(...)`.

        A start that reconnects to a run leaves that run's options as they are.

        Args:
            tags: Up to 8 texts to find the run by, such as "customer:42". They are fixed for its
                life, and the runs that it starts inherit them.
            priority: From -10 to 10, and by default 0. Among runs that are due and wait for a
                worker, a higher one goes first. The runs that a run starts inherit it.
            delay: The run exists at once, and its code first runs after this long.
            key: For `signal_with_start`: a signal with the name and key of an earlier one is
                dropped, and starts nothing.
            connection: A psycopg connection, or a SQLAlchemy connection or session, to the Postgres
                database of the store. The start is written in its open transaction, and so happens
                only if that commits. So are this client's other writes, but not those of a handle.

        Returns:
            The same client, with these options added. This one is unchanged.

        Raises:
            BadInput: A value is not allowed.
        """
        client = copy.copy(self)
        client._options = self._options.updated(tags=tags, priority=priority, delay=delay)
        if key is not None:
            client._key = check_name(key, "A signal's key", 1024)
        if connection is not None:
            client._transaction = transaction_of(self.backend, connection)
        return client

    @overload
    async def start(
        self, id: str | None, workflow: Workflow[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> Run[T]: ...
    @overload
    async def start(
        self, id: str | None, workflow: str, /, *args: Any, **kwargs: Any
    ) -> Run[Any]: ...
    async def start(self, id: str | None, workflow: Any, /, *args: Any, **kwargs: Any) -> Run[Any]:
        """Start a run, or reconnect to the one with this id and this input.

        It returns once the run is stored. A worker or a deployed function does the work.

        Args:
            id: The run's id, or None to have one made.
            workflow: The workflow's function, or its name.
            *args: The workflow's arguments, without `ctx`.
            **kwargs: Its arguments by name.

        Returns:
            The run's handle.

        Raises:
            BadInput: The id or an argument does not fit.
            Unserializable: An argument cannot be stored.
            WorkflowNotFound: No app has that workflow, or more than one has.
            RunConflict: The id belongs to a run of another workflow, or with other input.
        """
        if callable(id):
            name = getattr(id, "__name__", "workflow")
            raise TypeError(
                "start() takes the run's id first, or None to have one made.\n"
                f'    wrong: start({name}, ...)\n    right: start("some-id", {name}, ...)'
            )
        if id is None and self._key is not None:
            raise BadInput(
                "key= is for signal_with_start(), and would not drop a repeated start. Give the "
                "run an id, which does."
            )
        id = os.urandom(12).hex() if id is None else check_id(id)
        known = identify(workflow, self.backend, self._app)
        request = known.request(id, args, kwargs, self._options)
        await start_with_code(self._writer(), request, known.code)
        return Run(self.backend, id, known.result_hint or result_hint(self.backend, known.name))

    @overload
    async def signal_with_start(
        self,
        id: str,
        name: str,
        payload: Any,
        workflow: Workflow[P, T],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> Run[T]: ...
    @overload
    async def signal_with_start(
        self, id: str, name: str, payload: Any, workflow: str, /, *args: Any, **kwargs: Any
    ) -> Run[Any]: ...
    async def signal_with_start(
        self, id: str, name: str, payload: Any, workflow: Any, /, *args: Any, **kwargs: Any
    ) -> Run[Any]:
        """Send a signal to a run, and start it first if there is none.

        A run that has completed or been cancelled starts afresh with these arguments, as by
        `ctx.restart`. So does one that completes with this signal unread. To drop repeats, use
        `client.options(key=...)`.

        Args:
            id: The run's id.
            name: The name that the workflow waits for.
            payload: Any storable value.
            workflow: The workflow's function, or its name.
            *args: The workflow's arguments, without `ctx`. A run that is going keeps its own.
            **kwargs: Its arguments by name.

        Returns:
            The run's handle.

        Raises:
            BadInput: The id, the name or an argument does not fit.
            Unserializable: The payload or an argument cannot be stored.
            WorkflowNotFound: No app has that workflow, or more than one has.
            RunConflict: The id belongs to a run of another workflow.
            RunFinished: The run has failed, and is not overwritten.
            InboxFull: The run has too many unread signals.
        """
        known = identify(workflow, self.backend, self._app)
        request = known.request(check_id(id), args, kwargs, self._options)
        encoded = encode(payload, f"The payload of signal {name}")
        await signal_with_code(self._writer(), request, known.code, name, encoded, self._key)
        return Run(self.backend, id, known.result_hint or result_hint(self.backend, known.name))

    async def publish(
        self, name: str, payload: Any = None, *, keep: Duration = "30d", app: str | None = None
    ) -> bool:
        """State a fact once, for whichever runs wait for it with `ctx.wait_for_event`.

        Args:
            name: The event's name, such as "paid:42".
            payload: Any storable value.
            keep: For how long later waits get it too. After that the name is new again.
            app: The app that the name belongs to. By default the client's, or the only one.

        Returns:
            True if it is new. If not, the first payload stands.

        Raises:
            BadInput: The name is not a valid one, or `keep` is not a length of time.
            Unserializable: The payload cannot be stored.
            WorkflowNotFound: No app is named, and the store has none, or several.
        """
        encoded = encode(payload, f"The payload of event {name}")
        seconds = to_seconds(keep)
        return await self._writer().publish(name, encoded, keep=seconds, app=app or self._app)

    def handle(self, id: str) -> Run[Any]:
        """Give a run's handle, without asking whether the run exists.

        Args:
            id: The run's id.

        Returns:
            The handle. If there is no such run, its calls raise `RunNotFound`.

        Raises:
            BadInput: No run can have such an id.
        """
        return Run(self.backend, check_id(id))

    async def get(self, id: str) -> Run[Any]:
        """Find a run that exists.

        Args:
            id: The run's id.

        Returns:
            The run's handle.

        Raises:
            BadInput: No run can have such an id.
            RunNotFound: No run has that id.
        """
        info = await self.backend.info(check_id(id))
        return Run(self.backend, id, result_hint(self.backend, info.workflow))

    def list(
        self,
        status: Status | None = None,
        workflow: str | None = None,
        *,
        tag: str | None = None,
        parent: str | None = None,
        search: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> Runs:
        """List all the runs that match, newest first.

        Args:
            status: Only the runs with this status.
            workflow: Only the runs of the workflow with this name.
            tag: Only the runs with this tag.
            parent: Only the runs that the run with this id called or spawned.
            search: Only the runs with this text in their ids, in either ASCII case.
            since: Only the runs started at or after this time, which must have a zone.
            until: Only those started before this time.

        Returns:
            Their handles: `await` it, or use `async for`. The blocking client gives a list.

        Raises:
            BadInput: There is no such status, or no run could match another filter.
        """
        return Runs(
            self.backend,
            app=self._app,
            status=status,
            workflow=workflow,
            tag=tag,
            parent=parent,
            search=search,
            since=_time_text(since),
            until=_time_text(until),
        )

    async def count(
        self,
        status: Status | None = None,
        workflow: str | None = None,
        *,
        tag: str | None = None,
        parent: str | None = None,
        search: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> int:
        """Count the runs that `list` would give.

        Args:
            status: Only the runs with this status.
            workflow: Only the runs of the workflow with this name.
            tag: Only the runs with this tag.
            parent: Only the runs that the run with this id called or spawned.
            search: Only the runs with this text in their ids, in either ASCII case.
            since: Only the runs started at or after this time, which must have a zone.
            until: Only those started before this time.

        Returns:
            Their number.

        Raises:
            BadInput: There is no such status, or no run could match another filter.
        """
        parts = count_in_parts(
            self.backend,
            app=self._app,
            status=status,
            workflow=workflow,
            tag=tag,
            parent=parent,
            search=search,
            since=_time_text(since),
            until=_time_text(until),
        )
        return sum([number async for number in parts])

    async def schedule(
        self,
        name: str,
        cron: str,
        workflow: Workflow[..., Any] | str,
        /,
        *args: Any,
        tz: str = "UTC",
        **kwargs: Any,
    ) -> None:
        """Make or replace a schedule, which starts one run for each cron time from now on.

        Deploys leave it alone. Its runs get this client's `options`.

        Args:
            name: Names the schedule within its app, and is part of its runs' ids.
            cron: Such as "0 9 * * mon-fri", or "@daily".
            workflow: The workflow's function, or its name.
            *args: The workflow's arguments, without `ctx`.
            tz: The time zone of the cron times, such as "Europe/Paris".
            **kwargs: Its arguments by name.

        Raises:
            BadInput: The name, the cron text, the zone or an argument is wrong, or the app's code
                declares a schedule of that name.
            Unserializable: An argument cannot be stored.
            WorkflowNotFound: No app has that workflow, or more than one has.
        """
        known = identify(workflow, self.backend, self._app)
        start = known.request(check_schedule_name(name), args, kwargs, self._options)
        writer = self._writer()
        if isinstance(writer, Control):
            await writer.schedule(name, cron, start, tz, known.code)
        else:
            await writer.schedule(name, cron, start, tz)

    async def unschedule(self, name: str) -> bool:
        """Remove a schedule that a client made. The runs that it has started go on.

        Args:
            name: The schedule's name.

        Returns:
            False if there was none of that name.

        Raises:
            BadInput: The app's code declares it, or several apps have one of that name.
        """
        return await self._writer().unschedule(check_schedule_name(name), app=self._app)

    async def schedules(self) -> builtins.list[ScheduleInfo]:
        """List the schedules that clients made, and those that the code declares.

        Returns:
            All of them, by app and then by name.
        """
        page = await self.backend.schedules(app=self._app, limit=MAX_PAGE)
        found = page.schedules
        while page.cursor is not None:
            page = await self.backend.schedules(app=self._app, cursor=page.cursor, limit=MAX_PAGE)
            found += page.schedules
        return sorted(found, key=lambda schedule: (schedule.app, schedule.name))

    async def limits(self) -> builtins.list[LimitInfo]:
        """List the limits that are busy: one item for each key with a holder or a waiter.

        Returns:
            Each with its `name`, its `key` as text, and how many are `holding` and `waiting`.
        """
        return await self.backend.limits(app=self._app)

    async def resolve(self, promise_id: str, value: Any = None) -> None:
        """Give a promise its value.

        Args:
            promise_id: The `id` of a `ctx.promise()`. It needs no other credential.
            value: Any storable value.

        Raises:
            Unserializable: The value cannot be stored.
            PromiseNotFound: No promise has that id.
            PromiseSettled: It has been resolved or rejected already.
            RunFinished: Its run has ended.
            InboxFull: Its run has too many unread messages.
        """
        await self._writer().resolve(promise_id, encode(value, "The value of a promise"))

    async def reject(self, promise_id: str, reason: str) -> None:
        """Make a promise raise `PromiseRejected` in its workflow.

        Args:
            promise_id: The `id` of a `ctx.promise()`. It needs no other credential.
            reason: The exception's message.

        Raises:
            PromiseNotFound: No promise has that id.
            PromiseSettled: It has been resolved or rejected already.
            RunFinished: Its run has ended.
            InboxFull: Its run has too many unread messages.
        """
        await self._writer().reject(promise_id, str(reason))

    def _writer(self) -> Backend:
        return backend_in(self.backend, self._transaction)


def _time_text(time: datetime | None) -> str | None:
    """The backend checks it."""
    return None if time is None else str(time)
