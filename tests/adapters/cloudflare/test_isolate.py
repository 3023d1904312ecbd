"""What the objects of a Worker share, what Cloudflare rations, and the Worker's other triggers."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.adapters.cloudflare.workerd import CRON, QUEUE, READ_TOKEN, SCHEDULED, TOKEN
from tests.support.doctor import doctor, faults
from tests.support.loopback import LoopbackServer, QuietHandler
from tests.support.processes import eventually


@pytest.fixture
def slow_url():
    """Its headers come after half a second."""

    class Handler(QuietHandler):
        def do_GET(self):
            time.sleep(0.5)
            self.send_response(204)
            self.end_headers()

    with LoopbackServer(Handler) as server:
        yield server.url


def test_objects_share_one_lifespan_and_its_failure_costs_no_attempt(worker):
    ids = [worker.begin("pool_user") for _ in range(4)]
    assert [worker.result(id) for id in ids] == [[2, 1]] * 4
    assert "The lifespan fail_once_then_open()" in worker.log


def test_runs_take_turns_under_a_count_and_a_rate(worker):
    worker.http.post("/runs", json={"id": "visits", "workflow": "visits"}).raise_for_status()
    stays = [stay for visit in worker.result("visits") for stay in visit]
    assert len(stays) == 6
    assert all(after[0] - before[0] > 0.28 for before, after in itertools.pairwise(stays))
    eventually(lambda: worker.http.get("/limits").json() == {"limits": []})


def test_start_up_compiles_only_the_users_own_files(worker):
    assert worker.probe("compiled") == ["/worker/probed.py", "/worker/workflows.py"]


def test_cancelled_timers_do_not_reach_workerds_cap_and_a_parked_run_holds_none(worker):
    id = worker.begin("guarded", steps=12, waits=1000)
    worker.reaches(id, "waiting")
    eventually(lambda: worker.probe("timers") == 0)


@pytest.mark.parametrize(("steps", "each"), [(32, 1), (1, 32)])
def test_no_timeout_runs_while_a_request_waits_for_a_connection(worker, slow_url, steps, each):
    # Six at a time, the last request would get its headers after three seconds.
    id = worker.begin("crowd", url=slow_url, steps=steps, each=each, timeout=2.5)
    assert worker.result(id) == 32


def test_a_queues_messages_start_runs_once_and_a_failure_is_not_acknowledged(worker):
    batch = [{"id": f"message-{n}", "body": {"item": "tea", "amount": n}} for n in (1, 2)]
    for _ in range(2):
        assert worker.http.post(QUEUE, json=batch).json()["outcome"] == "ok", worker.log
    assert [worker.result(message["id"])[0] for message in batch] == [m["body"] for m in batch]
    unfit = [{"id": "unfit", "body": {"item": "tea"}}]
    assert worker.http.post(QUEUE, json=unfit).json()["outcome"] == "exception"


def test_a_cron_trigger_of_the_users_goes_to_the_hook_and_torpors_own_does_not(worker):
    worker.http.get(CRON).raise_for_status()
    assert worker.http.get(SCHEDULED, params={"cron": "0 9 * * *"}).is_success, worker.log
    [id] = eventually(lambda: [id for id in worker.listed() if id.startswith("cron-")])
    assert worker.result(id) == "0 9 * * *"


def test_the_read_only_token_is_a_secret_of_the_worker(worker):
    headers = {"Authorization": f"Bearer {READ_TOKEN}"}
    assert worker.http.get("/runs", headers=headers).status_code == 200
    assert worker.http.post("/sweep", headers=headers).status_code == 403


def test_the_doctor_finds_all_well_and_sees_the_cron_trigger(worker):
    with ThreadPoolExecutor(1) as pool:
        checkup = pool.submit(doctor, worker.url, TOKEN, "--app=shop")
        eventually(lambda: time.sleep(1) or (worker.http.get(CRON) and checkup.done()), 120)
    findings = checkup.result()
    assert not faults(findings)
    assert {findings[check]["verdict"] for check in ("step", "sleep", "signal", "sweep")} == {"ok"}


def test_the_doctor_does_not_take_an_alarm_for_the_cron_trigger(worker):
    findings = doctor(worker.url, TOKEN, "--app=shop", "--wait=20s")
    assert findings["sweep"]["verdict"] == "note"
