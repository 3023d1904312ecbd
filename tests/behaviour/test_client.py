"""Starting, finding and watching runs."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from tests.behaviour.support import START, Approval, Notes, after, echo
from torpor import (
    App,
    BadInput,
    Duration,
    Retry,
    RunConflict,
    RunNotFound,
    WorkflowNotFound,
    current_step,
)


async def order(ctx, count: int, delay: Duration = "1h", approval: Approval | None = None):
    await ctx.sleep(delay)
    return count, delay, approval


async def name(ctx):
    return ctx.run_id


def test_input_is_converted_by_the_annotations(result_of):
    result = result_of(order, "3", "1h 30m", approval={"by": "ann", "amount": "1"})
    assert result == (3, timedelta(minutes=90), Approval("ann", 1))


def test_default_of_a_duration_arrives_as_a_timedelta(result_of):
    assert result_of(order, 1) == (1, timedelta(hours=1), None)


def test_outside_json_is_never_read_as_tags(result_of):
    async def flow(ctx, data: dict):
        return await ctx.run(echo, data)

    lookalike = {"$": "dataclass", "c": "tests.behaviour.support:Approval", "v": {"by": "x"}}
    assert result_of(flow, lookalike) == lookalike


def test_bad_arguments_are_refused_before_a_run_exists(app, simulate):
    app.workflow(order)
    sim = simulate(app)
    for kwargs, cause in [
        ({"count": "many"}, "many"),
        ({}, "count"),
        ({"count": 1, "dealy": 1}, "dealy"),
        ({"count": 1, "delay": "1mo"}, "1mo"),
    ]:
        with pytest.raises(BadInput, match=cause):
            sim.start("run", "order", **kwargs)
    with pytest.raises(WorkflowNotFound, match="order"):
        sim.start("run", "odrer")
    with pytest.raises(RunNotFound, match="run"):
        sim.get("run")


def test_same_id_with_the_same_input_reconnects(begin):
    sim, run = begin(order, 3, "60m")
    again = [sim.start("run", order, count="3", delay=3600), sim.start("run", "order", 3)]
    run.result()
    again.append(sim.start("run", order, 3, timedelta(hours=1), None))
    assert [each.result() for each in again] == [run.result()] * 3
    assert (len(sim.list()), sim.now()) == (1, after(hours=1))


def test_same_id_with_other_input_or_another_workflow_conflicts(app, begin):
    app.workflow(order, name="namesake")
    sim, run = begin(order, 3)
    for workflow, count in ("order", 4), ("namesake", 3):
        with pytest.raises(RunConflict, match="run"):
            sim.start("run", workflow, count)
    assert run.result()[0] == 3


def test_id_started_many_times_at_once_is_one_run(app, simulate):
    notes = Notes()

    @app.workflow
    async def flow(ctx, n):
        return await ctx.run(notes.note, n)

    sim = simulate(app)
    with ThreadPoolExecutor(4) as pool:
        starts = {pool.submit(sim.start, "run", flow, n): n for n in (1, 2, 1, 2)}
    winner = sim.get("run").result()
    assert notes == [winner]
    for start, n in starts.items():
        assert isinstance(start.exception(), type(None) if n == winner else RunConflict)


def test_start_with_no_id_makes_one(app, simulate):
    app.workflow(name)
    sim = simulate(app)
    first, second = sim.start(None, name), sim.start(None, name)
    assert first.id != second.id
    assert sim.get(first.id).result() == first.id


def test_ids_may_be_long_and_have_accents_spaces_and_punctuation(app, simulate):
    @app.workflow
    async def flow(ctx):
        return ctx.run_id, await ctx.call(name) != ctx.run_id

    app.workflow(name)
    sim = simulate(app)
    for id in ("é 🐻 " * 64)[:255] + "!", "__a%20#?'\"\\|__":
        assert sim.start(id, flow).result() == (id, True)


def test_ids_that_differ_in_case_are_different_runs(app, simulate):
    app.workflow(name)
    sim = simulate(app)
    assert [sim.start(id, name).result() for id in "aA"] == ["a", "A"]


def test_id_outside_the_rules_is_refused(app, simulate):
    app.workflow(name)
    sim = simulate(app)
    for id in "", "x" * 257, "a/b", "a\nb", "a\0", "a\x7f", "a\x85", ".", "..", "\ud800":
        with pytest.raises(BadInput, match="id"):
            sim.start(id, name)
    assert sim.list() == []


def test_list_gives_matches_newest_first(app, simulate):
    app.workflow(order)
    app.workflow(name)
    sim = simulate(app)
    for id, *call in ("b", order, 1), ("c", name), ("a", order, 1, 0):
        sim.start(id, *call)
        sim.advance("1s")

    def listed(**query):
        return "".join(run.id for run in sim.list(**query))

    assert (listed(), listed(status="completed"), listed(workflow="order")) == ("acb", "ac", "ab")
    assert listed(status="waiting", workflow="order") == "b"
    assert listed(status="failed") == listed(workflow="other") == ""
    with pytest.raises(BadInput, match="waiting"):
        sim.list(status="sleeping")


def test_info_follows_a_run_from_pending_to_completed(app, simulate):
    app.workflow(order, version=3)
    sim = simulate(app)
    run = sim.start("run", order, 1)
    info = run.info()
    assert (info.id, info.workflow, info.version, info.status) == ("run", "order", 3, "pending")
    assert (info.error, info.waiting_on, info.progress) == (None, [], None)
    run.result()
    info = run.info()
    assert (info.status, info.created_at, info.updated_at) == ("completed", START, after(hours=1))


def test_result_times_out_and_the_run_goes_on(begin):
    sim, run = begin(order, 1)
    with pytest.raises(TimeoutError, match="waiting"):
        run.result(timeout="10m")
    assert sim.now() == after(minutes=10)
    assert run.result(timeout="50m")[0] == 1


def test_history_tells_what_happened_in_order(begin):
    def flaky():
        return 1 / (current_step().attempt - 1)

    async def flow(ctx):
        await ctx.options(retry=Retry(delay=0)).run(flaky)
        await ctx.wait_for_signal("go", timeout="1h")
        return "done"

    _, run = begin(flow)
    run.result()
    history = run.history()
    assert [(event.type, event.call, event.name) for event in history[1:-1]] == [
        ("called", 1, "flaky"),
        ("attempted", 1, "flaky"),
        ("retrying", 1, "flaky"),
        ("attempted", 1, "flaky"),
        ("returned", 1, "flaky"),
        ("called", 2, "go"),
        ("expired", 2, "go"),
    ]
    assert (history[0].type, history[0].at) == ("started", START)
    assert (history[-1].type, history[-1].value) == ("completed", "done")
    assert history[-1].at == after(hours=1)


def test_apps_that_share_a_store_work_only_their_own_runs(simulate):
    def app_named(title):
        async def greet(ctx):
            return title

        app = App(title)
        return app, app.workflow(greet)

    (first, greet_first), (second, greet_second) = app_named("first"), app_named("second")
    sim = simulate(first, second)
    with pytest.raises(WorkflowNotFound, match=r"first.*second|second.*first"):
        sim.start("ambiguous", "greet")
    assert [sim.start(None, fn).result() for fn in (greet_second, greet_first)] == [
        "second",
        "first",
    ]
    sim.start("taken", greet_first)
    with pytest.raises(RunConflict):
        sim.start("taken", greet_second)
