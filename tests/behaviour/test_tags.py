"""The option `tags`, and `client.handle`."""

import pytest

from tests.behaviour.support import failure
from torpor import BadInput, RunNotFound


@pytest.fixture
def sim(app, simulate):
    @app.workflow
    async def leaf(ctx, restarts: int = 0):
        if restarts:
            await ctx.restart(restarts - 1)
        return "done"

    @app.workflow
    async def branch(ctx):
        await ctx.options(id="called").call(leaf)
        await ctx.options(id="spawned").spawn(leaf)

    @app.workflow
    async def tagging(ctx, first: list[str], second: list[str]):
        tagged = ctx.options(tags=first)
        await tagged.options(id="called").call(leaf)
        await tagged.options(id="spawned", tags=second).spawn(leaf)

    return simulate(app)


def test_tags_are_shown_and_outlast_restarts(sim):
    run = sim.options(tags=["customer:42", "région/é %_'"]).start("run", "leaf", 2)
    assert run.info().tags == ["customer:42", "région/é %_'"]
    run.result()
    assert run.info().tags == ["customer:42", "région/é %_'"]
    assert sim.start("plain", "leaf").info().tags == []


def test_start_that_reconnects_leaves_the_tags(sim):
    sim.options(tags=["a"]).start("run", "leaf")
    assert sim.options(tags=["b"]).start("run", "leaf").info().tags == ["a"]


def test_tags_add_up_without_repeats_or_spaces(sim):
    tagged = sim.options(tags=["a", " a "]).options(tags=("b\r\n", "a"))
    assert tagged.start("run", "leaf").info().tags == ["a", "b"]


def test_children_and_spawned_runs_inherit_tags(sim):
    sim.options(tags=["a", "b"]).start("run", "branch").result()
    assert sim.get("called").info().tags == sim.get("spawned").info().tags == ["a", "b"]


def test_call_and_spawn_add_tags_to_those_that_are_inherited(sim):
    sim.options(tags=["a"]).start("run", "tagging", ["b", "a"], ["c"]).result()
    assert sim.get("called").info().tags == ["a", "b"]
    assert sim.get("spawned").info().tags == ["a", "b", "c"]


def test_the_eight_tags_include_the_inherited(sim):
    error = failure(sim.options(tags=list("abcdefg")).start("run", "tagging", ["h"], ["i"]))
    assert isinstance(error, BadInput)
    assert "would have 9: 7 that it inherits, and 2 more" in str(error)
    assert [run.id for run in sim.list(parent="run")] == ["called"]


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        (list("abcdefghi"), "up to 8 tags, and 9 were given"),
        (["x" * 257], "1 to 256 characters, and has 257"),
        ([" "], "1 to 256 characters, and has 0"),
        (["a\0b"], "control characters"),
        ([42], "must be text"),
        ("customer:42", r"right: tags=\['customer:42'\]"),
    ],
)
def test_wrong_tags_are_refused_at_once(sim, tags, cause):
    with pytest.raises(BadInput, match=cause):
        sim.options(tags=tags)


def test_handle_needs_no_run_until_it_is_used(sim):
    run = sim.handle("run")
    with pytest.raises(RunNotFound):
        run.info()
    sim.start("run", "leaf")
    assert run.result() == "done"
    with pytest.raises(BadInput, match="cannot hold"):
        sim.handle("a/b")
