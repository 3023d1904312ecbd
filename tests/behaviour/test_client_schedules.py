"""`client.schedule`, `unschedule` and `schedules`."""

import pytest

from tests.behaviour.support import Notes, after
from torpor import App, BadInput, WorkflowNotFound


@pytest.fixture
def sent():
    return Notes()


@pytest.fixture
def build(sent):
    def build(*declared):
        app = App("shop")

        @app.workflow
        async def digest(ctx, customer: int, style: str = "short"):
            await ctx.run(sent.note, (ctx.now().hour, customer, style))

        for name in declared:
            app.schedule(name, "0 12 * * *", digest, 0)
        return app

    return build


def test_schedule_starts_a_run_at_each_time_until_it_is_removed(simulate, build, sent):
    sim = simulate(build())
    sim.options(tags=["customer:42"]).schedule("d", "0 9 * * *", "digest", 42, tz="Europe/Paris")
    sim.advance("2d")
    assert sent == [(8, 42, "short")] * 2
    assert sim.count(tag="customer:42") == 2
    assert (sim.unschedule("d"), sim.unschedule("d")) == (True, False)
    sim.advance("2d")
    assert (len(sent), sim.schedules()) == (2, [])


def test_replacing_takes_effect_each_time(simulate, build, sent):
    sim = simulate(build())
    for cron, style in (
        ("0 9 * * *", "a"),
        ("0 9 * * *", "b"),
        ("0 7 * * *", "c"),
        ("0 9 * * *", "a"),
    ):
        sim.schedule("d", cron, "digest", 1, style=style)
        sim.advance("1d")
    assert sent == [(9, 1, "a"), (9, 1, "b"), (7, 1, "c"), (9, 1, "a")]


def test_deploys_leave_it_alone_and_both_kinds_are_listed(simulate, build, sent):
    sim = simulate(build("old"))
    sim.schedule("mine", "0 9 * * *", "digest", 1)
    sim.deploy(build("new"))
    assert [(each.name, each.cron, each.next_at, each.declared) for each in sim.schedules()] == [
        ("mine", "0 9 * * *", after(hours=9), False),
        ("new", "0 12 * * *", after(hours=12), True),
    ]
    sim.advance("34h")
    assert [customer for _, customer, _ in sent] == [1, 0, 1]


def test_declared_schedule_is_not_a_clients_until_the_code_gives_it_up(simulate, build, sent):
    sim = simulate(build("d"))
    with pytest.raises(BadInput, match='declared in the code of app "shop"'):
        sim.schedule("d", "0 9 * * *", "digest", 1)
    with pytest.raises(BadInput, match="declared in the code"):
        sim.unschedule("d")
    sim.advance("1d")
    sim.deploy(build())
    sim.schedule("d", "0 9 * * *", "digest", 1)
    sim.advance("1d")
    sim.deploy(build("d"))
    sim.advance("1d")
    assert sent == [(12, 0, "short"), (9, 1, "short"), (12, 0, "short")]


def test_wrong_arguments_are_named_and_the_old_schedule_stays(simulate, build, sent):
    sim = simulate(build())
    sim.schedule("d", "0 9 * * *", "digest", 1)
    for args, kwargs, cause in [
        (("d", "0 9 * * *", "digest"), {}, "customer"),
        (("d", "0 9 * * *", "digest", "many"), {}, "customer"),
        (("d", "0 9 * * *", "digest", 2), {"colour": 1}, "colour"),
        (("d", "0 25 * * *", "digest", 2), {}, "hour"),
        (("d", None, "digest", 2), {}, "cron must be text"),
        (("d", "0 9 * * *", "digest", 2), {"tz": "Mars/Base"}, "no time zone 'Mars/Base'"),
        (("a/b", "0 9 * * *", "digest", 2), {}, "A schedule's name"),
    ]:
        with pytest.raises(BadInput, match=cause):
            sim.schedule(*args, **kwargs)
    with pytest.raises(WorkflowNotFound):
        sim.schedule("d", "0 9 * * *", "digets", 2)
    sim.advance("1d")
    assert sent == [(9, 1, "short")]


def test_time_that_the_deployed_code_refuses_is_logged_and_the_next_is_kept(
    simulate, build, sent, caplog
):
    sim = simulate(build())
    sim.schedule("d", "0 9 * * *", "digest", 1)
    sim.deploy(App("shop"))
    sim.advance("1d")
    assert "Schedule 'd' could not start its run" in caplog.text
    sim.deploy(build())
    sim.advance("1d")
    assert sent == [(9, 1, "short")]
