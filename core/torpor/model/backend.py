"""The `Backend` protocol: the table of every verb that a client can ask for.

A `Client` turns its user's call into one of these verbs. `Control` carries a verb out on a store,
and `HttpBackend` sends it to a deployed function, which hands it to a `Control` of its own.

A verb is declared here once. Its route, its part of the OpenAPI document, its method of
`HttpBackend` and its JavaScript function all follow, by the rules in `torpor.model.verbs`.
"""

from typing import Any, Protocol

from torpor.model.checks import Diagnosis
from torpor.model.errors import (
    InboxFull,
    PromiseNotFound,
    PromiseSettled,
    RunConflict,
    RunFinished,
    RunNotFound,
    WorkflowNotFound,
    WrongStatus,
)
from torpor.model.reports import Blocked, Family, Overview, Standing
from torpor.model.start import Start
from torpor.model.verbs import verb, verbs_of
from torpor.model.views import (
    Answer,
    Encoded,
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

_NO_RUN = (RunNotFound,)
_NO_LIVE_RUN = (RunNotFound, RunFinished)
_NO_OPEN_PROMISE = (PromiseNotFound, PromiseSettled, RunFinished, InboxFull)


class Backend(Protocol):
    """What a `Client` needs, from a store or from a deployed function.

    Users' values cross it already encoded, so they keep their types over any transport. `id` is
    a run's id, or under /promises a promise's.

    Raises:
        BadInput: From any verb, if an argument does not fit.
        StoreError: From any verb, if the store or the function fails.
        WrongCall: The subclasses that a verb lists in `raises`.
    """

    @verb("POST /runs", body="request", repeatable=True, raises=(WorkflowNotFound, RunConflict))
    async def start(self, request: Start) -> bool:
        """Start a run, or reconnect to the one with this id.

        Returns:
            True if the run is new, and False if it exists with the same input.
        """

    @verb("GET /runs")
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
    ) -> RunPage:
        """List runs, newest first.

        Args:
            app: Only the runs of this app.
            status: Only the runs with this status, in any case.
            workflow: Only the runs of this workflow.
            tag: Only the runs with this tag.
            parent: Only the runs that the run with this id called or spawned.
            search: Only the runs with this text in their ids, in either ASCII case.
            since: Only the runs started at or after this time, in ISO 8601 with a zone.
            until: Only those started before this time.
            cursor: The `cursor` of the page before.
            limit: The most runs to give, up to 1,000. A shorter page may still have a cursor.
        """

    @verb("GET /count")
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
    ) -> RunCount:
        """Count the runs that a listing with the same filters would give.

        Args:
            cursor: That of the part before. A large store may be counted in several parts.
        """

    @verb("GET /runs/{id}", raises=_NO_RUN)
    async def info(self, id: str) -> RunInfo:
        """Show a run."""

    @verb("GET /runs/{id}/standing", raises=_NO_RUN)
    async def standing(self, id: str) -> Standing:
        """Show a run, with what holds it up and what can be done about it."""

    @verb("GET /runs/{id}/family", raises=_NO_RUN)
    async def family(self, id: str) -> Family:
        """Show a run's nearest ancestors, siblings and descendants."""

    @verb("GET /blocked")
    async def blocked(self) -> list[Blocked]:
        """List runs that wait for a stalled one."""

    @verb("GET /overview")
    async def overview(self, *, app: str | None = None) -> Overview:
        """Sum up the newest runs of each status, and the work that is overdue."""

    @verb("DELETE /runs/{id}", raises=(RunNotFound, WrongStatus))
    async def delete(self, id: str, *, force: bool = False, descendants: bool = False) -> None:
        """Delete a run.

        Args:
            force: End it first if it is live, and run none of its code.
            descendants: Also delete all that it started, and all that those started.
        """

    @verb("GET /runs/{id}/outcome", raises=_NO_RUN)
    async def outcome(self, id: str) -> Outcome:
        """Show a run's status, result and error."""

    @verb("GET /runs/{id}/history", raises=_NO_RUN)
    async def history(self, id: str, *, cursor: str | None = None, limit: int = 100) -> HistoryPage:
        """Show what has happened in a run.

        Args:
            cursor: None for the first events, "last" for the last, or a cursor of another page.
            limit: The most commits whose events to give, up to 1,000. Fewer are given if large.
        """

    @verb("GET /runs/{id}/items", raises=_NO_RUN)
    async def items(self, id: str, *, after: int | None = None, wait: float = 0) -> StreamPage:
        """Give the next items of a run's stream.

        Args:
            after: The offset of the last item that the caller has. By default it has none.
            wait: If there is no further item yet, how many seconds to wait for one, up to 20.
        """

    @verb("GET /runs/{id}/record", raises=_NO_RUN)
    async def record(self, id: str) -> dict[str, Any]:
        """Give the fields of a run's stored record, for `torpor check`."""

    @verb("GET /runs/{id}/journal", raises=_NO_RUN)
    async def journal(
        self, id: str, *, incarnation: str, start: int, stop: int, offset: int = 0
    ) -> JournalPart:
        """Give a run's stored journal, for `torpor check`.

        Args:
            incarnation: That of the run's record. If the run has restarted, nothing is given.
            start: The number of the first page, from 0.
            stop: The number of the page after the last. Fewer are given if they are large.
            offset: How many characters of the first page to leave out.
        """

    @verb("GET /runs/{id}/inbox", raises=_NO_RUN)
    async def inbox(
        self, id: str, *, origin: str, start: int, stop: int, offset: int = 0
    ) -> JournalPart:
        """Give a run's stored messages in the form of a journal's pages, for `torpor check`.

        Args:
            origin: That of the run's record. If the id is now another run's, nothing is given.
            start: The number of the first message, from 0.
            stop: The number of the message after the last. Fewer are given if they are large.
            offset: How many characters of the first message to leave out.
        """

    @verb(
        "POST /runs/{id}/signals/{name:path}",
        body="payload",
        key="key",
        raises=(*_NO_LIVE_RUN, InboxFull),
    )
    async def signal(
        self, id: str, name: str, payload: Encoded = None, key: str | None = None
    ) -> None:
        """Send a signal to a run.

        Args:
            name: The name that the workflow waits for.
            payload: The value that it gets.
            key: A signal with the name and key of an earlier one is dropped.
        """

    @verb(
        "POST /runs/{id}/signal-with-start",
        key="key",
        raises=(WorkflowNotFound, RunConflict, RunFinished, InboxFull),
    )
    async def signal_with_start(
        self, id: str, name: str, start: Start, payload: Encoded = None, key: str | None = None
    ) -> bool:
        """Send a signal to a run, and start it first if there is none, or it has ended.

        Args:
            name: The name that the workflow waits for.
            start: What to start. Its own id is ignored.
            payload: The value that the workflow gets.
            key: A signal with the name and key of an earlier one is dropped.

        Returns:
            True if this call started the run.
        """

    @verb(
        "POST /runs/{id}/questions/{name:path}",
        body="payload",
        key="key",
        raises=(*_NO_LIVE_RUN, InboxFull),
    )
    async def ask(
        self, id: str, name: str, payload: Encoded = None, key: str | None = None, wait: float = 10
    ) -> Answer:
        """Send a signal to a run, and wait for its answer.

        Args:
            name: The name that the workflow waits for.
            payload: The value that it gets.
            key: For 24 h, a question with the name and key of an earlier one gets that answer.
            wait: The most seconds to wait, up to 25. After that the answer is "pending".
        """

    @verb("GET /runs/{id}/answers/{question}", raises=_NO_LIVE_RUN)
    async def answer(self, id: str, question: str, *, wait: float = 10) -> Answer:
        """Read the answer to a question that was pending.

        Args:
            question: As `ask` gave it.
            wait: The most seconds to wait, up to 25.
        """

    @verb("POST /events/{name:path}", body="payload", key="key", raises=(WorkflowNotFound,))
    async def publish(
        self,
        name: str,
        payload: Encoded = None,
        *,
        keep: float | str = "30d",
        app: str | None = None,
        key: str | None = None,
    ) -> bool:
        """Publish an event, for whichever runs wait for it.

        Args:
            name: The name that workflows wait for.
            payload: The value that they get.
            keep: For how long later waits get it too: seconds, or text such as "30d".
            app: The app that the name belongs to, where there are several.
            key: A call that is repeated with its key has the same result.

        Returns:
            True if the event is new. If not, the first payload stands.
        """

    @verb("POST /runs/{id}/suspend", raises=_NO_LIVE_RUN)
    async def suspend(self, id: str) -> None:
        """Suspend a run."""

    @verb("POST /runs/{id}/resume", raises=_NO_LIVE_RUN)
    async def resume(self, id: str) -> None:
        """Resume a run."""

    @verb("POST /runs/{id}/cancel", raises=(*_NO_LIVE_RUN, WrongStatus))
    async def cancel(self, id: str, force: bool = False) -> None:
        """Cancel a run.

        Args:
            force: End the run at once, and run none of its code.
        """

    @verb("POST /runs/{id}/retry", raises=(RunNotFound, WrongStatus))
    async def retry(self, id: str, accept: bool = False) -> None:
        """Retry a failed or stalled run.

        Args:
            accept: Take a step's changed arguments as the recorded ones.
        """

    @verb("POST /runs/{id}/fork", repeatable=True, raises=(RunNotFound, RunConflict, WrongStatus))
    async def fork(self, id: str, at: int, new_id: str | None = None) -> str:
        """Start a new run that keeps the outcomes of a run's calls before a position.

        Args:
            at: The position of the first call to make again.
            new_id: The new run's id. By default it is random.

        Returns:
            The new run's id.
        """

    @verb("POST /promises/{id}/resolve", body="value", public=True, raises=_NO_OPEN_PROMISE)
    async def resolve(self, id: str, value: Encoded = None) -> None:
        """Give a promise its value."""

    @verb("POST /promises/{id}/reject", public=True, raises=_NO_OPEN_PROMISE)
    async def reject(self, id: str, reason: str = "") -> None:
        """Reject a promise.

        Args:
            reason: The message of the `PromiseRejected` that the workflow gets.
        """

    @verb("POST /schedules/{name}", repeatable=True, raises=(WorkflowNotFound,))
    async def schedule(self, name: str, cron: str, start: Start, tz: str = "UTC") -> None:
        """Make or replace a schedule.

        Args:
            cron: Such as "0 9 * * mon-fri".
            start: What each cron time starts. Its id is not used: each run gets one of its own.
            tz: The time zone of the cron times.
        """

    @verb("DELETE /schedules/{name}")
    async def unschedule(self, name: str, *, app: str | None = None) -> bool:
        """Remove a schedule that a client made.

        Returns:
            False if there was none of that name.
        """

    @verb("GET /schedules")
    async def schedules(
        self, *, app: str | None = None, cursor: str | None = None, limit: int = 100
    ) -> SchedulePage:
        """List the schedules that clients made, and those that the code declares."""

    @verb("GET /limits", raises=_NO_RUN)
    async def limits(self, *, app: str | None = None, run: str | None = None) -> list[LimitInfo]:
        """List the limits that are busy.

        Args:
            app: Only the limits of this app.
            run: Only those that the run with this id waits for, with its place in each queue.
        """

    @verb("GET /workflows")
    async def workflows(self) -> list[WorkflowInfo]:
        """List the store's workflows."""

    @verb("POST /checkups/{id}", repeatable=True, raises=(WorkflowNotFound, RunNotFound))
    async def check_up(
        self, id: str, app: str | None = None, wait: float = 90, long: bool = False
    ) -> list[str]:
        """Begin a checkup for `torpor doctor`, or take it further.

        Args:
            id: Any new text, of up to 64 characters.
            app: Only this app. By default, all that the function serves or the store has.
            wait: For how many seconds, from the first call, the timer and the sweep are awaited.
            long: Also prove the far timer.

        Returns:
            What it waits for, in words. Call again until that is nothing.
        """

    @verb("GET /checkups/{id}", raises=(WorkflowNotFound, RunNotFound))
    async def diagnose(self, id: str, *, app: str | None = None) -> list[Diagnosis]:
        """Show what a checkup has found."""

    @verb("DELETE /checkups/{id}", repeatable=True, raises=(WorkflowNotFound,))
    async def end_checkup(self, id: str, *, app: str | None = None) -> None:
        """Remove all that a checkup stored."""

    async def close(self) -> None:
        """Release the connections. This is not a verb: it asks nothing of the other end."""


VERBS = verbs_of(Backend)
