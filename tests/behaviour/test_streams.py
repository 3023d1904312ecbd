"""`emit` and `Run.stream`."""

import asyncio
import time

import pytest

from tests.behaviour.support import ONCE, Approval, after, app_of, echo, failure
from torpor import (
    App,
    BadInput,
    NotDurable,
    RunNotFound,
    RunStalled,
    StreamFull,
    Unserializable,
    current_step,
)
from torpor.model import streams


def say(*words):
    for word in words:
        current_step().emit(word)


async def chat(ctx):
    ctx.emit("thinking")
    await ctx.run(say, "a", "b")
    await ctx.sleep("1h")
    ctx.emit(Approval("Ada", 5))


def values(run, after=None):
    return [item.value for item in run.stream(after)]


def test_items_come_once_in_order_and_say_where_they_are_from(begin):
    _, run = begin(chat)
    items = [*run.stream()]
    assert [(item.value, item.step, item.attempt, item.call) for item in items] == [
        ("thinking", None, None, None),
        ("a", "say", 1, 1),
        ("b", "say", 1, 1),
        (Approval("Ada", 5), None, None, None),
    ]
    assert [item.offset - items[0].offset for item in items] == [0, 1, 2, 3]
    assert [*run.stream()] == items
    assert [*run.stream(after=items[1].offset)] == items[2:]
    assert [*run.stream(after=items[-1].offset)] == []
    assert "thinking" not in repr(run.history())


def test_reading_moves_the_clock_only_as_far_as_the_next_item(begin):
    sim, run = begin(chat)
    assert [sim.now() for _ in run.stream()] == [after()] * 3 + [after(hours=1)]


def test_failed_attempts_items_stay_and_carry_its_number(begin):
    async def flaky():
        say("try")
        if current_step().attempt == 1:
            raise ConnectionError

    async def flow(ctx):
        await ctx.run(flaky)
        ctx.emit("giving up")
        raise ValueError

    _, run = begin(flow)
    seen = [(item.value, item.attempt) for item in run.stream()]
    assert seen == [("try", 1), ("try", 2), ("giving up", None)]
    assert run.info().status == "failed"


def test_offsets_go_on_across_restarts(begin):
    async def flow(ctx, count):
        ctx.emit(count)
        if count < 2:
            await ctx.restart(count + 1)

    items = [*begin(flow, 0)[1].stream()]
    assert [(item.value, item.offset - items[0].offset) for item in items] == [
        (n, n) for n in range(3)
    ]


def test_reader_resumes_at_any_offset_of_a_stream_of_many_pages(begin):
    async def flow(ctx):
        for number in range(11):
            await ctx.run(say, *[number] * (1 + number % 2))

    _, run = begin(flow)
    items = [*run.stream()]
    assert len(items) == 16
    for index, item in enumerate(items):
        assert next(run.stream(item.offset), None) == [*items, None][index + 1]


def test_run_that_emits_nothing_has_an_empty_stream(begin):
    async def flow(ctx):
        await ctx.sleep("1d")

    sim, run = begin(flow)
    assert (values(run), sim.now()) == ([], after(days=1))
    with pytest.raises(RunNotFound):
        values(sim.handle("nobody"))


def test_id_that_is_used_again_inherits_nothing_and_an_old_offset_is_stale(begin):
    sim, run = begin(chat)
    old = [*run.stream()]
    with pytest.raises(BadInput, match="is stale"):
        values(run, old[-1].offset + 1)
    run.delete()
    again = sim.start("run", chat)
    assert len(values(again)) == 4
    with pytest.raises(BadInput, match=f"offset {old[0].offset} is stale.*an earlier one"):
        values(again, old[0].offset)
    with pytest.raises(BadInput, match="whole number"):
        values(again, "soon")


@pytest.mark.parametrize("how", ["delete", "retain"])
def test_stream_goes_with_its_run(simulate, how):
    app = App("shop", retain="1d")
    app.workflow(chat)
    sim = simulate(app)
    run = sim.start("run", chat)
    run.result()
    store = sim._world.store
    id = streams.stream_id(sim._portal.wait(store.load("run")))
    assert sim._portal.wait(store.load(id)) is not None
    run.delete() if how == "delete" else sim.advance("2d")
    assert sim._portal.wait(store.load(id)) is None


def test_turn_that_stalled_emits_once_when_the_code_is_mended(simulate):
    async def broken(ctx):
        ctx.emit("first")
        await ctx.run(echo, 1)
        ctx.emit("before")
        time.time()

    async def mended(ctx):
        ctx.emit("first")
        await ctx.run(echo, 1)
        ctx.emit("before")
        ctx.emit("after")

    sim = simulate(app_of(broken))
    run = sim.start("run", "order")
    items = run.stream()
    assert next(items).value == "first"
    with pytest.raises(RunStalled):
        next(items)
    sim.deploy(app_of(mended))
    assert values(run) == ["first", "before", "after"]


def test_what_is_past_a_limit_is_refused_at_once(begin, monkeypatch):
    monkeypatch.setattr(streams, "MAX_ITEMS", 2)

    async def flow(ctx):
        with pytest.raises(Unserializable, match="2 MiB"):
            ctx.emit("x" * 3_000_000)
        ctx.emit(1)
        ctx.emit(2)
        with pytest.raises(StreamFull, match="body"):
            ctx.emit(3)
        await ctx.sleep(1)
        await ctx.run(say, "a", "b", "c")

    _, run = begin(flow)
    assert values(run) == [1, 2, "a", "b"]
    assert "An attempt of step say may emit up to 2 items and 64 MiB" in str(failure(run))


def test_ctx_emit_is_for_the_body_only(begin):
    async def flow(ctx):
        await ctx.options(retry=ONCE).run(lambda: ctx.emit(1))

    assert isinstance(failure(begin(flow)[1]), NotDurable)


def test_steps_that_run_together_each_keep_their_order(begin):
    async def count(name):
        for number in range(3):
            say([name, number])
            await asyncio.sleep(0)

    async def flow(ctx):
        await asyncio.gather(ctx.run(count, "a"), ctx.run(count, "b"))

    items = [*begin(flow)[1].stream()]
    for call, name in enumerate("ab", 1):
        assert [item.value for item in items if item.call == call] == [[name, n] for n in range(3)]
