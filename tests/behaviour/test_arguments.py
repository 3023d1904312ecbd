"""Which arguments count as the same, and what a stall or a revision does about the others."""

import asyncio
import functools

import pytest

import torpor
from tests.behaviour.support import Notes, app_of, change, stall
from tests.behaviour.test_identity import by_closure, nobody_is_paid_yet, paid, pay  # noqa: F401
from torpor import Retry


def calling(call):
    async def flow(ctx):
        result = await call(ctx)
        await ctx.sleep("1d")
        return result

    return flow


SPELLINGS = [
    lambda ctx: ctx.run(pay, "ann"),
    lambda ctx: ctx.run(pay, who="ann"),
    lambda ctx: ctx.run(pay, "ann", 1),
    lambda ctx: ctx.run(functools.partial(pay, amount=1), "ann"),
]


@pytest.mark.parametrize("number", range(len(SPELLINGS)))
def test_same_arguments_spelled_otherwise_are_the_same_call(simulate, number):
    _, run = change(simulate, calling(SPELLINGS[number - 1]), calling(SPELLINGS[number]))
    assert (run.result(), paid) == ("ann", ["ann"])


def test_same_spelling_is_the_same_call_under_another_signature(simulate):
    @torpor.step(name="pay")
    async def renamed(payee, amount=5, note=""):
        return "never run"

    old = calling(lambda ctx: ctx.run(pay, "ann", amount=5))
    new = calling(lambda ctx: ctx.run(renamed, "ann", amount=5))
    assert change(simulate, old, new)[1].result() == "ann"


def test_childs_arguments_may_be_spelled_otherwise_and_are_named_when_they_differ(simulate):
    async def ship(ctx, item, count=1):
        return item

    def shipping(*args, **kwargs):
        app = app_of(calling(lambda ctx: ctx.call("ship", *args, **kwargs)))
        app.workflow(ship)
        return app

    sim = simulate(shipping("hat"))
    run = sim.start("run", "order")
    sim.advance(0)
    sim.deploy(shipping("hat", 2))
    message = stall(run)
    assert "with other arguments: count " in message
    assert "ctx.options(revision=2).call(...)" in message
    sim.deploy(shipping(count=1, item="hat"))
    assert run.result() == "hat"


def monthly(amount, **options):
    async def flow(ctx):
        for _ in range(3):
            await ctx.run(torpor.step(pay, **options), "ann", amount)
            await ctx.sleep("1d")

    return flow


def test_stall_names_the_argument_and_the_line_that_mends_it(simulate):
    sim, run = change(simulate, monthly(10), monthly(12))
    message = stall(run)
    assert "with other arguments: amount " in message
    assert "\n    @step(revision=2)\n" in message
    assert "has begun" not in message
    sim.deploy(app_of(monthly(12, revision=2)))
    assert (run.result(), len(paid)) == (None, 3)


def test_stall_names_the_variable_that_a_lambda_closes_over(simulate):
    old = calling(lambda ctx: by_closure(ctx, "ann"))
    message = stall(change(simulate, old, calling(lambda ctx: by_closure(ctx, "bob")))[1])
    assert "with other arguments: who " in message
    assert "ctx.options(revision=2).run(...)" in message


def test_calls_under_a_revision_are_checked_as_before(simulate):
    sim, run = change(simulate, monthly(10), monthly(12, revision=2))
    sim.advance("1d")
    sim.deploy(app_of(monthly(15, revision=2)))
    message = stall(run)
    assert "call 3 was" in message
    assert "@step(revision=3)" in message


def test_begun_call_is_not_covered_by_a_revision_and_accept_says_that_it_is_resent(
    simulate, caplog
):
    sent = Notes()

    async def flaky(amount):
        sent.append((amount, torpor.current_step().key))
        if len(sent) == 1:
            raise ConnectionError

    def sending(amount, revision):
        options = {"revision": revision, "retry": Retry(delay="1h")}
        return calling(lambda ctx: ctx.options(**options).run(flaky, amount))

    _, run = change(simulate, sending(10, 1), sending(12, 2))
    assert "accept would send it again, under the same key" in stall(run)
    assert len(sent) == 1
    run.retry(accept=True)
    run.result()
    assert sent == [(10, sent[0][1]), (12, sent[0][1])]
    assert "sent again" in caplog.text


def test_stall_warns_of_a_later_call_that_accept_would_resend(simulate):
    async def down(amount):
        raise ConnectionError

    def sending(amount):
        async def flow(ctx):
            await ctx.run(pay, "ann", amount)
            await ctx.options(retry=Retry(delay="1h")).run(down, amount)

        return flow

    assert "step down has begun" in stall(change(simulate, sending(10), sending(12))[1])


def fan_out(orders, **options):
    async def flow(ctx):
        run = ctx.options(**options).run
        results = await asyncio.gather(*(run(pay, *order) for order in orders))
        await ctx.sleep("1d")
        return results

    return flow


@pytest.mark.parametrize("options", [{"revision": 2}, {"match_args": False}], ids=str)
def test_changed_calls_of_one_turn_are_paired_by_what_they_have_kept(simulate, options):
    old = fan_out([("ann", 10), ("bob", 20), ("cy", 30)])
    new = fan_out([("cy", 40), ("ann", 20), ("bob", 30)], **options)
    assert change(simulate, old, new)[1].result() == ["cy", "ann", "bob"]


def test_changed_calls_of_one_turn_that_have_kept_nothing_stall_despite_a_revision(simulate):
    old = fan_out([("ann", 10), ("bob", 10)])
    new = fan_out([("BOB", 10), ("ANN", 10)], revision=2)
    assert "which is which" in stall(change(simulate, old, new)[1])


@pytest.mark.parametrize("match_args", [True, False])
def test_step_gets_a_growing_history_as_it_was_at_each_call(result_of, match_args):
    async def reply(history):
        if torpor.current_step().attempt == 1 and len(history) % 10 == 0:
            raise ConnectionError
        return sum(message["n"] for message in history)

    async def flow(ctx):
        history = []
        right = []
        for number in range(24):
            history.append({"n": 1})
            history[number // 2]["n"] += number % 7 == 0
            total = await ctx.options(match_args=match_args).run(reply, history)
            right.append(total == sum(message["n"] for message in history))
        return right

    assert result_of(flow) == [True] * 24
