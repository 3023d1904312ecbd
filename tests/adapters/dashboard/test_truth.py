"""What a run's status alone would hide, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from tests.adapters.dashboard.hosts import address
from tests.adapters.dashboard.screen import (
    button,
    calls,
    confirm,
    error_beside,
    link,
    region,
    state,
    toast,
)
from torpor.control.inspection import lateness

APPROVAL = {"verdict": "approve", "by": {"name": "grace"}}


@pytest.fixture
def claim(idle, page):
    """A run that waits for a decision, open in the page, with its worker down."""
    run = idle.client.start("claim-1", "claim", "12.50")
    idle.work()
    page.goto(address(idle.url, run.id))
    expect(state(page)).to_contain_text("signal decision")
    return run


def decide(page, verdict, name):
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("verdict").select_option(verdict)
    dialog.get_by_role("group", name="by").get_by_label("name").fill(name)
    return dialog


def test_with_the_worker_down_messages_show_as_unread_and_a_second_is_questioned(
    page, idle, claim, monkeypatch
):
    monkeypatch.setattr(lateness, "AFTER_A_RING", 0.5)
    button(page, "Signal").click()
    claim.send_signal("decision", APPROVAL)  # Someone else's, while this form is open.
    dialog = decide(page, "reject", "ada")
    button(dialog, "Send").click()
    expect(dialog).to_contain_text('An earlier "decision" is waiting to be read')
    assert claim.info().unread == ["decision"]
    dialog.get_by_label("Send it anyway").check()
    confirm(page, "Send")
    expect(toast(page)).to_have_text("decision is waiting to be read")

    button(page, "Cancel").click()
    confirm(page, "Cancel the run")
    expect(region(page, "Unread")).to_contain_text("Waiting to be read: decision ×2, cancel")  # noqa: RUF001
    expect(region(page, "Warning")).to_contain_text('Nothing seems to be working app "company"')
    link(page, "Runs").click()
    expect(page.get_by_role("row").last).to_contain_text("OverdueUnread")
    link(page, "Overview").click()
    expect(region(page, "Warning")).to_contain_text('app "company"')
    link(region(page, "Overdue"), "claim-1").click()

    idle.work()
    expect(state(page)).to_contain_text("approve 12.50")
    expect(region(page, "Unread")).to_contain_text("Never read: decision")
    expect(region(page, "Warning")).to_have_count(0)


def test_each_wait_has_its_own_deadline_with_a_time_zone(page, claim):
    page.context.new_cdp_session(page).send(
        "Emulation.setTimezoneOverride", {"timezoneId": "Asia/Kolkata"}
    )
    page.reload()
    waits = state(page).get_by_role("listitem")
    until = r"Until .* \d\d:\d\d GMT\+5:30, in "
    expect(waits.filter(has_text="decision")).to_have_text(re.compile(until + "(14d|13d 23h)"))
    expect(waits.filter(has_text="sleep")).to_have_text(re.compile(until + "(1h|59m)"))


def test_failing_blocked_and_cleaning_up_are_no_healthy_waits(page, visit, client):
    client.start("monitor-1", "monitor")
    client.start("top", "nested", 2)
    client.start("undoing-1", "undoing")
    lease = client.start("lease-1", "lease")
    visit()

    def row(id):
        return page.get_by_role("row").filter(has=link(page, id))

    expect(row("lease-1")).to_contain_text("sleep")
    lease.cancel()
    expect(row("lease-1")).to_contain_text("Cleaning up")
    expect(row("undoing-1")).to_contain_text("Handling an error")
    expect(row("monitor-1")).to_contain_text("Failingping, 1 attempt: ConnectionError: nobody")
    expect(row("top")).to_contain_text("Blockedwaits for depth-0, which is stalled")
    for id, notice, text in [
        ("lease-1", "Clean-up", "It has taken a cancel"),
        ("undoing-1", "Handling", "Handling Fatal"),
        ("monitor-1", "Failing step", "Step ping has failed once"),
        ("top", "Blocked", "depth-0 must be mended"),
    ]:
        visit(id)
        expect(region(page, notice)).to_contain_text(text)


def test_signal_form_is_made_of_its_type_and_tells_what_the_run_made_of_it(page, visit, client):
    run = client.start("claim-1", "claim", "12.50")
    visit(run.id)
    expect(state(page)).to_contain_text("signal decision")
    button(page, "Signal").click()
    dialog = page.get_by_role("dialog")
    expect(dialog.get_by_label("level")).to_have_attribute("placeholder", "Default: 1")
    dialog.get_by_label("level").fill("1.5")
    button(dialog, "Send").click()
    expect(error_beside(dialog, "verdict")).to_have_text("This is required.")
    expect(error_beside(dialog, "level")).to_have_text("It must be a whole number.")
    expect(dialog.get_by_label("verdict")).to_be_focused()

    button(dialog, "Write it as JSON").click()
    dialog.get_by_label("Payload").fill('{"verdict": "maybe", "by": {"name": "ada"}}')
    button(dialog, "Send").click()
    expect(error_beside(dialog, "Payload")).to_contain_text('verdict: It must be one of "approve"')
    button(dialog, "Use the fields").click()

    name = dialog.locator("[name=signal]")
    name.fill("decison")
    button(dialog, "Send").click()
    expect(error_beside(dialog, "Send it anyway")).to_contain_text("Nothing was sent")
    expect(dialog).to_contain_text('not waiting for "decison", but for decision')
    assert not [event for event in run.history() if event.type == "signalled"]

    name.fill(" decision ")
    decide(page, "approve", "nobody")  # Only the workflow's own code knows that this is wrong.
    button(dialog, "Send").click()
    expect(dialog.get_by_role("alert")).to_contain_text("nobody cannot approve")
    decide(page, "approve", "grace").get_by_label("limit").fill(" 0.10 ")
    confirm(page, "Send")
    expect(toast(page)).to_have_text("The run took decision")
    assert run.result(60) == "approve 12.50 for a meal, up to 0.10"


def test_start_form_has_choices_defaults_and_errors_beside_its_fields(page, visit, client):
    visit()
    button(page, "Start a run").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Workflow").select_option("claim")
    options = dialog.get_by_label("kind").get_by_role("option")
    expect(options).to_have_text(["Default: meal", "meal", "taxi"])
    expect(dialog.get_by_label("within")).to_have_attribute("placeholder", "Default: 14d")
    dialog.get_by_label("amount").fill("12,50")
    button(dialog, "Start").click()
    expect(error_beside(dialog, "amount")).to_have_text("It must be a number.")

    dialog.get_by_label("amount").fill("12.50")
    dialog.get_by_label("within").fill("3 moons")
    button(dialog, "Start").click()
    expect(error_beside(dialog, "within")).to_contain_text("3 moons")
    dialog.get_by_label("within").fill("")
    dialog.get_by_label("kind").select_option("taxi")
    confirm(page, "Start")
    expect(calls(page).first).to_contain_text('amount="12.50" kind="taxi"')


def test_retry_is_not_offered_where_it_would_be_refused(page, visit, client):
    visit(client.start("undone-1", "undone").id)
    expect(state(page)).to_contain_text("cannot be retried: steps ran after its failure")
    expect(button(page, "Delete")).to_be_visible()
    expect(button(page, "Retry")).to_have_count(0)
    link(page, "Overview").click()
    expect(button(page, "Delete all")).to_be_visible()
    expect(button(page, "Retry all")).to_have_count(0)


def test_send_that_fails_after_its_dialog_was_closed_says_so(page, claim):
    held = []
    page.route("**/signals/*", lambda route: held.append(route))
    button(page, "Signal").click()
    with page.expect_request("**/signals/*"):
        button(decide(page, "approve", "grace"), "Send").click()
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_have_count(0)
    held[0].abort()
    expect(toast(page)).to_contain_text("may have been applied")
    button(page, "Dismiss").click()
    expect(toast(page)).to_be_empty()


def test_step_that_failed_a_wide_fan_out_is_not_folded_away(page, visit, client):
    run = client.start("batch-1", "batch", 500)
    with pytest.raises(Exception, match="bad row"):
        run.result(60)
    visit(run.id)
    expect(state(page)).to_contain_text("At call 251, step complain")
    expect(page.get_by_text("rows between")).to_be_visible()
    expect(button(page, "complain")).to_be_visible()


def test_attempt_that_a_limit_put_off_is_not_shown_as_one_that_succeeded(claim, page):
    def with_postponed_step(route):
        history = route.fetch().json()
        step = {"at": history["events"][-1]["at"], "call": 99, "kind": "step", "name": "late"}
        if "cursor=last" in route.request.url:
            types = ["called", "attempted", "postponed"]
            history["events"] += [step | {"type": each} for each in types]
        route.fulfill(json=history, headers={"torpor-api": "1"})

    page.route("**/history?*", with_postponed_step)
    page.reload()
    row = page.locator(".calls > li", has_text="late").last
    row.get_by_role("button", name="late").click()
    expect(row).to_contain_text("Began")
    expect(row).not_to_contain_text("Attempt")
    page.unroute_all(behavior="ignoreErrors")
