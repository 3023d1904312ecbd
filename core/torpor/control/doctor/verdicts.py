"""Reading a checkup: what it still waits for, and what it has shown."""

from collections.abc import Iterator
from typing import NamedTuple

from torpor.control.doctor.notes import FAR_SLEEP, NEAR_SLEEP, STAGES, Notes, Stage, stage_of
from torpor.control.table import StoredRun
from torpor.model.checks import Examination, Finding, Part
from torpor.model.store import OVER

_SWEEP_EVERY = 60
_LEAST_WAIT = NEAR_SLEEP + 4
"""The seconds that a canary gets once it has started, however short the wait."""
_SLOW = 15
"""A ring that is this many seconds late is worth a note."""

_PASSED: dict[Stage, str] = {
    "step": "The canary started, and ran its step",
    "sleep": "It woke from a sleep",
    "signal": "It woke for a signal",
    "far sleep": f"It woke from a sleep of {FAR_SLEEP // 60} min",
}
_FIXES: dict[Part, str] = {
    "function": "See that the function is deployed, that it starts (its log has any error), and "
    "that its timer calls it. If workers have taken its place, say so:\n    torpor move none",
    "timer": "See that the timer's queue is not paused, and that it may call the function.",
    "far timer": "See that the function may set the far timer, and that this may call it back.",
    "sweep": "See that the platform's cron is on, and calls the function's sweep every minute.",
    "url": "Have the function or its platform ask for credentials: set TORPOR_TOKEN for it, or "
    "take away the public's right to call it.",
}
_START_A_WORKER = (
    "Start a worker, or a scheduler for the function, on this store:\n"
    "    torpor worker FILE.py\n"
    "    torpor scheduler --wake URL"
)


class Checkup(NamedTuple):
    """One app's checkup, as it stands."""

    notes: Notes
    canary: StoredRun
    examination: Examination
    has_timer: bool
    first_deployed_at: float
    began_at: float
    now: float

    @property
    def waiting_for(self) -> list[str]:
        """In words. It is empty when there is nothing more to learn."""
        waits = []
        if self._is_canary_awaited:
            waits.append(f"the canary's {stage_of(self.canary)}")
        if self._is_sweep_awaited:
            waits.append("the sweep")
        return waits

    def findings(self) -> Iterator[Finding]:
        """Of the canary, the timer and the sweep."""
        if self.notes.ring_error:
            detail = f"The canary could not be rung. {self.notes.ring_error}"
            fix = "If the target is a store, it is your own rights that were tried. Clients that "
            yield Finding("timer", "fault", detail, fix + "use the function's URL need none.")
        yield from self._canary_findings()
        if self._sweep_every is not None:
            yield self._sweep_finding(self._sweep_every)

    def fix_for(self, part: Part) -> str:
        """The platform's advice, or else the core's."""
        needs_watcher = part in ("function", "timer", "far timer") and not self.has_timer
        return self.examination.fixes.get(part, _START_A_WORKER if needs_watcher else _FIXES[part])

    @property
    def _elapsed(self) -> float:
        return self.now - self.began_at

    @property
    def _sweep_every(self) -> float | None:
        return self.examination.sweep_every or (_SWEEP_EVERY if self.has_timer else None)

    @property
    def _was_woken_by_sweep(self) -> bool:
        return any(woken and woken.by_sweep for woken in map(self.notes.woken, STAGES))

    @property
    def _is_canary_awaited(self) -> bool:
        record, state = self.canary
        stage = stage_of(self.canary)
        if record.status in OVER or (self._was_woken_by_sweep and stage != "step"):
            return False
        if stage == "far sleep":
            return self.now < (state.wake_at or self.now) + self.notes.wait + _SWEEP_EVERY
        if self.canary.is_untouched and not self.has_timer and self.notes.swept_at is None:
            return self._elapsed < self.notes.head_start  # A worker would have come at once.
        least = 0 if self.canary.is_untouched else _LEAST_WAIT
        return self._elapsed < max(self.notes.wait, least)

    @property
    def _is_sweep_awaited(self) -> bool:
        every = self._sweep_every
        if every is None or self.notes.swept_at is not None:
            return False
        return every < self.notes.wait and self._elapsed < self.notes.wait

    def _canary_findings(self) -> Iterator[Finding]:
        current = stage_of(self.canary)
        for stage in STAGES if self.notes.long else STAGES[:-1]:
            woken = self.notes.woken(stage)
            if woken and woken.by_sweep:
                detail = (
                    f"Only the sweep woke the canary for its {stage}, {woken.lateness:.1f} s late. "
                    "The timer did not, so every run is woken late."
                )
                yield self._fault(_timer_for(stage), detail)
                return
            if stage == current:
                yield self._stuck(stage)
                return
            yield self._passed(stage, woken.lateness if woken else 0)

    def _passed(self, stage: Stage, lateness: float) -> Finding:
        how = "by the timer" if self.has_timer else "without the sweep"
        detail = f"{_PASSED[stage]}: woken {how}, {lateness:.2f} s late."
        if lateness < _SLOW:
            return Finding(stage, "ok", detail)
        fix = "A new deployment can be slow at first. If it stays so, look for a backlog."
        return Finding(stage, "note", detail, fix)

    def _stuck(self, stage: Stage) -> Finding:
        record, state = self.canary
        if record.status in OVER:
            detail = f"The canary is {record.status}. {state.error or ''}".strip()
            return Finding(stage, "fault", detail, "Look in the function's log, and try again.")
        if self.notes.woken(stage):
            detail = f"The canary was woken for its {stage}, and did not get through it."
            fix = "Look in the function's log for a crash, a time limit or a refused write."
            return Finding(stage, "fault", detail, fix)
        if stage == "step" and self.notes.swept_at is None:
            detail = f"No function or worker works this app: none woke in {self._elapsed:.0f} s."
            return self._fault("function", detail)
        detail = f"The timer did not wake the canary for its {stage}."
        return self._fault(_timer_for(stage), detail)

    def _sweep_finding(self, every: float) -> Finding:
        swept_at = self.notes.swept_at
        if swept_at is not None:
            seconds = max(swept_at - self.began_at, 0)
            return Finding("sweep", "ok", f"It runs: it found a lost ring in {seconds:.0f} s.")
        begins_in = self.first_deployed_at + self.examination.sweep_begins_within - self.now
        if begins_in > 0:
            detail = "None has come yet, as is usual for a new deployment."
            return Finding("sweep", "note", detail, f"Check again in {begins_in / 60 + 1:.0f} min.")
        if self._elapsed <= every:
            detail = f"Not checked: the next one may be {every:.0f} s off."
            return Finding("sweep", "note", detail, f"To wait for it: --wait {every + 40:.0f}s")
        detail = f"No sweep came in {self._elapsed:.0f} s. A lost ring would never be mended."
        return self._fault("sweep", detail)

    def _fault(self, part: Part, detail: str) -> Finding:
        return Finding(part, "fault", detail, self.fix_for(part))


def _timer_for(stage: Stage) -> Part:
    return "far timer" if stage == "far sleep" else "timer"
