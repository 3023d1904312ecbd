"""`App(lifespan=)`: entered once before the first step, and left at shutdown."""

import asyncio
import contextlib
import contextvars

import pytest

from torpor import App, Client, LifespanFailed, Worker, current_step
from torpor.engine import Engine
from torpor.engine.lifespan import Lifespan
from torpor.model.memory import MemoryStore
from torpor.testing import Simulator, crash_everywhere


def read_state():
    return [current_step().state, current_step().attempt]


async def reads_state(ctx):
    first = await ctx.run(read_state)
    await ctx.sleep(0.01)
    return [first, await ctx.run(read_state)]


BOTH_FIRST_ATTEMPTS = [["pool", 1], ["pool", 1]]


class Shop:
    """An app whose lifespan keeps a log, and fails while the database is down."""

    def __init__(self):
        self.log = []
        self.is_down = False
        self.app = App("shop", lifespan=self.open_pool)
        self.app.workflow(reads_state)

    @contextlib.asynccontextmanager
    async def open_pool(self):
        self.log.append("enter")
        await asyncio.sleep(0.01)
        if self.is_down:
            raise ConnectionError("the database is down")
        task = asyncio.current_task()
        yield "pool"
        self.log.append("leave" if task is asyncio.current_task() else "leave in another task")


@pytest.fixture
def shop():
    return Shop()


async def test_worker_enters_as_it_starts_and_leaves_as_it_stops(shop):
    async with Worker(shop.app, MemoryStore()) as worker:
        assert shop.log == ["enter"]
        client = Client(worker.engine.control)
        runs = [await client.start(None, reads_state) for _ in range(3)]
        assert [await run.result(30) for run in runs] == [BOTH_FIRST_ATTEMPTS] * 3
    assert shop.log == ["enter", "leave"]


async def test_worker_leaves_only_after_its_last_step(shop):
    began = asyncio.Event()

    async def slow():
        began.set()
        await asyncio.sleep(0.05)
        shop.log.append("step")

    @shop.app.workflow
    async def busy(ctx):
        await ctx.run(slow)

    async with Worker(shop.app, MemoryStore()) as worker:
        await Client(worker.engine.control).start("a", busy)
        await began.wait()
    assert shop.log == ["enter", "step", "leave"]


async def test_worker_whose_lifespan_fails_does_not_start_and_names_it(shop):
    shop.is_down = True
    with pytest.raises(LifespanFailed, match='open_pool.* "shop".*database is down') as raised:
        async with Worker(shop.app, MemoryStore()):
            pass
    assert isinstance(raised.value.__cause__, ConnectionError)


async def test_failing_lifespan_writes_nothing_however_often_a_function_is_rung(shop):
    store = MemoryStore()
    engine = Engine(shop.app, store)
    await engine.deploy()
    runs = [await Client(engine.control).start(id, reads_state) for id in "abc"]
    before = await store.load("a")
    shop.is_down = True
    for _ in range(12):
        outcomes = await asyncio.gather(*map(engine.wake, "abc"), return_exceptions=True)
        assert [*map(type, outcomes)] == [LifespanFailed] * 3
    assert await store.load("a") == before
    shop.is_down = False
    await asyncio.gather(*map(engine.wake, "abc"))
    assert [await run.result(0) for run in runs] == [BOTH_FIRST_ATTEMPTS] * 3
    await engine.close()
    assert shop.log == ["enter"] * 13 + ["leave"]


async def test_wake_that_is_cancelled_does_not_cancel_the_lifespan_for_others(shop):
    engine = Engine(shop.app, MemoryStore())
    first, second = (asyncio.create_task(engine.lifespan.enter()) for _ in range(2))
    await asyncio.sleep(0)
    first.cancel()
    await second
    await engine.close()
    assert shop.log == ["enter", "leave"]


async def test_lifespan_whose_background_task_dies_is_entered_again(caplog):
    crash = asyncio.Event()
    left = asyncio.Event()
    entries = []

    async def refresh_token():
        await crash.wait()
        crash.clear()
        raise ConnectionError("token refused")

    async def lifespan():
        entries.append(len(entries))
        try:
            async with asyncio.TaskGroup() as group:
                task = group.create_task(refresh_token())
                yield len(entries)
                task.cancel()
        finally:
            left.set()

    app = App("shop", lifespan=lifespan)
    app.workflow(reads_state)
    async with Worker(app, MemoryStore()) as worker:
        crash.set()
        await left.wait()
        run = await Client(worker.engine.control).start("a", reads_state)
        assert await run.result(30) == [[2, 1], [2, 1]]
    assert "token refused" in caplog.text


async def test_run_that_stays_awake_gets_the_state_of_the_next_lifespan():
    holders = []

    async def lifespan():
        holders.append(asyncio.current_task())
        yield len(holders)

    async def end_the_lifespan():
        holders[0].cancel()
        await asyncio.wait(holders[:1])

    app = App("shop", lifespan=lifespan)

    @app.workflow
    async def flow(ctx):
        await ctx.run(end_the_lifespan)
        return await ctx.run(read_state)

    async with Worker(app, MemoryStore()) as worker:
        run = await Client(worker.engine.control).start("a", flow)
        assert await run.result(30) == [2, 1]


def test_simulator_enters_once_and_middleware_sees_the_state(shop):
    seen = []

    @shop.app.middleware
    async def look(step, call_next):
        seen.append(step.state)
        return await call_next()

    with Simulator(shop.app) as sim:
        assert sim.start("a", reads_state).result() == BOTH_FIRST_ATTEMPTS
    assert (shop.log, seen) == (["enter", "leave"], ["pool", "pool"])


def test_simulator_raises_a_failing_lifespan_and_goes_on_once_it_is_mended(shop):
    shop.is_down = True
    with Simulator(shop.app) as sim:
        run = sim.start("a", reads_state)
        with pytest.raises(LifespanFailed):
            run.result()
        shop.is_down = False
        assert run.result() == BOTH_FIRST_ATTEMPTS


def test_each_simulated_process_enters_and_leaves(shop):
    def scenario(sim):
        assert [state for state, _ in sim.start("a", reads_state).result()] == ["pool", "pool"]

    crash_everywhere(shop.app, scenario)
    assert shop.log == ["enter", "leave"] * (len(shop.log) // 2)


def test_state_is_none_without_a_lifespan():
    app = App("shop")
    app.workflow(reads_state)
    assert Simulator(app).start("a", reads_state).result() == [[None, 1], [None, 1]]


async def takes_an_app(app):
    yield


async def never_yields():
    pass


@contextlib.contextmanager
def is_not_async():
    yield


@pytest.mark.parametrize("given", [takes_an_app, never_yields, is_not_async, Shop().open_pool(), 1])
def test_wrong_lifespan_is_refused_with_the_right_one(given):
    with pytest.raises(TypeError, match="right: @contextlib.asynccontextmanager"):
        App("shop", lifespan=given)


async def test_lifespan_keeps_no_variable_of_the_request_that_entered_it():
    request = contextvars.ContextVar("request", default=None)
    seen = []

    async def lifespan():
        seen.append(request.get())
        yield

    request.set("first")
    held = Lifespan(App("shop", lifespan=lifespan))
    await held.enter()
    await held.leave()
    assert seen == [None]


async def test_lifespan_that_exits_is_a_failure_and_does_not_end_the_process():
    async def lifespan():
        raise SystemExit("no settings")
        yield

    with pytest.raises(LifespanFailed, match="no settings"):
        await Lifespan(App("shop", lifespan=lifespan)).enter()


async def test_leaving_waits_for_the_code_after_the_yield(shop):
    lifespan = Lifespan(shop.app)
    await lifespan.enter()
    await lifespan.leave()
    assert shop.log == ["enter", "leave"]


async def test_leaving_before_the_yield_fails_those_that_wait():
    began = asyncio.Event()

    async def lifespan():
        began.set()
        await asyncio.Event().wait()
        yield

    held = Lifespan(App("shop", lifespan=lifespan))
    entering = asyncio.create_task(held.enter())
    await began.wait()
    await held.leave()
    await asyncio.wait([entering], timeout=0.1)
    assert not entering.cancel()
    with pytest.raises(LifespanFailed, match="cancelled before its yield"):
        await entering


async def test_try_that_was_given_up_is_left_and_lets_no_step_run():
    left = asyncio.Event()

    async def lifespan():
        try:
            yield
        finally:
            left.set()

    class Impatient(Lifespan):
        async def wait_for(self, entering):
            self.fail(entering, "took too long.")
            return await entering

    held = Impatient(App("shop", lifespan=lifespan))
    with pytest.raises(LifespanFailed, match="took too long"):
        await held.enter()
    await left.wait()
    assert not held.is_ready
