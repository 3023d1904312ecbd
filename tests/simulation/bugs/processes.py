"""Bugs in how a worker forks, and in how one process tells that another is at work."""

from tests.simulation.bugs.planting import planted_for
from torpor.engine import forking, remote_wakes, worker_lock
from torpor.engine.worker_lock import WorkerLock
from torpor.testing.step_threads import StepThreads


@planted_for("core/forking", "lock_that_is_being_made_is_not_taken_for_a_dead_workers")
def a_lock_is_named_before_it_is_locked(patch):
    patch.edit(worker_lock._create_locked, 'path.with_suffix(".new")', "path")


@planted_for("core/forking", "fork_waits_for_a_lock_that_is_being_made")
def a_fork_copies_a_lock_that_is_half_made(patch):
    patch.edit(WorkerLock.__init__, "with _not_forking:", "if True:")


@planted_for("core/forking", "worker_that_kept_runs_is_dead_to_each_of_its_group_that_looks")
def a_worker_that_kept_runs_leaves_no_sign(patch):
    patch.edit(WorkerLock.close, "if released:", "if True:")


@planted_for("core/forking", "worker_that_kept_runs_is_dead_to_each_of_its_group_that_looks")
def a_look_at_a_lock_passes_for_its_worker(patch):
    patch.edit(worker_lock._is_unlocked, "LOCK_SH", "LOCK_EX")


@planted_for("core/forking", "worker_that_kept_runs_is_dead_to_each_of_its_group_that_looks")
def another_groups_worker_counts_as_dead(patch):
    patch.edit(WorkerLock.dead, "{self._prefix}*", "*")


@planted_for(
    "core/forking",
    "worker_that_kept_runs_is_dead_to_each_of_its_group_that_looks",
    "FileNotFoundError",
)
def only_one_may_forget_a_dead_worker(patch):
    patch.edit(WorkerLock.forget, "suppress(OSError)", "suppress()")


@planted_for("core/forking", "child_neither_keeps_its_parents_lock_nor_removes_it")
def a_child_keeps_its_parents_lock(patch):
    patch.edit(worker_lock._close_in_child, "os.close(descriptor)", "pass")


@planted_for("core/forking", "child_neither_keeps_its_parents_lock_nor_removes_it", "KeyError")
def a_child_closes_its_parents_lock_again(patch):
    patch.edit(WorkerLock.close, "self._path not in _descriptors", "False")


@planted_for("core/forking", "signals_wait_until_a_child_has_its_default_handlers")
def a_signal_reaches_a_child_before_its_handlers(patch):
    patch.edit(forking._hold_signals, "_DEFAULTS", "()")


@planted_for("core/forking", "signals_wait_until_a_child_has_its_default_handlers")
def signals_stay_blocked_after_a_fork(patch):
    patch.edit(forking._release_signals, "if mask is not None:", "if False:")


@planted_for("core/forking", "signals_wait_until_a_child_has_its_default_handlers")
def a_child_keeps_the_workers_handlers(patch):
    patch.edit(forking._reset_signals, "signal.signal(number, default)", "pass")


@planted_for("core/forking", "signals_wait_until_a_child_has_its_default_handlers")
def a_child_stops_ignoring_a_signal(patch):
    patch.edit(forking._reset_signals, "callable(signal.getsignal(number))", "True")


@planted_for("core/forking", "signals_wait_until_a_child_has_its_default_handlers")
def a_childs_signal_wakes_its_parent(patch):
    patch.edit(forking._reset_signals, "signal.set_wakeup_fd(-1)", "pass")


@planted_for("core/forking", "signals_wait_until_a_child_has_its_default_handlers", "IndexError")
def a_child_cannot_leave_the_workers_block(patch):
    patch.edit(forking.default_signals_in_children, "if _blocks:", "if True:")


@planted_for("core/forking", "fork_by_a_child_or_after_the_worker_keeps_its_handlers")
def a_fork_with_no_worker_loses_its_handlers(patch):
    patch.edit(forking._hold_signals, "if _blocks:", "if True:")


@planted_for("core/forking", "fork_by_a_child_or_after_the_worker_keeps_its_handlers")
def a_childs_own_fork_loses_its_handlers(patch):
    patch.edit(forking._reset_signals, "_blocks.clear()", "pass")


@planted_for("core/remote_wakes", "wake_is_lost_when_nobody_works_its_run_twice_in_a_row")
def a_wake_is_lost_at_the_first_look(patch):
    patch.edit(remote_wakes.wait_while_worked, "(is_worked or was_worked)", "is_worked")


@planted_for("core/remote_wakes", "wake_is_lost_when_nobody_works_its_run_twice_in_a_row")
def a_lost_wake_is_awaited_for_ever(patch):
    patch.edit(remote_wakes.wait_while_worked, "was_worked = is_worked", "pass")


@planted_for("core/remote_wakes", "wake_is_lost_when_nobody_works_its_run_twice_in_a_row")
def a_wake_that_holds_its_lease_is_lost(patch):
    patch.edit(remote_wakes._is_leased, "return StoredRun", "return False and StoredRun")


@planted_for("core/remote_wakes", "wake_is_lost_when_nobody_works_its_run_twice_in_a_row")
def a_later_releases_wake_is_lost(patch):
    patch.edit(remote_wakes._is_leased, 'record.status == "running"', "False")


@planted_for("core/remote_wakes", "record_that_is_not_due_is_not_rung")
def a_scheduler_rings_for_what_is_not_due(patch):
    patch.edit(remote_wakes.ring_and_wait, " or before.due_at > table.now()", "")


@planted_for("core/remote_wakes", "ringer_waits_until_a_wake_has_written_the_record")
def a_scheduler_does_not_wait_for_its_ring(patch):
    patch.edit(remote_wakes.ring_and_wait, "found.writer != before.writer", "True")


@planted_for("core/remote_wakes", "ringer_waits_until_a_wake_has_written_the_record")
def a_scheduler_waits_on_after_the_wake_has_begun(patch):
    patch.edit(remote_wakes.ring_and_wait, "found.writer != before.writer", "False")


@planted_for("core/remote_wakes", "ringer_gives_up_on_a_wake_that_never_begins")
def a_scheduler_waits_for_its_ring_for_ever(patch):
    patch.edit(remote_wakes.ring_and_wait, "waited < patience", "True")


@planted_for("core/simulator", "def_step_that_a_crash_cuts_off_ends_before_the_scenario_goes_on")
def a_step_outlives_a_simulated_crash(patch):
    patch.edit(StepThreads.wait, "if going:", "if False:")
