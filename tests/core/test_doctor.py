"""A checkup of a deployment in which each part is broken in turn. Time is set by hand."""

import contextlib

import pytest

from tests.core.stage import Bell, Tap
from torpor import App, BadInput, Client, StoreError
from torpor.control.control import Control
from torpor.control.table import Table
from torpor.engine import Engine, Observer
from torpor.model.checks import Examination, Finding
from torpor.model.encryption import READABLE
from torpor.model.keys import generate_key
from torpor.model.store import Query


class Platform:
    """A function, its timer and its cron, and a doctor who has only the store."""

    def __init__(self, stage, app, timer=None, **options):
        self.stage = stage
        self.timer = timer or Bell()
        self.store = Tap(stage.store)
        self.engine = self.new_engine(app, self.store, self.timer, **options)
        self.doctor = Control(Table(stage.store, lambda: stage.now))
        self.doctor.directory._opened[self.timer.address] = self.timer
        self.ring_delay = 0
        self.timer_range = float("inf")
        self.sweep_every = 60
        self._began = stage.now

    def new_engine(self, app, store, timer, **options):
        return Engine(app, store, timer, linger=0, clock=lambda: self.stage.now, **options)

    async def tick(self):
        self.stage.now += 1
        for rung in [*self.timer.rings]:
            ring, at = rung
            if at - self.stage.now > self.timer_range:
                self.timer.rings.remove(rung)
            elif at + self.ring_delay <= self.stage.now:
                self.timer.rings.remove(rung)
                await self.engine.wake(ring)
        if (self.stage.now - self._began) % self.sweep_every == 0:
            await self.engine.sweep()

    async def check(self, **options):
        """The findings by check. It also sees that nothing is left, and how long it took."""
        await self.engine.deploy()
        before = await self.ids()
        began = self.stage.now
        while await self.doctor.check_up("c", **options):
            await self.tick()
        self.took = self.stage.now - began
        [self.diagnosis] = await self.doctor.diagnose("c")
        await self.doctor.end_checkup("c")
        assert await self.ids() == before
        assert options or self.took <= 90
        self.faults = [it.check for it in self.diagnosis.findings if it.verdict == "fault"]
        return {finding.check: finding for finding in self.diagnosis.findings}

    async def ids(self):
        pages = [await self.stage.store.list(Query(kind), None, 500) for kind in READABLE]
        return {record.id for page in pages for record in page.records}


NEVER = float("inf")


@pytest.fixture
def platform(stage, app):
    return Platform(stage, app)


@pytest.mark.parametrize("is_encrypted", [False, True])
async def test_a_healthy_deployment_passes(stage, app, monkeypatch, tmp_path, is_encrypted):
    if is_encrypted:
        monkeypatch.setenv("TORPOR_KEYS", generate_key())
        monkeypatch.setenv("TORPOR_BLOBS", tmp_path.as_uri())
    platform = Platform(stage, app)
    platform.ring_delay = 3
    found = await platform.check()
    checks = ["step", "sleep", "signal", "sweep", "permissions", "indexes", "overdue", "stalled"]
    assert {check: it.verdict for check, it in found.items()} == dict.fromkeys(checks, "ok")
    for stage in checks[:3]:
        assert "by the timer, 3.00 s late" in found[stage].detail
    assert platform.took == 60
    assert list(tmp_path.iterdir()) == []


async def test_a_sweep_that_comes_before_the_ring_is_not_taken_for_a_dead_timer(platform):
    platform.sweep_every = 1
    platform.ring_delay = 20
    found = await platform.check()
    assert platform.faults == []
    assert found["sleep"].verdict == "note"
    assert "20.00 s late" in found["sleep"].detail


async def test_a_wait_shorter_than_the_canarys_sleep_finds_no_fault_in_a_sound_timer(platform):
    found = await platform.check(wait=1)
    assert (platform.faults, found["signal"].verdict) == ([], "ok")


async def test_a_dead_timer_is_not_hidden_by_the_sweep(platform):
    platform.ring_delay = NEVER
    found = await platform.check()
    assert platform.faults == ["timer"]
    assert "Only the sweep woke the canary for its step, 60.0 s late" in found["timer"].detail
    assert found["sweep"].verdict == "ok"


async def test_a_timer_that_loses_only_delayed_rings_is_a_fault(platform):
    platform.timer_range = 0
    found = await platform.check()
    assert platform.faults == ["timer"]
    assert found["step"].verdict == "ok"
    assert "for its sleep" in found["timer"].detail


async def test_a_dead_sweep_is_a_fault(platform):
    platform.sweep_every = NEVER
    found = await platform.check()
    assert platform.faults == ["sweep"]
    assert "cron" in found["sweep"].fix


async def test_no_function_is_a_fault_that_a_local_worker_does_not_hide(platform, app):
    await platform.engine.deploy()
    platform.engine = platform.new_engine(app, platform.store, None)
    found = await platform.check()
    assert platform.faults == ["function", "sweep"]
    assert "permissions" not in found


@pytest.mark.parametrize(("timer_range", "faults"), [(NEVER, []), (900, ["far timer"])])
async def test_only_a_long_checkup_covers_the_far_timer(platform, timer_range, faults):
    platform.timer_range = timer_range
    await platform.check()
    assert platform.faults == []
    found = await platform.check(long=True)
    assert platform.faults == faults
    assert ("far sleep" in found) == (not faults)


@pytest.mark.parametrize(
    ("operation", "check"),
    [("append", "permissions"), ("delete", "permissions"), ("count", "indexes")],
)
async def test_a_right_that_only_the_function_lacks_is_named(platform, operation, check):
    async def refuse(*_, **__):
        raise StoreError(f"Not allowed. Grant {operation}.")

    platform.store.around[operation] = refuse
    found = await platform.check()
    assert platform.faults == [check]
    assert f"Grant {operation}." in found[check].detail


async def test_each_missing_index_is_named_once(platform):
    async def without_indexes(list, query, *args):
        if query.label or (query.status and query.workflow):
            raise StoreError(f"Create the index {'labels' if query.label else 'by-both'}.")
        return await list(query, *args)

    platform.store.around["list"] = without_indexes
    await platform.check()
    details = [it.detail for it in platform.diagnosis.findings if it.verdict == "fault"]
    assert details == ["Create the index labels.", "Create the index by-both."]


async def test_a_doctor_who_may_not_ring_is_told_so(platform):
    class Forbidden(Bell):
        async def ring(self, ring, at):
            raise StoreError("Grant sqs:SendMessage.")

    platform.doctor.directory._opened[Bell.address] = Forbidden()
    await platform.check()
    assert "Grant sqs:SendMessage." in platform.diagnosis.findings[0].detail
    assert "your own rights" in platform.diagnosis.findings[0].fix


async def test_overdue_and_stalled_runs_are_faults(stage, app):
    @app.workflow
    async def stuck(ctx):
        pass

    platform = Platform(stage, App("shop"))
    platform.sweep_every = NEVER
    await stage.start(app, stuck, id="stalls")
    await stage.start(app, stuck, id="forgotten")
    await platform.engine.wake("stalls")
    stage.now += 301
    await platform.engine.wake("stalls")
    stage.now += 600
    found = await platform.check()
    assert platform.faults == ["sweep", "overdue", "stalled"]
    assert "forgotten" in found["overdue"].detail
    assert "torpor show stalls" in found["stalled"].fix


async def test_a_platform_adds_findings_fixes_and_its_own_sweep_time(stage, app):
    class Examined(Bell):
        async def examine(self, app):
            dead = Finding("dead letters", "fault", f"3 of {app}", "Redrive.")
            return Examination([dead], {"timer": "Resume the queue."}, "https://fn.test", 3600)

    platform = Platform(stage, app, Examined())
    platform.sweep_every = NEVER
    found = await platform.check()
    assert platform.took < 10
    assert found["dead letters"] == Finding("dead letters", "fault", "3 of shop", "Redrive.")
    assert found["sweep"].verdict == "note"
    assert platform.diagnosis.url == "https://fn.test"
    platform.timer_range = 0
    assert (await platform.check())["timer"].fix == "Resume the queue."


async def test_a_sweep_that_is_slow_to_begin_is_a_fault_only_later(stage, app):
    class SlowCron(Bell):
        async def examine(self, app):
            return Examination(sweep_begins_within=150)

    platform = Platform(stage, app, SlowCron())
    platform.sweep_every = NEVER
    assert (await platform.check())["sweep"].verdict == "note"
    assert (await platform.check())["sweep"].verdict == "fault"


async def test_a_lifespan_that_fails_is_the_fault_and_not_the_timer(stage):
    @contextlib.asynccontextmanager
    async def lifespan():
        raise ConnectionError("no database")
        yield

    platform = Platform(stage, App("shop", lifespan=lifespan))
    found = await platform.check()
    assert platform.faults == ["lifespan"]
    assert "no database" in found["lifespan"].detail


async def test_nothing_of_the_users_hears_of_the_canary(stage, app):
    heard = []

    class Announcing(Bell):
        async def announce(self, run, outcome):
            heard.append(run)

    class Listening(Observer):
        def woke(self, run, lateness):
            heard.append(run)

    @app.middleware
    async def wrap(step, call_next):
        heard.append(step)
        return await call_next()

    platform = Platform(stage, app, Announcing(), observers=[Listening()])
    deployed = await platform.engine.deploy()
    deployed = await stage.store.load(deployed.id)
    await platform.check()
    assert (platform.faults, heard) == ([], [])
    assert await stage.store.load(deployed.id) == deployed
    assert await platform.doctor.workflows() == []


async def test_the_checkup_of_a_killed_doctor_expires_and_then_a_sweep_writes_nothing(platform):
    await platform.engine.deploy()
    await platform.doctor.check_up("c")
    for _ in range(420):
        await platform.tick()
    assert await platform.ids() == {"app/shop"}
    platform.store.calls.clear()
    await platform.engine.sweep()
    assert set(platform.store.calls) == {"load", "due"}


async def test_a_users_run_with_a_canarys_id_is_swept_like_any_other(platform, app):
    @app.workflow
    async def own(ctx):
        pass

    run = await Client(platform.engine.control).start("torpor-doctor.mine", own)
    await platform.engine.sweep()
    assert (await run.info()).status == "completed"


@pytest.mark.parametrize("wait", [0, float("nan"), 3601])
async def test_a_wait_out_of_range_is_refused(platform, wait):
    with pytest.raises(BadInput, match="up to 3600 s"):
        await platform.doctor.check_up("c", wait=wait)
