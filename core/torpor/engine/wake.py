"""One wake of one run: take turns, commit, run steps, and stop when there is only waiting left."""

import asyncio
import functools
import math
from typing import Any

from torpor.control import history
from torpor.engine.budget import Budget
from torpor.engine.host import Host
from torpor.engine.lease import Lease
from torpor.engine.live import LiveRun
from torpor.engine.runner import Runner
from torpor.model import journal as j
from torpor.model.failures import describe_error
from torpor.model.logs import log
from torpor.model.state import RunState
from torpor.model.store import Status
from torpor.model.times import later
from torpor.replay.ending import Restart
from torpor.workflow.inputs import input_digest

_POLL = 1.0
"""How often, in seconds, a wake with a long step looks for a cancellation or a signal."""
_SAVE_EVERY = 0.5
"""The least time between two commits that are made only to save a heartbeat's progress."""
_MESSAGES_AT_ONCE = 500
_MAX_REFUSALS = 3


class Wake:
    def __init__(self, host: Host, lease: Lease, live: LiveRun, budget: Budget | None) -> None:
        self._host, self._lease, self._live, self._budget = host, lease, live, budget
        self._table, self._ledger = host.control.table, live.ledger
        self._loop = asyncio.get_running_loop()
        self._tasks = Runner(host, live, budget, self._notify)
        self._read = lease.record.inbox_read
        self._links = [*lease.state.links]
        self._saved_at = -math.inf
        self._waiter: asyncio.Future[None] | None = None
        self._notified = self._look = False
        self._refusals = 0

    def nudge(self) -> None:
        """Look at the record now: it may have a new message."""
        self._look = True
        self._notify()

    async def work(self) -> bool:
        """True if the run was parked, so that its code may be kept for the next wake."""
        try:
            while (parked := await self._round()) is None:
                pass
            return parked
        finally:
            self._tasks.abort()
            del self._tasks  # They refer to each other, and a cycle is slow to be freed.

    async def _round(self) -> bool | None:
        """None unless the wake is over."""
        live, tasks, lease = self._live, self._tasks, self._lease
        self._notified = False
        await self._take_news()
        now = self._table.now()
        tasks.collect(now)
        if now >= self._deadline():
            tasks.give_up(now, out_of_time=self._host.stop_by is None)
        while live.can_advance(lease.inbox_read_at) and not live.is_full:
            live.advance(now, lease.inbox_read_at)
            tasks.collect(now)
        if tasks.interrupted and not live.can_advance(lease.inbox_read_at):
            # Only now, so that a cancellation or a timeout that came first is given first.
            tasks.recover(now)
            return None
        if live.ending is not None and not tasks.running:
            if await self._end(live.ending, now):
                return False
            await self._refused()
            return None

        wake_at = self._wake_at(now)
        # A cancellation may be among the turns that are still to be taken, so nothing starts.
        behind = live.can_advance(lease.inbox_read_at)
        attempts, effects = ([], []) if behind else (tasks.choose(now), tasks.choose_effects(now))
        soon = wake_at is not None and wake_at <= now + self._host.linger and tasks.has_time(now)
        if not (attempts or effects or behind or soon or tasks.running):
            if deadlock := live.deadlock():
                return False if await self._stall(str(deadlock)) else None
            if not tasks.waits_for_quarantine(now):
                if await self._park(now if tasks.queued else wake_at):
                    return True
                await self._refused()
                return None

        if tasks.running and self._loop.time() >= self._saved_at + _SAVE_EVERY and tasks.unsaved:
            tasks.save_progress()
            self._saved_at = self._loop.time()
        news = live.pending or attempts or self._read > lease.record.inbox_read
        if (news or not lease.held or now >= lease.renew_at) and not await self._go_on(attempts):
            return None
        # A commit's reply can take longer than the lease, and by then the steps may be another's.
        while attempts and self._table.now() >= lease.renew_at:
            await lease.hold(lease.record.status, lease.state)
        tasks.launch(attempts, effects, self._wrappers())
        await asyncio.sleep(0)  # Others get a turn, and a step that ends at once needs no alarm.
        if not (self._notified or live.can_advance(lease.inbox_read_at)):
            await self._wait(wake_at)
        return None

    async def _take_news(self) -> None:
        lease, now = self._lease, self._table.now()
        item = None if self._ledger.suspended else self._ledger.next()
        if self._look or (item and item.is_timer and lease.inbox_read_at < item.at <= now):
            self._look = False
            await lease.refresh()
        while self._read < lease.record.inbox:
            stop = min(lease.record.inbox, self._read + _MESSAGES_AT_ONCE)
            messages = await self._table.messages(lease.record, self._read, stop)
            now = self._table.now()
            for number, message in enumerate(messages, self._read):
                if message.kind == "watch":
                    self._links.append(message.value)
                else:
                    self._live.receive(number, message, now)
            self._read = stop

    def _wake_at(self, now: float) -> float | None:
        """The earliest time at which there is something to do, with no news from outside."""
        retry_at = self._ledger.next_retry(now)
        if self._ledger.suspended:
            return None
        item = self._ledger.next()
        if item is None or retry_at is None:
            return item.at if item else retry_at
        return min(item.at, retry_at)

    def _deadline(self) -> float:
        stop_by = self._host.stop_by
        return min(self._budget.end if self._budget else math.inf, stop_by or math.inf)

    def _state(self, **changes: Any) -> RunState:
        live, ledger, state = self._live, self._ledger, self._lease.state
        for entry in live.pending:
            if type(entry) is j.Reported:
                changes.setdefault("progress", self._lease.record.pages)
            elif type(entry) is j.Began and entry.input is not None:
                changes["inputs"] = [*state.inputs, input_digest(entry.input)]
        fields: dict[str, Any] = {
            "version": live.execution.definition.version,
            "links": self._links,
            "waits": live.waits(),
            "unread": ledger.unread,
            "rejected_settlements": ledger.rejected_settlements,
            "wake_at": None,
            "error": None,
            "crashed_wakes": 0,
            "stalls": 0,
            "mismatched_since": None,
            "accept": False,
            "hook_pending": False,
        }
        return state._replace(**fields | changes)

    def _committed(self, done: bool) -> bool:
        if done:
            self._live.pending = []
            self._live.pages = self._lease.record.pages
        return done

    async def _go_on(self, attempts: list[j.Attempted]) -> bool:
        lease = self._lease
        state = self._state(
            crashed_wakes=0 if self._tasks.progressed else lease.state.crashed_wakes,
            wake_at=self._wake_at(self._table.now()) if not attempts else None,
        )
        # The check lets a suspend or a cancel stop these attempts. It is left out in the end,
        # so that a flood of signals cannot keep a run from its steps.
        done = await lease.hold(
            "suspended" if self._ledger.suspended else "running",
            state,
            [*self._live.pending, *attempts],
            check_inbox=self._refusals < _MAX_REFUSALS,
            inbox_read=self._read,
        )
        self._refusals = 0 if done else self._refusals + 1
        return self._committed(done)

    async def _refused(self) -> None:
        """Under a stream of signals, record what is done, or each try would carry more."""
        self._refusals += 1
        if self._refusals >= _MAX_REFUSALS and self._live.pending:
            await self._go_on([])

    async def _park(self, wake_at: float | None) -> bool:
        status: Status = "suspended" if self._ledger.suspended else "waiting"
        state, entries = self._state(wake_at=wake_at), self._live.pending
        return self._committed(
            await self._lease.release(status, state, wake_at, entries, **self._inbox_is_read())
        )

    async def _stall(self, reason: str) -> bool:
        before = self._lease.state
        state = self._state(stalls=before.stalls, hook_pending=before.hook_pending)
        return await self._lease.stall(reason, state, self._live.pending, **self._inbox_is_read())

    async def _end(self, ending: j.Ended | Restart, now: float) -> bool:
        lease, app, ledger = self._lease, self._host.app, self._ledger
        if isinstance(ending, Restart):
            return await lease.release(
                "suspended" if ledger.suspended else "pending",
                self._state(
                    seed=self._table.token(16), progress=None, waits=(), rejected_settlements=None
                ),
                now,
                [j.Started(ending.input), *ledger.carried_over()],
                incarnation=self._table.token(),
                **self._inbox_is_read(),
            )
        failed = ending.status == "failed"
        state = self._state(
            waits=(),
            error=describe_error(ending.value) if failed else None,
            reports_pending=bool(self._links) or self._host.announces,
            hook_pending=failed and bool(app.trouble_hooks),
        )
        done = await lease.conclude(
            ending.status,
            state,
            [*self._live.pending, ending],
            expires_at=None if app.retain is None else later(now, app.retain),
            **self._inbox_is_read(),
        )
        if done and failed:
            id = lease.record.id
            log.warning("Run %r failed: %r", id, state.error, extra={"run_id": id})
        return done

    def _inbox_is_read(self) -> dict[str, Any]:
        return {"check_inbox": True, "inbox_read": self._read}

    def _wrappers(self) -> list[Any]:
        if not self._host.observers:
            return []
        info = history.describe(self._lease.run)
        return [functools.partial(observer.attempt, info) for observer in self._host.observers]

    def _notify(self) -> None:
        self._notified = True
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    async def _wait(self, wake_at: float | None) -> None:
        if self._read < self._lease.record.inbox:
            return
        now = self._table.now()
        seconds = min(self._lease.renew_at, self._deadline(), wake_at or math.inf) - now
        if self._tasks.unsaved:
            seconds = min(seconds, self._saved_at + _SAVE_EVERY - self._loop.time())
        self._waiter = self._loop.create_future()
        alarm = self._loop.call_later(
            min(max(seconds, 0.0005), _POLL), self.nudge if seconds > _POLL else self._notify
        )
        try:
            await self._waiter
        finally:
            alarm.cancel()
