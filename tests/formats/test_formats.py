"""The runs in format_1.db, which hold every kind of value, finish under today's code."""

import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.formats.workflows import START, VALUES, Line, make_app
from torpor import RunCancelled, RunConflict, current_step
from torpor.testing import Simulator


@pytest.fixture
def sim(tmp_path):
    path = shutil.copy(Path(__file__).with_name("format_1.db"), tmp_path)
    with Simulator(make_app(), start=START + timedelta(hours=1), store=f"sqlite:///{path}") as sim:
        sim.mock("bank", lambda: (current_step().attempt, current_step().key))
        sim.mock("copy_rows", lambda: (current_step().progress, current_step().key))
        yield sim


def test_every_run_is_listed_as_it_was_left(sim):
    statuses = {run.id: run.info().status for run in sim.list()}
    assert {id: status for id, status in statuses.items() if status != "waiting"} == {
        "completed": "completed",
        "failed": "failed",
        "in a step": "running",
        "pending": "pending",
        "stalled": "pending",  # Deploying its workflow again has put it in line.
        "suspended": "suspended",
    }
    assert len(statuses) == 17
    assert sim.get("signals").info().progress == {"wanted": 3}


@pytest.mark.parametrize(
    ("id", "result"),
    [
        ("completed", (True, timedelta(minutes=1))),
        ("pending", (True, timedelta(hours=1))),
        ("sleeping", (True, timedelta(days=30))),
        ("deadlines", (None, timedelta(days=3, minutes=1))),
        ("parent", (True, timedelta(days=5))),
        ("spawned", [1, 2]),
        ("restarted", "over"),
        ("stalled", "mended"),
    ],
)
def test_run_finishes_by_itself(sim, id, result):
    assert sim.get(id).result() == result


def test_values_and_exceptions_keep_their_types(sim):
    echoed, alike, code = sim.get("values").result()
    assert [(type(value), value) for value in echoed] == [(type(value), value) for value in VALUES]
    assert (alike, code) == ({"a": "A", "b": "B", "c": "C"}, 51)


def test_signals_keep_their_order_and_their_keys(sim):
    run = sim.get("signals")
    run.send_signal("number", 1, key="first")
    run.send_signal("number", 3)
    assert run.result() == [1, 2, 3]


def test_unread_signals_and_requests_are_shown(sim):
    unread = {run.id: run.info().unread for run in sim.list()}
    assert {id: names for id, names in unread.items() if names} == {
        "restarted": ["carried"],
        "signals": ["number"],
    }


def test_backlog_of_an_old_run_is_read_in_order(sim):
    run = sim.get("signals")
    for number in range(3, 40):
        run.send_signal("number", number)
    assert run.result() == [1, 2, 3]
    assert run.info().unread == ["number"] * 36


def test_promise_is_settled_by_the_id_that_was_handed_out(sim):
    run = sim.get("promised")
    sim.resolve(run.info().progress, {"item": "tea"})
    assert run.result() == Line("tea")


def test_suspended_run_resumes(sim):
    run = sim.get("suspended")
    sim.advance("1d")
    run.resume()
    assert run.result() == (True, timedelta(hours=25))


def test_cancelled_run_finishes_its_clean_up(sim):
    run = sim.get("cleaning up")
    with pytest.raises(RunCancelled):
        run.result()
    assert run.info().progress == "tidied"


@pytest.mark.parametrize("id", ["backing off", "failed"])
def test_next_attempt_has_the_same_idempotency_key(sim, id):
    run = sim.get(id)
    first = next(event.error for event in run.history() if event.error)
    if id == "failed":
        run.retry()
    attempt, key = run.result()
    assert (attempt, first) == (2, f"ConnectionError: {key}")


def test_step_that_was_cut_off_goes_on_from_its_heartbeat(sim):
    progress, key = sim.get("in a step").result()
    assert progress == {"row": 500, "key": key}


def test_start_reconnects_only_with_the_same_input(sim):
    assert sim.start("sleeping", "nap", timedelta(days=30)).info().status == "waiting"
    with pytest.raises(RunConflict):
        sim.start("sleeping", "nap", "31d")


def test_schedule_goes_on_from_its_cursor(sim):
    sim.advance("40d")
    [run] = sim.list(workflow="nightly")
    assert run.result() == datetime(2027, 1, 1, 2, tzinfo=UTC)
