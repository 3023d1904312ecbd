"""`torpor check`."""

import contextlib
import json
import sqlite3
from pathlib import Path

import pytest

OLD = """
def charge():
    Path("ran").touch()

def reserve():
    Path("ran").touch()

@app.workflow
async def order(ctx, before: int = 0):
    print("noise")
    for _ in range(before):
        await ctx.run(int)
    await ctx.run(charge)
    await ctx.wait_for_signal("go")
    await ctx.run(charge)

@app.workflow
async def remind(ctx):
    await ctx.sleep("30d")
"""
CHANGED = OLD.replace("run(charge)", "run(reserve)", 1)


@pytest.fixture(autouse=True)
def runs(torpor, flow, park):
    park(flow(OLD))
    torpor("start", "order", "--id", "a")
    torpor("start", "order", "before=2", "--id", "b")
    torpor("start", "remind", "--id", "c")
    park()
    torpor("signal", "a", "go")
    Path("ran").unlink()


def contents():
    with contextlib.closing(sqlite3.connect(".torpor/runs.db")) as connection:
        return [*connection.iterdump()]


def test_code_that_fits_passes_with_no_step_run_and_nothing_written(torpor):
    torpor("start", "order", "--id", "new")
    before = contents()
    done = torpor("check", "flow.py")
    assert done.status == 0
    assert done.out == "✓ 4 unfinished runs checked, and none would stall under flow.py.\n"
    assert contents() == before and not Path("ran").exists()


def test_misfits_are_grouped_by_cause_with_the_line_and_the_way_out(torpor, flow):
    before = contents()
    done = torpor("check", flow(CHANGED.replace("def remind", "def nudge"), "new.py"))
    assert done.status == 1
    orders, reminders, total = done.out.split("\n\n")
    assert "2 runs of order would stall\n  b, a\n" in orders
    assert "step reserve   (new.py:20)" in orders and "ctx.patched" in orders
    assert "1 run of remind" in reminders
    assert total.startswith("3 of 3")
    assert contents() == before and not Path("ran").exists()


def test_json_has_every_misfit(torpor, flow):
    done = torpor("check", flow(CHANGED), "--json")
    (group,) = json.loads(done.out)["misfits"]
    assert (done.status, group["workflow"], group["runs"]) == (1, "order", ["b", "a"])


def test_it_names_the_stalled_runs_that_would_go_on(torpor, flow, park):
    park(flow(CHANGED, "new.py"))
    assert torpor("check", "flow.py", "--json").json["mended"] == ["a"]


def test_it_names_the_old_versions_that_no_run_needs(torpor, flow):
    newer = "".join(f"app.workflow(remind, version={version})\n" for version in (2, 3))
    assert "No unfinished run needs version 2 of remind." in torpor("check", flow(OLD + newer)).out
    torpor("cancel", "c", "--force")
    assert "needs versions 1, 2 of remind." in torpor("check", "flow.py").out


def test_renamed_app_is_warned_of(torpor, flow):
    done = torpor("check", flow('app = App("store")' + OLD))
    assert "will not work the runs of: shop" in done.out


def test_mistyped_store_does_not_pass(torpor):
    assert "no database" in torpor("check", "flow.py", "--store", "sqlite:///typo.db").refusal
    assert not Path("typo.db").exists()


def test_swapped_lambdas_and_a_changed_argument_are_named(torpor, flow, park):
    more = """
def bill(customer, cents):
    pass

@app.workflow
async def swap(ctx):
    await ctx.run(lambda: "first")
    await ctx.run(lambda: "second")
    await ctx.sleep("30d")

@app.workflow
async def monthly(ctx):
    await ctx.run(bill, "ann", 900)
    await ctx.sleep("30d")
"""
    park(flow(OLD + more))
    torpor("start", "swap")
    torpor("start", "monthly")
    park()
    for old, new in ("first", "was"), ("second", "first"), ("was", "second"), ("900", "1200"):
        more = more.replace(old, new)
    done = torpor("check", flow(OLD + more, "new.py"))
    assert done.status == 1
    for part in "changed places", "with other arguments: cents", "@step(revision=2)":
        assert part in done.out
