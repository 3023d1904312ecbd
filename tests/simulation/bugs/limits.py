"""Bugs in limits."""

import asyncio
import itertools

from tests.simulation.bugs.planting import planted, planted_for
from torpor.control.lifecycle import Lifecycle
from torpor.control.limits import records
from torpor.control.limits.allowance import Allowance
from torpor.control.limits.claimants import Claimants
from torpor.engine import delay, talking
from torpor.engine.admission import admission
from torpor.engine.admission.askings import Askings
from torpor.engine.deployment import Deployer
from torpor.engine.limits.claims import Claims
from torpor.engine.limits.desk import Desk
from torpor.model.limits import claims_of


@planted("contention", "too many holders")
def one_place_too_many(patch):
    has_place = Allowance.has_place
    patch(Allowance, "has_place", lambda self, ahead=0: has_place(self, ahead - 1))


@planted("contention", "rate of . .* was passed", "weak freeze", "commit limit")
def a_late_admission_is_used(patch):
    enter = admission.Admission._enter

    async def never_late(self, asking, pace):
        await enter(self, asking, pace)
        asking.begin_by = asking.begin_by and float("inf")

    patch(admission.Admission, "_enter", never_late)


@planted("contention", "out of order")
def priority_is_ignored(patch):
    patch(admission, "rank_of", lambda priority, has_turn: int(has_turn))


@planted("contention", "out of order")
def the_last_to_come_goes_first(patch):
    arrivals = itertools.count()
    patch(admission, "rank_of", lambda priority, has_turn: priority * 10**6 + next(arrivals))


@planted("contention", "never ends")
def a_lost_offer_is_not_made_again(patch):
    check = Claimants.check

    async def silently(self, holder, numbers):
        quiet = Claimants(self._table, self._messaging)
        quiet.call = lambda claimant, at: self.find(holder.run_id, holder.ticket)
        return await check(quiet, holder, numbers)

    patch(Claimants, "check", silently)


@planted("contention", "leaked a place|never ends")
def holders_are_never_checked(patch):
    async def trust(self, holder, numbers):
        return holder._replace(check_at=self._table.now() + 20)

    patch(Claimants, "check", trust)


@planted("contention", "too many holders|never ends")
def leaving_frees_every_place(patch):
    take_out = records._take_out

    def take_out_all(allowance, request):
        take_out(allowance, request)
        if request.action == "leave":
            allowance.holders.clear()

    patch(records, "_take_out", take_out_all)


@planted("contention", "never ends")
def a_hold_is_never_given_back(patch):
    def keep(self, asking):
        self.forget_room(asking)
        del self.by_position[asking.need.position]

    patch(Askings, "withdraw", keep)
    patch(Claims, "leave", lambda self, ticket: None)


@planted("contention", "leaked a place|never ends")
def a_run_that_ends_keeps_its_places(patch):
    patch(Lifecycle, "give_back_places", lambda *_: asyncio.sleep(0))


@planted("contention", "too many holders|was passed")
def an_attempt_starts_though_it_did_not_enter(patch):
    patch.edit(
        admission.Admission._enter, "if until is None:", "if (until := until or math.inf) is None:"
    )


@planted("contention", "out of order", "weak freeze", "commit limit")
def a_newcomer_passes_the_queue(patch):
    patch.edit(Desk.has_room, "not sight.has_queue and ", "")


@planted("forking", "too many holders")
def a_fork_goes_on_without_its_places(patch):
    patch.edit(
        Askings.match_needs,
        "any(map(self.blocks_run, unheld))",
        "not self._ledger.began and bool(unheld)",
    )


@planted("contention", "never ends", "weak freeze", "append limit")
def a_join_of_a_deleted_record_counts(patch):
    patch.edit(records.LimitRecords._append_notes, 'result == "missing"', "False")
    patch.edit(
        records.LimitRecords.apply,
        "record is None or record.origin != noted_in",
        "noted_in is None",
    )


@planted_for("core/limit_races", "claim_is_stored_before_it_joins_the_queue")
def a_claim_joins_before_it_is_stored(patch):
    patch.edit(Claims.add, "self.is_changed = True", "pass")


@planted_for("core/limit_races", "place_is_kept_until_the_end_of_its_hold_is_stored")
def a_place_is_given_back_before_that_is_stored(patch):
    prepare = admission.Admission.prepare

    async def give_back_at_once(self, now, pauses):
        await prepare(self, now, pauses)
        for claim in self._claims:
            if claim.is_leaving:
                await self._give_back(claim)

    patch(admission.Admission, "prepare", give_back_at_once)


@planted_for("core/limit_races", "frozen_attempt_does_not_give_back_its_successors_place")
def an_attempt_takes_over_the_claim_of_one_that_died(patch):
    patch.edit(Askings.__init__, "claim.position in self._ledger.in_flight", "False")


@planted_for("core/limit_races", "offer_that_comes_after_its_hold_has_begun_changes_nothing")
def a_late_offer_takes_a_hold_back(patch):
    patch.edit(Claims.receive, " or not claim.awaits_offer", "")


@planted_for("core/limit_races", "check_of_an_offer_does_not_undo_the_entry_that_overtook_it")
def a_late_check_puts_a_holder_back(patch):
    patch.edit(
        records._take_out,
        "allowance.holders.get((holder.run_id, holder.ticket)) != holder",
        "False",
    )


@planted_for("core/limit_races", "place_from_before_a_restart_is_given_up")
def a_restart_keeps_its_claims(patch):
    patch.edit(claims_of, "claim.ticket.startswith(incarnation) and ", "")


@planted_for("core/limit_races", "entry_that_another_overtakes_is_decided_again")
def two_runs_each_make_a_limits_record(patch):
    patch.edit(records.LimitRecords._commit, "if not is_new:", "if False:")


@planted_for("core/limit_races", "entry_that_another_overtakes_is_decided_again")
def a_leave_whose_delete_was_refused_counts(patch):
    patch.edit(
        records.LimitRecords._commit,
        "self._table.delete(record):",
        "self._table.delete(record) and False:",
    )


@planted_for("core/limit_costs", "rings_of_a_rate_do_not_multiply_while_its_queue_drains")
def an_outdated_ring_of_a_limit_is_sent_again(patch):
    patch.edit(records.ring_for, "round(wake_at * 1e6)", "0")


@planted_for(
    "core/limit_faults", "run_that_starts_afresh_after_a_delay_gives_its_place_back_at_once"
)
def a_delayed_run_keeps_its_old_places(patch):
    patch.edit(delay.keep_delayed, "await host.control.lifecycle.give_back_places(run)", "pass")


@planted_for(
    "core/limit_faults", "run_that_starts_afresh_after_a_delay_gives_its_place_back_at_once"
)
def a_delayed_run_gives_its_places_back_only_as_it_begins(patch):
    patch.edit(talking.start_afresh, "commit.due_at if state.claims else ", "")


@planted_for(
    "core/limit_faults", "signal_to_a_run_that_waits_for_its_offers_time_does_not_cost_its_turn"
)
def a_signal_costs_a_waiter_its_turn(patch):
    patch.edit(delay.keep_delayed, "if not claim.is_leaving", "if False")


@planted_for("core/limit_costs", "deploy_asks_the_busy_limits_for_their_numbers_a_page_at_a_time")
def a_deploy_wakes_every_busy_limit_at_once(patch):
    patch.edit(Desk.follow_build, "_DOUBTED_AT_ONCE", "100")


@planted_for("core/limit_costs", "deploy_asks_the_busy_limits_for_their_numbers_a_page_at_a_time")
def a_deploy_wakes_only_one_page_of_limits(patch):
    patch.edit(Deployer._follow_build, "if limit_cursor is not None:", "if False:")


@planted_for("core/limit_costs", "deploy_gets_past_a_page_of_limits_that_stay_busy")
def a_deploy_wakes_the_same_page_of_limits_for_ever(patch):
    patch.edit(Deployer._follow_build, "(state.limit_cursor)", "(None)")


@planted_for("core/limit_races", "waiter_is_told_of_a_place_that_its_frozen_wake_took")
def a_waiter_that_holds_the_place_is_not_told(patch):
    patch.edit(Claimants.check, "claimant.claim is not None and claimant.awaits_offer", "False")


@planted_for("core/limit_faults", "dead_attempts_place_is_freed_though_its_run_is_not_woken")
def a_place_is_taken_from_a_holder_that_can_still_renew(patch):
    ending = "await self._table.commit(record, Commit(state._replace(lease=0), state.lease))"
    patch.edit(Claimants._is_given_up, ending, "pass")


@planted_for("core/limit_faults", "attempt_keeps_its_place_for_a_while_after_an_outage")
def a_place_is_taken_just_after_an_outage(patch):
    patch.edit(Claimants._is_given_up, "self._table.outage_seen_at", "0")
