"""Bugs in wakes, inboxes and replay."""

import asyncio
import dataclasses
import os

from tests.simulation.bugs.planting import planted, planted_for
from torpor.control.lifecycle import Lifecycle
from torpor.control.reading import JournalReader
from torpor.engine import Engine, kinds, resuming, wake
from torpor.engine.inbox import Inbox
from torpor.engine.lease import Lease
from torpor.engine.live import LiveRun
from torpor.engine.planning import plan_next
from torpor.engine.read_ahead import ReadAhead
from torpor.engine.runner import Runner
from torpor.engine.wake import Wake
from torpor.model.ledger import Ledger
from torpor.model.memory import MemoryStore
from torpor.replay import pairing
from torpor.replay.matching import Pair
from torpor.replay.mixups import MixUps
from torpor.replay.patches import Patches
from torpor.replay.positions import Positions
from torpor.workflow.identity import functions


@planted("core", "ran twice|ran again|two outcomes")
def no_fencing(patch):
    def unchanged(self, seen):
        row = self._rows.get(seen.id)
        return row if row and row.record.incarnation == seen.incarnation else None

    patch(MemoryStore, "_unchanged", unchanged)


@planted("core", "never ends|was lost")
def no_inbox_check(patch):
    release = Lease.release
    patch(Lease, "release", lambda self, commit: release(self, commit._replace(check_inbox=False)))


@planted("core", "ran before it was recorded")
def effect_before_record(patch):
    commit_progress = Wake._commit_progress

    async def start_first(self, plan, now):
        recorded = [*plan.attempts]
        plan.attempts.clear()
        self._runner.launch(self._lease.run, recorded, [])
        await asyncio.sleep(0)
        return await commit_progress(self, plan._replace(attempts=recorded), now)

    patch(Wake, "_commit_progress", start_first)


@planted("core", "accepted twice")
def messages_have_no_keys(patch):
    append = MemoryStore.append

    async def forget_the_key(self, record, key, message, **conditions):
        return await append(self, record, os.urandom(8).hex(), message, **conditions)

    patch(MemoryStore, "append", forget_the_key)


@planted("core", "ended early")
def timers_fire_early(patch):
    patch("torpor.engine.live._is_ripe", lambda item, read_at: item.at <= read_at + 3)


@planted("core", "came in time", "weak freeze", "load run")
def timeouts_beat_signals(patch):
    patch(Inbox, "_time_sent", lambda self, message, now: now)


@planted("core", "never ends|came in time", "small bounds")
def deferred_signals_are_not_fetched(patch):
    patch(LiveRun, "signal_to_fetch", lambda self: None)


@planted("core", "was lost|got signals", "small bounds")
def a_signal_overtakes_the_deferred_ones(patch):
    patch(Inbox, "_must_defer", lambda self, name: name in self._live.ledger.signals)


@planted("core", "was lost|got signals|came in time")
def restart_drops_unread_signals(patch):
    patch(Ledger, "carried_over", lambda self: [])


@planted("core", "never ends")
def no_sweep(patch):
    patch(Engine, "sweep", lambda self, budget: asyncio.sleep(0))


@planted("core", "never ends")
def the_report_to_a_parent_is_not_owed(patch):
    conclude = wake.conclude

    async def finish_first(host, lease, commit):
        not_owed = commit.state._replace(reports_pending=False)
        done = await conclude(host, lease, commit._replace(state=not_owed))
        if done:
            await host.control.lifecycle.report(lease.run._replace(state=commit.state))
        return done

    patch(wake, "conclude", finish_first)


@planted("core", "at-most-once", "crash", "weak crash", "commit run", "prompt")
def at_most_once_is_forgotten(patch):
    work = Runner._work
    patch(Runner, "_work", lambda self, call: dataclasses.replace(work(self, call), options={}))


@planted("core", "given the result of|key")
def calls_are_matched_by_order(patch):
    def match(calls, records, accept, traits):
        return list(map(Pair, calls, records))

    patch(pairing, "match", match)
    patch(MixUps, "compare", lambda *args: None)


@planted("core", "given the result of|key")
def closures_are_not_looked_at(patch):
    patch(functions, "variables_of", lambda fn: [])


@planted("core", "given the result of|key")
def methods_may_change_places(patch):
    patch(MixUps, "compare", lambda *args: None)


@planted("core", "never ends", "prompt")
def old_code_ignores_a_patch(patch):
    patch(Patches, "note_turn", lambda self, recorded: None)


@planted("core", "two outcomes")
def a_finished_run_can_be_cancelled(patch):
    patch(Lifecycle, "cancel", lambda self, run, force: self._end(run))


@planted("core", "never ends|StoreUnavailable", "small bounds")
def the_store_may_drop_deferred_signals(patch):
    patch(LiveRun, "inbox_read", property(lambda self: self.inbox_scanned))


@planted("core", "TypeError|got signals|given the result", "small bounds")
def a_retrys_references_are_not_followed(patch):
    patch.edit(JournalReader._amend, "elif self._fills_in and", "elif False and")


@planted("everything", "before its delay")
def a_message_ends_a_delay(patch):
    patch.edit(Wake._claim, "if begins_at is not None and", "if False and")


@planted("everything", "never come to rest", "weak freeze", "create run")
def a_wake_spins_while_an_effect_outlasts_its_time(patch):
    patch.edit(Runner.seconds_until_needed, "if self._attempts:", "if True:")


@planted_for("core/leases", "signal_accepted_in_time_wins_although_the_wake_had_read_the_inbox")
def a_timer_fires_before_the_inbox_is_read_again(patch):
    patch.edit(Inbox.read_at, "lease.inbox_read_at", "self._table.now()")


@planted_for("core/wake_races", "timeout_waits_for_a_signal_far_back_in_the_inbox")
def a_timer_fires_before_the_inbox_is_read_to_its_end(patch):
    patch.edit(Inbox.read_at, "and self.is_behind", "and False")


@planted_for("core/wake_races", "no_step_starts_before_a_cancel_far_back_in_the_inbox")
def a_step_starts_before_the_inbox_is_read_to_its_end(patch):
    patch.edit(plan_next, "if inbox.has_more:", "if False:")


@planted_for("core/wake_races", "ring_that_comes_twice_is_passed_on_once")
def a_doubled_ring_stays_doubled(patch):
    patch(kinds, "_hop_once", lambda host, record: host.ring(record))


@planted_for("core/wake_races", "ring_is_passed_on_once_by_two_wakes_at_the_same_time")
def a_hop_that_was_overtaken_rings(patch):
    patch.edit(kinds._hop_once, "found is None or not is_same_commit(found, after)", "False")


@planted_for("core/wake_races", "ring_is_passed_on_though_a_reply_is_lost")
def a_hop_whose_reply_was_lost_does_not_ring(patch):
    patch.edit(kinds._hop_once, "not is_same_commit(found, after)", "True")


@planted_for("core/wake_races", "signal_that_lands_as_a_ring_is_passed_on_stays_due")
def a_hop_puts_off_a_signal(patch):
    patch.edit(kinds._hop_once, "check_inbox=True", "check_inbox=False")


@planted_for("core/wake_races", "record_that_was_read_ahead_is_not_used_much_later")
def an_old_reading_serves_a_wake(patch):
    patch.edit(ReadAhead.load, " and 0 <= now - early.at < _FRESH_FOR", "")


@planted_for("core/races", "copy_from_before_a_delete_does_not_stand_in_for_the_run_stored_again")
def a_copy_from_another_life_is_used(patch):
    patch.edit(resuming._is_earlier_copy, " and cached.life == state.life", "")


@planted_for("core/wake_races", "copy_of_a_format_1_run_is_not_used_for_a_shorter_journal")
def a_copy_that_is_ahead_of_its_journal_is_used(patch):
    patch.edit(resuming._is_earlier_copy, " and cached.pages <= record.pages", "")


@planted_for("behaviour/patches", "patch_is_not_taken_where_old_code_has_gone_on_to_another_timer")
def a_patch_takes_one_timer_for_another(patch):
    patch.edit(Positions.patched, "else timed_identity_of", "else identity_of")


@planted_for("behaviour/patches", "patch_is_not_taken_where_old_code_has_gone_on_to_act")
def a_patch_is_taken_after_an_emit(patch):
    patch.edit(Positions.patched, "turn.has_emitted or ", "")


@planted_for("behaviour/patches", "patch_is_not_taken_where_old_code_has_gone_on_to_act")
def a_patch_is_taken_after_an_answer(patch):
    patch.edit(Positions.patched, " or turn.answered", "")


@planted_for(
    "core/wake_races", "parked_copy_forgets_a_child_that_another_worker_has_stopped", "KeyError"
)
def a_parked_copy_stops_a_child_that_has_ended(patch):
    patch.edit(LiveRun.replay, "del self.to_cancel[position]", "pass")
