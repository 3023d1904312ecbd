"""One wake of one run, from the ring to the park. `Wake.run` takes these six steps:

1. `_claim`: stop unless the run is due, and nobody else holds it.
2. `_replay`: bring the workflow's code to where its journal ends.
3. `_take_turns`: read the inbox, and give the workflow each outcome that is ready.
4. `_commit_progress`: record those turns with the attempts that are about to start.
5. `_run_steps`: start those attempts, wait until something happens, and go back to 3.
6. `_let_go`: with only waiting left, park the run. Or else end, restart or stall it.

A run that uses limits also gets its places, on both sides of step 4: see `Admission`.
One that emits writes to its stream there too: see `torpor.engine.streaming`.

Nothing outside the process has changed until a commit, so a wake may die at any line. A commit
that finds another writer raises `WriteConflict`, and the engine starts again from the record.
"""

import asyncio
import math
from enum import Enum, auto
from typing import TYPE_CHECKING

from torpor.control.deletion.removal import dropping_journal
from torpor.control.table import Commit, StoredRun, WriteConflict
from torpor.engine import commits, talking
from torpor.engine.conclusion import (
    MAX_CRASHED_WAKES,
    conclude,
    finish_ended_run,
    log_failure,
    stall,
    stall_for_lost_results,
)
from torpor.engine.delay import keep_delayed
from torpor.engine.doorbell import Doorbell
from torpor.engine.host import Host
from torpor.engine.inbox import Inbox
from torpor.engine.kinds import WakeRequest, handle_early_ring
from torpor.engine.late_starts import withdraw
from torpor.engine.lease import Lease
from torpor.engine.live import LiveRun
from torpor.engine.planning import Plan, plan_next
from torpor.engine.resuming import resume
from torpor.engine.rollout import leave_or_stall, needs_newer_code
from torpor.engine.runner import Runner
from torpor.engine.streaming import StreamWriter
from torpor.model import journal as j
from torpor.model.errors import StoreError
from torpor.model.store import FINAL
from torpor.replay.ending import Restart
from torpor.replay.guard import GuardOptions
from torpor.replay.matching import ReplayMismatch
from torpor.replay.patches import Builds

if TYPE_CHECKING:
    from torpor.engine.admission.admission import Admission

_OVERDUE = 90
"""A run that is this many seconds late may have killed an earlier wake while it was replayed."""
_GRACE_AFTER_OUTAGE = 15
"""In seconds. It covers two pauses between tries: this worker's last one, and then the holder's."""
_MAX_REFUSALS = 3
"""After new messages have kept out this many commits in a row, the next is made regardless."""


class Round(Enum):
    """How one pass through steps 3 to 6 ended."""

    AGAIN = auto()
    PARKED = auto()
    ENDED = auto()
    RESTARTED = auto()
    STALLED = auto()


class Wake:
    """The handler for a record of the kind "run". Each wake is a new object."""

    _live: LiveRun
    _inbox: Inbox
    _runner: Runner
    _admission: "Admission | None" = None
    """Only a run that uses limits has one."""

    def __init__(self, host: Host, request: WakeRequest) -> None:
        self._host = host
        self._table = host.table
        self._request = request
        self._lease = Lease(host, StoredRun.of(request.record), request.loaded_at)
        self._stream = StreamWriter(host.table, self._lease)
        self._bell = Doorbell()
        self._refusals = 0

    async def run(self) -> None:
        """Work the run until it has only waiting left. It raises only where the store does."""
        if not await self._claim() or not await self._replay():
            return
        live = self._live
        runner = self._runner
        outcome = Round.AGAIN
        try:
            while outcome is Round.AGAIN:
                now = await self._take_turns()
                if runner.emitted.seconds_until_due <= 0:
                    await self._stream.write_for_steps(runner.emitted)
                uses_limits = bool(live.claims) or live.needs.may_exist
                has_errands = uses_limits and await self._prepare_admission(now)
                plan = plan_next(live, runner, self._inbox, now, self._host.linger, has_errands)
                if plan is None and live.ledger.answers:
                    plan = Plan([], [], now)
                if plan is None and live.execution.emitted.is_waiting:
                    await self._commit_progress(Plan([], [], None), now)
                elif plan is None:
                    outcome = await self._let_go(now)
                elif await self._commit_progress(plan, now):
                    await self._run_steps(plan)
        except WriteConflict:
            await withdraw(self._host, self._lease.run, runner.unrecorded_starts)
            raise
        except StoreError as error:
            if not await stall_for_lost_results(self._host, self._lease, runner, error):
                raise
        finally:
            self._clean_up(outcome)

    async def _claim(self) -> bool:
        """Step 1. False if there is no code to run now.

        It guards against two workers on one run, and against a run that kills every wake.
        """
        host = self._host
        request = self._request
        record, state = self._lease.run
        # This engine has no other wake of the run, so a lease in its own name is a stray one.
        if state.is_leased(request.loaded_at) and state.holder != host.holder:
            return False
        if state.copying:  # Whoever was making this fork has died.
            await self._table.delete(record)
            return False
        has_stale_lease = state.holder is not None
        if has_stale_lease and self._holder_may_return():
            return False
        begins_at = self._lease.run.begins_at
        if begins_at is not None and begins_at > request.loaded_at:
            await keep_delayed(host, request, self._lease.run)
            return False
        # A sender's clock, which set the due time, may be ahead. So its ring is believed.
        is_sent_to = record.status == "pending" or record.inbox > self._lease.run.inbox_scanned
        has_news = is_sent_to and request.generation is None and record.status not in FINAL
        if not (request.lateness >= 0 or has_stale_lease or has_news):
            await handle_early_ring(host, request)
            return False
        if host.stop_by is not None:
            return False
        if record.status in FINAL:
            await finish_ended_run(host, self._lease)
            return False
        # A client may date the due time back, which does not make the wake late.
        lateness = min(request.lateness, request.loaded_at - state.at)
        if host.observers:
            from torpor.control.inspection import history

            info = history.describe(self._lease.run)
            host.tell(lambda observer: observer.woke(info, max(lateness, 0)))
        if has_stale_lease and state.crashed_wakes >= MAX_CRASHED_WAKES:
            reason = (
                f"{state.crashed_wakes} wakes in a row died without progress. Look for a crash, "
                "a lack of memory, or a time limit in the platform's log. Nothing was lost."
            )
            await stall(host, self._lease, Commit(state), reason)
            return False
        if has_stale_lease or state.crashed_wakes or lateness > _OVERDUE:
            # As a rule step 4 takes the lease, but then a wake that dies in step 2 leaves no trace.
            counted = state._replace(crashed_wakes=state.crashed_wakes + 1)
            status = "running" if record.status in ("pending", "waiting") else record.status
            await self._lease.hold(Commit(counted, status=status))
        return True

    async def _replay(self) -> bool:
        """Step 2. False if today's code does not fit the journal.

        It guards against handing a call another's result: nothing starts until all has replayed.
        """
        host = self._host
        run = self._lease.run
        try:
            cached = host.cache.take(run.record.id)
            # A turn holds up the whole process, whose leases have two thirds left at the least.
            guard = GuardOptions(turn_limit=host.lease / 2)
            builds = Builds(host.build, host.earlier_builds)
            self._live = await resume(self._table, host.app, run, guard, builds, cached)
        except ReplayMismatch as mismatch:
            await host.control.lifecycle.give_back_places(run)
            commit = Commit(run.state._replace(crashed_wakes=0))
            is_newer = needs_newer_code(mismatch)
            await leave_or_stall(host, self._lease, commit, str(mismatch), expects_newer=is_newer)
            return False
        self._inbox = Inbox(self._table, self._lease, self._live)
        self._runner = Runner(host, self._live, self._request.budget, self._bell.notify)
        if self._live.claims:  # Before any turn, while the ledger still shows which attempts died.
            self._begin_admission()
        self._lease.has_work_to_lose = self._runner.has_work_to_lose
        host.nudges[run.record.id] = self._bell.nudge
        return True

    async def _take_turns(self) -> float:
        """Step 3. Gives the time at which the turns were taken.

        It guards the order of events: a timeout fires only once the inbox has been read after
        its deadline, so a signal that came in time always wins.
        """
        live = self._live
        inbox = self._inbox
        runner = self._runner
        self._bell.notified = False
        await self._look_for_messages()
        await inbox.scan()
        now = self._table.now()
        while True:
            runner.collect(now)
            if live.can_advance(inbox.read_at):
                if live.is_full:
                    return now
                live.advance(now, inbox.read_at)
            elif inbox.has_more:
                if not await inbox.fetch():
                    return now
                now = self._table.now()
            elif call := live.event_to_look_up(inbox.read_at):
                await talking.look_up_event(self._host, self._lease, live, inbox, call)
                now = self._table.now()
            elif runner.interrupted:
                # Only now, so that a cancellation or a timeout that came first is given first.
                runner.recover(now)
            else:
                return now

    async def _commit_progress(self, plan: Plan, now: float) -> bool:
        """Step 4. False if a new message kept the commit out, so that it must be read first.

        It guards against an effect with no record: an attempt is committed before it starts.
        The commit also takes the lease, or renews it.
        """
        live = self._live
        lease = self._lease
        self._runner.save_progress()
        has_news = live.pending or plan.attempts or live.inbox_scanned > lease.run.inbox_scanned
        emitted = live.execution.emitted
        has_news = has_news or emitted.is_waiting
        if lease.held and now < lease.renew_at and not (has_news or live.claims.is_changed):
            return True
        is_behind = self._inbox.is_behind
        commit = commits.progress(
            lease.run,
            live,
            plan.attempts,
            wake_at=None if plan.attempts else plan.wake_at,
            crashed_wakes=0 if self._runner.progressed else lease.state.crashed_wakes,
            # The check lets a suspend or a cancel stop these attempts. It is left out in the end,
            # so that a flood of signals cannot keep a run from its steps.
            check_inbox=self._refusals < _MAX_REFUSALS and not is_behind,
        )
        if not await lease.hold(commit):
            self._refusals += 1
            return False
        if not is_behind:
            self._refusals = 0
        live.committed(lease.record)
        self._runner.committed()
        if emitted.is_waiting:
            await self._stream.write_for_body(emitted)
        return True

    async def _run_steps(self, plan: Plan) -> None:
        """Step 5. Returns when a step ends, a message comes, or it is time for a timer or a commit.

        It guards against starting a step that has become another worker's.
        """
        lease = self._lease
        admission = self._admission if self._admission and self._live.claims else None
        if admission and await admission.ask(plan.attempts):
            self._bell.notify()
        # A commit's reply can take longer than the lease lasts.
        while plan.attempts and self._table.now() >= lease.renew_at:
            await lease.renew()
        attempts = admission.confirm(plan.attempts) if admission else plan.attempts
        if len(attempts) < len(plan.attempts):
            self._bell.notify()
        self._runner.launch(lease.run, attempts, plan.effects)
        await asyncio.sleep(0)  # Others get a turn, and a step that ends at once needs no alarm.
        if admission:
            await admission.follow_up()
        if self._live.ledger.answers:
            await talking.send_answers(self._host, lease, self._live)
            return
        inbox = self._inbox
        if not (self._bell.notified or inbox.has_more or self._live.can_advance(inbox.read_at)):
            now = self._table.now()
            until = min(lease.renew_at, plan.wake_at or math.inf)
            await self._bell.wait(min(until - now, self._runner.seconds_until_needed(now)))

    async def _let_go(self, now: float) -> Round:
        """Step 6. Park, end, restart or stall the run, release the lease, and ring the timer.

        It guards against a lost wake-up: each of these commits is refused if a message has come
        since the inbox was read, and then the wake goes round again.
        """
        host = self._host
        lease = self._lease
        live = self._live
        ending = live.ending
        if self._inbox.has_more:  # The wake has no time left for it.
            if await self._park(now):
                return Round.PARKED
        elif isinstance(ending, Restart):
            async with dropping_journal(self._table, lease.record):
                if await lease.release(commits.restart(host, lease.run, live, ending)):
                    return Round.RESTARTED
        elif ending is not None and (
            unread := await talking.find_unread_start(host, lease, live, ending)
        ):
            outcome = await self._start_afresh(ending, unread, now)
            if outcome is not Round.AGAIN:
                return outcome
        elif ending is not None:
            if await conclude(host, lease, commits.end(host, lease.run, live, ending)):
                log_failure(lease.run)
                return Round.ENDED
        elif mismatch := live.mismatch or live.deadlock():
            if await self._leave_or_stall(str(mismatch)):
                return Round.STALLED
        elif await self._park(now if self._runner.queued else live.wake_at(now)):
            return Round.PARKED
        self._refusals += 1
        if self._refusals >= _MAX_REFUSALS and live.pending:
            # Under a stream of signals, record what is done, or each try would carry more.
            await self._commit_progress(Plan([], [], live.wake_at(now)), now)
        return Round.AGAIN

    async def _start_afresh(
        self, ending: j.Ended, unread: talking.UnreadStart, now: float
    ) -> Round:
        """The run has ended with a signal of `signal_with_start` unread."""
        host = self._host
        lease = self._lease
        live = self._live
        if reason := talking.reason_to_stall(lease.run, live, unread):
            return Round.STALLED if await self._leave_or_stall(reason) else Round.AGAIN
        if live.links and not await self._commit_progress(Plan([], [], now), now):
            return Round.AGAIN
        restart = await talking.start_afresh(host, lease, live, ending, unread)
        async with dropping_journal(self._table, lease.record):
            return Round.RESTARTED if await lease.release(restart) else Round.AGAIN

    async def _leave_or_stall(self, reason: str) -> bool:
        """False if a new message kept the commit out."""
        commit = commits.park(self._lease.run, self._live, None)
        return await leave_or_stall(self._host, self._lease, commit, reason)

    async def _park(self, wake_at: float | None) -> bool:
        """False if a new message kept the commit out."""
        live = self._live
        if not live.life and self._lease.state.rules >= 2:
            live.life = self._table.token(4)
        if not await self._lease.release(commits.park(self._lease.run, live, wake_at)):
            return False
        live.committed(self._lease.record)
        return True

    async def _prepare_admission(self, now: float) -> bool:
        """Claim what the code now needs. True if a limit must be told after the commit."""
        admission = self._admission or self._begin_admission()
        await admission.prepare(now, self._runner.pauses)
        return admission.has_errands

    def _begin_admission(self) -> "Admission":
        from torpor.engine.admission.admission import Admission

        has_time_limit = self._request.budget is not None
        self._admission = Admission(self._host, self._lease, self._live, has_time_limit)
        return self._admission

    async def _look_for_messages(self) -> None:
        """Read the record again, if there may be a new message or a timer is about to fire."""
        lease = self._lease
        if self._inbox.is_behind:
            return  # Or a flood could keep the scan from ever reaching the end.
        timer = self._live.next_timer
        is_timer_due = timer is not None and lease.inbox_read_at < timer <= self._table.now()
        if self._bell.nudged or is_timer_due:
            self._bell.nudged = False
            await lease.refresh()

    def _holder_may_return(self) -> bool:
        """Whether the lease may have ended only because the store was down for its holder too."""
        state = self._lease.state
        if state.lease == 0 or state.holder == self._host.holder:
            return False  # It is known to be dead.
        return 0 <= self._table.now() - self._table.outage_seen_at < _GRACE_AFTER_OUTAGE

    def _clean_up(self, outcome: Round) -> None:
        id = self._lease.record.id
        del self._host.nudges[id]
        self._runner.abort()
        if self._admission:
            self._admission.close()
        if outcome is Round.PARKED:
            self._host.cache.keep(id, self._live, self._table.now())
        else:
            self._live.discard()
