"""Bugs that show when clocks differ, or when time runs out."""

from tests.simulation.bugs.planting import planted_for
from torpor.control.events import Events
from torpor.control.fork_point import ForkPoint
from torpor.engine import clock_skew, inbox
from torpor.engine.engine import Engine
from torpor.engine.inbox import Inbox
from torpor.engine.live import LiveRun
from torpor.engine.planning import plan_next
from torpor.engine.runner import Runner


@planted_for("core/clock_skew", "signals_that_a_fast_worker_took_in_beat_a_slow_workers_timeouts")
def a_turn_is_dated_before_a_message(patch):
    patch(LiveRun, "last_message_at", 0)


@planted_for(
    "core/clock_skew", "deferred_signal_that_a_fast_worker_found_beats_a_slow_workers_timeout"
)
def a_turn_is_dated_before_a_deferred_signal(patch):
    patch.edit(LiveRun.last_message_at, "max(at, signals.last_at)", "at")


@planted_for("core/clock_skew", "signal_that_is_read_after_the_deadline_still_beats_the_timeout")
def a_fast_senders_signal_counts_as_late(patch):
    patch.edit(Inbox._time_sent, "at = first.at", "pass")


@planted_for("core/clock_skew", "each_run_is_corrected_once_and_others_cost_nothing")
def a_fast_clients_start_waits(patch):
    patch.edit(clock_skew.correct_early_dates, "if run.state.at > after", "if False")


@planted_for("core/clock_skew", "message_from_a_fast_client_is_made_due")
def a_fast_clients_message_waits(patch):
    patch.edit(clock_skew.correct_early_dates, "filter(formats.is_readable, records)", "[]")


@planted_for("core/clock_skew", "retry_and_publish_are_due_by_the_workers_clock")
def a_fast_clients_retry_waits(patch):
    patch("torpor.control.lifecycle._at_once", lambda run, now: now)


@planted_for("core/clock_skew", "retry_and_publish_are_due_by_the_workers_clock")
def a_fast_clients_event_waits(patch):
    patch.edit(Events._publish, "min(now, event.record.created_at)", "now")


@planted_for("core/clock_skew", "fork_by_a_slow_client_does_not_take_the_time_back")
def a_slow_clients_fork_goes_back_in_time(patch):
    patch.edit(ForkPoint.check, "max(self._now, self._cut_time)", "self._now")


@planted_for(
    "core/time_limit", "step_that_began_late_is_cut_off_for_free_and_then_has_a_whole_invocation"
)
def a_late_start_costs_an_attempt(patch):
    patch.edit(Runner._give_up, "attempt.began_late and", "False and")


@planted_for("core/time_limit", "step_that_always_begins_late_and_never_fits_is_excused_only_once")
def a_late_start_is_excused_for_ever(patch):
    patch.edit(Runner._give_up, " and not attempt.call.was_cut_short", "")


@planted_for("core/time_limit", "step_that_cannot_be_repeated_hands_over_and_does_not_begin_late")
def a_step_with_one_chance_begins_late(patch):
    patch.edit(Runner._has_time_for, " or has_one_chance", "")


@planted_for("core/time_limit", "wake_does_not_spin_while_a_slow_reply_outlasts_its_workflow")
def a_wake_spins_after_its_workflow_has_ended(patch):
    patch.edit(plan_next, " if live.ending is None else None", "")


@planted_for("core/bounds", "ring_that_reaches_a_wake_with_no_time_left_is_passed_on")
def a_wake_with_no_time_left_swallows_a_ring(patch):
    patch.edit(Engine.wake, "if was_rung_again:", "if False:")


@planted_for("core/clock_skew", "deferred_signals_are_dated_in_order_and_never_after_their_scan")
def a_fast_senders_deferred_signal_counts_as_late(patch):
    patch.edit(inbox._time_when_scanned, "message.at > signals.last_at + CLOCK_TOLERANCE", "False")


@planted_for("core/clock_skew", "deferred_signals_are_dated_in_order_and_never_after_their_scan")
def a_slow_senders_deferred_signal_goes_back_in_time(patch):
    patch.edit(inbox._time_when_scanned, "max(message.at, signals.at)", "message.at")


@planted_for("core/clock_skew", "deferred_signals_are_dated_in_order_and_never_after_their_scan")
def a_deferred_signal_is_dated_after_its_scan(patch):
    patch.edit(inbox._time_when_scanned, ", signals.last_at)", ", math.inf)")
