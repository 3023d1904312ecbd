"""A signal or a promise's value whose class changes while it waits to be read."""

import sys
from dataclasses import dataclass, make_dataclass

import pytest

from tests.behaviour.support import Approval, app_of, events, stall


@dataclass
class Paid:
    cents: int


@pytest.fixture
def add_field(monkeypatch):
    """Gives `Paid` a required field, and returns the function that rolls that back."""
    old = Paid

    def add_field():
        new = make_dataclass("Paid", [("cents", int), ("currency", str)])
        new.__module__ = __name__
        monkeypatch.setattr(sys.modules[__name__], "Paid", new)
        return lambda: monkeypatch.setattr(sys.modules[__name__], "Paid", old)

    return add_field


def deploy_of(workflow, monkeypatch, build):
    monkeypatch.setenv("TORPOR_BUILD", build)
    return app_of(workflow)


@pytest.mark.parametrize("as_list", [False, True])
def test_signal_stalls_the_run_until_a_rollback(simulate, add_field, monkeypatch, as_list):
    async def order(ctx):
        await ctx.sleep("1h")
        return (await ctx.wait_for_signal("paid", list[Paid] | None if as_list else Paid)).payload

    payload = [Paid(5)] if as_list else Paid(5)
    sim = simulate(deploy_of(order, monkeypatch, "old"))
    run = sim.start("run", "order")
    run.send_signal("paid", payload)
    sim.advance(0)
    roll_back = add_field()
    sim.deploy(deploy_of(order, monkeypatch, "new"))
    reason = stall(run)
    assert "signal 'paid'" in reason and "'currency' is new and has no default" in reason
    assert run.info().unread == ["paid"]
    roll_back()
    sim.deploy(deploy_of(order, monkeypatch, "old"))
    sim.advance("2m")
    assert run.result() == payload
    assert not events(run, "rejected")


def test_value_of_a_promise_stalls_the_run_until_a_rollback(simulate, add_field, monkeypatch):
    async def order(ctx):
        promise = await ctx.promise(Paid)
        ctx.report(promise.id)
        return await promise.result("1h")

    sim = simulate(deploy_of(order, monkeypatch, "old"))
    run = sim.start("run", "order")
    sim.advance(0)
    sim.resolve(run.info().progress, Paid(5))
    roll_back = add_field()
    sim.deploy(deploy_of(order, monkeypatch, "new"))
    assert "'currency' is new and has no default" in stall(run)
    sim.advance("2h")
    roll_back()
    sim.deploy(deploy_of(order, monkeypatch, "old"))
    sim.advance("1d")
    assert run.result() == Paid(5)


def test_other_misfits_are_still_rejected(simulate, add_field):
    async def order(ctx):
        one = await ctx.wait_for_signal("paid", Paid, timeout="1h")
        return one, await ctx.wait_for_signal("all", list[Paid], timeout="1h")

    run = simulate(app_of(order)).start("run", "order")
    run.send_signal("paid", {"cents": 5})
    run.send_signal("paid", Approval("ann", 5))
    run.send_signal("paid", [Paid(5)])
    run.send_signal("all", Paid(5))
    add_field()
    assert run.result() == (None, None)
    assert len(events(run, "rejected")) == 4
