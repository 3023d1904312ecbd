"""A recorded patch under other builds: older ones, and newer ones that have removed it."""

import asyncio

import pytest

from tests.behaviour.support import app_of, echo, stall


async def old_gateway():
    return "old"


async def new_gateway():
    return "new"


async def order(ctx, gateway):
    await ctx.wait_for_signal("go")
    used = await ctx.run(gateway)
    await ctx.wait_for_signal("go")
    return await ctx.run(echo, used)


async def before(ctx):
    return await order(ctx, old_gateway)


async def patched(ctx):
    return await order(ctx, new_gateway if ctx.patched("gateway") else old_gateway)


async def removed(ctx):
    return await order(ctx, new_gateway)


@pytest.fixture
def deploy(simulate):
    """Deploys builds in turn, starts a run under the last, and gives the simulator and the run."""

    def deploy(first, *others):
        sim = simulate(app_of(first))
        for build in others:
            sim.deploy(app_of(build))
        run = sim.start("run", "order")
        sim.advance(0)
        return sim, run

    return deploy


def go_under(build, sim, run):
    sim.deploy(app_of(build))
    run.send_signal("go")
    sim.advance(0)


@pytest.mark.parametrize("steps_done", [0, 1])
def test_old_worker_that_restarts_in_a_rollout_leaves_the_run_to_the_new_build(deploy, steps_done):
    sim, run = deploy(before, patched)
    for build in [patched] * steps_done + [before] * (2 - steps_done):
        go_under(build, sim, run)
    sim.advance("1m")
    assert run.info().status == "waiting"
    sim.deploy(app_of(patched))
    assert run.result() == "new"


def test_rollback_stalls_the_run_until_accept_sends_it_down_the_old_path(deploy):
    sim, run = deploy(before, patched)
    go_under(before, sim, run)
    assert 'ctx.patched("gateway")' in stall(run)
    run.retry(accept=True)
    sim.advance("1h")
    go_under(before, sim, run)
    assert run.result() == "old"


def test_removed_patch_delays_nothing_and_may_be_rolled_back(deploy):
    sim, run = deploy(before, patched)
    go_under(removed, sim, run)
    go_under(patched, sim, run)
    assert run.info().status == "completed"
    assert run.result() == "new"


def test_old_build_that_was_deployed_second_does_not_strand_the_run(deploy):
    sim, run = deploy(patched)
    go_under(before, sim, run)
    go_under(patched, sim, run)
    assert run.result() == "old"


def test_recorded_patch_that_no_build_ignored_is_never_taken_back(deploy):
    async def inverted(ctx):
        return await order(ctx, old_gateway if ctx.patched("gateway") else new_gateway)

    sim, run = deploy(before, patched)
    go_under(patched, sim, run)
    go_under(inverted, sim, run)
    assert "step new_gateway" in stall(run)


def beside_a_wait(branch):
    """A workflow in which no call follows the branch, so that its end leaves no record."""

    async def order(ctx):
        async def after_a_question():
            return await branch(ctx, await ctx.wait_for_signal("ask"))

        path, _ = await asyncio.gather(after_a_question(), ctx.wait_for_signal("go"))
        return path

    return order


@pytest.mark.parametrize("act", ["emits", "answers"])
def test_patch_is_not_taken_where_old_code_has_gone_on_to_act(simulate, act):
    async def old(ctx, question):
        ctx.emit("approved") if act == "emits" else ctx.reply(question, "approved")
        return "old"

    async def new(ctx, question):
        path = await ctx.run(new_gateway) if ctx.patched("check first") else "old"
        await old(ctx, question)
        return path

    sim = simulate(app_of(beside_a_wait(old)))
    run = sim.start("run", "order")
    run.send_signal("ask") if act == "emits" else run.ask("ask")
    sim.advance(0)
    go_under(beside_a_wait(new), sim, run)
    assert run.result() == "old"
    assert [item.value for item in run.stream()] == ["approved"] * (act == "emits")


def test_what_a_patch_emits_in_a_turn_that_old_code_began_is_streamed(simulate):
    async def old(ctx, question):
        pass

    async def new(ctx, question):
        if ctx.patched("check"):
            ctx.emit("checking")
            await ctx.sleep(1)

    sim = simulate(app_of(beside_a_wait(old)))
    run = sim.start("run", "order")
    run.send_signal("ask")
    sim.advance(0)
    go_under(beside_a_wait(new), sim, run)
    assert [item.value for item in run.stream()] == ["checking"]


def test_patch_is_not_taken_where_old_code_has_gone_on_to_cancel_a_child(simulate):
    async def child(ctx):
        try:
            await ctx.sleep("1d")
        finally:
            await ctx.sleep("1h")

    def build(has_patch):
        async def order(ctx):
            task = asyncio.create_task(ctx.call(child))
            await ctx.wait_for_signal("go")
            if has_patch and ctx.patched("let it finish"):
                await task
                return "new"
            task.cancel()
            await asyncio.wait([task])
            return "old"

        app = app_of(order)
        app.workflow(child)
        return app

    sim = simulate(build(has_patch=False))
    run = sim.start("run", "order")
    sim.advance(0)
    run.send_signal("go")
    sim.advance(0)
    sim.deploy(build(has_patch=True))
    assert run.result() == "old"


@pytest.mark.parametrize("wait", ["sleep", "signal"])
def test_patch_is_not_taken_where_old_code_has_gone_on_to_another_timer(simulate, wait):
    def build(has_patch):
        async def order(ctx):
            async def pause(length):
                if wait == "sleep":
                    await ctx.sleep(length)
                else:
                    await ctx.wait_for_signal("go", timeout=length)

            began = ctx.now()
            deadline = asyncio.create_task(pause("30d"))
            await asyncio.sleep(0)
            if has_patch and ctx.patched("wait it out"):
                await deadline
                return ["new", (ctx.now() - began).days]
            deadline.cancel()
            await pause("1d")
            return ["old", (ctx.now() - began).days]

        return app_of(order)

    sim = simulate(build(has_patch=False))
    old = sim.start("old", "order")
    sim.advance(0)
    sim.deploy(build(has_patch=True))
    assert old.result() == ["old", 1]
    assert sim.start("new", "order").result() == ["new", 30]
