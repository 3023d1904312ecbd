"""What a wake reads, writes and holds does not grow with a run's backlog or its journal."""

import asyncio
import tracemalloc

import pytest

from tests.behaviour.support import ONCE, app_of
from tests.core.stage import Tap, status
from torpor import App, Client, PromiseSettled
from torpor.control.control import Control
from torpor.control.table import Table
from torpor.engine.check import find_mismatch
from torpor.model.store import MAX_STATE
from torpor.model.timer import Ring

MB = 1_000_000
COUNT = 30
"""Of large values in a test. Nothing may hold nearly so many at once."""
BOUND = 14 * MB


async def large(number):
    return f"{number:02}" + "x" * MB


async def check_nothing(_):
    pass


async def work(stage, engine):
    """Wake whatever is due, until nothing is."""
    while due := await stage.store.due("shop", stage.now, 100):
        for each in due:
            await engine.wake(each.id)


async def peak_of(operation):
    tracemalloc.start()
    try:
        await operation
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def largest_page(engine):
    return max(map(len, engine.store.pages))


def count_reads(store):
    """A list, to which the size of each read of an inbox is added."""
    sizes = []

    async def read(method, *args):
        texts = await method(*args)
        sizes.append(sum(map(len, texts)))
        return texts

    store.around["read_inbox"] = read
    return sizes


@pytest.mark.parametrize("names", [1, COUNT])
async def test_large_signals_are_taken_in_small_pages_also_by_a_restart(stage, app, names):
    @app.workflow
    async def flow(ctx, restarts):
        if restarts:
            await ctx.restart(False)
        waits = (ctx.wait_for_signal(f"doc {n % names}") for n in range(COUNT))
        return [int((await wait).payload[:2]) for wait in waits]

    run = await stage.start(app, flow, True)
    for number in range(COUNT):
        await run.send_signal(f"doc {number % names}", await large(number))
    assert await peak_of(run.info()) < BOUND
    engine = stage.engine(app)
    await work(stage, engine)
    assert await run.result() == [*range(COUNT)]
    assert largest_page(engine) < BOUND


async def test_cancel_behind_large_signals_starts_no_step_and_writes_none_of_them(stage, app, gate):
    @app.workflow
    async def flow(ctx):
        await ctx.wait_for_signal("doc")
        await ctx.run(gate.work)

    run = await stage.start(app, flow)
    engine = stage.engine(app)
    await work(stage, engine)
    for number in range(45):
        await run.send_signal("doc", await large(number))
    await run.cancel()
    assert await peak_of(work(stage, engine)) < BOUND
    assert (await status(run), gate.attempts) == ("cancelled", [])
    assert sum(map(len, engine.store.pages)) < 3 * MB


async def test_wake_with_no_time_left_for_its_inbox_parks_and_the_next_goes_on(stage, app):
    @app.workflow
    async def flow(ctx):
        return [int((await ctx.wait_for_signal("doc")).payload[:2]) for _ in range(6)]

    async def slowly(method, *args):
        stage.now += 8
        return await method(*args)

    run = await stage.start(app, flow)
    for number in range(6):
        await run.send_signal("doc", await large(number))
    engine = stage.engine(app)
    engine.store.around["read_inbox"] = slowly
    await engine.wake("run", engine.budget(10))
    assert (await status(run), await stage.due_in()) == ("waiting", 0)
    await work(stage, engine)
    assert await run.result() == [*range(6)]


async def test_ring_that_reaches_a_wake_with_no_time_left_is_passed_on(stage, app):
    @app.workflow
    async def flow(ctx):
        await ctx.run(check_nothing, 1)

    async def ring_meanwhile(method, *args, **kwargs):
        assert engine.store.calls.count("commit") < 10, "it spins"
        await engine.wake("run", engine.budget(10))
        return await method(*args, **kwargs)

    run = await stage.start(app, flow)
    engine = stage.engine(app)
    await engine.deploy()
    budget = engine.budget(10)
    stage.now += 8
    stage.bell.rings.clear()
    engine.store.around["commit"] = ring_meanwhile
    await engine.wake("run", budget)
    assert (Ring("run", None), stage.now) in stage.bell.rings
    await work(stage, stage.engine(app))
    assert await status(run) == "completed"


@pytest.mark.parametrize("kind", ["steps", "children"])
async def test_large_results_that_come_at_once_are_written_in_small_pages(stage, app, kind):
    @app.workflow
    async def child(ctx, number):
        return await large(number)

    @app.workflow
    async def flow(ctx):
        calls = (ctx.run(large, n) if kind == "steps" else ctx.call(child, n) for n in range(COUNT))
        return [int(text[:2]) for text in await asyncio.gather(*calls)]

    run = await stage.start(app, flow)
    engine = stage.engine(app)
    await work(stage, engine)
    assert await run.result() == [*range(COUNT)]
    assert largest_page(engine) < BOUND


async def test_large_results_that_a_stalled_run_keeps_are_written_in_small_pages(stage):
    ran = []

    async def fetch(number):
        ran.append(number)
        return await large(number)

    def order(mended):
        async def order(ctx):
            tasks = [asyncio.create_task(ctx.run(fetch, n)) for n in range(COUNT)]
            await tasks[0]
            if not mended:
                open(__file__).close()  # noqa: PTH123
            return [int(text[:2]) for text in await asyncio.gather(*tasks)]

        return app_of(order)

    run = await stage.start(order(False), "order")
    engine = stage.engine(order(False))
    await work(stage, engine)
    assert await status(run) == "stalled"
    assert largest_page(engine) < BOUND
    await run.retry()
    await work(stage, stage.engine(order(True)))
    assert await run.result() == ran == [*range(COUNT)]


async def test_retry_does_not_copy_the_large_results_that_it_keeps(stage, app):
    faults = [ConnectionError(), ConnectionError()]
    ran = []

    async def check():
        if faults:
            raise faults.pop()

    async def fetch(number):
        ran.append(number)
        return await large(number)

    @app.workflow
    async def flow(ctx):
        checked = asyncio.create_task(ctx.options(retry=ONCE).run(check))
        results = await asyncio.gather(*(ctx.run(fetch, n) for n in range(COUNT)))
        await checked
        return [(int(text[:2]), len(text)) for text in results]

    await stage.start(app, flow)
    engine = stage.engine(app)
    run = await Client(engine.control).get("run")
    for _ in range(2):
        await work(stage, engine)
        assert await status(run) == "failed"
        assert await peak_of(run.retry()) < BOUND
    await work(stage, engine)
    assert await run.result() == [(number, MB + 2) for number in range(COUNT)]
    assert ran == [*range(COUNT)]
    assert largest_page(engine) < BOUND


@pytest.mark.parametrize("amendment", [None, "retry", "accept"])
async def test_large_journal_is_read_in_little_memory(stage, amendment):
    faults = [ConnectionError()] if amendment == "retry" else []

    async def check(_):
        if faults:
            raise faults.pop()

    def crawl(argument):
        async def order(ctx):
            await ctx.run(check_nothing, argument)
            for number in range(COUNT):
                await ctx.run(large, number)
            await ctx.options(retry=ONCE).run(check, None)
            promise = await ctx.promise()
            ctx.report(promise.id)
            await promise.result()
            await ctx.wait_for_signal("go")

        return app_of(order)

    run = await stage.start(crawl(1), "order")
    await work(stage, stage.engine(crawl(1)))
    app = crawl(2 if amendment == "accept" else 1)
    if amendment == "accept":
        await run.send_signal("wake up")
        await work(stage, stage.engine(app))
    if amendment:
        await run.retry(accept=amendment == "accept")
        await work(stage, stage.engine(app))
    engine = stage.engine(app)
    client = Client(engine.control)
    promise = (await run.info()).progress
    await client.resolve(promise, 1)
    assert await peak_of(work(stage, engine)) < BOUND
    assert (await run.info()).waiting_on == ["signal go"]
    with pytest.raises(PromiseSettled):
        await client.resolve(promise, 2)
    assert await peak_of(find_mismatch(engine.control.table, app, "run")) < BOUND
    assert await peak_of(run.cancel(force=True)) < BOUND


@pytest.mark.parametrize("names", ["a", "abc"])
async def test_restart_after_each_signal_is_linear_in_the_backlog(stage, names):
    async def cost(count):
        app = App("shop")

        @app.workflow
        async def account(ctx, taken):
            # The names are taken one after another, so that each is read past the others.
            lap, number = divmod(taken, count // len(names))
            signal = await ctx.wait_for_signal(names[lap])
            assert signal.payload == number * len(names) + lap
            return "done" if taken + 1 == count else await ctx.restart(taken + 1)

        run = await stage.start(app, account, 0, id=f"run {count}")
        for number in range(count):
            await run.send_signal(names[number % len(names)], number)
        engine = stage.engine(app)
        reads = count_reads(engine.store)
        await work(stage, engine)
        assert await run.result() == "done"
        return sum(map(len, engine.store.pages)), sum(reads)

    written, read = await cost(120)
    written_for_more, read_for_more = await cost(480)
    assert written_for_more < 6 * written
    assert read_for_more < 6 * read


async def test_many_names_neither_outgrow_the_state_nor_get_lost(stage, app):
    names = [f"{number} {'é' * 200}" for number in range(300)]

    @app.workflow
    async def flow(ctx):
        await ctx.sleep(1)
        return sum([len((await ctx.wait_for_signal(name)).payload) for name in names[::-1]])

    run = await stage.start(app, flow)
    for name in names:
        await run.send_signal(name, "x" * 10_000)
    engine = stage.engine(app)
    await work(stage, engine)
    assert len((await stage.store.load("run")).state) < MAX_STATE / 10
    assert (await run.info()).unread == names
    stage.now += 1
    await work(stage, engine)
    assert await run.result() == 300 * 10_000


@pytest.mark.parametrize("unread", [[], ["early", "other"]])
async def test_info_reads_only_the_record_of_a_run_with_few_unread(stage, app, unread):
    @app.workflow
    async def flow(ctx):
        await ctx.wait_for_signal("go")
        await ctx.sleep("1d")

    run = await stage.start(app, flow)
    for name in "go", *unread:
        await run.send_signal(name)
    await work(stage, stage.engine(app))
    store = Tap(stage.store)
    assert (await Control(Table(store)).info("run")).unread == unread
    assert store.calls == ["load"]


async def test_only_keys_that_someone_may_use_again_are_kept(stage, app):
    @app.workflow
    async def child(ctx):
        pass

    @app.workflow
    async def flow(ctx):
        while True:
            await ctx.wait_for_signal("go")
            await ctx.call(child)

    run = await stage.start(app, flow)
    engine = stage.engine(app)
    await run.send_signal("go", key="chosen")
    for _ in range(30):
        await run.send_signal("go")
        await work(stage, engine)
        stage.now += 8 * 86_400
    assert len(stage.store._rows["run"].keys) == 3
    await run.send_signal("go", key="chosen")
    assert (await run.info()).unread == []
