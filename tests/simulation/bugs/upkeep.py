"""Bugs in what looks after a store: blobs, rekeying and the backfill."""

from tests.simulation.bugs.planting import planted_for
from torpor.client.transactions import backend_in
from torpor.control import rekey
from torpor.control.backfill import Backfill
from torpor.control.blobs import transfer, upkeep
from torpor.control.table import Table
from torpor.model.encryption import Encryption
from torpor.model.store import gives_up_messages


@planted_for("core/blob_races", "blob_that_is_not_yet_committed_is_no_orphan")
def the_blobs_of_a_held_run_are_collected(patch):
    patch.edit(upkeep.collect_orphans, "StoredRun.of(run).state.holder is not None", "False")


@planted_for("core/blob_races", "blob_of_a_fork_that_takes_a_deleted_runs_id_is_no_orphan")
def the_blobs_of_a_deleted_runs_successor_are_collected(patch):
    patch.edit(
        upkeep.collect_orphans,
        "blobs, _ = await table.commit(blobs, Commit(state, blobs.due_at))",
        "pass",
    )


@planted_for("core/blob_races", "restart_keeps_the_blob_that_the_next_wake_has_written")
def a_restart_removes_the_new_journals_blobs(patch):
    patch.edit(upkeep.restarting, " if not name.startswith(current)", "")


@planted_for("core/blob_races", "fresh_start_in_a_transaction_leaves_the_old_blob_for_later")
def a_restart_removes_blobs_before_its_transaction_ends(patch):
    patch.edit(upkeep.restarting, " or table.may_roll_back", "")


@planted_for("core/blob_races", "delete_keeps_the_blob_of_a_new_run_with_that_id")
def a_delete_removes_the_next_runs_blobs(patch):
    patch.edit(upkeep.deleting, "await table.load(run.record.id) is not None", "False")


@planted_for("core/blob_races", "blob_goes_though_whoever_dropped_its_journal_dies")
def a_delete_that_dies_leaves_its_blobs(patch):
    patch.edit(upkeep.deleting, "await expect_orphans(table, blobs.app, run.record.id)", "blobs")


@planted_for("core/blob_races", "blob_goes_though_whoever_dropped_its_journal_dies")
def a_restart_that_dies_leaves_its_blobs(patch):
    patch.edit(upkeep.restarting, "await expect_orphans(table, run.app, run.id)", "pass")


@planted_for("core/blob_races", "blob_that_lands_after_a_forced_delete_goes_though_its_writer_dies")
def a_forced_delete_does_not_look_again(patch):
    patch.edit(upkeep.deleting, "if run.state.forced:", "if False:")


@planted_for("core/large_values", "a_forced_delete_in_the_middle_of_a_write_leaves_nothing")
def a_writer_leaves_the_blob_of_a_deleted_run(patch):
    patch.edit(transfer.write_blob, "await writer.remove()", "pass")


@planted_for("core/encryption", "rekey_takes_no_run_from_its_worker")
def a_rekey_takes_a_held_run(patch):
    patch.edit(rekey._Rekey._rewrite, 'record.kind == "run" and', "False and")


@planted_for("core/encryption", "rekey_rings_for_a_sleeping_run_again")
def a_rekey_leaves_a_stale_ring(patch):
    patch.edit(rekey._Rekey._rewrite, "written.due_at is not None and", "False and")


@planted_for("core/encryption", "rekey_goes_back_for_a_record_that_an_older_key_has_written_again")
def a_rekey_makes_one_pass(patch):
    patch.edit(rekey._Rekey.run, "if not changed or self._held:", "if True:")


@planted_for("core/encryption", "rekey_does_not_put_off_a_signal_that_comes_meanwhile")
def a_rekey_puts_off_a_signal(patch):
    patch.edit(Encryption.rewrite, "check_inbox=True", "check_inbox=False")


@planted_for("core/blob_races", "slow_write_for_a_deleted_run_leaves_no_part")
def a_slow_write_is_announced_only_once(patch):
    patch.edit(transfer._Writer.add, "await self._announce()", "pass")


@planted_for("core/backfill_races", "label_does_not_take_a_run_from_its_worker")
def a_label_takes_a_run_from_its_worker(patch):
    patch.edit(Backfill._label, "only_renews=True", "only_renews=False")


@planted_for("core/backfill_races", "sleeping_run_has_a_current_ring_after_its_label")
def a_label_leaves_a_stale_ring(patch):
    patch.edit(Backfill._label, "await self._ring(written.record)", "pass")


@planted_for("core/backfill_races", "label_does_not_put_off_a_signal_that_comes_meanwhile")
def a_label_puts_off_a_signal(patch):
    patch.edit(Backfill._label, "check_inbox=True", "check_inbox=False")


@planted_for("core/backfill", "retry_is_not_lost_to_the_backfill")
def a_commit_that_a_renewal_refused_counts(patch):
    patch.edit(Table.commit, "raise OnlyRenewed(found)", "return Written(found, False)")


@planted_for("core/backfill", "run_that_gets_a_signal_as_it_is_labelled_is_labelled")
def a_label_that_a_signal_refused_counts(patch):
    patch.edit(
        Table.commit, "found.writer.startswith(after.writer)", "is_same_commit(found, after)"
    )


@planted_for("core/memory_store", "messages_are_given_up_as_a_run_restarts_or_a_queue_is_read")
def a_run_that_restarts_keeps_its_read_messages(patch):
    patch.edit(gives_up_messages, "after.inbox_read > 0", "False")


@planted_for("core/memory_store", "messages_are_given_up_as_a_run_restarts_or_a_queue_is_read")
def a_queue_keeps_its_read_messages(patch):
    patch.edit(gives_up_messages, 'after.kind != "run"', "False")


@planted_for("core/blob_races", "fresh_start_in_a_transaction_leaves_the_old_blob_for_later")
def a_transaction_passes_for_a_plain_write(patch):
    patch.edit(backend_in, "may_roll_back = True", "may_roll_back = False")


@planted_for("core/blob_races", "restart_keeps_the_blob_of_a_new_fork_with_that_id")
def a_restart_removes_the_next_runs_blobs(patch):
    patch.edit(upkeep.restarting, "load_again(run)", "load(run.id)")
