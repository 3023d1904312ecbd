"""Promises: one-shot values that are settled from outside, by a secret id."""

import asyncio
import contextlib

import pytest

from tests.behaviour.support import Approval, Notes, after
from torpor import BadInput, PromiseNotFound, PromiseRejected, PromiseSettled, WrongCall


def awaiting(ids, as_type=None, after=0):
    """A workflow that hands out a promise's id, sleeps, and gives the promise's value."""

    async def flow(ctx):
        promise = await (ctx.promise(as_type) if as_type else ctx.promise())
        await ctx.run(ids.note, promise.id)
        await ctx.sleep(after)
        return await promise.result()

    return flow


@pytest.mark.parametrize("wait_after", [0, "1d"], ids=["after the wait", "before the wait"])
def test_promise_gives_the_value_that_it_was_resolved_with(begin, wait_after):
    ids = Notes()
    sim, run = begin(awaiting(ids, after=wait_after))
    sim.advance("1h")
    assert run.info().status == "waiting"
    sim.resolve(ids[0], {"paid": (1, 2)})
    assert run.result() == {"paid": (1, 2)}


def test_rejected_promise_raises_with_the_reason(begin):
    async def flow(ctx):
        promise = await ctx.promise()
        ctx.report(promise.id)
        try:
            await promise.result()
        except PromiseRejected as error:
            await ctx.sleep("1h")
            return error.args

    sim, run = begin(flow)
    sim.reject(run.info().progress, "out of stock")
    assert run.result() == ("out of stock",)


def test_first_settlement_wins(begin):
    ids = Notes()
    sim, run = begin(awaiting(ids, after="1d"))
    sim.resolve(ids[0], "first")
    with pytest.raises(PromiseSettled):
        sim.resolve(ids[0], "second")
    sim.advance("1h")
    with pytest.raises(PromiseSettled):
        sim.reject(ids[0], "third")
    assert run.result() == "first"


def test_first_settlement_that_fits_wins(begin):
    ids = Notes()
    sim, run = begin(awaiting(ids, Approval, after="1d"))
    with contextlib.suppress(BadInput):
        sim.resolve(ids[0], {"by": "ann"})
    sim.resolve(ids[0], {"by": "bob", "amount": "3"})
    with contextlib.suppress(PromiseSettled):
        sim.resolve(ids[0], {"by": "cat", "amount": 4})
    sim.advance("1h")
    with pytest.raises(PromiseSettled):
        sim.resolve(ids[0], {"by": "dan", "amount": 5})
    assert run.result() == Approval("bob", 3)


def test_promise_can_be_awaited_again_after_a_timeout_and_after_its_value(begin):
    async def flow(ctx):
        promise = await ctx.promise(int)
        ctx.report(promise.id)
        with pytest.raises(TimeoutError):
            await promise.result(timeout="1h")
        timed_out = ctx.now()
        both = await asyncio.gather(promise.result(), promise.result())
        return timed_out, both, await promise.result(timeout=0)

    sim, run = begin(flow)
    sim.advance("2h")
    sim.resolve(run.info().progress, 7)
    assert run.result() == (after(hours=1), [7, 7], 7)


@pytest.mark.parametrize(("settled", "outcome"), [("59m", "value"), ("61m", "timeout")])
def test_promise_settled_before_its_deadline_wins_however_late_the_wake(begin, settled, outcome):
    async def flow(ctx):
        promise = await ctx.promise()
        ctx.report(promise.id)
        try:
            return await promise.result(timeout="1h")
        except TimeoutError:
            return "timeout"

    sim, run = begin(flow)
    run.suspend()
    sim.advance(settled)
    sim.resolve(run.info().progress, "value")
    sim.advance("1d")
    run.resume()
    assert run.result() == outcome


@pytest.mark.parametrize("order", [(0, 1), (1, 0)], ids=str)
def test_two_promises_may_be_settled_in_either_order(begin, order):
    async def flow(ctx):
        promises = [await ctx.promise(), await ctx.promise()]
        ctx.report([promise.id for promise in promises])
        return [await promise.result() for promise in promises]

    sim, run = begin(flow)
    for i in order:
        sim.resolve(run.info().progress[i], f"value {i}")
        sim.advance(0)
    assert run.result() == ["value 0", "value 1"]


def test_promise_id_with_one_character_wrong_settles_nothing(begin):
    ids = Notes()
    sim, run = begin(awaiting(ids))
    (id,) = ids
    near = [id[:i] + ("0" if id[i] != "0" else "1") + id[i + 1 :] for i in (0, len(id) - 5)]
    for wrong in *near, id[:-1], id + "0", "run", "":
        with pytest.raises(PromiseNotFound):
            sim.resolve(wrong, "wrong")
    sim.resolve(id, "right")
    assert run.result() == "right"


def test_promise_id_is_not_shown_in_the_history_or_the_info(begin):
    ids = []

    async def flow(ctx):
        promise = await ctx.promise()
        await ctx.run(lambda: ids.append(promise.id))
        await promise.result()

    _, run = begin(flow)
    assert ids[0][-20:] not in repr((run.history(), run.info()))


def test_promise_of_an_earlier_run_with_the_same_id_is_dead(begin):
    ids = Notes()
    sim, run = begin(flow := awaiting(ids))
    run.cancel(force=True)
    with pytest.raises(WrongCall):
        sim.resolve(ids[0], "after the end")
    sim.advance(0)
    run.delete()
    run = sim.start("run", flow)
    sim.advance(0)
    with pytest.raises(PromiseNotFound):
        sim.resolve(ids[0], "old")
    sim.resolve(ids[1], "new")
    assert run.result() == "new"
