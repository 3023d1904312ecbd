"""Between steps 3 and 4 of a wake: whether the run stays awake, and what it starts if so."""

from typing import NamedTuple

from torpor.engine.inbox import Inbox
from torpor.engine.live import LiveRun
from torpor.engine.runner import Runner
from torpor.model import journal as j
from torpor.model.ledger import OpenCall


class Plan(NamedTuple):
    """What a run that stays awake does next."""

    attempts: list[j.Attempted]
    effects: list[OpenCall]
    wake_at: float | None
    """When there is more to do, if no step ends and no message comes."""


def plan_next(
    live: LiveRun, runner: Runner, inbox: Inbox, now: float, linger: float, has_errands: bool
) -> Plan | None:
    """What to start next. None if the run has no reason to stay awake.

    Args:
        live: The run, whose turns have been taken.
        runner: Its steps and effects.
        inbox: Its messages.
        now: The time at which the turns were taken.
        linger: It stays for a timer that is at most this many seconds off.
        has_errands: Whether it must ask a limit for a place, or give one back.
    """
    if live.mismatch is not None:
        # The steps that are running end first, so that the mended code does not repeat them.
        return Plan([], [], None) if runner.running or live.outcomes else None
    if inbox.has_more:
        # A cancellation may be among the messages that are still to be read, so nothing starts.
        may_stay = runner.running or live.outcomes or runner.has_time(now)
        return Plan([], [], None) if may_stay else None
    if live.ending is not None and not runner.running:
        return None
    # Code that has ended takes no more turns, so no timer or message is worth waking for.
    wake_at = live.wake_at(now) if live.ending is None else None
    if live.can_advance(inbox.read_at):
        # A cancellation may be among the turns that are still to be taken, so nothing starts.
        return Plan([], [], wake_at)
    plan = Plan(runner.choose(now), runner.choose_effects(now), wake_at)
    if plan.attempts or plan.effects or runner.running or runner.waits_for_quarantine(now):
        return plan
    if has_errands:
        return plan
    is_soon = wake_at is not None and wake_at <= now + linger
    return plan if is_soon and runner.has_time(now) else None
