"""Whole runs through the handler, the queue and the schedules, under moto."""

import asyncio
import subprocess
import time
from datetime import timedelta

import pytest

from tests.adapters.aws.support import hooked, refusal
from tests.support.processes import TORPOR
from tests.support.rigs import COUNTDOWN
from torpor import App, Duration, Retry, RunFailed, RunStalled
from torpor.model import due_shards
from torpor.model.duration import to_seconds


@pytest.fixture
def app():
    return App("timing")


@pytest.fixture
def ticks(app):
    """Registers the workflow "tick", and collects what its steps do."""
    done = []

    @app.workflow
    async def tick(ctx, count: int, delay: Duration):
        for number in range(count):
            await ctx.run(done.append, number)
            await ctx.sleep(delay)
        return ctx.now()

    return done


@pytest.fixture(autouse=True)
def fewer_requests(monkeypatch):
    monkeypatch.setattr(due_shards, "DEFAULT", 2)


def schedules(aws):
    return aws.emulator.client("scheduler").list_schedules(GroupName=aws.emulator.address.group)[
        "Schedules"
    ]


@pytest.mark.parametrize("delay", ["10s", "10.4s", "900s", "901s", "2h", "400d"])
def test_sleep_ends_the_invocation_and_resumes_on_time(delay, app, ticks, local_aws):
    aws = local_aws(app)
    aws.sweeps = False
    due = aws.now() + timedelta(seconds=to_seconds(delay))
    run = aws.start("é " * 100, "tick", 1, delay)
    aws.advance(0)
    assert [(r.status, r.wake_at) for r in aws.invocations[-1].runs] == [("waiting", due)]
    assert due <= run.result() < due + timedelta(seconds=1)
    assert ticks == [0]
    assert len(aws.invocations) <= 3 + 14  # A hop for each 30 days.
    assert schedules(aws) == []


def test_sweep_finishes_a_run_whose_every_ring_is_dropped(app, ticks, local_aws):
    aws = local_aws(app)
    aws.deliver_each_ring(0)
    began = aws.now()
    assert aws.start("a", "tick", 3, "2h").result() - began <= timedelta(hours=6, minutes=4)
    assert ticks == [0, 1, 2]
    assert all(invocation.event == {"sweep": True} for invocation in aws.invocations)


@pytest.mark.parametrize(("delay", "most"), [("10s", 9), ("2h", 21), ("100d", 39)])
def test_doubled_rings_repeat_nothing_and_do_not_multiply(delay, most, app, ticks, local_aws):
    aws = local_aws(app)
    aws.sweeps = False
    aws.deliver_each_ring(2)
    aws.start("a", "tick", 3, delay).result()
    assert ticks == [0, 1, 2]
    assert 9 <= len(aws.invocations) <= most


def test_twenty_short_sleeps_go_through_the_queue(app, ticks, local_aws):
    aws = local_aws(app, warm=True)
    aws.sweeps = False
    aws.start("a", "tick", 20, "5s").result()
    assert ticks == [*range(20)]


def test_nothing_repeats_when_every_reply_is_lost_and_the_sdk_sends_again(app, local_aws):
    done = []

    @app.workflow
    async def child(ctx):
        await ctx.run(done.append, "child")
        return "x" * 50_000

    @app.workflow
    async def parent(ctx):
        await ctx.run(done.append, "first")
        await ctx.sleep("2h")
        return len(await ctx.call(child))

    def again(attempts, **_):
        return 0 if attempts == 1 else None

    aws = local_aws(app)
    aws.sweeps = False
    for service in "dynamodb", "sqs", "scheduler":
        aws.pump.services.client(service).meta.events.register_first(
            f"needs-retry.{service}", again
        )
    assert aws.start("a", parent).result() == 50_000
    assert done == ["first", "child"]


def test_throttling_that_outlasts_the_sdk_only_delays_a_run(app, ticks, local_aws, monkeypatch):
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
    aws, calls = local_aws(app), iter(range(10_000))

    def throttle(**_):
        return refusal("ThrottlingException") if next(calls) % 6 < 4 else None

    aws.sweeps = False
    with hooked(aws.pump.services.client("dynamodb"), "before-send", throttle):
        aws.start("a", "tick", 2, "1m").result()
    assert ticks == [0, 1]


def test_missing_scheduler_permission_is_named_and_the_sweep_steps_in(
    app, ticks, local_aws, caplog
):
    aws = local_aws(app)
    denied = refusal("AccessDeniedException", status=403)
    with hooked(aws.pump.services.client("scheduler"), "before-send", lambda **_: denied):
        aws.start("a", "tick", 1, "2h").result()
    assert "Allow the caller scheduler:CreateSchedule and iam:PassRole" in caplog.text


def test_schedule_is_armed_by_a_deploy_with_no_request(app, ticks, local_aws):
    app.schedule("hourly", "0 * * * *", app.latest("tick").fn, 1, 0)
    aws = local_aws(app)
    aws.sweeps = False
    aws.advance("3h")
    assert ticks == [0, 0, 0]


def test_deploy_retries_a_stalled_run_at_once(app, ticks, local_aws):
    aws = local_aws(app)
    run = aws.start("a", "tick", 1, "1m")
    aws.advance(0)
    aws.deploy(App(app.name))
    with pytest.raises(RunStalled):
        run.result()
    aws.deploy(app)
    aws.advance(0)
    assert run.info().status == "completed"


def test_long_run_hands_over_before_the_deadline(app, local_aws):
    done = []

    def work(number):
        time.sleep(1)
        done.append(number)

    @app.workflow
    async def busy(ctx):
        for number in range(5):
            await ctx.run(work, number)

    aws = local_aws(app, real_time=True, timeout="8s")
    aws.start("a", busy).result("2m")
    assert done == [0, 1, 2, 3, 4]
    assert [run.status for run in aws.invocations[1].runs] == ["waiting"]


def test_step_that_always_outlives_the_time_limit_runs_out_of_attempts(app, local_aws):
    @app.workflow
    async def slow(ctx):
        await ctx.options(retry=Retry(attempts=2, delay=0)).run(asyncio.sleep, 3600)

    aws = local_aws(app, real_time=True, timeout="3s")
    with pytest.raises(RunFailed, match="time limit"):
        aws.start("a", slow).result("2m")


def test_run_on_aws_shows_each_invocation_ending_at_its_sleep(tmp_path):
    command = [TORPOR, "run", COUNTDOWN, "count=2", "delay=3s", "--on", "aws", "--id", "a"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200)
    assert done.stdout.splitlines() == ["Countdown: 2", "Countdown: 1", "Done", "2"], done.stderr
    ends = [line for line in done.stderr.splitlines() if "Lambda invocation" in line]
    assert [line.split()[-1] for line in ends] == ["waiting", "waiting", "completed"]
