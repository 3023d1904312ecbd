"""Each example does what it says, wherever its process dies."""

import sqlite3
from contextlib import closing
from datetime import timedelta
from types import SimpleNamespace

import pytest

from examples.booking import booking
from examples.countdown import countdown
from examples.expense import expense
from examples.long_import import long_import
from examples.onboarding import onboarding
from examples.order import order
from examples.reminder import reminder
from torpor import RunFailed, current_step
from torpor.testing import Simulator, crash_everywhere


@pytest.fixture
def printed(capsys):
    """The lines printed since the last call. A step that ran again printed the same line."""
    return lambda: [*dict.fromkeys(capsys.readouterr().out.splitlines())]


def without_keys(lines):
    return [line.partition(" [")[0] for line in lines]


def test_countdown_counts_down(printed):
    def scenario(sim):
        assert sim.start("run", countdown.countdown, 2, "30d").result() == 2
        assert printed() == ["Countdown: 2", "Countdown: 1", "Done"]

    crash_everywhere(countdown.app, scenario)


def test_onboarding_follows_up_after_three_days(printed):
    def scenario(sim):
        run = sim.start("run", onboarding.onboarding, "ada@example.com")
        sim.advance("71h")
        assert without_keys(printed()) == ["To ada@example.com: Welcome!"]
        sim.advance("1h")
        assert without_keys(printed()) == ["To ada@example.com: How is it going?"]
        assert run.info().status == "completed"

    crash_everywhere(onboarding.app, scenario)


@pytest.mark.parametrize(
    ("approved", "result", "payments"),
    [
        (True, "approved by grace", ["Paid 120.50 to ada"]),
        (False, "rejected by grace", []),
        ("perhaps", "expired", []),
    ],
)
def test_expense_is_paid_only_if_approved(printed, approved, result, payments):
    def scenario(sim):
        run = sim.start("e-1", "expense", "ada", "120.50")
        sim.advance("6d")
        assert printed() == ["Please decide on e-1: 120.50 for ada"]
        run.send_signal("decision", {"approved": approved, "by": "grace"})
        assert (run.result(), without_keys(printed())) == (result, payments)

    crash_everywhere(expense.app, scenario)


@pytest.mark.parametrize(
    ("payment", "result", "hours"),
    [("resolve", "shipped", 47), ("reject", "cancelled", 47), (None, "cancelled", 48)],
)
def test_order_is_shipped_only_if_paid_in_48_hours(printed, payment, result, hours):
    def scenario(sim):
        began, run = sim.now(), sim.start("o-1", order.order, "teapot")
        sim.advance("47h")
        reserved, request = printed()
        assert reserved == "Reserved a teapot for o-1"
        if payment:
            getattr(sim, payment)(request.split()[-1], "from the provider")
        assert (run.result(), printed()) == (result, [f"{result.title()} o-1"])
        assert sim.now() - began == timedelta(hours=hours)

    crash_everywhere(order.app, scenario)


def test_reminder_comes_every_30_days_until_complete(printed):
    def scenario(sim):
        run = sim.start("run", reminder.reminder, "Renew")
        sim.advance("89d")
        assert run.info().progress == {"sent": 2}
        run.send_signal("complete")
        sim.advance("365d")
        assert (run.result(), printed()) == (2, ["Reminder 1: Renew", "Reminder 2: Renew"])

    crash_everywhere(reminder.app, scenario)


def test_booking_keeps_a_whole_trip(printed):
    def scenario(sim):
        trip = sim.start("t", booking.booking, "Lisbon").result()
        assert trip == ["flight in Lisbon", "hotel in Lisbon", "car in Lisbon"]
        assert printed() == [f"Booked the {what} for t" for what in ("flight", "hotel", "car")]

    crash_everywhere(booking.app, scenario)


def test_booking_that_fails_is_undone_latest_first(printed):
    def scenario(sim):
        with pytest.raises(RunFailed, match="no car left"):
            sim.start("t", booking.booking, "Atlantis").result()
        assert printed() == [
            *(f"Booked the {what} for t" for what in ("flight", "hotel")),
            *(f"Released any {what} for t" for what in ("car", "hotel", "flight")),
        ]

    crash_everywhere(booking.app, scenario)


def test_booking_that_is_cancelled_is_undone(printed):
    def hotels_are_down(trip, what, city):
        if what == "hotel":
            raise ConnectionError

    def scenario(sim):
        sim.mock(booking.book, hotels_are_down)
        run = sim.start("t", booking.booking, "Lisbon")
        sim.advance(0)
        run.cancel()
        sim.advance(0)
        assert run.info().status == "cancelled"
        assert printed() == ["Released any hotel for t", "Released any flight for t"]

    crash_everywhere(booking.app, scenario)


def users_in(database):
    with closing(sqlite3.connect(database)) as db:
        return db.execute("SELECT email, name FROM users ORDER BY email").fetchall()


def test_import_goes_on_from_its_last_heartbeat(tmp_path, monkeypatch):
    users = [(f"user{i}@example.com", f"User {i}") for i in range(5)]
    source, database = tmp_path / "users.csv", tmp_path / "users.db"
    source.write_text("\n".join(map(",".join, [("email", "name"), *users])))
    beats = []

    def step_that_fails_after_its_first_batch():
        real = current_step()

        def heartbeat(done):
            real.heartbeat(done)
            beats.append(done)
            if beats == [2]:
                raise ConnectionError

        return SimpleNamespace(progress=real.progress, cancelled=False, heartbeat=heartbeat)

    monkeypatch.setattr(long_import, "BATCH", 2)
    monkeypatch.setattr(long_import, "current_step", step_that_fails_after_its_first_batch)

    def scenario(sim):
        beats.clear()
        database.unlink(missing_ok=True)
        assert sim.start("run", long_import.long_import, source, database).result() == 5
        assert users_in(database) == users

    crash_everywhere(long_import.app, scenario)
    scenario(Simulator(long_import.app))
    assert beats == [2, 4, 5]


def test_import_reads_a_file_as_a_spreadsheet_saves_it(tmp_path):
    source, database = tmp_path / "users.csv", tmp_path / "users.db"
    source.write_bytes(
        '\ufeffName, Email \r\n"Zoë, ""Z""", z@example.com\r\n\r\n,\r\n \r\n'.encode()
    )
    assert Simulator(long_import.app).start("run", "long_import", source, database).result() == 1
    assert users_in(database) == [("z@example.com", 'Zoë, "Z"')]


def test_import_of_a_file_with_other_columns_fails_at_once(tmp_path):
    source = tmp_path / "users.csv"
    source.write_text("mail;name\n")
    run = Simulator(long_import.app).start("run", "long_import", source, tmp_path / "users.db")
    with pytest.raises(RunFailed, match="needs the columns email and name"):
        run.result(timeout=0)
