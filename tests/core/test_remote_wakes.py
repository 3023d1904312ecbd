"""Following a wake in another process by its record, as a scheduler does."""

import asyncio

import pytest

from tests.core.stage import Tap
from torpor.control.table import Table
from torpor.engine.remote_wakes import ring_and_wait, wait_while_worked


@pytest.fixture
def table(stage):
    return Table(Tap(stage.store), lambda: stage.now)


@pytest.mark.parametrize(
    ("looks", "is_awaited"),
    [
        ("held held held", True),
        ("free held free held", True),
        ("newer newer newer", True),
        ("held free free", False),
        ("gone gone", False),
    ],
)
async def test_wake_is_lost_when_nobody_works_its_run_twice_in_a_row(
    stage, app, run, gate, table, looks, is_awaited
):
    free = await stage.store.load("run")
    stage.wake(stage.engine(app))
    await gate.reached(1)
    held = await stage.store.load("run")
    newer = held._replace(state=f"{held.state.partition(':')[0]}:99}}")
    records = {"free": free, "held": held, "newer": newer, "gone": None}
    to_come = looks.split()
    reply = asyncio.get_running_loop().create_future()

    async def next_look(load, id):
        if len(to_come) == 1:
            reply.set_result(None)
        return records[to_come.pop(0)]

    table.store.around["load"] = next_look
    assert (await wait_while_worked(table, "run", reply, 0), to_come) == (is_awaited, [])


async def test_record_that_is_not_due_is_not_rung(stage, run, table):
    stage.bell.rings.clear()
    stage.now -= 1
    await ring_and_wait(table, stage.bell, "run", 0)
    assert stage.bell.rings == []


async def test_ringer_waits_until_a_wake_has_written_the_record(stage, app, run, gate, table):
    async def begin_at_second_look(load, id):
        looks = table.store.calls.count("load") - 1
        assert looks <= 2
        if looks == 2:
            stage.wake(stage.engine(app))
            await gate.reached(1)
        return await load(id)

    table.store.around["load"] = begin_at_second_look
    await ring_and_wait(table, stage.bell, "run", 60)
    assert len(gate.attempts) == 1


async def test_ringer_gives_up_on_a_wake_that_never_begins(stage, run, table):
    async def look_once(load, id):
        assert table.store.calls.count("load") <= 2
        return await load(id)

    stage.bell.rings.clear()
    table.store.around["load"] = look_once
    await ring_and_wait(table, stage.bell, "run", 0.001)
    assert len(stage.bell.rings) == 1
