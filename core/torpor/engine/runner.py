"""The steps and effects of one wake: which may start, and what becomes of those that end."""

import asyncio
import functools
import zlib
from collections.abc import Callable, Sequence
from itertools import chain, islice
from typing import Any

from torpor.engine.attempt import Attempt, Wrapper
from torpor.engine.budget import Budget
from torpor.engine.effects import perform
from torpor.engine.host import Host
from torpor.engine.live import CallOutcome, LiveRun
from torpor.model import journal as j
from torpor.model.errors import StepInterrupted
from torpor.model.failures import encode_error
from torpor.model.ledger import OpenCall
from torpor.model.logs import log
from torpor.model.names import step_key
from torpor.model.state import Link
from torpor.model.times import later
from torpor.workflow.calls import StepWork
from torpor.workflow.steps import Retry

_DEFAULT_RETRY = Retry()
_MAX_EFFECTS = 32
_QUARANTINE_AFTER = 2
"""After this many crashes, a step waits until no other such step runs in the process."""


class Runner:
    def __init__(
        self, host: Host, live: LiveRun, budget: Budget | None, notify: Callable[[], None]
    ) -> None:
        self._host, self._live, self._budget, self._notify = host, live, budget, notify
        self._ledger, self._execution = live.ledger, live.execution
        self._attempts: dict[int, Attempt] = {}
        self._effects: dict[int, tuple[OpenCall, asyncio.Task[CallOutcome | None]]] = {}
        self._ended: list[Attempt] = []
        self._to_cancel = live.to_cancel
        self._quarantine = False
        self.progressed = False
        self.interrupted = [*live.ledger.in_flight.values()]

    @property
    def running(self) -> bool:
        return bool(self._attempts or self._effects)

    @property
    def queued(self) -> bool:
        """Whether something could start, if only there were room and time."""
        ledger = self._ledger
        waiting = ledger.ready_steps or ledger.suspects or ledger.ready_effects or self._to_cancel
        return bool(waiting) and not ledger.suspended

    @property
    def unsaved(self) -> list[Attempt]:
        return [a for a in self._attempts.values() if a.saved is not a.call.progress]

    def has_time(self, now: float) -> bool:
        return self._host.stop_by is None and (self._budget is None or self._budget.fits(now))

    def recover(self, now: float) -> None:
        """Deal with the attempts that were running when an earlier wake died."""
        interrupted, self.interrupted = self.interrupted, []
        for call in interrupted:
            if call.position not in self._ledger.open:
                continue
            error = StepInterrupted(
                f"Step {call.name} was cut off in attempt {call.attempts}: its process died, "
                "froze, or reached the platform's time limit."
            )
            self._fail(call, error, now, counted=call.alone and len(interrupted) == 1, crashed=True)

    def collect(self, now: float) -> None:
        """Record what has ended, and stop what the workflow has cancelled."""
        ended, self._ended = self._ended, []
        for attempt in ended:
            self._forget(attempt)
            self.progressed = True
            position = attempt.call.position
            if attempt.stopped:
                self._settle(position, "cancelled")
            elif attempt.error is None:
                self._settle(position, "ok", attempt.value)
            else:
                self._save(attempt)
                self._fail(attempt.call, attempt.error, now)
        for position in [p for p, (_, task) in self._effects.items() if task.done()]:
            self.progressed = True
            if outcome := self._effects.pop(position)[1].result():
                self._settle(*outcome)
            elif position in self._ledger.ready_effects:
                self._live.record(j.Dispatched(position))
        if self._execution.cancelling:
            self._cancel()

    def save_progress(self) -> None:
        for attempt in self._attempts.values():
            self._save(attempt)

    def give_up(self, now: float, out_of_time: bool) -> None:
        """Leave the running attempts behind, so that the wake can end."""
        for attempt in [*self._attempts.values()]:
            attempt.abandon()
            self._forget(attempt)
            self._save(attempt)
            error: Exception = StepInterrupted(f"Step {attempt.name} was cut off by a shutdown.")
            if out_of_time and not attempt.work.options.get("at_most_once"):
                error = TimeoutError(
                    f"Step {attempt.name} outlived the function's time limit. Raise the limit, "
                    "or split the step."
                )
            self._fail(attempt.call, error, now, counted=out_of_time)

    def abort(self) -> None:
        """Stop everything, and record nothing."""
        for attempt in [*self._attempts.values()]:
            attempt.abandon()
            self._forget(attempt)
        for _, task in self._effects.values():
            if not task.cancel() and not task.cancelled():
                task.exception()
        self._release_quarantine()

    def choose(self, now: float) -> list[j.Attempted]:
        """The attempts to start, once the commit that records them has been made."""
        ledger, host = self._ledger, self._host
        if not self._attempts:
            self._release_quarantine()
        if ledger.suspended or host.stop_by is not None:
            return []
        if ledger.suspects:
            # One at a time, so that another crash has only one step to blame.
            calls = [] if self._attempts else [next(iter(ledger.suspects.values()))]
            if calls and calls[0].crashes >= _QUARANTINE_AFTER:
                if host.quarantined:
                    return []
                host.quarantined = self._quarantine = True
        else:
            room = host.app.max_parallel_steps - len(self._attempts)
            calls = [*islice(ledger.ready_steps.values(), room)]
        alone = self._quarantine or not host.attempts
        return [
            j.Attempted(call.position, call.name, call.attempts + 1, alone)
            for call in calls
            if self._budget is None
            or self._budget.allows_step(now, self._work(call).options.get("timeout"))
        ]

    def waits_for_quarantine(self, now: float) -> bool:
        blocked = self._host.quarantined and not self._quarantine
        return blocked and bool(self._ledger.suspects) and self.queued and self.has_time(now)

    def choose_effects(self, now: float) -> list[OpenCall]:
        if not (self._ledger.ready_effects or self._to_cancel) or self._ledger.suspended:
            return []
        if self._host.stop_by is not None or (self._budget and not self._budget.fits(now, 0)):
            return []
        chosen = {position: call for position, (call, _) in self._effects.items()}
        targets = {call.target for call in chosen.values()}
        for call in chain(self._to_cancel.values(), self._ledger.ready_effects.values()):
            if call.position in chosen:
                continue
            # What is done to one run is done in the order in which it was asked for.
            if call.target in targets or len(chosen) == _MAX_EFFECTS:
                break
            chosen[call.position] = call
            targets.add(call.target)
        return [call for position, call in chosen.items() if position not in self._effects]

    def launch(
        self, attempts: list[j.Attempted], effects: list[OpenCall], wrappers: Sequence[Wrapper]
    ) -> None:
        host, run_id, incarnation = self._host, self._execution.run_id, self._live.incarnation
        for entry in attempts:
            self._ledger.apply(entry)
            call = self._ledger.open[entry.position]
            work = self._work(call)
            attempt = Attempt(run_id, step_key(incarnation, call.position), call, work)
            self._attempts[call.position] = attempt
            host.attempts += 1
            fn = host.stand_in(work.fn, call.name) if host.mocks else work.fn
            attempt.start(fn, wrappers, self._on_end, self._notify)
        if attempts and self._budget:
            self._budget.used = True
        for call in effects:
            link = Link(run_id, incarnation, call.position, call.round)
            cancel = self._to_cancel.pop(call.position, None) is not None
            asked = self._execution.open[call.position].call
            task = asyncio.create_task(perform(host.control, asked, link, cancel))
            task.add_done_callback(lambda _: self._notify())
            self._effects[call.position] = call, task

    def _on_end(self, attempt: Attempt) -> None:
        if self._attempts.get(attempt.call.position) is attempt:
            self._ended.append(attempt)
            self._notify()

    def _forget(self, attempt: Attempt) -> None:
        del self._attempts[attempt.call.position]
        self._host.attempts -= 1

    def _release_quarantine(self) -> None:
        if self._quarantine:
            self._host.quarantined = self._quarantine = False

    def _work(self, call: OpenCall) -> StepWork:
        work: StepWork = self._execution.open[call.position].call.work
        return work

    def _settle(self, position: int, how: j.How, value: Any = None) -> None:
        self._live.outcomes.setdefault(position, (position, how, value))

    def _save(self, attempt: Attempt) -> None:
        if (progress := attempt.saved) is not attempt.call.progress:
            self._live.record(j.Heartbeat(attempt.call.position, attempt.name, progress))
            self.progressed = True

    def _cancel(self) -> None:
        for position in self._execution.cancelling:
            call = self._ledger.open.get(position)
            if call is None or position in self._live.outcomes:
                continue
            if position in self._attempts:
                if not self._execution.open[position].shielded:
                    self._attempts[position].cancel()
            elif call.kind == "step":
                self._settle(position, "cancelled")
            elif call.kind == "call":
                self._to_cancel[position] = call
        self._execution.cancelling.clear()

    def _fail(
        self,
        call: OpenCall,
        error: BaseException,
        now: float,
        *,
        counted: bool = True,
        crashed: bool = False,
    ) -> None:
        options = self._work(call).options
        retry: Retry = options.get("retry", _DEFAULT_RETRY)
        failures = call.failures + 1
        future = self._execution.open[call.position]
        last = future.no_more_attempts or options.get("at_most_once")
        if future.cancel_requested and not future.shielded:
            self._settle(call.position, "cancelled")
        elif last or (counted and retry.gives_up(failures, error)):
            self._settle(call.position, "error", encode_error(error))
        else:
            key = f"{step_key(self._live.incarnation, call.position)} {call.attempts}"
            chance = zlib.crc32(key.encode()) / 2**32
            pause = retry.backoff(failures, chance) if counted and not crashed else 0
            fault = functools.partial(j.AttemptFailed, call.position, call.name, call.attempts)
            self._live.record(fault(encode_error(error), later(now, pause), counted, crashed))
            run_id = self._execution.run_id
            log.info(
                "Step %r of run %r is tried again in %.1f s, after %r",
                *(call.name, run_id, pause, error),
                extra={"run_id": run_id},
            )
