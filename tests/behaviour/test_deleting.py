"""`run.delete`, with `force` and `descendants`."""

import asyncio

import pytest

from tests.behaviour.support import Notes
from torpor import RunCancelled, RunFailed, RunNotFound, WrongStatus


@pytest.fixture
def cleaned():
    return Notes()


@pytest.fixture
def sim(app, simulate, cleaned):
    @app.workflow
    async def tree(ctx, below: dict, waits: bool = False, calls: bool = False):
        """Starts a run for each key of `below`, with that key as its id."""
        try:
            for id, further in below.items():
                start = ctx.options(id=id)
                await (start.call if calls else start.spawn)(tree, further, waits, calls)
            if waits:
                await ctx.wait_for_signal("go")
        except asyncio.CancelledError:
            await ctx.run(cleaned.note, ctx.run_id)
            raise

    @app.workflow
    async def restarting(ctx, left: int):
        await ctx.spawn(tree, {})
        if left:
            await ctx.restart(left - 1)

    return simulate(app)


def plant(sim, id, below, **options):
    run = sim.start(id, "tree", below, **options)
    sim.advance(0)
    return run


def left(sim):
    return sorted(run.id for run in sim.list())


def test_force_ends_a_live_run_without_its_code_and_leaves_what_it_spawned(sim, cleaned):
    run = plant(sim, "a", {"b": {}}, waits=True)
    with pytest.raises(WrongStatus, match="is waiting.*force"):
        run.delete()
    run.delete(force=True)
    sim.advance("1h")
    assert (left(sim), cleaned) == (["b"], [])


def test_parent_hears_that_its_child_was_deleted_by_force(sim):
    run = plant(sim, "a", {"b": {"c": {}}}, waits=True, calls=True)
    sim.handle("b").delete(force=True, descendants=True)
    with pytest.raises(RunFailed) as caught:
        run.result()
    assert isinstance(caught.value.__cause__, RunCancelled)
    assert left(sim) == ["a"]


def test_descendants_are_all_that_it_started_and_no_other_branch(sim):
    plant(sim, "a", {"b": {"c": {"d": {}}}, "x": {"y": {}}})
    sim.handle("b").delete(descendants=True)
    assert left(sim) == ["a", "x", "y"]
    sim.handle("a").delete(descendants=True)
    assert left(sim) == []
    with pytest.raises(RunNotFound):
        sim.handle("a").delete(descendants=True)


@pytest.mark.parametrize("calls", [False, True])
def test_live_descendants_need_force_and_then_run_no_code(sim, cleaned, calls):
    run = plant(sim, "a", {"b": {"c": {}}}, waits=True, calls=calls)
    run.delete(force=True, descendants=True)
    sim.advance("1h")
    assert (left(sim), cleaned) == ([], [])


def test_without_force_one_live_descendant_keeps_them_all(sim):
    run = plant(sim, "a", {"b": {}, "c": {}}, waits=True)
    for id in "ab":
        sim.handle(id).send_signal("go")
    run.result()
    with pytest.raises(WrongStatus, match='"c", which "a" started, is waiting'):
        run.delete(descendants=True)
    assert left(sim) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("gone", "top", "stay"),
    [("bc", "a", ""), ("cd", "b", "axy"), ("ab", "a", ""), ("bd", "b", "axy")],
)
def test_descendants_are_found_past_runs_that_are_gone(sim, gone, top, stay):
    plant(sim, "a", {"b": {"c": {"d": {"e": {}}}}, "x": {"y": {}}})
    for id in gone:
        sim.handle(id).delete()
    sim.handle(top).delete(descendants=True)
    assert left(sim) == [*stay]


def test_children_from_before_a_restart_are_found(sim):
    run = sim.start("a", "restarting", 2)
    run.result()
    assert sim.count(parent="a") == 3
    run.delete(descendants=True)
    assert left(sim) == []


@pytest.mark.parametrize("calls", [False, True])
def test_joined_run_stays(sim, calls):
    plant(sim, "shared", {"its child": {}}, calls=calls)
    plant(sim, "a", {"shared": {"its child": {}}}, calls=calls).delete(descendants=True)
    assert left(sim) == ["its child", "shared"]


def test_run_that_uses_an_id_again_has_only_its_own_descendants(sim):
    first = plant(sim, "a", {"b": {"c": {}}})
    sim.handle("b").delete()
    plant(sim, "b", {"other": {}})
    first.delete(descendants=True)
    assert left(sim) == ["b", "other"]
    sim.handle("b").delete()
    plant(sim, "b", {}).delete(descendants=True)
    assert left(sim) == ["other"]
