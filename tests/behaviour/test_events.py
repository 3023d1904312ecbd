"""Events: `publish` and `wait_for_event`."""

import asyncio

import pytest

from tests.behaviour.support import ONCE, START, Approval, after, events, failure
from torpor import App, BadInput, Unserializable
from torpor.model.talk import event_id


async def waiter(ctx, name="paid", timeout=None):
    event = await ctx.wait_for_event(name, timeout=timeout)
    return event and event.payload


def is_stored(sim, name):
    return sim._portal.wait(sim._world.store.load(event_id("shop", name))) is not None


def test_event_reaches_every_run_that_waits_with_its_payload_and_time(app, simulate):
    @app.workflow
    async def flow(ctx):
        event = await ctx.wait_for_event("paid/42", Approval)
        return event.payload, event.sent_at

    sim = simulate(app)
    runs = [sim.start(f"run-{number}", flow) for number in range(3)]
    sim.advance("90d")
    assert (runs[0].info().status, runs[0].info().waiting_on) == ("waiting", ["event paid/42"])
    assert sim.publish("paid/42", {"by": "ada", "amount": 5}) is True
    assert [run.result() for run in runs] == [(Approval("ada", 5), after(days=90))] * 3


def test_event_from_before_the_run_is_there_at_once_and_the_first_payload_stands(app, simulate):
    @app.workflow
    async def flow(ctx):
        return await waiter(ctx, timeout=0), await waiter(ctx), await waiter(ctx, "other", 0)

    sim = simulate(app)
    assert [sim.publish("paid", 1), sim.publish("paid", 2)] == [True, False]
    sim.advance("29d")
    assert sim.start("run", flow).result() == (1, 1, None)


def test_name_is_new_again_after_keep(app, simulate):
    app.workflow(waiter)
    sim = simulate(app)
    sim.publish("paid", 1, keep="1m")
    sim.advance("1m")
    assert sim.start("late", waiter, timeout=0).result() is None
    run = sim.start("patient", waiter)
    sim.advance(0)
    assert sim.publish("paid", 2, keep="1m") is True
    assert run.result() == 2


def test_run_that_waits_gets_an_event_that_is_not_kept_even_if_its_name_is_used_again(begin):
    sim, run = begin(waiter)
    assert [sim.publish("paid", 1, keep=0), sim.publish("paid", 2, keep=0)] == [True, True]
    assert run.result() == 1


@pytest.mark.parametrize(("published", "result"), [("59m", "yes"), ("61m", None)])
def test_event_beats_the_timeout_only_if_it_came_in_time(begin, published, result):
    sim, run = begin(waiter, timeout="1h")
    run.suspend()
    sim.advance(published)
    sim.publish("paid", "yes", keep=0)
    sim.advance("1d")
    run.resume()
    assert run.result() == result


def test_wait_gives_none_at_its_timeout(result_of):
    async def flow(ctx):
        return await ctx.wait_for_event("paid", timeout="2h"), ctx.now()

    assert result_of(flow) == (None, after(hours=2))


def test_workflow_publishes_to_another_and_learns_whether_it_was_new(app, simulate):
    app.workflow(waiter)

    @app.workflow
    async def payer(ctx):
        return await ctx.publish("paid", START), await ctx.publish("paid", "again")

    sim = simulate(app)
    run = sim.start("waiter", waiter)
    sim.advance(0)
    paying = sim.start("payer", payer)
    assert (paying.result(), run.result()) == ((True, False), START)
    assert [(each.kind, each.value) for each in events(paying, "returned")] == [
        ("publish", True),
        ("publish", False),
    ]


def test_names_belong_to_an_app(app, simulate):
    other = App("other")
    app.workflow(waiter)
    sim = simulate(app, other)
    run = sim.start("run", waiter)
    assert sim.publish("paid", "theirs", app="other") is True
    sim.advance(0)
    assert sim.publish("paid", "ours") is True
    assert run.result() == "ours"


def test_payload_that_does_not_fit_raises_in_the_workflow(begin):
    async def flow(ctx):
        await ctx.wait_for_event("paid", int)

    sim, run = begin(flow)
    sim.publish("paid", "many")
    error = failure(run)
    assert isinstance(error, BadInput)
    assert "Event 'paid' does not fit" in str(error)


def test_retried_run_gets_an_event_that_came_while_it_had_failed(begin):
    tries = []

    async def flaky():
        tries.append(1)
        if len(tries) == 1:
            raise ConnectionError

    async def flow(ctx):
        waiting = asyncio.create_task(waiter(ctx))
        await ctx.sleep("1m")
        await ctx.options(retry=ONCE).run(flaky)
        return await waiting

    sim, run = begin(flow)
    assert isinstance(failure(run), ConnectionError)
    sim.publish("paid", 7)
    sim.advance(0)
    run.retry()
    assert run.result() == 7


def test_event_is_deleted_when_keep_is_over(begin):
    sim, _ = begin(waiter)
    sim.publish("paid", keep="1h")
    sim.publish("unheard", keep="1h")
    sim.advance("59m")
    assert (is_stored(sim, "paid"), is_stored(sim, "unheard")) == (True, True)
    sim.advance("1m")
    assert (is_stored(sim, "paid"), is_stored(sim, "unheard")) == (False, False)


def test_name_is_deleted_once_its_waiters_have_gone_in_any_way(app, simulate):
    app.workflow(waiter)

    @app.workflow
    async def impatient(ctx):
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(60):
                await waiter(ctx)
        await ctx.wait_for_signal("never")

    sim = simulate(app)
    sim.start("timed-out", waiter, timeout="1m")
    sim.start("moved-on", impatient)
    deleted = sim.start("deleted", waiter)
    sim.advance("3h")
    assert is_stored(sim, "paid")
    deleted.cancel(force=True)
    deleted.delete()
    sim.advance("3h")
    assert not is_stored(sim, "paid")


def test_result_of_a_run_that_only_waits_for_an_event_says_that_it_never_ends(begin):
    sim, run = begin(waiter)
    with pytest.raises(TimeoutError, match="can never end.*event paid"):
        run.result()
    assert sim.now() == START


def test_wrong_publish_names_its_cause(app, simulate):
    sim = simulate(app)
    with pytest.raises(BadInput, match="An event's name must have 1 to 256"):
        sim.publish("")
    with pytest.raises(BadInput, match="soon"):
        sim.publish("paid", keep="soon")
    with pytest.raises(Unserializable, match="The payload of event paid"):
        sim.publish("paid", object())
    assert sim.publish("p" * 256)


@pytest.mark.parametrize(
    ("published_after", "keep", "result"), [(None, "10m", 1), ("10m", "10m", 1), ("2h", "1d", None)]
)
def test_wait_that_begins_while_the_run_is_suspended_gets_only_an_event_in_time(
    app, simulate, published_after, keep, result
):
    async def suspend():
        await sim.client.handle("run").suspend()

    @app.workflow
    async def flow(ctx):
        await ctx.run(suspend)
        return await waiter(ctx, timeout="1h")

    sim = simulate(app)
    run = sim.start("run", flow)
    if published_after:
        sim.advance(published_after)
    sim.publish("paid", 1, keep=keep)
    sim.advance("3h")
    assert run.info().status == "suspended"
    run.resume()
    assert run.result() == result
