"""Cron schedules: one run for each time, through clock changes and deployments."""

from datetime import UTC, datetime

from tests.behaviour.support import after
from torpor import App


def scheduled(cron, *args, sleep=0, **options):
    app = App("shop")

    @app.workflow
    async def report(ctx, *args, **kwargs):
        began = ctx.now()
        await ctx.sleep(sleep)
        return began, args, kwargs

    if cron:
        app.schedule("reports", cron, report, *args, **options)
    return app


def starts(sim):
    return [run.info().created_at for run in reversed(sim.list())]


def test_schedule_starts_one_run_for_each_time_from_its_first_deployment(simulate):
    sim = simulate(scheduled("0 9 * * *", "sales", pages=(1, 2)), start=after(hours=10))
    sim.advance("2d")
    assert [run.result() for run in sim.list()] == [
        (after(days=days, hours=9), ("sales",), {"pages": (1, 2)}) for days in (2, 1)
    ]


def test_scheduled_runs_may_overlap(simulate):
    sim = simulate(scheduled("30 * * * *", sleep="1d"))
    sim.advance("2h")
    assert len(sim.list(status="waiting")) == 2


def test_local_time_that_occurs_twice_fires_once(simulate):
    app = scheduled("30 2 * * *", tz="Europe/Paris")
    sim = simulate(app, start=datetime(2041, 10, 26, 12, tzinfo=UTC))
    sim.advance("2d")
    assert starts(sim) == [
        datetime(2041, 10, 27, 0, 30, tzinfo=UTC),
        datetime(2041, 10, 28, 1, 30, tzinfo=UTC),
    ]


def test_local_time_that_is_skipped_fires_at_the_next_valid_instant(simulate):
    app = scheduled("30 2 * * *", tz="Europe/Paris")
    sim = simulate(app, start=datetime(2041, 3, 30, 12, tzinfo=UTC))
    sim.advance("2d")
    assert starts(sim) == [
        datetime(2041, 3, 31, 1, 0, tzinfo=UTC),
        datetime(2041, 4, 1, 0, 30, tzinfo=UTC),
    ]


def test_deploying_again_neither_repeats_nor_skips_a_time(simulate):
    sim = simulate(scheduled("0 9 * * *"))
    sim.advance("9h")
    sim.list()[0].delete()
    sim.deploy(scheduled("0 9 * * *"))
    sim.advance("1d")
    assert starts(sim) == [after(days=1, hours=9)]


def test_schedule_follows_the_code_when_it_is_changed(simulate):
    sim = simulate(scheduled("0 9 * * *", "old"))
    sim.advance("5h")
    sim.deploy(scheduled("0 3,7 * * *", "new"))
    sim.advance("12h")
    assert [run.result() for run in sim.list()] == [(after(hours=7), ("new",), {})]


def test_removed_schedule_stops_and_starts_afresh_when_it_is_back(simulate):
    sim = simulate(scheduled("0 9 * * *"))
    sim.deploy(scheduled(None))
    sim.advance("2d")
    sim.deploy(scheduled("0 9 * * *"))
    sim.advance("1d")
    assert starts(sim) == [after(days=2, hours=9)]


def test_schedules_of_one_name_in_two_apps_both_fire(simulate):
    other = App("billing")

    @other.workflow
    async def invoice(ctx):
        pass

    other.schedule("reports", "0 9 * * *", "invoice")
    sim = simulate(scheduled("0 9 * * *"), other)
    sim.advance("1d")
    assert {run.info().app for run in sim.list(status="completed")} == {"shop", "billing"}
