"""What holds a run up, its relatives, and the overview of a store."""

import asyncio
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

import pytest

from tests.behaviour.support import START
from torpor import BadInput, Fatal, Retry, step
from torpor.model.reports import Blocked


@dataclass
class Decision:
    """Not a part of the schema."""

    verdict: Literal["yes", "no"]
    note: str = ""


@step(retry=Retry(delay="1h"))
async def charge():
    raise ConnectionError("gateway 10.0.0.7 is down")


async def decline(card):
    if card:
        raise Fatal(f"card {card} has no funds")


@pytest.fixture
def sim(app, simulate):
    @app.workflow
    async def busy(ctx):
        decision = ctx.wait_for_signal("decision", Decision, timeout="14d")
        await asyncio.gather(decision, ctx.sleep("2h"), ctx.wait_for_signal("any"), ctx.run(charge))

    @app.workflow
    async def booking(ctx):
        try:
            await ctx.sleep("9d")
        finally:
            await ctx.sleep("1h")

    @app.workflow
    async def nested(ctx, depth: int):
        if not depth:
            await asyncio.Event().wait()
        await ctx.options(id=f"depth-{depth - 1}").call(nested, depth - 1)

    @app.workflow
    async def pay(ctx, card: int, undo: bool = False):
        try:
            await ctx.run(decline, card)
        finally:
            if undo:
                await ctx.run(decline, 0)

    @app.workflow
    async def refund(ctx):
        try:
            await asyncio.wait_for(ctx.wait_for_signal("go"), 3600)
        except TimeoutError:
            await ctx.sleep("1h")
        try:
            await ctx.run(decline, 4111)
        except Fatal:
            await ctx.sleep("1h")
        await ctx.sleep("1h")

    @app.workflow
    async def order(ctx):
        await ctx.options(id="child").call(pay, 4111)

    return simulate(app)


def ask(sim, verb, *arguments, **options):
    """A verb that a person's tools use, and that a client has no method for."""
    return sim._portal.wait(getattr(sim._inner.backend, verb)(*arguments, **options))


def test_each_wait_has_its_own_deadline_and_a_failing_step_shows(sim):
    run = sim.start("run", "busy")
    sim.advance("1s")
    [listed] = ask(sim, "runs").runs
    assert listed == run.info()
    until = {wait.what: wait.until for wait in listed.waits}
    assert until == {
        "signal decision": START + timedelta(days=14),
        "sleep": START + timedelta(hours=2),
        "signal any": None,
        "step charge": listed.failing.retry_at,
    }
    assert (listed.failing.name, listed.failing.attempts) == ("charge", 1)
    assert listed.cause == "step charge: ConnectionError: gateway … is down"

    [(name, schema)] = ask(sim, "standing", "run").signal_schemas.items()
    assert (name, schema["required"], "description" in schema) == ("decision", ["verdict"], False)
    assert schema["properties"]["verdict"]["enum"] == ["yes", "no"]

    run.cancel(force=True)
    assert (run.info().waits, run.info().failing) == ([], None)


def test_run_is_cancelling_for_as_long_as_it_cleans_up(sim):
    run = sim.start("run", "booking")
    sim.advance("1s")
    run.cancel()
    assert (run.info().has_new_message, run.info().cancelling) == (True, False)
    sim.advance("1s")
    assert (run.info().has_new_message, run.info().cancelling) == (False, True)
    sim.advance("1h")
    assert (run.info().status, run.info().cancelling) == ("cancelled", False)


def test_run_says_for_how_long_it_handles_an_error_that_is_no_timeout(sim):
    run = sim.start("run", "refund")
    sim.advance("30m")
    handled = []
    for _ in range(5):
        handled.append(run.info().handling)
        sim.advance("1h")
    assert handled == [None, None, "Fatal", None, None]


def test_stall_is_traced_up_through_those_that_wait_for_it(sim):
    sim.start("top", "nested", 2)
    sim.advance("1s")
    assert ask(sim, "blocked") == [Blocked("depth-1", "depth-0"), Blocked("top", "depth-0")]
    assert ask(sim, "standing", "top").blocked_by == "depth-0"
    for id in ("top", "depth-0"):
        assert [run.id for run in ask(sim, "family", id).runs] == ["top", "depth-1", "depth-0"]
    sim.get("depth-1").cancel(force=True)
    assert ask(sim, "blocked") == []


def test_family_leaves_out_another_run_with_the_parents_id(sim):
    sim.start("top", "order")
    sim.advance("1s")
    sim.get("top").delete()
    sim.start("top", "booking")
    assert [run.id for run in ask(sim, "family", "child").runs] == ["child"]
    assert [run.id for run in ask(sim, "family", "top").runs] == ["top"]


def test_failed_child_is_its_parents_to_retry(sim):
    sim.start("top", "order")
    sim.advance("1s")
    groups = {each.workflow: each.may_retry for each in ask(sim, "overview").troubles}
    assert groups == {"order": True, "pay": False}
    assert 'its parent "top" has seen it fail' in ask(sim, "standing", "child").retry_refusal


def test_failures_are_grouped_by_cause_and_say_whether_they_can_be_retried(sim):
    sim.start("a", "pay", 4111)
    sim.start("b", "pay", 5500, undo=True)
    sim.start("c", "pay", 0)
    sim.advance("1s")
    overview = ask(sim, "overview")
    assert [(each.status, each.number) for each in overview.tallies] == [
        ("completed", 1),
        ("failed", 2),
    ]
    [trouble] = overview.troubles
    assert (trouble.cause, trouble.examples) == ("Fatal: card … has no funds", ["b", "a"])
    assert overview.hours[-1].numbers == {"completed": 1, "failed": 2}
    assert (overview.sampled, overview.late_apps) == ([], [])

    plain, undone = (ask(sim, "standing", id) for id in "ab")
    for standing in (plain, undone):
        assert [(each.call, each.name) for each in standing.culprits] == [(1, "decline")]
    assert plain.retry_refusal is None
    assert "steps ran after its failure" in undone.retry_refusal

    assert trouble.may_retry
    sim.get("a").delete()
    assert [each.may_retry for each in ask(sim, "overview").troubles] == [False]


def test_runs_are_found_by_when_they_were_started(sim):
    for hour in range(3):
        sim.start(f"hour-{hour}", "booking")
        sim.advance("1h")
    since, until = (START + timedelta(hours=hours) for hours in (1, 2))
    assert [run.id for run in sim.list(since=since, until=until)] == ["hour-1"]
    assert [run.id for run in sim.list(until=until, search="HOUR")] == ["hour-1", "hour-0"]
    assert sim.count(until=until) == 2
    assert sim.count(until=START.replace(year=1960)) == 0
    assert ask(sim, "count", since=since.isoformat().replace("+", " ")).number == 2
    with pytest.raises(BadInput, match="with its zone"):
        sim.list(since=since.replace(tzinfo=None))


def test_old_range_is_found_without_passing_over_newer_runs(sim):
    for hour in range(3):
        sim.options(tags=["all"]).start(f"hour-{hour}", "booking")
        sim.advance("1h")
    until = (START + timedelta(hours=1)).isoformat()
    for tag in (None, "all"):
        [found] = ask(sim, "runs", until=until, tag=tag, limit=1).runs
        assert found.id == "hour-0"
