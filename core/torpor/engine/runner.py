"""`Runner`: the steps and effects of one wake. It says which may start, and collects how they end.

The ledger knows which calls are ready. The wake asks `choose` for the attempts to record, commits
them, and then calls `launch`. When one ends, `collect` either queues its outcome for the next turn,
or records that it failed and when it is to be tried again.

An effect is what a run does to another: see `torpor.engine.effects`.
"""

import asyncio
import math
from collections.abc import Callable, Iterable, Mapping
from itertools import chain, islice
from typing import NamedTuple

from torpor.control.table import StoredRun
from torpor.engine.attempt import Attempt
from torpor.engine.budget import Budget
from torpor.engine.effects import perform
from torpor.engine.host import Host
from torpor.engine.live import CallOutcome, LiveRun
from torpor.engine.retrying import Failure, record_failure
from torpor.engine.streaming import StepItems
from torpor.model import journal as j
from torpor.model.errors import StepInterrupted, StoreError
from torpor.model.failures import encode_error
from torpor.model.ledger import OpenCall
from torpor.model.state import Link
from torpor.model.store import Record
from torpor.workflow.calls import Call, StepWork

_MAX_EFFECTS = 32
_SAVE_EVERY = 0.5
"""The least time between two commits that are made only to save a heartbeat's progress."""


class _Effect(NamedTuple):
    call: OpenCall
    task: asyncio.Task[CallOutcome | None]


class Runner:
    """`notify` is called whenever there is something new to collect or to save."""

    def __init__(
        self, host: Host, live: LiveRun, budget: Budget | None, notify: Callable[[], None]
    ) -> None:
        self._host = host
        self._live = live
        self._budget = budget
        self._notify = notify
        self._ledger = live.ledger
        self._execution = live.execution
        self._loop = asyncio.get_running_loop()
        self._attempts: dict[int, Attempt] = {}
        self._effects: dict[int, _Effect] = {}
        self._ended: list[Attempt] = []
        self._holds_quarantine = False
        self._may_save_at = -math.inf
        self.pauses: dict[int, float] = {}
        """For limited steps that were told to come back later: until when others are held back."""
        self.emitted = StepItems(notify)
        self.progressed = False
        """Whether anything has ended, or sent progress, in this wake."""
        self.interrupted = [*live.ledger.in_flight.values()]
        """The attempts that were running when an earlier wake died."""
        self.unrecorded: list[Attempt] = []
        """The attempts that have ended since the last commit."""
        self.unrecorded_starts: dict[str, asyncio.Task[CallOutcome | None]] = {}
        """By a child's id: the effect that starts it, until a commit has followed its end."""

    @property
    def running(self) -> bool:
        """Whether an attempt or an effect has started, and has not been collected."""
        return bool(self._attempts or self._effects)

    @property
    def queued(self) -> bool:
        """Whether something could start, if only there were room and time."""
        ledger = self._ledger
        if ledger.suspended:
            return any(self._ready_effects())
        if self._live.claims.is_blocked:
            steps_left = chain(self._allowed(ledger.ready_steps), self._allowed(ledger.suspects))
            return any(steps_left) or any(self._ready_effects())
        steps = ledger.ready_steps or ledger.suspects
        return bool(steps or ledger.ready_effects or self._live.to_cancel)

    def has_time(self, now: float) -> bool:
        """Whether the wake may stay for more work, of a length that is not known."""
        return self._host.stop_by is None and (self._budget is None or self._budget.fits(now))

    def has_work_to_lose(self) -> bool:
        """Whether to wait for a store that fails, since giving up would repeat a step."""
        has_work = bool(self._attempts or self.unrecorded)
        return has_work and self._host.table.now() < self._deadline()

    def committed(self) -> None:
        """Forget the work that a commit has just recorded."""
        if waiting := self._live.outcomes:
            self.unrecorded = [each for each in self.unrecorded if each.call.position in waiting]
        else:
            self.unrecorded = []
        if self.unrecorded_starts:
            running = {effect.task for effect in self._effects.values()}
            starts = self.unrecorded_starts.items()
            self.unrecorded_starts = {id: task for id, task in starts if task in running}

    def unrecorded_failures(self, error: Exception, now: float) -> list[j.Entry]:
        """Entries which say that the attempts since the last commit were lost, and not crashed."""
        return [
            j.AttemptFailed(
                position=attempt.call.position,
                name=attempt.name,
                attempt=attempt.attempt,
                error=encode_error(error),
                retry_at=now,
                counted=False,
                crashed=False,
            )
            for attempt in (*self.unrecorded, *self._attempts.values())
            if not attempt.work.options.get("at_most_once")
        ]

    def seconds_until_needed(self, now: float) -> float:
        """How soon the wake must go round again, even if no attempt ends."""
        seconds = self.emitted.seconds_until_due
        if self._attempts:  # An effect is not given up at the deadline, so it needs no alarm.
            seconds = min(seconds, self._deadline() - now)
        if self._unsaved():
            return min(seconds, self._may_save_at - self._loop.time())
        return seconds

    def choose(self, now: float) -> list[j.Attempted]:
        """The attempts to start, once the commit that records them has been made."""
        ledger = self._ledger
        host = self._host
        if not self._attempts:
            self._release_quarantine()
        if ledger.suspended or host.stop_by is not None:
            return []
        if any(self._allowed(ledger.suspects)):
            calls = self._choose_suspect()
        else:
            room = host.app.max_parallel_steps - len(self._attempts)
            calls = [*islice(self._allowed(ledger.ready_steps), room)]
        alone = self._holds_quarantine or not host.attempts
        return [
            j.Attempted(call.position, call.name, call.attempts + 1, alone)
            for call in calls
            if self._has_time_for(call, now)
        ]

    def waits_for_quarantine(self, now: float) -> bool:
        """Whether a step here waits for one of another run, which has also been through crashes."""
        is_blocked = self._host.quarantined and not self._holds_quarantine
        return is_blocked and bool(self._ledger.suspects) and self.queued and self.has_time(now)

    def choose_effects(self, now: float) -> list[OpenCall]:
        """The effects to start. They need no record first, as each is safe to repeat."""
        if not (self._ledger.ready_effects or self._live.to_cancel):
            return []
        if self._host.stop_by is not None or (self._budget and not self._budget.fits(now, 0)):
            return []
        chosen = {position: effect.call for position, effect in self._effects.items()}
        targets = {call.target for call in chosen.values()}
        for call in self._ready_effects():
            if call.position in chosen:
                continue
            # What is done to one run is done in the order in which it was asked for.
            if call.target in targets or len(chosen) == _MAX_EFFECTS:
                break
            chosen[call.position] = call
            targets.add(call.target)
        return [call for position, call in chosen.items() if position not in self._effects]

    def launch(self, run: StoredRun, attempts: list[j.Attempted], effects: list[OpenCall]) -> None:
        """Start what was chosen. The attempts must have been committed."""
        host = self._host
        is_late = self._budget is not None and not self._budget.is_fresh(host.table.now())
        for entry in attempts:
            self._ledger.apply(entry)
            call = self._ledger.open[entry.position]
            attempt = Attempt(host.table, run, call, self._work(call), self.emitted.add)
            attempt.began_late = is_late
            self._attempts[call.position] = attempt
            host.attempts += 1
            attempt.start(host.middleware, self._on_end, self._notify)
        if attempts and self._budget:
            self._budget.used = True
        for call in effects:
            link = Link(run.record.id, run.record.incarnation, call.position, call.round)
            cancel = self._live.to_cancel.pop(call.position, None) is not None
            asked = self._execution.open[call.position].call
            task = asyncio.create_task(self._perform(run.record, asked, link, cancel))
            task.add_done_callback(lambda _: self._notify())
            self._effects[call.position] = _Effect(call, task)
            if call.kind in ("call", "spawn") and not cancel:
                self.unrecorded_starts[call.target] = task

    def collect(self, now: float) -> None:
        """Note what has ended, and stop what the workflow has cancelled or has no time left."""
        if self._ended:
            self._collect_attempts(now)
        if self._effects:
            self._collect_effects()
        if self._execution.cancelling:
            self._cancel()
        if self._attempts and now >= self._deadline():
            self._give_up(now)

    def recover(self, now: float) -> None:
        """Count the interrupted attempts as failed."""
        interrupted = self.interrupted
        self.interrupted = []
        for call in interrupted:
            if call.position not in self._ledger.open:
                continue
            error = StepInterrupted(
                f"Step {call.name} was cut off in attempt {call.attempts}: its process died, "
                "froze, or reached the platform's time limit."
            )
            is_to_blame = call.alone and len(interrupted) == 1
            self._fail(Failure(call, error, counted=is_to_blame, crashed=True), now)

    def save_progress(self) -> None:
        """Record the heartbeats' new progress, unless that was done a moment ago."""
        if self._attempts and self._loop.time() >= self._may_save_at:
            for attempt in self._unsaved():
                self._save(attempt)
                self._may_save_at = self._loop.time() + _SAVE_EVERY

    def abort(self) -> None:
        """Stop everything, and record nothing."""
        for attempt in [*self._attempts.values()]:
            attempt.abandon()
            self._forget(attempt)
        for effect in self._effects.values():
            if not effect.task.cancel() and not effect.task.cancelled():
                effect.task.exception()  # Or asyncio would log that nobody has looked at it.
        self._release_quarantine()

    async def _perform(
        self, caller: Record, call: Call, link: Link, cancel: bool
    ) -> CallOutcome | None:
        while True:
            try:
                return await perform(self._host.control, caller, call, link, cancel)
            except StoreError:
                if not self.has_work_to_lose():
                    raise
                await asyncio.sleep(1)

    def _ready_effects(self) -> Iterable[OpenCall]:
        """A suspended run does nothing to others. It still joins an event, or it could miss it."""
        ready = self._allowed_effects()
        if self._ledger.suspended:
            return (call for call in ready if call.kind == "event")
        return chain(self._live.to_cancel.values(), ready)

    def _allowed(self, calls: Mapping[int, OpenCall]) -> Iterable[OpenCall]:
        """Those that need not wait for the run to get a place back."""
        claims = self._live.claims
        if not claims.is_blocked:
            return calls.values()
        if not claims.going_on:
            return ()
        futures = self._execution.open
        return (call for at, call in calls.items() if claims.allows(futures[at].call.within))

    def _allowed_effects(self) -> Iterable[OpenCall]:
        """As `_allowed`, but none passes an earlier one that is done to the same run."""
        ready = self._ledger.ready_effects
        if not self._live.claims.going_on:
            return self._allowed(ready)
        allowed = set(self._allowed(ready))
        held_up = set()
        for call in ready.values():
            if call.target in held_up or call not in allowed:
                held_up.add(call.target)
                allowed.discard(call)
        return [call for call in ready.values() if call in allowed]

    def _has_time_for(self, call: OpenCall, now: float) -> bool:
        if self._budget is None:
            return True
        options = self._work(call).options
        timeout = options.get("timeout")
        # One that cannot be repeated hands over too, unless it would have to wait for others.
        has_one_chance = options.get("at_most_once") and not self._attempts
        if timeout is None and (call.was_cut_short or has_one_chance):
            return self._budget.allows_long_step(now)
        return self._budget.allows_step(now, timeout)

    def _choose_suspect(self) -> list[OpenCall]:
        """One at a time in the whole process, so that another crash has only one step to blame."""
        if self._attempts or self._host.quarantined:
            return []
        self._host.quarantined = self._holds_quarantine = True
        return [next(iter(self._allowed(self._ledger.suspects)))]

    def _collect_attempts(self, now: float) -> None:
        ended = self._ended
        self._ended = []
        self.unrecorded += ended
        self.progressed = True
        for attempt in ended:
            self._forget(attempt)
            position = attempt.call.position
            if attempt.stopped:
                self._live.deliver(CallOutcome(position, "cancelled"))
            elif attempt.error is None:
                self._live.deliver(CallOutcome(position, "ok", attempt.value))
            else:
                self._save(attempt)
                self._fail(Failure(attempt.call, attempt.error), now)
                attempt.error = None  # Through its traceback, the two would be a cycle.

    def _collect_effects(self) -> None:
        done = [position for position, effect in self._effects.items() if effect.task.done()]
        for position in done:
            self.progressed = True
            call, task = self._effects.pop(position)
            outcome = task.result()
            if outcome is not None and call.kind == "event" and self._ledger.suspended:
                self._live.hold(outcome)
            elif outcome is not None:
                self._live.deliver(outcome)
            elif position in self._ledger.ready_effects:
                self._live.record(j.Dispatched(position))

    def _cancel(self) -> None:
        for position in self._execution.cancelling:
            call = self._ledger.open.get(position)
            if call is None or position in self._live.outcomes:
                continue
            if position in self._attempts:
                if not self._execution.open[position].shielded:
                    self._attempts[position].cancel()
            elif call.kind == "step":
                self._live.deliver(self._outcome_of_idle_step(position))
            elif call.kind == "call":
                self._live.to_cancel[position] = call
        self._execution.cancelling.clear()

    def _outcome_of_idle_step(self, position: int) -> CallOutcome:
        """One whose outcome waits in the journal has ended, and must not seem unfinished."""
        held = self._ledger.outcomes.get(position)
        if held is None:
            return CallOutcome(position, "cancelled")
        return CallOutcome(position, held.how, held.value)

    def _give_up(self, now: float) -> None:
        """Leave the running attempts behind, so that the wake can end."""
        is_out_of_time = self._host.stop_by is None
        cause = "the function's time limit" if is_out_of_time else "a shutdown"
        for attempt in [*self._attempts.values()]:
            attempt.abandon()
            self._forget(attempt)
            self._save(attempt)
            error: Exception = StepInterrupted(f"Step {attempt.name} was cut off by {cause}.")
            if is_out_of_time and not attempt.work.options.get("at_most_once"):
                error = TimeoutError(
                    f"Step {attempt.name} outlived the function's time limit. Raise the limit, "
                    "or split the step."
                )
            # A late start is excused only once, so a step that never fits runs out of attempts.
            is_excused = attempt.began_late and not attempt.call.was_cut_short
            self._fail(Failure(attempt.call, error, counted=is_out_of_time and not is_excused), now)

    def _fail(self, failure: Failure, now: float) -> None:
        record_failure(self._live, failure, self._work(failure.call).options, now, self.pauses)

    def _deadline(self) -> float:
        """When the attempts that are still running are given up."""
        return min(self._budget.end if self._budget else math.inf, self._host.stop_by or math.inf)

    def _on_end(self, attempt: Attempt) -> None:
        if self._attempts.get(attempt.call.position) is attempt:
            self._ended.append(attempt)
            self._notify()

    def _forget(self, attempt: Attempt) -> None:
        del self._attempts[attempt.call.position]
        self._host.attempts -= 1
        if attempt.emitted is not None:
            self.emitted.hurry()

    def _release_quarantine(self) -> None:
        if self._holds_quarantine:
            self._host.quarantined = self._holds_quarantine = False

    def _work(self, call: OpenCall) -> StepWork:
        work: StepWork = self._execution.open[call.position].call.work
        return work

    def _unsaved(self) -> list[Attempt]:
        return [each for each in self._attempts.values() if each.saved is not each.call.progress]

    def _save(self, attempt: Attempt) -> None:
        progress = attempt.saved
        if progress is not attempt.call.progress:
            self._live.record(j.Heartbeat(attempt.call.position, attempt.name, progress))
            self.progressed = True
