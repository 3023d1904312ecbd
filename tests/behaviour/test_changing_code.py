"""New code under sleeping runs: what is safe, what stalls, and `patched`."""

import asyncio
import time
from dataclasses import dataclass, field

import pytest

import torpor
from tests.behaviour.support import Notes, after, app_of, change, echo, stall
from torpor import Retry, RunCancelled, WrongStatus


async def charge(amount=1):
    return f"charged {amount}"


async def reserve():
    return "reserved"


async def charges(ctx):
    charged = await ctx.run(charge, 10)
    await ctx.sleep("1d")
    return charged


async def reserves(ctx):
    reserved = await ctx.run(reserve)
    await ctx.sleep("1d")
    return reserved


def test_other_step_stalls_the_run_with_the_position_both_calls_and_the_ways_out(simulate):
    _, run = change(simulate, charges, reserves)
    message = stall(run)
    for part in '"run"', "call 1", "step charge", "step reserve", "test_changing_code.py:":
        assert part in message
    for way_out in "Roll back", "ctx.patched", "version":
        assert way_out in message


def test_swapped_calls_of_one_step_stall_and_never_get_each_others_results(simulate):
    got = []

    def charging(*amounts):
        async def order(ctx):
            for amount in amounts:
                got.append((amount, await ctx.run(charge, amount)))
            await ctx.sleep("1d")

        return order

    _, run = change(simulate, charging(1, 2), charging(2, 1))
    assert "arguments" in stall(run)
    assert set(got) == {(1, "charged 1"), (2, "charged 2")}


def test_step_that_takes_the_place_of_a_removed_sleep_stalls_and_does_not_run(simulate):
    notes = Notes()

    async def old(ctx):
        await ctx.sleep("1d")
        await ctx.run(notes.note, "ran")

    async def new(ctx):
        await ctx.run(notes.note, "ran")

    message = stall(change(simulate, old, new)[1])
    assert "sleep" in message
    assert "step note" in message
    assert notes == []


@pytest.mark.parametrize("ending", ["returns", "raises"])
def test_code_that_ends_while_recorded_calls_remain_stalls(simulate, ending):
    async def new(ctx):
        await ctx.run(charge, 10)
        if ending == "raises":
            raise NameError("a slip in the new code")

    assert "sleep" in stall(change(simulate, charges, new)[1])


def test_step_added_beside_a_recorded_one_stalls_and_does_not_run(simulate):
    notes = Notes()

    async def new(ctx):
        await asyncio.gather(ctx.run(charge, 10), ctx.run(notes.note, "added"))
        await ctx.sleep("1d")

    stall(change(simulate, charges, new)[1])
    assert notes == []


def test_stall_cannot_be_caught_by_the_workflow(simulate):
    notes = Notes()

    async def new(ctx):
        try:
            await ctx.run(reserve)
        except BaseException:
            await ctx.run(notes.note, "caught")

    stall(change(simulate, charges, new)[1])
    assert notes == []


def test_rollback_mends_a_stalled_run_which_has_lost_nothing(simulate):
    async def old(ctx):
        return await charges(ctx), (await ctx.wait_for_signal("go")).payload

    sim, run = change(simulate, old, reserves)
    stall(run)
    run.send_signal("go", "sent while stalled")
    sim.advance(0)
    sim.deploy(app_of(old))
    sim.advance(0)
    assert (run.info().status, run.info().error) == ("completed", None)
    assert run.result() == ("charged 10", "sent while stalled")


@pytest.mark.parametrize("told", [False, True], ids=["on its own", "on retry"])
def test_stalled_run_is_tried_again_with_no_deployment(simulate, told):
    setting = [11]

    async def new(ctx):
        await ctx.run(charge, setting[0])
        await ctx.sleep("1d")
        return ctx.now()

    sim, run = change(simulate, charges, new)
    stall(run)
    setting[0] = 10
    if told:
        run.retry()
    sim.advance(0 if told else "1d")
    assert run.info().status == "completed"


def test_retry_with_accept_takes_changed_arguments_as_recorded_from_then_on(simulate):
    async def new(ctx):
        charged = await ctx.run(charge, 11)
        await ctx.sleep("1d")
        await ctx.sleep("1d")
        return charged

    _, run = change(simulate, charges, new)
    assert "accept" in stall(run)
    run.retry()
    stall(run)
    run.retry(accept=True)
    assert run.result() == "charged 10"


def test_accept_does_not_cover_another_step(simulate):
    _, run = change(simulate, charges, reserves)
    stall(run)
    run.retry(accept=True)
    assert "step reserve" in stall(run)


def test_accept_does_not_cover_a_later_change(simulate):
    def charging(amount):
        async def order(ctx):
            await ctx.run(charge, amount)
            await ctx.sleep("1d")
            await ctx.sleep("1d")

        return order

    sim, run = change(simulate, charging(1), charging(2))
    stall(run)
    run.retry(accept=True)
    sim.advance(0)
    sim.deploy(app_of(charging(3)))
    stall(run)


def test_stalled_run_is_cancelled_only_by_force(simulate):
    _, run = change(simulate, charges, reserves)
    stall(run)
    with pytest.raises(WrongStatus, match="force"):
        run.cancel()
    run.cancel(force=True)
    with pytest.raises(RunCancelled):
        run.result()


def test_match_args_false_gives_changed_arguments_the_recorded_result(simulate):
    async def new(ctx):
        charged = await ctx.options(match_args=False).run(charge, 99)
        await ctx.sleep("1d")
        return charged

    assert change(simulate, charges, new)[1].result() == "charged 10"


def test_renamed_step_with_its_old_name_and_new_options_does_not_stall(simulate):
    @torpor.step(name="charge", retry=Retry(attempts=9), timeout="1m", heartbeat="10s")
    def bill(amount):
        return "never run"

    async def new(ctx):
        charged = await ctx.run(bill, 10)
        await ctx.sleep("9d")
        return charged, ctx.now(), await ctx.run(reserve)

    assert change(simulate, charges, new)[1].result() == ("charged 10", after(days=1), "reserved")


def test_changed_timeout_of_a_wait_keeps_its_recorded_deadline(simulate):
    def waiting(timeout):
        async def order(ctx):
            await ctx.wait_for_signal("go", timeout=timeout)
            return ctx.now()

        return order

    assert change(simulate, waiting("1d"), waiting(None))[1].result() == after(days=1)


def test_step_that_is_backing_off_takes_the_fixed_code(simulate):
    @torpor.step(name="charge")
    def broken():
        raise OSError

    async def old(ctx):
        return await ctx.run(broken)

    async def new(ctx):
        return await ctx.run(charge)

    assert change(simulate, old, new)[1].result() == "charged 1"


def test_class_may_move_and_gain_a_field_with_a_default(simulate):
    def release(Receipt):
        def issue() -> Receipt:
            return Receipt(10)

        async def order(ctx):
            receipt = await ctx.run(issue)
            await ctx.run(bool, receipt)
            await ctx.sleep("1d")
            return isinstance(receipt, Receipt), vars(receipt)

        return order

    class Old:
        @dataclass
        class Receipt:
            total: int

    class New:
        @dataclass
        class Receipt:
            total: int
            lines: list = field(default_factory=list)

    _, run = change(simulate, release(Old.Receipt), release(New.Receipt))
    assert run.result() == (True, {"total": 10, "lines": []})


def test_workflow_may_gain_a_parameter_with_a_default_but_not_one_without(simulate):
    async def required(ctx, region):
        return await charges(ctx), region

    async def optional(ctx, region="eu"):
        return await charges(ctx), region

    sim, run = change(simulate, charges, required)
    assert "region" in stall(run)
    sim.deploy(app_of(optional))
    assert run.result() == ("charged 10", "eu")


def test_run_that_can_never_wake_stalls(begin):
    async def flow(ctx):
        await ctx.run(echo, 1)
        await asyncio.Queue().get()

    assert "never" in stall(begin(flow)[1])


async def unpatched(ctx):
    await ctx.sleep("1d")
    await ctx.sleep("1d")


async def patched(ctx):
    await ctx.sleep("1d")
    reserved = await ctx.run(reserve) if ctx.patched("reserve") else None
    await ctx.sleep("1d")
    await ctx.sleep("1d")
    return reserved


def test_patched_is_false_only_for_runs_that_went_past_it_under_older_code(simulate):
    sim = simulate(app_of(unpatched))
    past = sim.start("past", "order")
    sim.advance("1d")
    before = sim.start("before", "order")
    sim.advance(0)
    sim.deploy(app_of(patched))
    assert past.result() is None
    assert before.result() == "reserved"


def test_patched_is_false_before_a_call_that_is_still_open(simulate):
    async def new(ctx):
        is_new = ctx.patched("shorter")
        await ctx.sleep("1d")
        await ctx.sleep("1d")
        return is_new

    sim, run = change(simulate, unpatched, new)
    assert (run.result(), sim.start("new", "order").result()) == (False, True)


def test_patched_in_a_loop_turns_true_at_the_first_round_under_the_new_code(simulate):
    async def new(ctx):
        answers = []
        for _ in range(3):
            answers.append(ctx.patched("in a loop"))
            await ctx.sleep("1d")
        return answers

    assert change(simulate, unpatched, new)[1].result() == [False, True, True]


def test_patched_may_be_removed_once_no_run_needs_the_old_path(simulate):
    async def tidied(ctx):
        await ctx.sleep("1d")
        reserved = await ctx.run(reserve)
        await ctx.sleep("1d")
        return reserved

    sim = simulate(app_of(patched))
    run = sim.start("run", "order")
    sim.advance("1d")
    sim.deploy(app_of(tidied))
    assert run.result() == "reserved"


def test_logs_reports_and_clock_reads_may_be_added(simulate):
    async def new(ctx):
        ctx.log.info("began at %s", ctx.now())
        ctx.report("charging")
        return await charges(ctx)

    assert change(simulate, charges, new)[1].result() == "charged 10"


def test_turn_that_stalled_reports_once_when_the_code_is_mended(simulate):
    def reporting(is_broken):
        async def flow(ctx):
            ctx.report("charging")
            await ctx.run(charge)
            ctx.report("charged")
            if is_broken:
                time.time()
            await ctx.wait_for_signal("go")

        return flow

    sim = simulate(app_of(reporting(is_broken=True)))
    run = sim.start("run", "order")
    assert "reads the clock" in stall(run)
    sim.deploy(app_of(reporting(is_broken=False)))
    sim.advance(0)
    assert run.info().progress == "charged"
    history = run.history()
    sim.deploy(app_of(reporting(is_broken=False)))
    run.send_signal("go")
    run.result()
    assert str(run.history()).count("'charged'") == str(history).count("'charged'") == 1


def test_sleeps_that_are_reordered_as_one_changes_stall_the_run(simulate):
    def sleeping(*lengths):
        async def flow(ctx):
            await asyncio.gather(*map(ctx.sleep, lengths))

        return flow

    assert "among others" in stall(
        change(simulate, sleeping("1d", "30d"), sleeping("31d", "1d"))[1]
    )


def test_code_that_now_raises_is_named_by_its_line(simulate):
    async def broken(ctx):
        raise OSError("oops")

    line = broken.__code__.co_firstlineno + 1
    assert f"oops   (test_changing_code.py:{line})" in stall(change(simulate, charges, broken)[1])


@pytest.mark.parametrize("added", ["sleep", "timeout"])
def test_new_timer_is_never_given_the_wake_time_of_an_old_one(simulate, added):
    async def old(ctx):
        await ctx.sleep("1d")

    async def with_sleep(ctx):
        await asyncio.gather(ctx.sleep("30d"), ctx.sleep("2d"))

    async def with_timeout(ctx):
        async with asyncio.timeout(30 * 86400):
            await ctx.wait_for_signal("go")

    _, run = change(simulate, old, with_sleep if added == "sleep" else with_timeout)
    assert f"asks for    {added}" in stall(run)
