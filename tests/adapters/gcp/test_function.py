"""The handler, woken by Cloud Tasks on a virtual clock."""

import asyncio
import copy
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import flask
import pytest

import torpor
import torpor_gcp
from torpor.model.errors import BadInput
from torpor.model.plugins import open_timer
from torpor.model.timer import Ring
from torpor_gcp import documents, function
from torpor_gcp.settings import read_settings
from torpor_gcp.testing import Cloud, pumping
from torpor_gcp.testing.cloud import CALLER, MAX_ATTEMPTS, QUEUE

DAY = 86_400


@pytest.fixture
def ticks():
    return []


@pytest.fixture
def app(gcp, ticks):
    app = torpor.App("clock")

    @app.workflow
    async def tick(ctx, *delays: float):
        for delay in delays:
            await ctx.sleep(delay)
            await ctx.run(lambda: ticks.append(gcp.time()))
        return len(delays)

    return app


@pytest.fixture
def client(gcp, app):
    gcp.deploy(app)
    return gcp.connect()


@pytest.fixture
def serve(gcp, monkeypatch):
    """Makes the handler as an entry file does, and gives a function that calls it."""
    for name, value in (gcp.environment | {"TORPOR_TOKEN": "secret", "TORPOR_BUILD": ""}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("TORPOR_BUILD")
    instances = []

    class Closed(function.Instance):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            instances.append(self)

    def serve(app):
        handler = torpor_gcp.http_function(app)
        headers = {"Authorization": "Bearer secret"}
        return lambda path, **body: handler(
            flask.Request.from_values(path, method="POST", json=body, headers=headers)
        )

    monkeypatch.setattr(function, "Instance", Closed)
    yield serve
    for instance in instances:
        instance.close()


@pytest.mark.parametrize("seconds, tasks", [(10, 1), (30 * DAY, 2), (90 * DAY, 4), (400 * DAY, 14)])
def test_a_sleep_hops_under_the_cap_and_wakes_once_on_time(gcp, client, ticks, seconds, tasks):
    began, run = gcp.time(), client.start("nap", "tick", seconds)
    gcp.advance(seconds - 0.001)
    assert (ticks, run.info().status) == ([], "waiting")
    gcp.advance("40d")
    assert (ticks, run.result(0)) == ([began + seconds], 1)
    assert len(gcp.tasks.created) == gcp.tasks.calls["CreateTask"] == 1 + tasks


def test_a_function_whose_clock_is_ahead_of_googles_still_hops(gcp, client, ticks, monkeypatch):
    monkeypatch.setattr(gcp.tasks, "_clock", lambda: gcp.time() - 3600)
    client.start("nap", "tick", 30 * DAY)
    gcp.dispatch(gcp.tasks.pending.pop())
    assert [task.at for task in gcp.tasks.pending] == [gcp.time() + 29 * DAY]


def test_a_run_that_rings_just_after_its_task_fired_gets_a_new_name(gcp, client, ticks):
    run = client.start("nap", "tick", 1, 1, 1)
    gcp.advance(3)
    assert run.result(0) == 3
    assert len({task.message.name for task in gcp.tasks.created}) == 4


def test_doubled_tasks_change_nothing(gcp, client, ticks):
    began, run = gcp.time(), client.start("nap", "tick", 10, 60 * DAY)
    for wait in (0, 10, 29 * DAY, 29 * DAY, 2 * DAY):
        gcp.tasks.pending.append(copy.copy(gcp.tasks.pending[0]))
        gcp.advance(wait)
    for task in list(gcp.tasks.created):
        gcp.dispatch(task)
    assert (ticks, run.result(0)) == ([began + 10, began + 10 + 60 * DAY], 2)
    assert gcp.tasks.pending == []


def test_a_task_that_is_doubled_at_each_hop_does_not_multiply(gcp, client, ticks):
    client.start("a", "tick", 200 * DAY)
    gcp.advance(0)
    for _ in range(5):
        gcp.tasks.pending += [*map(copy.copy, gcp.tasks.pending)]
        gcp.advance(29 * DAY)
    assert len(gcp.tasks.pending) == 1


def test_the_sweep_makes_up_for_every_lost_task(gcp, client, ticks):
    began, run = gcp.time(), client.start("nap", "tick", 10, 400 * DAY)
    for wait in (0, 10, 400 * DAY):
        gcp.tasks.pending.clear()
        gcp.advance(wait)
        assert gcp.sweep().json()["due"] == 1
    assert (ticks, run.result(0)) == ([began + 10, began + 10 + 400 * DAY], 2)


def test_a_task_is_created_through_a_passing_fault(gcp, client):
    gcp.tasks.fail("CreateTask", times=2, applied=True)
    run = client.start("nap", "tick")
    gcp.advance(0)
    assert run.result(0) == 0


def test_a_run_started_through_the_api_begins_without_a_sweep(gcp, client, ticks):
    id = "réservé n° 7 ?#%41 " + "é" * 180 + "."
    reply = gcp.request("POST", "/runs", json={"id": id, "workflow": "tick"})
    assert reply.status_code == 201
    gcp.advance(0)
    assert gcp.request("GET", f"/runs/{quote(id)}").json()["status"] == "completed"
    listed = gcp.request("GET", "/runs", params={"status": "completed", "workflow": "tick"})
    assert [run["id"] for run in listed.json()["runs"]] == [id]


def test_a_task_posts_its_ring_with_a_token_and_outwaits_the_function(gcp, client):
    client.start("nap", "tick")
    task = gcp.tasks.pending[0].message
    request = task.http_request
    assert (request.url, json.loads(request.body)["id"]) == (f"{gcp.url}/wake", "nap")
    assert request.oidc_token.service_account_email == CALLER
    assert request.oidc_token.audience == gcp.url
    assert task.dispatch_deadline.ToSeconds() > int(gcp.environment["TORPOR_GCP_TIMEOUT"])


def test_a_schedule_fires_by_its_tasks_alone(gcp, app, ticks):
    app.schedule("hourly", "0 * * * *", "tick", 0)
    gcp.deploy(app)
    gcp.advance("3h")
    assert [at % 3600 for at in ticks] == [0, 0, 0]


def test_a_run_hands_over_before_the_time_limit(gcp):
    app, began, invocations = torpor.App("slow"), [], []

    def work():
        began.append(len(invocations))
        gcp._clock.now += 100

    @app.workflow
    async def chores(ctx):
        for _ in range(5):
            await ctx.run(work)

    gcp.deploy(app, lease=1000)
    gcp.on_invocation = invocations.append
    run = gcp.connect().start("chores", "chores")
    gcp.advance("1h")
    assert (run.info().status, began) == ("completed", [0, 0, 1, 1, 2])


def test_a_step_that_outlives_the_time_limit_is_cut_off_and_its_attempts_run_out():
    app, replies = torpor.App("slow"), []

    @torpor.step(retry=torpor.Retry(attempts=1))
    async def forever():
        await asyncio.Event().wait()

    @app.workflow
    async def hang(ctx):
        await ctx.run(forever)

    with Cloud(real_time=True) as cloud, pumping(cloud):
        cloud.environment["TORPOR_GCP_TIMEOUT"] = "2"
        cloud.on_invocation = replies.append
        cloud.deploy(app)
        with pytest.raises(torpor.RunFailed, match="time limit"):
            cloud.connect().start("hang", "hang").result(120)
    assert all(": 200 in " in reply for reply in replies)


def test_a_wake_that_can_never_succeed_is_not_retried(gcp, client, caplog, monkeypatch):
    to_fields = documents.to_fields
    with monkeypatch.context() as newer:
        newer.setattr(documents, "to_fields", lambda record: to_fields(record) | {"format": 99})
        client.start("from-the-future", "tick")
    client.start("garbled", "tick")
    gcp.tasks.pending[1].message.http_request.body = b"{"
    gcp.advance("1h")
    assert [task.attempts for task in gcp.tasks.created] == [1, 1]
    assert caplog.text.count("A task was dropped") == 1
    assert "format 99" in caplog.text


def test_a_task_without_credentials_is_refused_until_the_queue_gives_up(gcp, client):
    run = client.start("nap", "tick")
    gcp.tasks.pending[0].message.http_request.ClearField("oidc_token")
    gcp.advance("1h")
    assert (gcp.tasks.created[0].attempts, gcp.tasks.pending) == (MAX_ATTEMPTS, [])
    assert run.info().status == "pending"


@pytest.mark.parametrize(
    "code, said, remedy",
    [
        ("NOT_FOUND", "Queue does not exist.", "gcloud tasks queues create wakes --location="),
        ("PERMISSION_DENIED", 'lacks "cloudtasks.tasks.create"', "roles/cloudtasks.enqueuer"),
        ("PERMISSION_DENIED", 'lacks "iam.serviceAccounts.actAs"', f"-binding {CALLER} "),
    ],
)
def test_a_refused_ring_is_logged_with_its_remedy(gcp, client, caplog, code, said, remedy):
    gcp.tasks.fail("CreateTask", code, said)
    run = client.start("nap", "tick")
    assert remedy in caplog.text
    gcp.sweep()
    assert run.result(0) == 0


def test_only_the_same_function_may_take_over_an_app(gcp, app):
    def deploy(url, queue):
        gcp.environment |= {"TORPOR_GCP_URL": url, "TORPOR_GCP_QUEUE": queue}
        gcp.tasks.queues[queue] = MAX_ATTEMPTS
        gcp.deploy(app)

    prod, staging = (f"https://{name}-1.us-central1.run.app" for name in ("prod", "staging"))
    deploy(prod, QUEUE)
    for queue in (QUEUE, f"{QUEUE}-staging"):
        with pytest.raises(RuntimeError, match="belongs to another function"):
            deploy(staging, queue)
    deploy(prod, f"{QUEUE}-2")  # It was removed, and deployed again.
    deploy("https://flows.example.com", f"{QUEUE}-2")


async def test_an_address_that_is_not_a_timers_is_refused():
    for address in (f"cloudtasks://{QUEUE}", "cloudtasks://wakes?url=u&caller=c&timeout=60"):
        with pytest.raises(BadInput, match="is not"):
            await open_timer(address)


async def test_a_timer_opened_from_its_address_has_that_address(gcp):
    emulator = gcp.environment["TORPOR_GCP_TASKS_EMULATOR"]
    address = f"cloudtasks://{QUEUE}?url={gcp.url}&caller={CALLER}&timeout=1800&emulator={emulator}"
    timer = await open_timer(address)
    await timer.ring(Ring("id", None), 0)
    await timer.close()
    assert (timer.address, gcp.tasks.next_time()) == (address, gcp.time())


def test_a_body_past_the_limit_gets_413(gcp, client):
    body = b" " * (4 * 1024 * 1024 + 1)
    assert gcp.request("POST", "/runs", content=body).status_code == 413
    assert gcp.request("POST", "/runs", content=iter([body])).status_code == 413


def test_requests_from_many_threads_share_one_engine_and_overlap(serve):
    app, together, loops = torpor.App("crowd"), threading.Barrier(6, timeout=60), set()

    async def meet():
        loops.add(asyncio.get_running_loop())
        await asyncio.to_thread(together.wait)

    @app.workflow
    async def visit(ctx):
        await ctx.run(meet)

    def start_and_wake(id):
        call("/runs", id=id, workflow="visit")
        call("/wake", id=id)
        return call("/runs", id=id, workflow="visit").json["status"]

    call = serve(app)
    with ThreadPoolExecutor(6) as threads:
        assert [*threads.map(start_and_wake, "abcdef")] == ["completed"] * 6
    assert len(loops) == 1


def test_a_new_revision_retries_stalled_runs_at_once(gcp, serve, monkeypatch):
    app, library = torpor.App("shop"), {"version": 1}

    @app.workflow
    async def order(ctx):
        await ctx.run(str, library["version"])
        await ctx.wait_for_signal("go")

    def revision(name, version):
        library["version"] = version
        monkeypatch.setenv("K_REVISION", name)
        monkeypatch.delenv("TORPOR_BUILD", raising=False)
        call = serve(app)
        call("/sweep")
        return call

    def status_after_wake(call):
        call("/wake", id="order")
        return gcp.connect().get("order").info().status

    first = revision("shop-00001", 1)
    first("/runs", id="order", workflow="order")
    assert status_after_wake(first) == "waiting"
    second = revision("shop-00002", 2)
    second("/runs/order/signals/go")
    assert status_after_wake(second) == "stalled"
    assert status_after_wake(revision("shop-00003", 1)) == "completed"


def test_missing_settings_are_all_named_with_the_command(serve, app, monkeypatch):
    monkeypatch.delenv("TORPOR_GCP_URL")
    monkeypatch.setenv("TORPOR_GCP_QUEUE", "wakes")
    reply = serve(app)("/sweep")
    assert reply.status_code == 500
    assert "TORPOR_GCP_QUEUE cannot be used, TORPOR_GCP_URL is not set" in reply.json["detail"]
    monkeypatch.setenv("K_REVISION", "shop-00001")
    monkeypatch.setenv("K_SERVICE", "shop")
    with pytest.raises(BadInput, match="gcloud functions deploy shop .*--source=.*_URL=https://"):
        serve(app)


@pytest.mark.parametrize(
    "name, value",
    [
        ("TORPOR_STORE", "SQLite:///runs.db"),
        ("TORPOR_GCP_URL", "torpor-1.us-central1.run.app"),
        ("TORPOR_GCP_CALLER", "torpor-caller"),
        ("TORPOR_GCP_ALLOW", "allUsers"),
        ("TORPOR_GCP_TIMEOUT", "soon"),
        ("TORPOR_GCP_TIMEOUT", "1h"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(gcp, name, value):
    with pytest.raises(BadInput, match=f"{name} cannot be used"):
        read_settings(gcp.environment | {name: value})


def test_settings_as_people_type_them_mean_the_same(gcp):
    typed = {
        "TORPOR_GCP_URL": f" {gcp.url}/\r\n",
        "TORPOR_GCP_CALLER": CALLER.upper(),
        "TORPOR_GCP_TIMEOUT": "5m",
        "TORPOR_GCP_ALLOW": " A@x.com, b@x.com",
    }
    clean = gcp.environment | {"TORPOR_GCP_ALLOW": "a@x.com b@x.com"}
    assert read_settings(gcp.environment | typed) == read_settings(clean)
