"""`Run.fork`."""

import asyncio

import pytest

from tests.behaviour.support import ONCE, Notes, after, app_of, echo, events, failure
from torpor import App, BadInput, Fatal, Limit, RunConflict, WrongStatus, current_step


@pytest.fixture
def notes():
    return Notes()


def test_fork_keeps_earlier_outcomes_and_goes_on_under_todays_code_with_new_keys(simulate):
    keys = []

    async def work(name):
        keys.append(current_step().key)
        return f"{name}{len(keys)}"

    async def old(ctx):
        return [await ctx.run(work, "a"), await ctx.run(work, "b")]

    async def new(ctx):
        return [await ctx.run(work, "a"), await ctx.run(work, "c"), "new"]

    sim = simulate(app_of(old))
    run = sim.start("run", "order")
    run.result()
    before = run.info(), run.history()
    sim.deploy(app_of(new))
    assert run.fork(2).result() == ["a1", "c3", "new"]
    assert run.fork(1, id="all").result() == ["a4", "c5", "new"]
    assert len(set(keys)) == 5
    assert (run.info(), run.history()) == before


def test_until_its_first_call_a_fork_sees_the_originals_id_and_random_values(begin):
    async def flow(ctx):
        numbers = ctx.random()
        seen = []
        for _ in range(3):
            drawn = [ctx.run_id, str(ctx.uuid()), numbers.random()]
            assert await ctx.run(echo, drawn) == drawn
            await ctx.sleep(1)
            seen.append(drawn)
        return seen

    _, run = begin(flow)
    original = run.result()
    fork = run.fork(2, "fork")
    forked = fork.result()
    assert (forked[0], forked[1][0]) == (original[0], "fork")
    assert not {*forked[1]} & {*original[1]}
    assert run.fork(3).result()[:2] == original[:2]
    again = fork.fork(4, "again").result()
    assert (again[:2], again[2][0]) == (forked[:2], "again")
    assert fork.fork(1, "early").result()[0] == original[0]


def test_fork_that_restarts_is_itself_from_then_on(begin):
    async def flow(ctx, again=True):
        if again:
            await ctx.sleep(1)
            await ctx.sleep(1)
            await ctx.restart(False)
        return ctx.run_id

    sim, run = begin(flow)
    sim.advance(1)
    assert run.fork(2, "fork").result() == "fork"


def test_tags_and_priority_are_copied_and_the_parent_signals_and_stream_are_not(app, simulate):
    @app.workflow
    async def child(ctx):
        ctx.emit("early")
        ctx.report("begun")
        first = await ctx.wait_for_signal("go")
        ctx.emit("late")
        await ctx.wait_for_signal("other")
        return [first.payload, (await ctx.wait_for_signal("go")).payload]

    @app.workflow
    async def parent(ctx):
        return await ctx.options(id="child").call(child)

    sim = simulate(app)
    top = sim.options(tags=["customer:1"], priority=3).start("top", parent)
    sim.advance(0)
    run = sim.handle("child")
    run.send_signal("go", 1)
    run.send_signal("go", 2)
    sim.advance(0)
    fork = run.fork(2, "fork")
    sim.advance(0)
    info = fork.info()
    assert (info.tags, info.priority, info.parent) == (["customer:1"], 3, None)
    assert (info.unread, info.progress) == ([], "begun")
    fork.send_signal("other")
    fork.send_signal("go", 3)
    assert (fork.result(), [item.value for item in fork.stream()]) == ([1, 3], ["late"])
    assert top.info().status == "waiting"
    top.delete(force=True, descendants=True)
    assert [each.id for each in sim.list(tag="customer:1")] == ["fork"]


def test_calls_that_ended_after_the_position_keep_their_outcomes(app, begin, notes):
    @app.workflow
    async def slow(ctx):
        await ctx.sleep("1h")
        return await ctx.run(notes.note, "child")

    async def flow(ctx):
        child = asyncio.create_task(ctx.call(slow))
        signal = asyncio.create_task(ctx.wait_for_signal("go"))
        await ctx.sleep(1)
        await ctx.run(notes.note, "step")
        return await child, (await signal).payload

    sim, run = begin(flow)
    sim.advance(1)
    with pytest.raises(WrongStatus, match=r"call \d \(child slow\) has no outcome"):
        run.fork(4)
    run.send_signal("go", 7)
    assert run.result() == run.fork(4).result() == ("child", 7)
    assert notes == ["step", "child", "step"]


def test_promise_must_be_settled_and_keeps_its_id(begin, notes):
    async def flow(ctx):
        promise = await ctx.promise()
        await ctx.run(notes.note, promise.id)
        return await promise.result()

    sim, run = begin(flow)
    with pytest.raises(WrongStatus, match=r"call 1 \(promise\) has no outcome"):
        run.fork(3)
    sim.resolve(notes[0], "paid")
    assert run.result() == run.fork(3).result() == "paid"
    fresh = run.fork(1)
    sim.advance(0)
    sim.resolve(notes[1], "paid again")
    assert fresh.result() == "paid again"


def test_position_that_will_not_do_gets_the_ones_that_would(begin):
    async def flow(ctx):
        await ctx.run(echo, 1)
        await asyncio.gather(*(ctx.run(echo, n) for n in range(3)))
        return await ctx.run(echo, 5)

    sim, run = begin(flow)
    with pytest.raises(BadInput, match=r"middle of a turn.*calls 2 to 4.*at 2, or after them at 5"):
        run.fork(3)
    with pytest.raises(BadInput, match=r"past the end.*5 calls.*last position to fork it at is 6"):
        run.fork(7)
    for wrong in (0, "2", True):
        with pytest.raises(BadInput, match="position, from 1"):
            run.fork(wrong)
    assert (sim.count(), run.fork(6).result()) == (1, 5)


def test_same_fork_is_made_once_and_another_run_is_not_overwritten(begin, notes):
    async def flow(ctx):
        await ctx.run(notes.note, 1)
        await ctx.run(notes.note, 2)

    _, run = begin(flow)
    for _ in range(2):
        run.fork(2, "fork").result()
    assert notes == [1, 2, 2]
    for id in ("fork", "run"):
        with pytest.raises(RunConflict, match="is not this fork"):
            run.fork(1, id)


def test_sleeps_and_timeouts_count_from_the_fork(begin):
    async def flow(ctx):
        async with asyncio.timeout(7200):
            await ctx.run(echo, 1)
            await ctx.sleep("1h")
        return ctx.now()

    sim, run = begin(flow)
    sim.advance("1d")
    assert run.fork(3).result() == after(days=1, hours=1)


def test_fork_of_a_retried_run_has_only_what_still_counts(begin, notes):
    async def fail_once():
        notes.append("try")
        if len(notes) == 1:
            raise Fatal("down")
        return "up"

    async def flow(ctx):
        state = await ctx.options(retry=ONCE).run(fail_once)
        return await ctx.run(notes.note, state)

    sim, run = begin(flow)
    run.retry()
    with pytest.raises(BadInput, match="past the end"):
        run.fork(2)
    sim.advance(0)
    fork = run.fork(2)
    assert (fork.result(), notes) == ("up", ["try", "try", "up", "up"])
    assert events(fork, "raised") == []


def test_fork_of_a_suspended_or_cancelled_run_goes_on(begin):
    async def flow(ctx):
        await ctx.sleep(1)
        await ctx.sleep("1h")
        return "done"

    sim, run = begin(flow)
    sim.advance(1)
    run.suspend()
    sim.advance(0)
    assert run.fork(2).result() == "done"
    run.cancel()
    sim.advance(0)
    assert run.fork(2).result() == "done"


@pytest.mark.parametrize("kind", ["hold", "workflow"])
def test_fork_queues_again_for_its_place_before_any_step_runs(simulate, notes, kind):
    app = App("shop")
    one = Limit("one", concurrent=1)

    async def body(ctx):
        await ctx.run(echo, 1)
        await ctx.run(notes.note, "inside")
        await ctx.wait_for_signal("go")

    @app.workflow(limit=one if kind == "workflow" else None)
    async def flow(ctx):
        if kind == "workflow":
            return await body(ctx)
        async with ctx.hold(one):
            return await body(ctx)

    sim = simulate(app)
    run = sim.start("run", flow)
    sim.advance(0)
    fork = run.fork(3 if kind == "hold" else 2)
    sim.advance(0)
    assert (notes, "limit one" in fork.info().waiting_on) == (["inside"], True)
    run.send_signal("go")
    sim.advance(0)
    assert notes == ["inside"] * 2


def test_fork_answers_none_of_the_originals_questions(begin):
    async def flow(ctx):
        first = await ctx.wait_for_signal("ask")
        ctx.reply(first, "first")
        second = await ctx.wait_for_signal("ask")
        word = await ctx.wait_for_signal("word")
        ctx.reply(second, word.payload)
        ctx.reply(await ctx.wait_for_signal("ask"), "third")

    _, run = begin(flow)
    assert run.ask("ask") == "first"
    with pytest.raises(TimeoutError):
        run.ask("ask", timeout=1, key="second")
    fork = run.fork(3)
    fork.send_signal("word", "from the fork")
    assert fork.ask("ask") == "third"
    run.send_signal("word", "from the original")
    assert run.ask("ask", key="second") == "from the original"


def test_fork_waits_for_an_event_in_its_own_name_and_publishes_nothing_twice(begin):
    async def flow(ctx):
        paid = asyncio.create_task(ctx.wait_for_event("paid"))
        is_new = await ctx.publish("ordered")
        await ctx.sleep(1)
        return is_new, (await paid).payload

    sim, run = begin(flow)
    fork = run.fork(3)
    sim.advance("1h")
    sim.publish("paid", 5)
    assert run.result() == fork.result() == run.fork(3).result() == (True, 5)


def test_fork_of_a_fork_drops_its_unread_signal_and_keeps_the_one_that_it_inherited(begin):
    async def flow(ctx):
        first = await ctx.wait_for_signal("word")
        await ctx.sleep(1)
        await ctx.sleep(1)
        return first.payload, (await ctx.wait_for_signal("word", timeout=5))

    sim, run = begin(flow)
    run.send_signal("word", "inherited")
    sim.advance(0)
    fork = run.fork(2)
    fork.send_signal("word", "unread")
    sim.advance(1)
    assert fork.fork(3).result() == ("inherited", None)


class Bank:
    """A step that fails until the test mends it."""

    is_down = True

    async def pay(self):
        if self.is_down:
            raise Fatal("down")
        return "paid"


@pytest.fixture
def bank():
    return Bank()


def test_fork_of_a_retried_run_gets_the_new_outcome_of_its_child(app, begin, bank):
    @app.workflow
    async def child(ctx):
        await ctx.sleep("1h")
        return await ctx.run(bank.pay)

    async def flow(ctx):
        paying = asyncio.create_task(ctx.call(child))
        await ctx.run(echo, 1)
        await ctx.run(echo, 2)
        return await paying

    _, run = begin(flow)
    failure(run)
    bank.is_down = False
    run.retry()
    with pytest.raises(WrongStatus, match="has no outcome"):
        run.fork(3)
    assert run.result() == run.fork(3).result() == "paid"


def test_fork_lacks_a_failure_that_came_before_its_position_and_was_retried(app, begin, bank):
    @app.workflow
    async def child(ctx):
        await ctx.sleep("1h")
        return await ctx.run(bank.pay)

    async def flow(ctx):
        paying = asyncio.create_task(ctx.call(child))
        await ctx.wait_for_signal("go")
        await ctx.sleep("1d")
        return await paying

    sim, run = begin(flow)
    run.suspend()  # So the signal and the failure are both in the journal before either's turn.
    run.send_signal("go")
    sim.advance("2h")
    run.resume()
    failure(run)
    bank.is_down = False
    run.retry()
    with pytest.raises(WrongStatus, match="has no outcome"):
        run.fork(3)
    assert run.result() == run.fork(3).result() == "paid"


def test_fork_gets_outcomes_in_their_order_though_one_was_retried_before_it(app, begin, bank):
    @app.workflow
    async def child(ctx):
        await ctx.run(bank.pay)
        await ctx.sleep("1h")

    async def flow(ctx):
        async def note_end(name, call):
            await call
            ends.append(name)

        async def sleep_twice():
            await ctx.sleep("1m")
            await ctx.sleep("1m")

        ends = []
        await asyncio.gather(
            note_end("child", ctx.call(child)),
            note_end("first", ctx.wait_for_signal("first")),
            note_end("second", ctx.wait_for_signal("second")),
            sleep_twice(),
        )
        return ends

    sim, run = begin(flow)
    failure(run)
    bank.is_down = False
    run.retry()
    sim.advance("10m")
    run.send_signal("first")
    run.send_signal("second")
    assert run.result() == run.fork(5).result() == ["first", "second", "child"]


def promise_after_a_failure(bank, notes):
    """A workflow that makes a promise as it handles a failure, and one more if there is none."""

    async def flow(ctx):
        try:
            await ctx.run(bank.pay)
        except Fatal:
            promise = await ctx.promise()
            ctx.report(promise.id)
            await promise.result()
            await ctx.sleep(1)
            raise
        promise = await ctx.promise()
        await ctx.run(notes.note, promise.id)
        return await promise.result()

    return flow


def test_fork_at_a_promise_gets_a_new_one_though_a_retry_kept_its_value(
    begin, bank, notes, monkeypatch
):
    # Such a retry is now refused, but 0.1.0 may have stored one.
    monkeypatch.setattr("torpor.control.rewind._check_promises", lambda *_: None)
    sim, run = begin(promise_after_a_failure(bank, notes))
    sim.resolve(run.info().progress, "old")
    failure(run)
    bank.is_down = False
    run.retry()
    assert run.result() == "old"
    fork = run.fork(2)
    sim.advance(0)
    sim.resolve(notes[-1], "new")
    assert fork.result() == "new"


@pytest.mark.parametrize("second", ["word", "other"])
@pytest.mark.parametrize("depth", [1, 2])
def test_retried_fork_keeps_both_an_inherited_signal_and_its_own(begin, bank, second, depth):
    async def flow(ctx):
        first = await ctx.wait_for_signal("word")
        if bank.is_down:
            raise ValueError("a bug")
        return first.payload, (await ctx.wait_for_signal(second)).payload

    sim, run = begin(flow)
    run.send_signal("word", "inherited")
    for _ in range(depth):
        sim.advance(0)
        run = run.fork(2)
    run.send_signal(second, "own")
    failure(run)
    bank.is_down = False
    run.retry()
    assert run.info().unread == ["word", second]
    assert run.result() == ("inherited", "own")


def test_retried_fork_takes_an_inherited_question_again(begin, bank):
    async def flow(ctx):
        question = await ctx.wait_for_signal("ask")
        ctx.reply(question, "answer")
        if bank.is_down:
            raise ValueError("a bug")
        return question.payload

    _, run = begin(flow)
    assert run.ask("ask", "inherited") == "answer"
    fork = run.fork(2)
    failure(fork)
    bank.is_down = False
    fork.retry()
    assert fork.result() == "inherited"


def test_retried_fork_carries_an_inherited_signal_over_a_restart_before_its_own(begin, bank):
    async def flow(ctx, has_restarted=False):
        if has_restarted:
            return [(await ctx.wait_for_signal("word")).payload for _ in range(2)]
        try:
            await ctx.run(bank.pay)
        except Fatal:
            await ctx.wait_for_signal("word")
            raise
        return await ctx.restart(True)

    _, run = begin(flow)
    run.send_signal("other")
    run.send_signal("word", "inherited")
    failure(run)
    fork = run.fork(3)
    fork.send_signal("word", "own")
    failure(fork)
    bank.is_down = False
    fork.retry()
    assert fork.result() == ["inherited", "own"]


def test_fork_that_is_retried_to_before_its_position_makes_its_own_promise(begin, bank, notes):
    sim, run = begin(promise_after_a_failure(bank, notes))
    sim.resolve(run.info().progress, "old")
    failure(run)
    fork = run.fork(4)
    failure(fork)
    bank.is_down = False
    fork.retry()
    sim.advance(0)
    sim.resolve(notes[0], "new")
    assert (fork.result(), run.info().status) == ("new", "failed")


def test_fork_that_is_retried_to_before_its_position_draws_its_own_values(begin, bank):
    async def flow(ctx):
        before = await ctx.run(echo, [ctx.run_id, str(ctx.uuid())])
        try:
            await ctx.run(bank.pay)
        except Fatal:
            for _ in range(3):
                await ctx.sleep(1)
            raise
        await ctx.sleep(1)
        return before, await ctx.run(echo, [ctx.run_id, str(ctx.uuid())])

    _, run = begin(flow)
    failure(run)
    fork = run.fork(5, "fork")
    failure(fork)
    bank.is_down = False
    fork.retry()
    run.retry()
    before, later = fork.result()
    assert (before, later[0]) == (run.result()[0], "fork")
    assert later[1] != run.result()[1][1]
    assert fork.fork(5).result() == (before, later)


def test_fork_is_not_retried_past_a_step_that_the_original_ran_after_the_failure(begin, bank):
    async def flow(ctx):
        try:
            await ctx.run(bank.pay)
        except Fatal:
            first = asyncio.create_task(ctx.wait_for_signal("go", timeout=0))
            undo = asyncio.create_task(ctx.run(asyncio.sleep, 0.01))
            await first
            await ctx.sleep(1)
            await undo
            raise

    _, run = begin(flow)
    failure(run)
    fork = run.fork(4)
    failure(fork)
    with pytest.raises(WrongStatus, match="steps ran after its failure"):
        fork.retry()
