"""`count`, `schedules`, and the filters `--tag`, `--parent` and `--search`."""

import json

import pytest

from torpor import connect_sync

FLOW = """
@app.workflow
async def order(ctx):
    await ctx.options(id=ctx.run_id + "-mail").spawn("mail")

@app.workflow
async def mail(ctx):
    await ctx.wait_for_signal("go")

app.schedule("nightly", "0 3 1 1 *", order)
"""


@pytest.fixture
def orders(torpor, flow, park):
    file = flow(FLOW)
    for id in "ab":
        torpor("start", f"{file}:order", "--id", id, "--tag", f"customer:{id}", "--tag", "all")
    park()


def ids(torpor, *filters):
    listed = sorted(run["id"] for run in json.loads(torpor("list", "--json", *filters).out))
    assert torpor("count", *filters).out == f"{len(listed)}\n"
    return listed


def test_list_count_and_show_know_tags_parents_and_search(torpor, orders):
    assert ids(torpor, "--tag", "customer:a") == ["a", "a-mail"]
    assert ids(torpor, "--parent", "b") == ["b-mail"]
    assert ids(torpor, "--search", "MAIL", "--tag", "all") == ["a-mail", "b-mail"]
    assert "customer:a, all" in torpor("show", "a").out
    assert "one --tag" in torpor("list", "--tag", "x", "--tag", "y").refusal


def test_runs_are_found_by_a_time_or_by_how_long_ago(torpor, orders):
    assert len(ids(torpor, "--since", " 2H", "--until", "2999-01-01T00:00Z")) == 4
    assert ids(torpor, "--until", "2 hours") == []
    assert "no such run" in torpor("cancel", "--until", "1d", "--yes").err
    assert "with its zone" in torpor("list", "--since", "2026-03-02").refusal
    assert "every run" in torpor("delete", "--until", "", "--yes").refusal


def test_batch_commands_take_the_filters(torpor, orders):
    assert "every run" in torpor("delete", "--search", "", "--yes").refusal
    torpor("suspend", "--parent", "b", "--yes")
    assert ids(torpor, "--status", "suspended") == ["b-mail"]
    deleted = torpor("delete", "--tag", "customer:a", "--force", "--descendants", "--yes")
    assert "Deleted 2 runs" in deleted.err
    assert ids(torpor) == ["b", "b-mail"]
    assert "force" in torpor("delete", "b", "--descendants").refusal
    torpor("delete", "b", "--descendants", "--force")
    assert ids(torpor) == []


def test_schedules_lists_both_kinds_and_removes_a_clients(torpor, orders, folder):
    with connect_sync(f"sqlite:///{folder}/.torpor/runs.db") as client:
        client.schedule("mine", "@daily", "order")
    rows = [line.split() for line in torpor("schedules").out.splitlines()[1:]]
    assert [(row[0], row[-1]) for row in rows] == [("mine", "client"), ("nightly", "code")]
    assert "declared in the code" in torpor("schedules", "--remove", "nightly").refusal
    torpor("schedules", "--remove", "mine")
    assert [each["name"] for each in json.loads(torpor("schedules", "--json").out)] == ["nightly"]


@pytest.mark.parametrize("option", ["--tag", "--parent", "--workflow", "--app", "--status"])
def test_empty_filter_is_refused_before_any_store_is_asked(torpor, option):
    assert f"{option} is empty" in torpor("delete", option, "", "--force", "--yes").refusal
