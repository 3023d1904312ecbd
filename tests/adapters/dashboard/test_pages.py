"""The overview, schedules and limits, and a run's family, stream and fork, in Chromium."""

import re

from playwright.sync_api import expect

from tests.adapters.dashboard.hosts import address
from tests.adapters.dashboard.screen import (
    button,
    calls,
    confirm,
    link,
    listed,
    region,
    state,
    toast,
)
from tests.support.processes import eventually
from torpor.control.inspection import overview


def group(page, cause):
    return region(page, "Trouble, by cause").get_by_role("listitem").filter(has_text=cause)


def test_overview_groups_trouble_by_cause_and_acts_on_a_whole_group(
    page, idle, tmp_path, monkeypatch
):
    monkeypatch.setattr(overview, "SAMPLE", 3)
    monkeypatch.chdir(tmp_path)
    client = idle.client
    reports = [client.start(f"report-{number}", "report", f"day-{number}") for number in range(4)]
    other = client.start("other", "report", "figures")
    client.start("nested-1", "nested", 0)
    client.start("monitor-1", "monitor")
    idle.work()
    page.goto(address(idle.url, view="overview"))
    expect(region(page, "Health")).to_contain_text("1 stalled · 3+ failed · 1 with a failing step")
    link(group(page, "Fatal: … is missing"), "2+ runs").click()
    expect(listed(page)).to_have_count(4)
    page.go_back()

    for number in range(4):
        (tmp_path / f"day-{number}").write_text("all well")
    button(group(page, "Fatal: … is missing"), "Retry all").click()
    confirm(page, "Retry 4 runs")
    expect(toast(page)).to_have_text("Retried 4 runs")
    idle.work()
    assert [run.result(0) for run in reports] == ["all well"] * 4
    assert other.info().status == "failed"

    for cause, verb in [("figures", "Delete"), ("never wake", "Cancel"), ("step ping", "Cancel")]:
        button(group(page, cause), f"{verb} all").click()
        confirm(page, f"{verb} 1 run")
        idle.work()
    expect(region(page, "Health")).to_contain_text("All is well")
    row = region(page, "Workflows").get_by_role("row", name="monitor")
    link(row, "1").click()
    expect(listed(page)).to_have_text(["monitor-1"])


def test_schedules_and_busy_limits_are_listed(page, visit, client):
    client.schedule("survey", "0 9 1 * *", "relay", tz="Europe/Paris")
    for number in range(3):
        client.start(f"export-{number}", "export", "acme")
    visit(view="limits")
    expect(page.get_by_role("row").last).to_have_text("exportscompanyacme12")
    queued = eventually(
        lambda: [run for run in client.list() if run.info().waiting_on == ["limit exports"]]
    )
    visit(queued[0].id)
    expect(state(page)).to_contain_text(re.compile("Place [12] of 2 in the queue for acme"))

    link(page, "Schedules").click()
    expect(page.get_by_role("row").last).to_contain_text("0 9 1 * * Europe/Paris")
    button(page, "Remove survey").click()
    confirm(page, "Remove the schedule")
    expect(page.get_by_text("No schedules")).to_be_visible()


def test_family_tree_leads_up_and_down(page, idle):
    idle.client.start("top", "nested", 2)
    idle.work()
    page.goto(address(idle.url, "depth-1"))
    family = region(page, "Family")
    expect(family.get_by_role("link")).to_have_text(["top", "depth-1", "depth-0"])
    expect(family.locator("li li li")).to_contain_text("Stalled")
    link(family, "top").click()
    expect(family.locator("[aria-current]")).to_contain_text("top")


def test_stream_is_followed_to_its_end(page, visit, client):
    run = client.start("chat-1", "chat")
    run.send_signal("say", "<b>one</b>")
    visit(run.id)
    items = region(page, "Stream").get_by_role("listitem")
    expect(items).to_have_text(["<b>one</b>"])
    run.send_signal("say", {"two": 2})
    run.send_signal("say", None)
    expect(region(page, "Stream")).to_contain_text("2 items · ended")
    expect(items).to_have_text(["<b>one</b>", '{"two": 2}'])


def test_fork_from_here_keeps_what_came_before(page, visit, client):
    run = client.start("invoice-1", "invoice")
    run.send_signal("filed")
    run.result(60)
    visit(run.id)
    button(page, "Wait for filed").click()
    button(page, "Fork from here").click()
    page.get_by_label("New run id").fill("again")
    confirm(page, "Start the fork")
    expect(page.get_by_role("heading", level=1)).to_have_text("again")
    expect(state(page)).to_contain_text("Waiting for signal filed")
    expect(calls(page).filter(has_text="reimburse")).to_contain_text("paid 120")
