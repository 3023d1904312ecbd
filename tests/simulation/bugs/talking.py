"""Bugs in events, questions and `signal_with_start`."""

import asyncio
import os

from tests.simulation.bugs.planting import planted, planted_for
from torpor.control.deletion import event_waiters
from torpor.control.events import Events
from torpor.control.lifecycle import Lifecycle
from torpor.control.messaging import Messaging
from torpor.control.questions import Questions
from torpor.control.signal_start import SignalStarter
from torpor.engine import talking
from torpor.engine.events import EventWake
from torpor.engine.inbox import Inbox
from torpor.engine.live import LiveRun
from torpor.engine.wake import Wake
from torpor.model import journal as j
from torpor.model.ledger import Ledger
from torpor.model.state import RunState


@planted("jobs", "job.* was lost")
def a_restart_drops_unread_signals(patch):
    patch(Ledger, "carried_over", lambda _: [])


@planted("jobs", "job.* was lost")
def a_run_ends_with_its_signal_unread(patch):
    patch(talking, "find_unread_start", lambda *_: asyncio.sleep(0))


@planted("jobs", "job.* was lost")
def a_fresh_start_drops_unread_signals(patch):
    patch(SignalStarter, "_unread_signals", lambda *_: asyncio.sleep(0, []))


@planted("jobs", "job.* was taken twice")
def a_repeated_call_gets_a_new_key(patch):
    signal = SignalStarter.signal
    patch(SignalStarter, "signal", lambda self, *args: signal(self, *args[:4], None))


@planted("waiters", "event of .* was lost", "weak freeze", "append event")
def a_refused_waiter_is_taken_as_queued(patch):
    enqueue = Events.enqueue

    async def ignore_refusal(*args):
        await enqueue(*args)
        return True

    patch(Events, "enqueue", ignore_refusal)


@planted("waiters", "event of .* was lost")
def a_timeout_does_not_look_for_its_event(patch):
    patch(Events, "look_up", lambda *_: asyncio.sleep(0))


@planted("waiters", "event of .* was lost")
def a_review_drops_every_waiter(patch):
    patch(EventWake, "_still_waits", lambda *_: asyncio.sleep(0, False))


@planted("waiters", "piled up")
def a_review_drops_no_waiter(patch):
    patch(EventWake, "_still_waits", lambda *_: asyncio.sleep(0, True))


@planted("waiters", "published twice|wrongly")
def a_repeated_publish_is_not_known(patch):
    publish = Events.publish
    patch(Events, "publish", lambda self, *args: publish(self, *args[:4], os.urandom(8).hex()))


@planted("questions", "answer to .* was lost")
def answers_count_as_sent_before_they_are(patch):
    send_answers = talking.send_answers

    async def record_first(host, lease, live):
        sent = j.AnswersSent(len(live.ledger.answers))
        await lease.hold(talking.RunCommit(lease.state, entries=[sent]))
        await send_answers(host, lease, live)
        live.committed(lease.record)

    patch(talking, "send_answers", record_first)


@planted("questions", "taken twice|wrong answer")
def a_repeated_question_is_put_again(patch):
    send = Messaging.send
    patch(Messaging, "send", lambda self, run, message, *_, **__: send(self, run, message))


@planted("waiters", "event of .* was lost|never ends")
def a_name_is_used_again_before_its_waiters_are_told(patch):
    patch(Events, "finish_telling", lambda self, event: asyncio.sleep(0, event))


@planted("waiters", "published twice|wrongly")
def an_event_that_is_opened_again_forgets_its_publishers(patch):
    patch.edit(Events._join, "publishers=known", "publishers=()")


@planted("waiters", "event of .* was lost", "weak freeze", "delete event", "small bounds")
def an_event_is_deleted_while_it_is_open(patch):
    patch.edit(EventWake._remove, "if event.is_open:", "if False:")


@planted("waiters", "event of .* was lost|never ends")
def a_review_loses_those_that_it_moves(patch):
    patch.edit(EventWake._review_some, "survivors.append(waiter)", "pass")


@planted_for("core/erasing", "event_forgets_a_deleted_waiter_and_no_other")
def a_delete_drops_the_other_waiters(patch):
    patch.edit(event_waiters._remove, "if waiter.link.id != run_id", "if False")


@planted("jobs", "parent's result was lost")
def a_fresh_start_does_not_tell_the_parent(patch):
    patch.edit(talking.start_afresh, "ending, links)", "ending, [])")


@planted("jobs", "job.* was lost")
def a_deferred_signal_does_not_start_a_run_afresh(patch):
    patch.edit(talking.find_unread_start, "if live.deferred:", "if False:")


@planted("jobs", "assertion of the product", "weak freeze", "commit run")
def a_forced_cancel_reports_on_a_fresh_start(patch):
    patch.edit(Lifecycle._end, " or found.incarnation != record.incarnation", "")


@planted("questions", "answer to .* was lost")
def a_run_ends_before_its_answers_are_sent(patch):
    patch.edit(Wake.run, "plan is None and live.ledger.answers", "False")


@planted("questions", "answer to .* was lost")
def a_finished_run_forgets_its_answers(patch):
    patch.edit(Questions.ask, "earlier is None or not earlier.pages", "True")


@planted_for("core/client_races", "question_that_was_never_put_is_not_pending", "DID NOT")
def a_record_counts_as_a_question_that_was_put(patch):
    patch.edit(Questions.ask, " or not earlier.pages", "")


_LATE_ASKER = "late_asker_does_not_bring_back_the_answer_of_a_deleted_run"


@planted_for("core/delete_races", _LATE_ASKER)
def an_answer_goes_to_any_record_of_its_id(patch):
    patch.edit(Questions.answer, " or record.origin != origin", "")


@planted_for("core/delete_races", _LATE_ASKER)
def a_question_that_is_sent_again_keeps_its_origin(patch):
    patch.edit(Questions._open, "retry=False", "retry=True")


@planted_for("core/wake_races", "run_that_starts_afresh_is_not_suspended_by_an_old_request")
def a_fresh_start_obeys_old_requests(patch):
    patch.edit(Inbox._receive, "live.inbox_scanned < live.ended_at_message", "False")


@planted_for(
    "behaviour/signal_with_start",
    "fresh_run_gets_the_unread_signals_but_not_a_question_that_was_refused",
    "NeverEnds",
)
def a_fresh_start_takes_a_question_that_was_refused(patch):
    patch.edit(LiveRun._turn_for_signal, "0 <= number < self.ended_at_message", "False")


@planted_for("core/races", "timeout_does_not_beat_an_event_whose_name_has_been_used_again")
def a_timeout_trusts_an_event_that_was_opened_again(patch):
    patch.edit(talking.look_up_event, "if not is_in_time(fact):", "if False:")


@planted_for("core/wake_races", "waiter_that_joins_as_its_event_is_cleared_away_is_told")
def an_event_is_closed_on_a_new_waiter(patch):
    patch.edit(EventWake._remove, "check_inbox=True", "check_inbox=False")


@planted_for("core/wake_races", "answer_that_comes_as_its_run_ends_is_read", "RunFinished")
def an_asker_reads_the_run_last(patch):
    patch.edit(
        Questions._read, "run.status in FINAL", "(await self._table.load(id)).status in FINAL"
    )


@planted_for(
    "core/wake_races",
    "resolve_that_is_taken_before_its_lost_reply_is_missed_succeeds",
    "PromiseSettled",
)
def a_settlement_that_was_taken_is_not_known_again(patch):
    patch(Messaging, "_was_received", lambda *_: asyncio.sleep(0, False))


@planted_for("core/wake_races", "event_for_a_wait_that_a_retry_took_back_reaches_no_other_call")
def an_event_goes_to_whatever_has_its_position(patch):
    patch.edit(Inbox._is_awaited, "return event_named_in", "return True or event_named_in")


@planted_for("behaviour/forks", "fork_answers_none_of_the_originals_questions")
def a_fork_answers_for_the_original(patch):
    patch.edit(talking.send_answers, " if each.question.startswith(own)", "")


@planted_for("behaviour/signal_with_start", "cancel_that_follows_the_signal_stands")
def an_earlier_signal_undoes_a_cancel(patch):
    patch.edit(talking.find_unread_start, "cancel.number if cancel else ", "")


@planted_for("core/wake_races", "cancel_that_ends_a_run_in_a_limits_queue_spares_its_fresh_start")
def a_fresh_start_keeps_the_cancel_that_ended_the_run(patch):
    patch(talking, "_without_cancel", lambda restart: restart)


@planted_for("core/wake_races", "review_keeps_the_waiter_of_a_run_that_it_had_read_before")
def a_review_trusts_what_it_read_of_a_run_before(patch):
    patch.edit(EventWake._review_some, "self._open_waits.clear()", "pass")


@planted_for(
    "behaviour/signal_with_start",
    "run_that_catches_its_cancel_before_taking_its_signal_starts_afresh",
    "[Ss]tall",
)
def a_run_that_caught_its_cancel_is_stalled_for_its_signal(patch):
    patch.edit(talking.find_unread_start, " and not ledger.cancel_delivered", "")


@planted_for(
    "behaviour/signal_with_start", "run_that_waits_to_start_afresh_shows_nothing_of_its_past"
)
def a_run_that_waits_to_start_afresh_shows_its_past(patch):
    patch.edit(RunState.delayed_until, "cancelling=False,", "")


@planted_for(
    "behaviour/signal_with_start",
    "fresh_run_that_takes_only_signals_from_itself_stalls",
    "RunFailed",
)
def a_run_that_signals_itself_starts_afresh_for_ever(patch):
    patch.edit(Ledger.has_worked_off, "<= number", "< math.inf")
