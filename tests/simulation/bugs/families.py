"""Bugs in forks and in deletes."""

import asyncio

from tests.simulation.bugs.planting import planted, planted_for
from torpor.control import forks, starting
from torpor.control.deletion import erasure_notes, removal
from torpor.control.deletion.deleting import Deleter
from torpor.control.deletion.descendants import Descendants
from torpor.control.deletion.erasing import Erasure
from torpor.control.fork_point import ForkPoint
from torpor.control.lifecycle import Lifecycle
from torpor.control.messaging import Messaging
from torpor.control.signal_start import SignalStarter
from torpor.engine import commits, conclusion, effects, late_starts
from torpor.engine.wake import Wake


@planted("forking", "before it was whole", "small bounds", "weak crash", "commit run", "prompt")
def a_fork_that_is_half_copied_is_worked(patch):
    patch.edit(Wake._claim, "if state.copying:", "if False:")


@planted("forking", "not whole", "small bounds", "weak crash", "commit run", "prompt")
def a_repeated_fork_takes_half_a_copy_for_done(patch):
    patch.edit(forks._Copy._create, "if not found.copying:", "if True:")


@planted("forking", "had inherited")
def a_fork_lacks_the_outcomes_that_came_later(patch):
    patch.edit(ForkPoint.entries, "index in self._later_outcomes or ", "")


@planted("forking", "a fork took an unread")
def a_fork_inherits_unread_signals(patch):
    patch.edit(ForkPoint.entries, " and index not in self._unread", "")


@planted("erasing", "outlived its deleted family", "weak freeze", "late request", "create run")
def a_late_child_finds_no_note(patch):
    patch("torpor.engine.engine.is_late_child", lambda *_: asyncio.sleep(0, False))


@planted("erasing", "outlived its deleted family")
def children_are_found_only_in_journals(patch):
    patch(Descendants, "_take_children", lambda *_: asyncio.sleep(0))
    patch(Descendants, "_take_from_families", lambda *_: asyncio.sleep(0))


@planted_for("core/erasing", "long_line_is_traced_or_else_refused", "DID NOT RAISE")
def runs_below_a_deleted_one_are_not_looked_for(patch):
    patch(Descendants, "_take_from_families", lambda *_: asyncio.sleep(0))


@planted_for(
    "core/leases",
    "deleting_a_child_does_not_lose_the_result_that_it_owes_its_caller",
    "TimeoutError",
)
def a_delete_does_not_tell_the_parent(patch):
    patch.edit(Deleter.delete, "await self._lifecycle.report(run)", "pass")


@planted("erasing", "question outlived")
def a_delete_leaves_the_questions(patch):
    patch("torpor.control.deletion.removal.find_questions", lambda *_: asyncio.sleep(0, []))


@planted_for("core/fork_copying", "fork_that_was_cut_off_never_starts", "DID NOT RAISE RunNotFound")
def a_fork_that_is_half_copied_takes_messages(patch):
    patch.edit(Messaging.send, "if state.copying and", "if False and")


@planted_for("core/fork_copying", "fork_that_was_cut_off_never_starts", "DID NOT RAISE RunConflict")
def a_start_joins_a_fork_that_is_half_copied(patch):
    patch("torpor.control.starting.check_is_whole", lambda run: None)


@planted_for(
    "core/family_races",
    "fork_that_a_worker_begins_before_its_last_reply_comes_is_made",
    "RunConflict",
)
def a_fork_whose_last_reply_is_lost_fails(patch):
    patch.edit(forks._Copy._add, "if not found or", "if True or")


@planted_for("core/erasing", "child_that_is_being_started_is_deleted_too")
def a_late_start_is_not_withdrawn(patch):
    patch("torpor.engine.wake.withdraw", lambda *_: asyncio.sleep(0))


@planted_for(
    "core/family_races", "wake_that_lost_its_lease_leaves_the_child_that_its_successor_recorded"
)
def a_start_is_withdrawn_after_the_lease(patch):
    patch.edit(late_starts.withdraw, "not parent.state.is_leased(host.table.now())", "False")


@planted_for("core/family_races", "wake_whose_run_is_only_cancelled_leaves_the_child")
def a_start_is_withdrawn_though_its_parent_is_there(patch):
    patch.edit(late_starts.withdraw, "await host.table.load_again(parent.record)", "False")


@planted_for("core/family_races", "wake_whose_run_is_deleted_leaves_a_run_that_it_only_joined")
def a_joined_run_is_withdrawn(patch):
    patch(late_starts, "is_started_by", lambda *_: True)


@planted_for("core/erasing", "child_that_is_being_started_is_deleted_too")
def a_delete_does_not_look_again(patch):
    patch.edit(Erasure.erase, "await family.find(parents) if parents else []", "[]")


@planted_for("core/erasing", "children_that_a_lagging_listing_lacks_are_deleted")
def children_are_found_only_in_listings(patch):
    patch(Descendants, "_read_targets", lambda *_: asyncio.sleep(0, set()))


@planted_for("core/erasing", "late_child_of_a_parent_that_had_gone_never_runs")
def the_top_of_a_family_gets_no_note(patch):
    patch.edit(Erasure._delete, " or record.id == top", "")


@planted_for("core/erasing", "late_child_of_a_parent_that_had_gone_never_runs")
def a_top_that_has_gone_gets_no_note(patch):
    patch.edit(Descendants._belongs, "self.marks_of_gone_top.add(mark)", "pass")


@planted_for("core/erasing", "late_child_is_deleted_though_its_first_wake_dies_halfway")
def a_late_child_stays_half_deleted(patch):
    patch.edit(erasure_notes.is_late_child, " or is_half_deleted", "")


@planted_for("core/wake_races", "call_joins_a_run_that_is_retried_as_it_refuses_the_watch")
def a_refused_watch_counts_as_placed(patch):
    patch.edit(effects._call, "raise WriteConflict", "return None")


@planted_for("core/races", "run_stored_again_hears_from_a_child_that_has_already_reported")
def a_child_that_has_reported_is_waited_for(patch):
    patch.edit(effects._call, "is_known and record.status in FINAL", "False")


@planted_for("core/races", "run_stored_again_joins_again_after_its_watch_was_taken_back")
def a_watch_that_was_taken_back_counts_as_placed(patch):
    patch.edit(effects._call, "if is_new:", "if is_new or [*link] in child.state.links:")


@planted_for("core/races", "run_stored_again_hears_from_a_child_that_is_starting_afresh")
def a_child_that_is_starting_afresh_counts_as_watched(patch):
    patch.edit(effects._call, "if is_new:", "if is_new or started_by(child.state, link):")


@planted_for("core/races", "repeated_call_does_not_start_a_child_again_that_goes_as_it_is_read")
def a_child_that_goes_as_it_is_read_starts_again(patch):
    patch.edit(effects._report_again, "suppress(WriteConflict)", "suppress()")


@planted_for("core/races", "repeated_call_is_remembered_once")
def each_repeated_watch_is_kept(patch):
    patch.edit(commits._summary, "dict.fromkeys(map(tuple, live.links))", "live.links")


@planted_for("core/races", "run_stored_again_joins_again_after_its_watch_was_taken_back")
def a_repeated_watch_is_dropped(patch):
    patch.edit(effects._call, "post(record, watch)", 'post(record, watch, "the same key")')


@planted_for(
    "core/family_races", "delete_leaves_a_new_run_that_has_taken_a_descendants_id", "RunNotFound"
)
def a_delete_takes_a_new_run_for_a_descendant(patch):
    patch.edit(Erasure._read_again, "load_again(run.record)", "load(run.record.id)")


@planted_for(
    "core/family_races",
    "delete_does_not_claim_to_have_removed_a_run_that_was_retried",
    "DID NOT RAISE",
)
def a_delete_that_was_refused_counts_as_done(patch):
    patch.edit(removal._remove_records, "raise WriteConflict", "pass")


@planted_for("core/delete_races", "run_that_comes_back_in_mid_delete_has_lost_nothing", "BadInput")
def a_delete_does_not_mark_the_run_first(patch):
    patch.edit(removal._remove_records, "owned and not state.half_deleted", "False")


@planted_for("core/delete_races", "worker_finishes_a_delete_that_was_cut_off")
def a_half_deleted_run_never_comes_due(patch):
    patch.edit(removal._remove_records, "later(table.now(), _FINISH_AFTER)", "record.due_at")


@planted_for("core/delete_races", "worker_finishes_a_delete_that_was_cut_off")
def a_half_deleted_run_only_reports_again(patch):
    patch.edit(conclusion.finish_ended_run, " and not state.half_deleted", "")


@planted_for("core/delete_races", "worker_leaves_a_delete_that_is_under_way", "RunNotFound")
def a_half_deleted_run_is_due_at_once(patch):
    patch.setattr(removal, "_FINISH_AFTER", 0)


@planted_for("core/delete_races", "half_deleted_run_is_not_retried", "DID NOT RAISE")
def a_half_deleted_run_is_retried(patch):
    patch.edit(Lifecycle.retry, "state.half_deleted", "False")


@planted_for("core/delete_races", "signal_with_start_finishes_a_delete_that_was_cut_off")
def a_half_deleted_run_is_started_afresh(patch):
    patch.edit(SignalStarter._start_afresh, "state.half_deleted", "False")


@planted_for("core/erasing", "late_child_of_a_parent_that_had_gone_never_runs")
def a_late_child_looks_only_for_its_parents_note(patch):
    patch.edit(erasure_notes.is_late_child, "for mark in further", "for mark in ()")


@planted_for("core/erasing", "late_child_that_begins_during_the_delete_and_is_not_listed_yet")
def a_second_look_trusts_the_listing(patch):
    patch.edit(Descendants._look_again, "self._missing.pop(parent, ())", "()")


@planted_for("core/erasing", "late_child_with_a_long_delay_never_runs")
def a_delayed_child_outlasts_the_note(patch):
    patch("torpor.control.starting.LOOK_WITHIN", 365 * 86_400)


@planted_for("core/erasing", "delete_that_does_not_happen_dooms_no_later_child", "RunNotFound")
def a_refused_delete_leaves_its_note(patch):
    patch("torpor.control.deletion.erasing.take_back_note", lambda *_: asyncio.sleep(0))


@planted_for("core/erasing", "delete_that_does_not_happen_dooms_no_later_child", "RunNotFound")
def a_note_counts_though_its_run_lives_on(patch):
    patch.edit(erasure_notes.is_late_child, " and StoredRun.of(parent).state.forced", "")


@planted_for("core/family_races", "late_grandchild_never_runs_though_the_delete_died_below_the_top")
def a_parent_that_was_cut_off_gets_no_note(patch):
    patch.edit(Erasure._delete, " or current.state.was_cut_off", "")


@planted_for("core/erasing", "late_child_never_runs_though_its_parent_vanishes_in_mid_delete")
def a_run_that_vanishes_in_mid_delete_gets_no_note(patch):
    patch.edit(Erasure._delete, "if needs_note and", "if current and needs_note and")


@planted_for("core/erasing", "late_child_of_a_top_that_had_gone_is_found_though_it_has_begun")
def a_top_that_has_gone_gets_no_second_look(patch):
    patch.edit(Erasure.erase, "self._may_have_late_children.add(id)", "pass")


@planted_for(
    "core/fork_copying",
    "fork_that_was_cancelled_half_made_is_not_said_to_be_on_its_way",
    "RunNotFound",
)
def a_sender_is_told_to_wait_for_a_cancelled_fork(patch):
    patch.edit(Messaging.send, " and record.status not in FINAL", "")


@planted_for("core/fork_copying", "fork_that_was_cancelled_half_made_is_not_said_to_be_on_its_way")
def a_starter_is_told_to_wait_for_a_cancelled_fork(patch):
    patch.edit(starting.check_is_whole, "run.state.forced", "False")


@planted_for("core/blob_races", "fork_keeps_its_lease_while_it_copies_blobs", "RunConflict")
def a_fork_loses_its_lease_as_it_copies_blobs(patch):
    patch(forks._Copy, "_renew_lease", lambda self: asyncio.sleep(0))


@planted_for(
    "core/fork_copying", "fork_keeps_its_lease_while_it_reads_what_it_leaves_out", "RunConflict"
)
def a_fork_loses_its_lease_as_it_reads(patch):
    patch.edit(ForkPoint.entries, "self._indexed(after_read)", "self._indexed()")


@planted_for("core/blob_races", "fork_copies_no_blob_while_another_run_has_its_id")
def a_fork_copies_blobs_before_it_has_its_id(patch):
    patch.edit(forks._pages, "is_first = True", "is_first = False")


@planted_for(
    "core/family_races", "spawned_run_that_is_joined_during_a_step_is_not_cancelled_with_its_parent"
)
def a_run_that_is_joined_during_a_step_takes_the_joiner_for_its_starter(patch):
    patch.edit(commits._summary, "[*dict.fromkeys(map(tuple, live.links))]", "live.links")
