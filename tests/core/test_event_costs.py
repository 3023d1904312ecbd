"""What many waiters, and long backlogs of `signal_with_start`, cost."""

from collections import Counter

import pytest

from torpor import App
from torpor.model.memory import MemoryStore
from torpor.model.start import Start
from torpor.model.talk import event_id
from torpor.testing import Simulator, crash_everywhere

app = App("shop")


@app.workflow
async def waiter(ctx, timeout=None):
    event = await ctx.wait_for_event("open", timeout=timeout)
    return event and event.payload


@app.workflow
async def poller(ctx):
    while not await ctx.wait_for_event("open", timeout="10m"):
        pass


class CountingStore(MemoryStore):
    def __init__(self):
        super().__init__()
        self.calls = Counter()
        self.longest_event = 0

    async def opened(self):
        return self

    async def commit(self, before, after, page, **conditions):
        self.calls[after.kind] += 1
        if after.kind == "event":
            self.longest_event = max(self.longest_event, len(after.state) + len(page or ""))
        return await super().commit(before, after, page, **conditions)

    async def append(self, record, *args, **conditions):
        self.calls[f"append to {record.kind}"] += 1
        return await super().append(record, *args, **conditions)

    def queued(self):
        record = self._rows[event_id("shop", "open")].record
        return record.inbox - record.inbox_read


def test_each_waiter_costs_one_message_each_way_and_no_record_grows():
    store = CountingStore()
    with Simulator(app, store=store.opened) as sim:
        runs = [sim.start(f"run-{number}", waiter) for number in range(450)]
        sim.advance(0)
        sim.publish("open", "now")
        sim.advance(0)
        assert {run.result(0) for run in runs} == {"now"}
    assert (store.calls["append to event"], store.calls["append to run"]) == (450, 450)
    assert store.calls["event"] == 1 + 5
    assert store.longest_event < 300


def test_long_wait_rewrites_its_queue_once_and_loses_no_waiter():
    store = CountingStore()
    with Simulator(app, store=store.opened) as sim:
        runs = [sim.start(f"run-{n}", waiter, "1m" if n % 3 else None) for n in range(330)]
        sim.advance("365d")
        assert (store.queued(), store.calls["append to event"]) == (110, 330 + 110)
        assert store.calls["event"] < 40
        sim.publish("open", "now")
        assert [run.result() for run in runs] == ["now", None, None] * 110


def test_waiters_that_have_gone_do_not_pile_up_behind_one_that_stays():
    store = CountingStore()
    with Simulator(app, store=store.opened, warm=True) as sim:
        sim.start("stays", waiter)
        sim.start("polls", poller)
        sim.advance("2d")
        assert store.queued() < 30


def test_long_backlog_of_starting_signals_is_taken_in_order():
    taken = []
    app = App("queue")

    @app.workflow
    async def take_one(ctx, label):
        await ctx.run(taken.append, (label, (await ctx.wait_for_signal("job")).payload))

    with Simulator(app) as sim:
        for number in range(60):
            run = sim.signal_with_start("run", "job", number, take_one, number)
        run.result()
    assert taken == [(number, number) for number in range(60)]


def test_crash_everywhere_crashes_a_client_between_its_writes_and_calls_again():
    app = App("queue")

    @app.workflow
    async def collect(ctx):
        return [await ctx.wait_for_signal("job", timeout="1m") is not None for _ in range(2)]

    def scenario(sim):
        assert sim.signal_with_start("run", "job", 1, collect).result() == [True, False]

    def trusts_the_first_try(sim):
        request = Start("run", "collect", [], {}, {})
        backend = sim._inner.backend
        assert sim._portal.wait(backend.signal_with_start("run", "job", request)) is True

    crash_everywhere(app, scenario)
    with pytest.raises(AssertionError, match="in a client's call, before a message to"):
        crash_everywhere(app, trusts_the_first_try)
