"""Workflows and the API, on a Worker in real workerd."""

import re
import secrets
import socket
import time
from datetime import datetime
from zoneinfo import ZoneInfo

import httpx
import pytest

import torpor
from tests.adapters.cloudflare.workerd import CRON, PROBED, TOKEN
from tests.support.processes import eventually

TABLES = "SELECT name FROM sqlite_master WHERE name LIKE 'torpor%'"


def signal(worker, id, payload=None, **options):
    worker.http.post(f"/runs/{id}/signals/item", json=payload, **options).raise_for_status()


def alarm_of(worker, id):
    at = worker.probe("object", id, "getAlarm")
    return at and at / 1000


def test_a_schedule_has_an_alarm_for_its_next_time(worker):
    worker.http.get(CRON).raise_for_status()
    oslo = ZoneInfo("Europe/Oslo")
    new_year = datetime(datetime.now(oslo).year + 1, 1, 1, tzinfo=oslo).timestamp()
    eventually(lambda: (alarm_of(worker, "schedule/shop/new-year") or 0) > new_year - 2 * 86_400)
    assert alarm_of(worker, "schedule/shop/new-year") <= new_year


def test_a_schedule_that_falls_due_starts_its_run(worker):
    id = "schedule/shop/new-year"
    worker.http.get(CRON).raise_for_status()
    eventually(lambda: (alarm_of(worker, id) or 0) > time.time() + 5)
    # As if it had been armed two years ago.
    [[state]] = worker.probe("object", id, "sql", "SELECT state FROM torpor_records")
    armed = max(re.findall(r"\d{10}(?:\.\d+)?", state))
    older = state.replace(armed, str(time.time() - 2 * 365 * 86_400))
    worker.probe("object", id, "sql", "UPDATE torpor_records SET state = ?, due_at = 1", older)
    worker.probe("object", id, "setAlarm", time.time() * 1000)
    [run] = eventually(lambda: [r for r in worker.listed() if r.startswith("shop.new-year@")])
    assert worker.result(run) == "cheers"


def test_steps_use_httpx_with_and_without_await(worker, listener):
    assert worker.result(worker.begin("posts", url=listener.url)) == [200, 200]
    assert listener.messages == ["async", "blocking"]


def test_a_step_reads_the_workers_secrets(worker):
    assert worker.result(worker.begin("secret")) == TOKEN


def test_input_is_checked_by_pydantic(worker):
    wrong = {"workflow": "order", "args": {"order": {"item": "tea", "amount": "many"}}}
    refused = worker.http.post("/runs", json=wrong)
    assert refused.status_code == 422
    assert "amount" in refused.json()["detail"]
    id = worker.begin("order", order={"item": "tea", "amount": "2"})
    assert worker.result(id) == [{"item": "tea", "amount": 2}, "2030-07-01T00:00:00+02:00"]


def test_signals_arrive_in_order_and_a_repeat_is_dropped(worker):
    id = worker.begin("collect", count=3)
    signal(worker, id, "early")
    worker.reaches(id, "waiting")
    for _ in range(2):
        signal(worker, id, "once", headers={"Idempotency-Key": "k"})
    signal(worker, id, "last")
    assert worker.result(id) == ["early", "once", "last"]


def test_children_run_in_objects_of_their_own_and_report_back(worker):
    results, detached, error = worker.result(worker.begin("family", children=20))
    assert (results, error) == ([*range(20)], "no")
    assert worker.result(detached) == ["from the parent"]


def test_a_run_is_found_by_its_labels_at_once_and_erased_with_its_children(worker):
    body = {"id": "erased", "workflow": "family", "args": {"children": 3}, "tags": ["gone"]}
    worker.http.post("/runs", json=body).raise_for_status()
    assert worker.http.get("/count?tag=gone").json()["number"] >= 1
    worker.result("erased")
    children = [run["id"] for run in worker.http.get("/runs?parent=erased").json()["runs"]]
    assert len(children) == 5
    worker.http.delete("/runs/erased?force=true&descendants=true").raise_for_status()
    assert {worker.http.get(f"/runs/{id}").status_code for id in ["erased", *children]} == {404}
    eventually(lambda: worker.http.get("/count?tag=gone").json()["number"] == 0)


def test_more_runs_may_be_parked_than_stay_in_memory(worker):
    ids = [worker.begin("collect", count=2) for _ in range(6)]
    for payload in ("x" * 1_000_000, "y"):
        for id in ids:
            signal(worker, id, payload)
    assert [worker.result(id) for id in ids] == [["x" * 1_000_000, "y"]] * 6


def test_an_app_calls_another_in_the_same_worker(worker):
    assert worker.result(worker.begin("far_call")) == "blinked"


def test_two_mebibytes_pass_as_input_signal_step_result_and_child_result(worker):
    value = secrets.token_urlsafe(2**21)[: 2**21 - 100]
    # Several times, since what each run leaves behind must not add up to the memory limit.
    for _ in range(8):
        id = worker.begin("relay", value=value)
        signal(worker, id, value)
        assert worker.result(id) == value
    assert worker.probe("memory") < 100 * 1024 * 1024


def test_a_promise_is_settled_with_its_id_alone(worker):
    id = worker.begin("approval")
    promise = worker.reaches(id, "waiting")["progress"]
    httpx.post(f"{worker.url}/promises/{promise}/resolve", json=7).raise_for_status()
    assert worker.result(id) == 7


def test_a_signal_reaches_a_run_that_is_in_a_long_step(worker, listener):
    id = worker.begin("long_step", url=listener.url)
    eventually(lambda: "attempt 1" in listener.messages)
    time.sleep(3)  # Past the time of the alarm that stands by, which must not start a second wake.
    assert id in eventually(lambda: worker.listed(status="running"))
    signal(worker, id, "stop")
    assert worker.result(id) == "stop"
    assert listener.messages == ["before", "attempt 1", "after"]


def test_a_cancel_reaches_a_run_that_is_in_a_long_step(worker, listener):
    id = worker.begin("long_step", url=listener.url)
    eventually(lambda: "attempt 1" in listener.messages)
    worker.http.post(f"/runs/{id}/cancel").raise_for_status()
    worker.reaches(id, "cancelled")
    assert listener.messages == ["before", "attempt 1", "after"]


def test_a_cancel_reaches_a_run_whose_steps_never_wait(worker):
    id = worker.begin("busy", steps=10**9)
    worker.reaches(id, "running")
    worker.http.post(f"/runs/{id}/cancel").raise_for_status()
    worker.reaches(id, "cancelled")


def test_waits_that_end_between_two_milliseconds_do_not_hang(worker, listener):
    assert worker.result(worker.begin("naps", delay=0.0207, times=10)) == 10
    failed = worker.reaches(worker.begin("impatient", url=listener.url), "failed")
    assert "timeout" in failed["error"]


def test_a_sleeping_run_has_one_alarm_at_its_wake_time(worker):
    id = worker.begin("naps", delay="90d")
    wake_at = datetime.fromisoformat(worker.reaches(id, "waiting")["wake_at"]).timestamp()
    eventually(lambda: alarm_of(worker, id) == pytest.approx(wake_at, abs=0.002))
    assert worker.probe("count", f"alarm {id}") == 1


def test_a_sleep_beyond_the_range_of_alarms_neither_overflows_nor_wakes(worker):
    id = worker.begin("until_the_end")
    eventually(lambda: (alarm_of(worker, id) or 0) > time.time() + 300 * 86_400)
    worker.http.post("/wake", json={"id": id}).raise_for_status()
    eventually(lambda: worker.probe("count", f"alarm {id}") == 2)
    eventually(lambda: (alarm_of(worker, id) or 0) > time.time() + 300 * 86_400)
    worker.reaches(id, "waiting")


def test_a_run_is_erased_when_retain_ends(worker):
    id = worker.begin("blink")
    eventually(lambda: worker.probe("count", f"told {id}"))
    eventually(lambda: not worker.probe("object", id, "sql", TABLES))
    assert id not in worker.listed(workflow="blink")
    assert alarm_of(worker, id) is None
    assert worker.result(worker.begin("mirror", id, value="again")) == "again"


def test_asking_after_an_unknown_run_stores_nothing(worker):
    assert worker.http.get("/runs/nobody").status_code == 404
    assert worker.http.post("/runs/nobody/signals/item").status_code == 404
    worker.http.post("/wake", json={"id": "nobody"}).raise_for_status()
    assert worker.probe("object", "nobody", "sql", TABLES) == []
    assert alarm_of(worker, "nobody") is None


def test_the_client_lists_runs_across_shards_newest_first(worker):
    with torpor.connect_sync(worker.url, token=TOKEN) as client:
        ids = [client.start(f"é {n}", "refuse").id for n in range(20)]
        eventually(lambda: {*ids} <= {run.id for run in client.list(status="failed")})
    found, cursor = [], ""
    while cursor is not None:
        query = {"workflow": "refuse", "limit": 3, "cursor": cursor}
        page = worker.http.get("/runs", params=query).json()
        found, cursor = found + [run["id"] for run in page["runs"]], page["cursor"]
    assert found[:20] == ids[::-1]
    assert worker.http.get("/runs", params={"cursor": "nonsense"}).status_code == 422


def test_steps_call_neither_the_index_nor_the_object_of_the_deployment(worker):
    worker.result(worker.begin("mirror"))
    asked, began = worker.probe("count", "asked app/shop"), time.monotonic()
    id = worker.begin("busy", steps=300)
    eventually(lambda: id in worker.listed(status="completed", workflow="busy"))
    assert worker.probe("count", f"told {id}") <= time.monotonic() - began + 2
    assert worker.probe("count", "asked app/shop") == asked


def test_runs_go_on_while_the_index_is_down_and_it_catches_up(worker):
    gone = worker.begin("mirror")
    eventually(lambda: gone in worker.listed(status="completed"))
    worker.probe("break", "index")
    worker.http.delete(f"/runs/{gone}").raise_for_status()
    id = worker.begin("naps", delay=1.2)
    assert worker.result(id) == 1
    assert id not in worker.listed()
    assert gone in worker.listed()
    worker.probe("break")
    eventually(lambda: id in worker.listed(status="completed") and gone not in worker.listed())
    eventually(lambda: alarm_of(worker, id) is None)


def test_a_wake_that_fails_is_tried_again_after_a_pause(worker):
    id = worker.begin("collect")
    worker.reaches(id, "waiting")
    worker.probe(
        "object",
        id,
        "sql",
        "UPDATE torpor_records SET state = 'x' || state, due_at = ?",
        time.time(),
    )
    worker.http.post("/wake", json={"id": id}).raise_for_status()
    eventually(lambda: worker.log.count(f"A wake of '{id}' failed") >= 2)
    assert worker.probe("count", f"alarm {id}") < 10
    worker.probe("object", id, "sql", "UPDATE torpor_records SET state = substr(state, 2)")
    eventually(lambda: worker.probe("store", "load", id)[13] is None)
    signal(worker, id, "mended")
    assert worker.result(id) == ["mended"]


def test_the_sweep_mends_an_alarm_that_cloudflare_gave_up_on(worker):
    id = worker.begin("naps", delay=4)
    wake_at = datetime.fromisoformat(worker.reaches(id, "waiting")["wake_at"]).timestamp()
    eventually(lambda: (alarm_of(worker, id) or time.time()) >= wake_at - 0.002)
    worker.probe("object", id, "deleteAlarm")
    eventually(lambda: worker.http.post("/sweep").json()["due"] or time.time() > wake_at + 9)
    assert worker.result(id) == 1


def test_an_object_of_a_later_format_that_still_admits_this_code_is_worked(worker):
    id = worker.begin("collect")
    worker.reaches(id, "waiting")
    worker.probe("object", id, "sql", "ALTER TABLE torpor_records ADD COLUMN later DEFAULT 'kept'")
    worker.probe("object", id, "sql", "UPDATE torpor_format SET format = format + 1")
    worker.kill()
    worker.start()
    signal(worker, id, "rolled back")
    assert worker.result(id) == ["rolled back"]
    assert worker.probe("object", id, "sql", "SELECT later FROM torpor_records") == [["kept"]]


def test_data_of_a_newer_format_is_refused_and_left_alone(worker):
    worker.probe(
        "object", "newer", "sql", "CREATE TABLE torpor_format AS SELECT 99 AS format, 99 AS oldest"
    )
    reply = worker.http.post("/runs", json={"id": "newer", "workflow": "mirror"})
    assert "format 99" in reply.json()["detail"]
    assert worker.probe("object", "newer", "sql", TABLES) == [["torpor_format"]]


@pytest.mark.parametrize("path", ["/runs", "/wake", "/sweep", "/runs/a/cancel"])
@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer a token"}])
def test_the_api_needs_the_token(worker, path, headers):
    assert httpx.post(worker.url + path, headers=headers, json={"id": "a"}).status_code == 401


def test_a_body_past_the_limit_is_refused_before_it_has_all_come(worker):
    head = f"POST /runs HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {TOKEN}\r\n"
    with socket.create_connection(("127.0.0.1", worker.port), timeout=60) as connection:
        connection.sendall(f"{head}Content-Length: 90000000\r\n\r\n[".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_a_step_cut_off_by_sigkill_runs_again_within_its_lease(worker, listener):
    worker.probe("break", "index")
    finished = worker.begin("mirror")
    worker.result(finished)
    id = worker.begin("long_step", url=listener.url, hangs=1)
    eventually(lambda: "attempt 1" in listener.messages)
    # A lease so long that waiting it out would fail the test.
    [[state, lease]] = worker.probe("object", id, "sql", "SELECT state, due_at FROM torpor_records")
    assert repr(lease) in state
    longer = state.replace(repr(lease), repr(lease + 3600))
    update = "UPDATE torpor_records SET state = ?, due_at = due_at + 3600"
    worker.probe("object", id, "sql", update, longer)
    assert not {id, finished} & {*worker.listed()}
    worker.kill()

    worker.start()
    eventually(lambda: "after" in listener.messages)
    assert listener.messages == ["before", "attempt 1", "attempt 2", "after"]
    eventually(lambda: {id, finished} <= {*worker.listed(status="completed")})


def test_a_new_build_retries_stalled_runs_with_no_request(worker, listener, tmp_path):
    main, workflows = PROBED
    id = worker.begin("mistaken", url=listener.url)
    eventually(lambda: id in worker.listed(status="stalled"))
    eventually(lambda: (worker.probe("object", id, "getAlarm") or 0) > (time.time() + 9) * 1000)
    worker.probe("object", id, "deleteAlarm")  # Its own retry must not be what mends it.
    worker.kill()

    mended = tmp_path / workflows.name
    mended.write_text(workflows.read_text().replace("await asyncio.Event().wait()", ""))
    worker.sources = [main, mended]
    worker.start()
    worker.http.get(CRON).raise_for_status()
    eventually(lambda: listener.messages == ["mended"])


def test_events_questions_and_starting_signals_work_between_objects(worker):
    with torpor.connect_sync(worker.url, app="shop", token=TOKEN) as client:
        run = client.signal_with_start("talker", "go", 0, "talker", "first")
        eventually(lambda: run.info().waiting_on == ["event first"] and not run.info().unread)
        assert client.publish("first", 1) is True
        assert run.result(60) == 1
        client.signal_with_start("talker", "go", 0, "talker", "first").result(60)
        asked = client.start("asked", "talker", "first")
        assert (asked.ask("go", 2, timeout=60), asked.result(60)) == (3, 1)
        asked.delete()


def test_a_stream_is_followed_in_an_object_of_its_own_and_its_run_is_forked(worker):
    with torpor.connect_sync(worker.url, app="shop", token=TOKEN) as client:
        run = client.start("speaker", "speaker")
        items = [*run.stream()]
        assert [item.value for item in items] == ["body", "one", "ONE", "two", "TWO"]
        resume = {"Last-Event-ID": str(items[-2].offset)}
        reply = worker.http.get("/runs/speaker/stream", headers=resume)
        assert re.findall(r'"value":"(\w+)"|event: (end)', reply.text) == [("TWO", ""), ("", "end")]
        assert [item.value for item in run.fork(2).stream()] == ["two", "TWO"]
        run.delete()
