"""After a run has ended: retrying a failed one, `on_trouble`, deleting, and retention."""

import asyncio
import contextlib

import pytest

from tests.behaviour.support import ONCE, CardDeclined, Notes, after, decline, echo, failure
from torpor import App, Retry, RunNotFound, StepInterrupted, WrongStatus, current_step


class Bank:
    def __init__(self):
        self.up, self.keys = False, []

    async def charge(self):
        self.keys.append(current_step().key)
        if not self.up:
            raise ConnectionError
        return "charged"


def test_failed_run_goes_on_from_its_failure_with_fresh_attempts(begin):
    notes, bank = Notes(), Bank()

    async def flow(ctx):
        await ctx.run(notes.note, "reserved")
        charged = await ctx.options(retry=Retry(attempts=2, delay=0)).run(bank.charge)
        await ctx.sleep("1h")
        return charged

    _, run = begin(flow)
    failure(run)
    run.retry()
    failure(run)
    bank.up = True
    run.retry()
    assert (run.result(), run.info().error, notes) == ("charged", None, ["reserved"])
    assert bank.keys == [bank.keys[0]] * 5


def test_run_that_failed_in_its_body_goes_on_after_a_fix(begin):
    notes, divisor = Notes(), [0]

    async def flow(ctx):
        total = await ctx.run(notes.note, 10)
        return total / divisor[0] + (await ctx.wait_for_signal("more")).payload

    _, run = begin(flow)
    assert isinstance(failure(run), ZeroDivisionError)
    divisor[0] = 2
    run.retry()
    run.send_signal("more", 1)
    assert (run.result(), notes) == (6, [10])


def test_retry_keeps_the_other_branches_and_the_unread_signals(begin):
    notes, bank = Notes(), Bank()

    async def flow(ctx):
        await ctx.sleep("1h")
        results = await asyncio.gather(
            ctx.options(retry=ONCE).run(bank.charge),
            ctx.run(notes.note, "beside it"),
            ctx.sleep("1d"),
        )
        return results, (await ctx.wait_for_signal("early")).payload

    _, run = begin(flow)
    run.send_signal("early", "kept")
    failure(run)
    bank.up = True
    run.retry()
    assert run.result() == (["charged", "beside it", None], "kept")
    assert notes == ["beside it"]


def test_retry_is_refused_where_steps_ran_after_the_failure(begin):
    async def flow(ctx):
        try:
            await ctx.options(retry=ONCE).run(decline)
        finally:
            await ctx.options(name="refund").run(echo, 1)

    _, run = begin(flow)
    with pytest.raises(WrongStatus, match="steps ran after"):
        run.retry()
    assert isinstance(failure(run), CardDeclined)


def test_retry_is_refused_where_a_parent_has_seen_the_failure(app, begin):
    @app.workflow
    async def pay(ctx):
        await ctx.options(retry=ONCE).run(decline)

    async def flow(ctx):
        with pytest.raises(CardDeclined):
            await ctx.options(id="child").call(pay)

    sim, run = begin(flow)
    run.result()
    with pytest.raises(WrongStatus):
        sim.get("child").retry()


def test_retry_of_a_parent_takes_its_failed_child_along(app, begin):
    notes, bank = Notes(), Bank()

    @app.workflow
    async def pay(ctx):
        await ctx.run(notes.note, "reserved")
        return await ctx.options(retry=ONCE).run(bank.charge)

    async def flow(ctx):
        return await ctx.call(pay)

    _, run = begin(flow)
    run.retry()
    assert isinstance(failure(run), ConnectionError)
    bank.up = True
    run.retry()
    assert (run.result(), notes, len(bank.keys)) == ("charged", ["reserved"], 3)


def test_retry_after_a_task_group_failed_runs_only_what_had_not_finished(begin):
    notes, bank = Notes(), Bank()

    async def branch(ctx, hours, *step):
        await ctx.sleep(hours * 3600)
        return await ctx.options(retry=ONCE).run(*step)

    async def flow(ctx):
        async with asyncio.TaskGroup() as group:
            group.create_task(branch(ctx, 0, notes.note, "before"))
            group.create_task(branch(ctx, 1, bank.charge))
            group.create_task(branch(ctx, 2, notes.note, "after"))

    _, run = begin(flow)
    failure(run)
    bank.up = True
    run.retry()
    run.result()
    assert (notes, len(bank.keys)) == (["before", "after"], 2)


def test_retry_keeps_a_signal_and_a_settlement_that_were_read_before_the_failure(begin):
    bank = Bank()

    async def flow(ctx):
        promise = await ctx.promise()
        ctx.report(promise.id)
        got = (await ctx.wait_for_signal("go")).payload, await promise.result()
        await ctx.options(retry=ONCE).run(bank.charge)
        return got, await ctx.wait_for_signal("go", timeout=0)

    sim, run = begin(flow)
    sim.resolve(run.info().progress, "settled")
    run.send_signal("go", "signalled")
    failure(run)
    bank.up = True
    run.retry()
    assert run.result() == (("signalled", "settled"), None)


def test_detached_run_can_be_retried(app, begin):
    bank = Bank()

    @app.workflow
    async def pay(ctx):
        return await ctx.options(retry=ONCE).run(bank.charge)

    async def flow(ctx):
        return await ctx.spawn(pay)

    sim, run = begin(flow)
    detached = sim.get(run.result())
    failure(detached)
    bank.up = True
    detached.retry()
    assert detached.result() == "charged"


def test_waiting_or_cancelled_run_cannot_be_retried(begin):
    async def flow(ctx):
        await ctx.sleep("1h")

    _, run = begin(flow)
    with pytest.raises(WrongStatus, match="waiting"):
        run.retry()
    run.cancel(force=True)
    with pytest.raises(WrongStatus, match="cancelled"):
        run.retry()


def test_on_trouble_hears_once_of_each_failure_and_stall_and_of_nothing_else(app, begin):
    heard = []

    @app.on_trouble
    def broken(info):
        raise OSError("the pager is down")

    @app.on_trouble
    async def page(info):
        heard.append((info.id, info.status, bool(info.error)))

    async def flow(ctx, how):
        if how == "fails":
            raise ValueError("no")
        if how == "stalls":
            await asyncio.Event().wait()

    sim, _ = begin(flow, "completes")
    for how in "fails", "stalls":
        sim.start(how, flow, how)
    sim.start("cancelled", flow, "stalls").cancel()
    sim.advance(0)
    assert set(heard) == {("fails", "failed", True), ("stalls", "stalled", True)}


def test_on_trouble_is_not_told_again_while_a_run_stays_stalled(app, begin):
    heard = []
    app.on_trouble(heard.append)

    async def flow(ctx):
        await asyncio.Event().wait()

    sim, run = begin(flow)
    assert [(info.id, info.error) for info in heard] == [("run", run.info().error)]
    sim.advance("4m")
    assert len(heard) == 1


def test_only_a_finished_run_can_be_deleted(begin):
    async def flow(ctx):
        await ctx.sleep("1h")

    sim, run = begin(flow)
    with pytest.raises(WrongStatus, match="waiting"):
        run.delete()
    run.result()
    sim.advance("3650d")
    run.delete()
    assert sim.list() == []
    for request in run.info, run.history, run.result, run.cancel, lambda: run.send_signal("go"):
        with pytest.raises(RunNotFound):
            request()


def test_id_that_is_used_again_inherits_no_journal_signal_or_key(begin):
    async def flow(ctx, n):
        return await ctx.run(echo, n), (await ctx.wait_for_signal("go")).payload

    sim, run = begin(flow, 1)
    run.send_signal("go", "old", key="k")
    run.send_signal("go", "unread")
    run.result()
    run.delete()
    run = sim.start("run", flow, 2)
    sim.advance(0)
    run.send_signal("go", "new", key="k")
    assert run.result() == (2, "new")


def test_finished_runs_are_kept_for_retain_from_their_end(simulate):
    app = App("brief", retain="7d")

    @app.workflow
    async def flow(ctx, days, divisor=1):
        await ctx.sleep(f"{days}d")
        return 1 / divisor

    sim = simulate(app)
    sim.start("completes", flow, 1)
    sim.start("fails", flow, 1, 0)
    sim.start("waits", flow, 100)
    forced = sim.start("forced", flow, 100)
    sim.advance("1d")
    forced.cancel(force=True)
    sim.advance("6d 23h")
    assert len(sim.list()) == 4
    sim.advance("1h")
    assert [run.id for run in sim.list()] == ["waits"]


def test_caller_gets_the_result_of_a_child_that_is_not_retained(simulate):
    app = App("forgetful", retain=0)
    notes = Notes()

    @app.workflow
    async def child(ctx):
        return await ctx.run(notes.note, "child")

    @app.workflow
    async def flow(ctx):
        result = await ctx.call(child)
        await ctx.sleep("1h")
        await ctx.run(notes.note, f"got {result}")

    sim = simulate(app)
    sim.start("run", flow)
    sim.advance("1h")
    assert (notes, sim.list()) == (["child", "got child"], [])


def test_retried_run_is_not_deleted_by_the_retention_of_its_failure(simulate):
    app, bank = App("brief", retain="1h"), Bank()

    @app.workflow
    async def flow(ctx):
        await ctx.options(retry=ONCE).run(bank.charge)
        await ctx.sleep("1d")
        return "kept"

    run = simulate(app).start("run", flow)
    failure(run)
    bank.up = True
    run.retry()
    assert run.result() == "kept"


def test_workflow_that_has_raised_starts_no_more_attempts_until_it_is_retried(app, begin):
    notes, bank, courier = Notes(), Bank(), Bank()
    app.max_parallel_steps = 2

    async def flow(ctx):
        return await asyncio.gather(
            ctx.options(retry=Retry(attempts=None), name="ship").run(courier.charge),
            ctx.options(retry=ONCE).run(bank.charge),
            *(ctx.run(notes.note, n) for n in range(3)),
        )

    _, run = begin(flow)
    assert (run.info().status, len(courier.keys), notes) == ("failed", 1, [])
    bank.up = courier.up = True
    run.retry()
    assert (run.result(), notes) == (["charged", "charged", 0, 1, 2], [0, 1, 2])


def test_sleep_that_follows_a_mended_bug_counts_from_the_retry(begin):
    bugs, attempts = ["a bug"], []

    async def declined():
        attempts.append("attempt")
        await decline()

    async def flow(ctx):
        with contextlib.suppress(CardDeclined):
            await ctx.options(retry=ONCE).run(declined)
        assert not bugs
        await ctx.sleep("3d")
        return ctx.now()

    sim, run = begin(flow)
    sim.advance("5d")
    bugs.clear()
    run.retry()
    assert (run.result(), len(attempts)) == (after(days=8), 1)


def test_retry_is_refused_where_the_failure_cancelled_a_child(app, begin):
    @app.workflow
    async def child(ctx, days):
        await ctx.sleep(days * 86400)
        raise ConnectionError

    async def flow(ctx):
        await asyncio.gather(ctx.call(child, 0), ctx.call(child, 9))

    _, run = begin(flow)
    failure(run)
    with pytest.raises(WrongStatus, match="child child was cancelled"):
        run.retry()


def test_run_that_its_parent_spawned_and_then_only_joined_can_be_retried(app, begin):
    bank = Bank()

    @app.workflow
    async def pay(ctx):
        await ctx.sleep("1h")
        return await ctx.options(retry=ONCE).run(bank.charge)

    async def flow(ctx):
        await ctx.options(id="detached").spawn(pay)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(ctx.options(id="detached").call(pay), 5)

    sim, _ = begin(flow)
    detached = sim.get("detached")
    failure(detached)
    bank.up = True
    detached.retry()
    assert detached.result() == "charged"


def test_retry_does_not_start_a_child_again_that_retention_has_deleted(simulate):
    app = App("shop", retain="30d")
    notes, bank = Notes(), Bank()

    @app.workflow
    async def pay(ctx):
        await ctx.run(notes.note, "reserved")
        await ctx.options(retry=ONCE).run(bank.charge)

    @app.workflow
    async def flow(ctx):
        try:
            await ctx.call(pay)
        finally:
            await ctx.sleep("7d")

    sim = simulate(app)
    run = sim.start("run", flow)
    sim.advance("31d")
    with pytest.raises(WrongStatus, match="child pay has been deleted"):
        run.retry()
    assert notes == ["reserved"]


def test_retry_joins_again_a_run_that_the_failure_had_stopped_waiting_for(app, begin):
    bank = Bank()

    async def shared(ctx):
        await ctx.sleep("1h")
        return "shared"

    async def pay(ctx):
        await ctx.sleep(5)
        return await ctx.options(retry=ONCE).run(bank.charge)

    @app.workflow
    async def flow(ctx):
        return await asyncio.gather(ctx.options(id="run").call(shared), pay(ctx))

    sim, _ = begin(shared)
    joiner = sim.start("joiner", flow)
    failure(joiner)
    bank.up = True
    joiner.retry()
    assert joiner.result() == ["shared", "charged"]


def test_run_that_another_has_only_joined_can_be_retried(app, begin):
    bank = Bank()

    async def pay(ctx):
        await ctx.sleep("1h")
        return await ctx.options(retry=ONCE).run(bank.charge)

    @app.workflow
    async def watch(ctx):
        return await ctx.options(id="run").call(pay)

    sim, run = begin(pay)
    watcher = sim.start("watcher", watch)
    assert isinstance(failure(watcher), ConnectionError)
    bank.up = True
    run.retry()
    watcher.retry()
    assert (run.result(), watcher.result()) == ("charged", "charged")


def test_retry_does_not_repeat_an_at_most_once_step_that_failed_beside_the_failure(begin):
    bank, mailer = Bank(), Bank()

    async def flow(ctx):
        charged = await asyncio.gather(ctx.options(retry=ONCE).run(bank.charge), mail(ctx))
        return charged[0]

    async def mail(ctx):
        with contextlib.suppress(ConnectionError):
            await ctx.options(name="mail", at_most_once=True).run(mailer.charge)

    _, run = begin(flow)
    failure(run)
    run.retry()
    failure(run)
    bank.up = True
    run.retry()
    assert (run.result(), len(mailer.keys)) == ("charged", 1)


@pytest.mark.parametrize("at_most_once", [False, True])
def test_step_that_the_failure_cancelled_is_not_taken_for_crashed(begin, at_most_once):
    bank = Bank()

    async def ship():
        if not bank.up:
            await asyncio.Event().wait()

    async def flow(ctx):
        async with asyncio.TaskGroup() as group:
            group.create_task(ctx.options(retry=ONCE, at_most_once=at_most_once).run(ship))
            group.create_task(ctx.options(retry=ONCE).run(bank.charge))

    _, run = begin(flow)
    failure(run)
    bank.up = True
    run.retry()
    if at_most_once:
        assert failure(run).subgroup(StepInterrupted)
    else:
        assert run.result() is None


def test_step_that_finished_after_the_failure_is_not_repeated_by_a_second_retry(begin):
    bank = Bank()
    bank.up = True
    bugs = ["not mended"]

    async def check(ctx):
        await ctx.run(echo, "order")
        assert not bugs

    async def flow(ctx):
        return await asyncio.gather(check(ctx), ctx.run(bank.charge))

    _, run = begin(flow)
    failure(run)
    run.retry()
    failure(run)
    bugs.clear()
    run.retry()
    assert (run.result(), len(bank.keys)) == ([None, "charged"], 1)


def test_retry_is_refused_where_a_promise_made_after_the_failure_was_settled(begin):
    async def flow(ctx):
        try:
            await ctx.options(retry=ONCE).run(decline)
        except CardDeclined:
            seen = await ctx.promise(bool)
            ctx.report(seen.id)
            await seen.result()
            raise
        approval = await ctx.promise(bool)
        return await approval.result()

    sim, run = begin(flow)
    sim.resolve(run.info().progress, True)
    failure(run)
    with pytest.raises(WrongStatus, match="promise"):
        run.retry()


@pytest.mark.parametrize("where", ["task", "block"])
def test_run_goes_on_after_a_fix_of_a_bug_that_cancelled_a_task_group(begin, where):
    notes, bugs = Notes(), ["a bug"]

    async def ship(parcel):
        if bugs:
            await asyncio.Event().wait()
        return parcel

    async def check(ctx):
        await ctx.run(notes.note, "checked")
        assert not bugs

    async def flow(ctx):
        async with asyncio.TaskGroup() as group:
            shipped = [group.create_task(ctx.run(ship, parcel)) for parcel in range(2)]
            group.create_task(ctx.sleep("1h"))
            if where == "task":
                group.create_task(check(ctx))
            else:
                await check(ctx)
        return [task.result() for task in shipped]

    _, run = begin(flow)
    failure(run)
    run.retry()
    failure(run)
    bugs.clear()
    run.retry()
    assert (run.result(), notes) == ([0, 1], ["checked"])


def test_steps_asked_for_in_the_turn_that_raises_do_not_start(begin):
    notes = Notes()

    async def pay(ctx, amount):
        assert amount > 0
        await ctx.run(notes.note, amount)

    async def flow(ctx):
        await asyncio.gather(*(pay(ctx, amount) for amount in range(3)))

    assert (begin(flow)[1].info().status, notes) == ("failed", [])
