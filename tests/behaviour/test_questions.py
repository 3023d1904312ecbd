"""Questions: `run.ask` and `ctx.reply`."""

from decimal import Decimal

import pytest

from tests.behaviour.support import CardDeclined, after, app_of, events
from torpor import BadInput, RunFinished, Signal
from torpor.model.store import Query


async def adder(ctx, total=0):
    """Restarts after every question."""
    question = await ctx.wait_for_signal("add", int)
    ctx.reply(question, total + question.payload)
    await ctx.restart(total + question.payload)


def stored_questions(sim):
    return sim._portal.wait(sim._world.store.list(Query("question"), None, 10)).records


def test_answer_keeps_its_type_and_asking_moves_the_clock(begin):
    async def flow(ctx):
        question = await ctx.wait_for_signal("price")
        await ctx.sleep("10s")
        ctx.reply(question, question.payload * 2)
        ctx.reply(question, "the first stands")
        await ctx.sleep("1h")

    sim, run = begin(flow)
    assert run.ask("price", Decimal("1.10")) == Decimal("2.20")
    assert sim.now() == after(seconds=10)
    shown = events(run, "asked") + events(run, "answered")
    assert [(each.name, each.value) for each in shown] == [("price", "1.10"), ("price", "2.20")]


def test_exception_is_raised_to_the_asker_even_if_the_run_then_fails(begin):
    async def flow(ctx):
        ctx.reply(await ctx.wait_for_signal("pay"), CardDeclined("visa", 51))
        raise RuntimeError

    _, run = begin(flow)
    with pytest.raises(CardDeclined) as caught:
        run.ask("pay")
    assert (caught.value.code, run.info().status) == (51, "failed")


def test_payload_that_does_not_fit_is_refused_and_the_wait_goes_on(begin):
    _, run = begin(adder)
    with pytest.raises(BadInput, match="many"):
        run.ask("add", "many")
    assert run.ask("add", 2) == 2


def test_run_that_ends_without_answering_says_so(begin):
    async def flow(ctx):
        await ctx.wait_for_signal("go")

    _, run = begin(flow)
    with pytest.raises(RunFinished, match="without answering"):
        run.ask("go")
    with pytest.raises(RunFinished):
        run.ask("go")


def test_same_key_gets_the_same_answer_across_restarts_for_a_day(begin):
    sim, run = begin(adder)
    assert [run.ask("add", 1, key="a"), run.ask("add", 1), run.ask("add", 1)] == [1, 2, 3]
    sim.advance("23h 59m")
    assert run.ask("add", 1, key="a") == 1
    sim.advance("1m")
    assert stored_questions(sim) == []
    assert run.ask("add", 1, key="a") == 4


def test_question_that_timed_out_is_still_taken_once_and_answered_after_the_end(begin):
    async def flow(ctx):
        await ctx.sleep("1m")
        ctx.reply(await ctx.wait_for_signal("go"), "late")
        return await ctx.wait_for_signal("go", timeout=0)

    sim, run = begin(flow)
    for seconds in (20, 40):
        with pytest.raises(TimeoutError, match="has not answered 'go'"):
            run.ask("go", timeout=20, key="k")
        assert sim.now() == after(seconds=seconds)
    assert run.result() is None
    assert run.ask("go", key="k") == "late"


def test_question_can_be_carried_through_a_restart_and_answered_there(begin):
    async def flow(ctx, question: Signal[int] | None = None):
        if question is None:
            await ctx.restart(await ctx.wait_for_signal("go"))
        ctx.reply(question, question.payload + 1)

    assert begin(flow)[1].ask("go", 1) == 2


def test_question_can_be_handed_to_a_child_and_answered_there(app, begin):
    @app.workflow
    async def helper(ctx, question: Signal[int]):
        ctx.reply(question, question.payload + 1)

    async def flow(ctx):
        await ctx.call(helper, await ctx.wait_for_signal("go"))

    assert begin(flow)[1].ask("go", 1) == 2


def test_reply_to_a_plain_signal_does_nothing(begin):
    _, run = begin(adder)
    run.send_signal("add", 5)
    assert run.ask("add", 1) == 6


def test_answer_of_a_turn_that_stalled_is_given_by_the_mended_code(simulate):
    async def broken(ctx):
        ctx.reply(await ctx.wait_for_signal("go"), "broken")
        forgotten = ctx.sleep(1)  # noqa: F841

    async def mended(ctx):
        ctx.reply(await ctx.wait_for_signal("go"), "mended")

    sim = simulate(app_of(broken))
    run = sim.start("run", "order")
    with pytest.raises(TimeoutError):
        run.ask("go", key="k")
    sim.deploy(app_of(mended))
    assert run.ask("go", key="k") == "mended"


def test_answers_are_deleted_with_their_run_and_not_given_to_its_successor(begin):
    sim, run = begin(adder)
    run.ask("add", 1, key="a")
    run.cancel(force=True)
    run.delete()
    assert stored_questions(sim) == []
    assert sim.start("run", adder, 10).ask("add", 1, key="a") == 11


def test_wrong_question_names_its_cause(begin):
    _, run = begin(adder)
    with pytest.raises(BadInput, match="A question's name"):
        run.ask("")
    with pytest.raises(BadInput, match="less than 24 h"):
        run.ask("add", 1, timeout="2d")
