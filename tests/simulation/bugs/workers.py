"""Bugs that show when builds overlap, a worker is blocked or dead, or the store is down."""

from tests.simulation.bugs.planting import planted, planted_for
from torpor.control import rewind
from torpor.control.lifecycle import Lifecycle
from torpor.engine import takeover
from torpor.engine.conclusion import conclude, stall_for_lost_results
from torpor.engine.deployment import Deployer
from torpor.engine.lease import Lease
from torpor.engine.lease_keeper import LeaseKeeper
from torpor.engine.rollout import ROLLOUT, leave_or_stall
from torpor.engine.runner import Runner
from torpor.engine.schedules import Schedules
from torpor.engine.wake import Wake
from torpor.engine.watchdog import AttemptWatchdog


def abandoned_when(patch, rule):
    async def is_abandoned(self, request):
        return rule(request)

    patch(Schedules, "_is_abandoned", is_abandoned)


@planted("schedules", "missed a time|lost for good")
def an_unknown_schedule_is_deleted_at_once(patch):
    abandoned_when(patch, lambda request: True)


@planted("schedules", "missed a time|lost for good")
def an_outage_counts_as_a_rollouts_time(patch):
    abandoned_when(patch, lambda request: request.lateness >= ROLLOUT)


@planted("schedules", "never deleted")
def an_unknown_schedule_is_kept(patch):
    abandoned_when(patch, lambda request: False)


@planted("schedules", "lost for good", "weak freeze", "create schedule")
def a_superseded_build_arms_its_schedules(patch):
    arm = Schedules.arm
    patch(Schedules, "arm", lambda self, since: arm(self, since, is_recorded=False))


@planted("schedules", "lost for good|never deleted")
def a_build_that_has_gone_stays_recorded(patch):
    async def ask_nothing(self):
        pass

    patch(Deployer, "question_other_build", ask_nothing)


@planted("outages", "ran again")
def results_are_dropped(patch):
    patch(Runner, "has_work_to_lose", lambda self: False)


@planted("outages", "ran again")
def a_rival_takes_over_at_once(patch):
    patch(Wake, "_holder_may_return", lambda self: False)


@planted("outages", "ran again")
def a_rival_waits_for_only_one_pause(patch):
    patch("torpor.engine.wake._GRACE_AFTER_OUTAGE", 4)


@planted_for("core/lease_keeper", "lease_is_renewed_and_its_holder_still_records_the_result")
def a_blocked_worker_loses_its_leases(patch):
    patch.edit(LeaseKeeper._renew, "now >= self._host.renewal_time(state.lease)", "False")


@planted_for("core/lease_keeper", "lease_is_renewed_and_its_holder_still_records_the_result")
def a_renewal_takes_the_run_from_its_holder(patch):
    patch.edit(LeaseKeeper._renew, "only_renews=True", "only_renews=False")


@planted_for("core/lease_keeper", "lease_that_has_become_anothers_is_not_renewed")
def the_keeper_renews_anothers_lease(patch):
    patch.edit(LeaseKeeper._renew, "state.holder == self._host.holder and ", "")


@planted_for("core/takeover", "child_that_ended_and_had_not_reported_is_taken", "TimeoutError")
def a_takeover_misses_a_run_that_has_ended(patch):
    patch.edit(takeover.possibly_leased, "if due.at > now", "if False")


@planted_for("core/takeover", "stalled_run_whose_hook_was_cut_off_is_taken")
def a_takeover_lists_only_what_is_running(patch):
    patch(takeover, "_LIVE_AND_HELD", ("running",))


@planted_for(
    "core/outages",
    "a_result_with_no_room_by_the_time_limit_stalls_and_costs_no_attempt",
    "StoreError",
)
def a_result_with_no_room_counts_as_a_crash(patch):
    patch.edit(stall_for_lost_results, "if not is_refusal or", "if True or")


@planted_for("core/ownership", "another_function_works_nothing_by_any_route", "DID NOT RAISE")
def another_function_takes_the_app(patch):
    patch(Deployer, "_check_owner", lambda *_: None)


@planted_for("core/backfill_races", "label_does_not_take_a_run_from_its_worker")
def a_commit_that_a_renewal_refused_is_not_made_again(patch):
    patch.edit(Lease._write, "self.record = conflict.record", "raise")


@planted_for("core/wake_races", "lease_is_renewed_while_the_store_refuses_a_result")
def a_lease_is_not_renewed_while_a_result_waits(patch):
    patch.edit(Lease.persist, "if self.held and", "if False and")


@planted_for("core/blocking", "blocking_does_not_time_out_another_runs_step", "RunFailed")
def a_blocked_loop_counts_against_every_step(patch):
    patch.edit(AttemptWatchdog._tick, "blocked_by_others > _ORDINARY_LATENESS", "False")


@planted_for("core/rollouts", "an_old_instance_leaves_a_stalled_run_for_the_build_that_mends_it")
def an_old_instance_stalls_a_retried_run_again(patch):
    patch.edit(leave_or_stall, 'lease.record.status != "stalled"', "not before.stalls")


@planted_for("core/lease_keeper", "loop_that_has_hung_for_an_hour_loses_its_leases")
def a_hung_worker_keeps_its_leases_for_ever(patch):
    patch("torpor.engine.lease_keeper._LONGEST_BLOCK", float("inf"))


@planted_for(
    "core/rollouts", "a_schedule_goes_on_past_a_run_that_a_dying_build_started", "RunConflict"
)
def a_schedule_sticks_at_a_run_that_another_build_started(patch):
    patch.edit(Schedules._fire, "suppress(RunConflict)", "suppress()")


@planted_for("core/rollouts", "an_old_instance_leaves_a_stalled_run_for_the_build_that_mends_it")
def an_old_instance_stalls_a_run_in_mid_wake(patch):
    patch.edit(Wake._leave_or_stall, "await leave_or_stall(", "await stall(")


@planted_for("core/rollouts", "each_new_build_gets_a_whole_rollout_to_take_a_run")
def a_retried_run_has_used_up_its_rollout(patch):
    patch.edit(Lifecycle.retry, ", mismatched_since=None", "")


@planted_for("core/rollouts", "an_old_instance_leaves_a_stalled_run_for_the_build_that_mends_it")
def a_run_that_is_handed_back_forgets_that_it_stalled(patch):
    patch.edit(leave_or_stall, "stalls=before.stalls", "stalls=0")


@planted_for("core/crashes", "on_trouble_that_keeps_killing_its_process_is_given_up")
def a_stalled_runs_hook_may_crash_for_ever(patch):
    patch.edit(conclude, "tries = state.stalls if", "tries = 0 if")


@planted_for("core/mid_step", "retry_goes_on_with_a_step_that_a_shutdown_cut_off_after_the_failure")
def a_retry_takes_any_step_that_was_cut_off_for_at_most_once(patch):
    patch.edit(rewind._must_not_repeat, "entry.repeatable is None", "entry.repeatable is not False")
