"""Changing a run's course from outside: suspend, resume, cancel and retry.

A request that the workflow's code must see, such as a cancel, is a message in the run's inbox. One
that runs no code, such as a forced cancel or a retry, is a commit. A worker that holds the run then
finds that it has changed, and records nothing more.
"""

import contextlib
from typing import Literal

from torpor.control.directory import Directory
from torpor.control.messaging import Messaging
from torpor.control.reading import read_ledger, read_outline
from torpor.control.rewind import check_unseen_by_parent, forebears_after_retry, plan_retry
from torpor.control.table import Commit, StoredRun, Table, WriteConflict, retry_on_conflict
from torpor.control.unread import note_unread
from torpor.model import formats
from torpor.model import journal as j
from torpor.model.errors import RunCancelled, RunFinished, TorporError, WrongStatus
from torpor.model.failures import encode_error
from torpor.model.ledger import Ledger
from torpor.model.limits import claims_of
from torpor.model.names import message_key
from torpor.model.state import Link, RunState
from torpor.model.store import FINAL, Record, Status
from torpor.model.timer import Ring
from torpor.model.times import later

_KEEP_OUTCOME_KEY = 7 * 86_400
"""In seconds. A later repeat is dropped all the same, since its call is no longer open."""


class Lifecycle:
    """Each method takes a run as it was read, and raises `WriteConflict` if that is out of date."""

    def __init__(self, table: Table, directory: Directory, messaging: Messaging) -> None:
        self._table = table
        self._directory = directory
        self._messaging = messaging

    async def pause(self, run: StoredRun, kind: Literal["suspend", "resume"]) -> None:
        """Suspend or resume the run. Raises `RunFinished` if it has ended."""
        record, state = run
        now = self._table.now()
        await self._messaging.send(run, j.Message(kind, now))
        # The message is what counts. The status is set too, so that it shows before the next wake.
        if run.begins_at is not None:
            await retry_on_conflict(self._show_pause_of_delayed, record.id, kind)
        elif state.holder is None and record.status != "stalled":
            resumed: Status = "waiting" if record.status == "suspended" else record.status
            status: Status = "suspended" if kind == "suspend" else resumed
            with contextlib.suppress(WriteConflict):
                seen = record._replace(inbox=record.inbox + 1)
                shown = Commit(state._replace(at=now), _at_once(run, now), status, check_inbox=True)
                await self._table.commit(seen, shown)

    async def _show_pause_of_delayed(self, id: str, kind: Literal["suspend", "resume"]) -> None:
        """No wake reads its inbox until it begins, so nothing else would set its status."""
        run = await self._table.run(id)
        if run.begins_at is not None:
            status: Status = "suspended" if kind == "suspend" else "pending"
            record, _ = await self._table.commit(
                run.record, Commit(run.state, run.begins_at, status)
            )
            await self._directory.ring(record.app, Ring.current(record), run.begins_at)

    async def cancel(self, run: StoredRun, force: bool) -> None:
        """Ask the run to cancel itself. With `force`, or if it has not begun, end it at once.

        Raises:
            RunFinished: It has completed or failed.
            WrongStatus: It is stalled, and there is no `force`.
        """
        record = run.record
        if record.status == "cancelled":
            return
        if record.status in FINAL:
            raise RunFinished(f'Run "{record.id}" has {record.status} already.')
        if force or run.is_untouched or run.begins_at is not None:
            await self._end(run)
        elif record.status == "stalled":
            raise WrongStatus(
                f'Run "{record.id}" is stalled, so its clean-up cannot run. Mend it first, or '
                "cancel it with force, which runs no code."
            )
        else:
            await self._messaging.send(run, j.Message("cancel", self._table.now()))

    async def cancel_child(self, id: str, link: Link) -> bool:
        """Cancel the run if that call started it. True if it has yet to stop, and will report.

        A run that the call has only joined goes on, and forgets the call.
        """
        record = await self._table.load(id)
        if record is None or record.status in FINAL:
            return False
        run = StoredRun.of(record)
        if run.state.only_joined or not started_by(run.state, link):
            await self._unwatch(run, link)
            return False
        if run.is_untouched:
            await self._end(run)
            return False
        message = j.Message("cancel", self._table.now())
        posted = await self._messaging.post(record, message, message_key("cancel", *link))
        return posted in ("appended", "duplicate") and record.status != "stalled"

    async def retry(self, run: StoredRun, accept: bool = False, link: Link | None = None) -> None:
        """Make a failed or stalled run due again.

        Args:
            run: The run.
            accept: Take a step's changed arguments as the recorded ones.
            link: The parent's call, if this run is retried because its parent is.

        Raises:
            WrongStatus: It has another status, is being deleted, or cannot take its failure back.
        """
        record, state = run
        if state.half_deleted:
            raise WrongStatus(f'Run "{record.id}" is being deleted, so it cannot be retried.')
        entries = []
        if record.status == "failed":
            if link is None:
                check_unseen_by_parent(run)
            earlier = await read_outline(self._table, record)
            entries = await plan_retry(self._table, record, earlier)
            in_force = j.in_force([*earlier, *entries])
            state = note_unread(state, Ledger(in_force))
            if state.forebears:
                state = state._replace(forebears=forebears_after_retry(run, in_force))
            # Runs that have joined it, and may not have heard of the failure, go on waiting.
            untold = state.links if state.reports_pending else ()
            state = state._replace(
                links=[link, *untold[1:]] if link else untold,
                error=None,
                reports_pending=False,
                hook_pending=False,
            )
        elif record.status != "stalled":
            raise WrongStatus(
                f'Run "{record.id}" is {record.status}. Only a failed or stalled run is retried.'
            )
        now = self._table.now()
        state = state._replace(
            accept=accept or state.accept, holder=None, lease=0, at=now, mismatched_since=None
        )
        await self._table.commit(record, Commit(state, _at_once(run, now), "pending", entries))
        await self._directory.ring(record.app, Ring(record.id, None), now)

    async def report(self, run: StoredRun) -> None:
        """Tell other runs that this one has ended. Safe to repeat."""
        record, state = run
        if not state.reports_pending:
            return
        await self.give_back_places(run)
        links = [Link(*fields) for fields in state.links]
        if state.forced:
            async for _, message in self._table.messages(record, run.inbox_scanned, record.inbox):
                if message.kind == "watch":
                    links.append(Link(*message.value))
            await self._cancel_children(record)
        ended = await self.ended(record)
        await self.tell_parents(record.id, ended, links)
        if announcer := await self._directory.announcer(record.app):
            from torpor.control.inspection.history import describe
            from torpor.model.views import Outcome

            await announcer.announce(
                describe(run), Outcome(record.status, ended.value, state.error)
            )

    async def tell_parents(self, id: str, ended: j.Ended, links: list[Link]) -> None:
        """Give the outcome of the run `id` to the calls that wait for it. Safe to repeat."""
        how, value = outcome_for_parent(id, ended)
        for link in links:
            parent = await self._table.load(link.id)
            if parent and parent.incarnation == link.incarnation:
                at = self._table.now()
                message = j.Message("outcome", at, link.incarnation, value, link.position, how)
                key = message_key("outcome", *link)
                await self._messaging.post(parent, message, key, keep_key=_KEEP_OUTCOME_KEY)

    async def give_back_places(self, run: StoredRun) -> None:
        """Free the places under limits that its record says it is done with. Safe to repeat."""
        if run.state.claims:
            from torpor.control.limits.records import LimitRecords

            limits = LimitRecords(self._table, self._directory, self._messaging)
            await limits.give_back(run.record, claims_of(run.record, run.state.claims))

    async def ended(self, record: Record) -> j.Ended:
        """The last entry of a run whose status is final."""
        ended = (await self._table.entries(record, record.pages - 1))[-1]
        assert isinstance(ended, j.Ended)
        return ended

    async def fence(self, run: StoredRun) -> StoredRun:
        """Cancel at once, and tell nobody yet. Whoever holds the run can record nothing more."""
        record, state = run
        now = self._table.now()
        deployment = await self._directory.deployment(record.app)
        retain = deployment and deployment.retain
        expires_at = None if retain is None else later(now, retain)
        state = state._replace(
            at=now,
            forced=True,
            was_cut_off=state.was_cut_off or state.holder is not None,
            holder=None,
            lease=0,
            wake_at=None,
            waits=(),
            error=None,
            reports_pending=True,
            hook_pending=False,
        )
        commit = Commit(state, now, "cancelled", [j.Ended("cancelled")], expires_at=expires_at)
        written = await self._table.commit(record, commit)
        return StoredRun(written.record, state)

    async def _end(self, run: StoredRun) -> None:
        """Cancel at once, and tell those who must know."""
        record, state = await self.fence(run)
        # The run is cancelled whatever happens here. It is due, so a wake will do what is left.
        with contextlib.suppress(WriteConflict, TorporError):
            found = await self._table.load(record.id)
            if found is None or found.incarnation != record.incarnation:
                return  # It has been deleted or started afresh, by someone who reported first.
            await self.report(StoredRun(found, state))
            told = state._replace(reports_pending=False)
            await self._table.commit(record, Commit(told, record.expires_at))

    async def _unwatch(self, run: StoredRun, link: Link) -> None:
        """Or the record of a run that lives long would grow with each call that gave up on it."""
        # A release that knows only format 1 would leave the run alone at this message.
        if formats.format_of(run.record) >= 2:
            unwatch = j.Message("unwatch", self._table.now(), value=link)
            await self._messaging.post(run.record, unwatch)

    async def _cancel_children(self, record: Record) -> None:
        ledger = await read_ledger(self._table, record)
        for call in ledger.open.values():
            if call.kind == "call":
                link = Link(record.id, record.incarnation, call.position, call.round)
                await retry_on_conflict(self.cancel_child, call.target, link)


def _at_once(run: StoredRun, now: float) -> float:
    """A due time that has come for a worker too, even if the clock here is ahead of its own."""
    return min(now, run.state.at, run.record.due_at or now)


def outcome_for_parent(id: str, ended: j.Ended) -> tuple[j.How, object]:
    """What `ctx.call` gets for a child that has ended in this way: a value, or an error."""
    if ended.status == "cancelled":
        return "error", encode_error(RunCancelled(f'Run "{id}" was cancelled.'))
    return "ok" if ended.status == "completed" else "error", ended.value


def started_by(state: RunState, link: Link) -> bool:
    """Whether that call made this run, however often the call has been retried since."""
    if not state.links or state.parent != link.id:
        return False
    return Link(*state.links[0])._replace(round=link.round) == link
