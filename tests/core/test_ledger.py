"""The ledger, given journal entries by hand: what is open, and what happens next."""

from torpor.model import journal as j
from torpor.model.ledger import Ledger


def step(position):
    return j.Called(position, "step", "work", "")


def attempt(position, number=1):
    return j.Attempted(position, "work", number, True)


def failure(position, retry_at=0, counted=True, crashed=False):
    return j.AttemptFailed(position, "work", 1, None, retry_at, counted, crashed)


def wait(position, name, until=None):
    return j.Called(position, "signal", name, "", until)


def message(number, kind, at, name=""):
    return j.Received(number, j.Message(kind, at, name))


def taken(position, name, number):
    return j.Settled(0, position, "signal", name, "ok", [number, 0, None])


def test_a_step_is_ready_then_in_flight_then_gone():
    ledger = Ledger([step(1)])
    assert ([*ledger.ready_steps], [*ledger.in_flight]) == ([1], [])
    ledger.apply(attempt(1))
    assert ([*ledger.ready_steps], [*ledger.in_flight]) == ([], [1])
    ledger.apply(j.Settled(0, 1, "step", "work", "ok"))
    assert not (ledger.open or ledger.in_flight)


def test_a_failed_step_is_ready_again_only_when_its_backoff_is_over():
    ledger = Ledger([step(1), attempt(1), failure(1, retry_at=10)])
    assert ledger.next_retry(9) == 10
    assert not ledger.ready_steps
    assert ledger.next_retry(10) is None
    assert ledger.ready_steps[1].failures == 1


def test_a_crash_that_is_not_a_steps_own_does_not_count_against_it():
    ledger = Ledger([step(1), attempt(1), failure(1, counted=False, crashed=True)])
    assert (ledger.open[1].crashes, ledger.open[1].failures) == (1, 0)


def test_a_renewed_step_has_all_its_attempts_again():
    ledger = Ledger([step(1), attempt(1), failure(1, retry_at=10), attempt(1, 2), j.Renewed(1)])
    assert (ledger.ready_steps[1].failures, ledger.ready_steps[1].attempts) == (0, 2)


def test_the_earliest_goes_first_and_a_message_wins_a_tie_with_a_timer():
    for sent_at, first in (9, "signal"), (10, "signal"), (11, "timer"):
        ledger = Ledger([wait(1, "go", until=10), message(0, "signal", sent_at, "go")])
        assert ledger.next().what == first


def test_a_signal_is_offered_only_to_a_wait_of_its_name_and_oldest_first():
    ledger = Ledger([message(0, "signal", 1, "go"), message(1, "signal", 2, "go"), wait(1, "no")])
    assert ledger.next() is None
    ledger.apply(wait(2, "go"))
    assert ledger.next().order == 0
    ledger.apply_all([taken(2, "go", 0), wait(3, "go")])
    assert (ledger.next().order, ledger.unread) == (1, 1)


def test_a_dropped_wait_leaves_no_timer_behind():
    assert Ledger([wait(1, "go", until=10), j.Dropped(1, "signal", "go")]).next() is None


def test_a_cancel_goes_ahead_of_what_a_suspended_run_let_pile_up():
    ledger = Ledger([wait(1, "go"), message(0, "suspend", 1), message(1, "signal", 2, "go")])
    assert ledger.suspended
    ledger.apply(message(2, "cancel", 3))
    assert (ledger.next().what, ledger.suspended) == ("cancel", False)
    ledger.apply(j.Cancelling(3))
    assert ledger.next().what == "signal"


def test_a_restart_takes_along_the_unread_signals_and_the_cancel_in_their_order():
    sent = [message(0, "signal", 1, "a"), message(1, "signal", 2, "b"), message(2, "cancel", 3)]
    ledger = Ledger([*sent, message(3, "signal", 4, "a"), wait(1, "a"), taken(1, "a", 0)])
    assert [received.number for received in ledger.carried_over()] == [1, 2, 3]


def test_folding_in_batches_gives_what_folding_one_by_one_does():
    entries = [step(1), step(2), attempt(1), attempt(2), failure(2, retry_at=5)]
    entries += [j.Settled(0, 1, "step", "work", "ok"), step(3), attempt(3)]
    for cut in range(len(entries)):
        ledger = Ledger(entries[:cut])
        ledger.apply_all(entries[cut:])
        assert ([*ledger.open], [*ledger.in_flight], ledger.next_retry(0)) == ([2, 3], [3], 5)
