"""What an operator does in the middle of the soak: a rollout, a change of key, and some commands.

The first worker is never ended, so it is the first to have the new build, and to write with the
new key. The runs that must sleep through a change are started before it is.
"""

import asyncio
import contextlib
import itertools
import json
import os
import signal
import time

import torpor
from tests.proof import soak_app as flows
from tests.proof.soak_notes import met_by_old_build, read_notes
from tests.proof.soak_steps import LARGE
from tests.proof.soak_store import kinds_under
from tests.proof.soak_stories import again, refused, result_of, until_it_is, until_it_waits
from torpor.model.keys import read_keys

CODE = "tests.proof.soak_worker"
LONGEST_SEARCH = 30
"""For how many seconds the old workers get to meet a run of the new build."""


async def park(stories, id, workflow):
    run = await again(stories.client.start, id, workflow)
    await until_it_waits(run, "signal go", "first")
    return run


async def let_go(stories, id):
    run = stories.client.handle(id)
    await again(run.send_signal, "go", key="only")
    return await stories.finish(run)


class Rollout:
    """The new build has a patch, a version, a revision, a fix, a schedule and a wider limit."""

    def __init__(self, soak):
        self.soak = soak
        self.fleet = soak.fleet

    async def prepare(self):
        stories = self.soak.stories()
        names = ["patchwork", "tariff", "revised", "careless", "gated"]
        mended = await again(stories.client.start, "mended", "mended")
        await asyncio.gather(*(park(stories, name, name) for name in names))
        second = await again(stories.client.start, "gated.second", "gated")
        await until_it_is(mended, "stalled")
        while (await again(second.info)).waiting_on != ["limit gate"]:
            await asyncio.sleep(0.3)

    async def check_the_code(self):
        """Each worker that starts retries the stalled run, which is then pending for a moment.

        So the check is repeated until the run has stayed stalled all through it.
        """
        mended = self.soak.stories().client.handle("mended")
        while True:
            before = await until_it_is(mended, "stalled")
            found = await self.fleet.ask_torpor("check", CODE)
            after = await again(mended.info)
            if after.updated_at == before.updated_at:
                break
        would_stall = {group["workflow"] for group in found["misfits"]}
        assert would_stall - {"broken"} == {"careless"}, found
        assert "mended" in found["mended"], found

    async def overlap(self, seconds):
        """Harms go on. The worker in place 1 comes back with the old build, and the rest anew."""
        fleet = self.fleet
        async with asyncio.TaskGroup() as group:
            async with fleet.calm:  # A start takes the versions of the last worker to start.
                await self.soak.start_the_first_worker()
                telling = group.create_task(self.keep_telling(group))
                await self.until_the_builds_have_met()
                await fleet.replace(1, signal.SIGKILL)
            fleet.builds |= dict.fromkeys(fleet.others[1:], "new")
            await asyncio.sleep(seconds)
            telling.cancel()
            fleet.builds[1] = "new"
            await fleet.replace_outdated()

    async def keep_telling(self, group):
        for number in itertools.count():
            for story in self.patch, self.version:
                group.create_task(self.soak.tell(story, f"{story.__name__}-{number}"))
            await asyncio.sleep(max(1, 2 / self.soak.plan.rate))

    async def until_the_builds_have_met(self):
        met = set()
        give_up_at = time.monotonic() + LONGEST_SEARCH
        while len(met) < 2 and time.monotonic() < give_up_at:
            await asyncio.sleep(0.2)
            met = met_by_old_build(read_notes(self.soak.folder))

    async def patch(self, id):
        stories = self.soak.stories()
        await park(stories, id, "patchwork")
        was_audited = await let_go(stories, id)
        assert was_audited == any(each.type == "patched" for each in stories.histories[id])

    async def version(self, id):
        stories = self.soak.stories()
        run = await park(stories, id, "tariff")
        assert await let_go(stories, id) == (await again(run.info)).version

    async def finish(self):
        stories = self.soak.stories()
        await asyncio.gather(self.finish_the_careless_run(stories), self.finish_the_rest(stories))

    async def finish_the_careless_run(self, stories):
        run = stories.client.handle("careless")
        await again(run.send_signal, "go", key="only")
        await until_it_is(run, "stalled")
        while (await again(run.info)).status != "completed":
            with contextlib.suppress(torpor.WrongStatus):  # A new worker may just have retried it.
                await again(run.retry, accept=True)
                break
            await asyncio.sleep(0.3)
        assert await stories.finish(run) == 1200

    async def finish_the_rest(self, stories):
        client = stories.client
        await park(stories, "tariff.new", "tariff")
        await until_it_waits(client.handle("gated.second"), "signal go", "first")
        results = {"patchwork": False, "tariff": 1, "tariff.new": 2, "revised": 1200}
        results |= {"gated": None, "gated.second": None}
        found = await asyncio.gather(*(let_go(stories, id) for id in results))
        assert found == [*results.values()], found
        assert "added" in [each.name for each in await again(client.schedules)]

    async def collect_the_mended_run(self):
        """It ends when the first new worker starts, and is soon deleted."""
        stories = self.soak.stories()
        assert await stories.finish(stories.client.handle("mended")) == "mended"


class Rotation:
    """The steps of the manual's "Changing the key". The soak begins after the first of them."""

    def __init__(self, soak):
        self.soak = soak
        self.fleet = soak.fleet
        self.old_id = read_keys(soak.old_key)[0].id

    async def prepare(self):
        client = self.soak.stories().client
        run = await again(client.start, "vault", flows.vault)
        await again(client.publish, "vault", "event")
        await again(client.schedule, "leap day", "0 0 29 2 *", flows.echo, "secret")
        await again(run.send_signal, "unread", "signal", key="only")
        self.promise = await again(run.ask, "promise", timeout="1h", key="only")

    async def rotate(self):
        soak = self.soak
        await self.give_everyone(f"{soak.new_key},{soak.old_key}")
        kinds = await again(asyncio.to_thread, kinds_under, soak.store, self.old_id)
        assert kinds >= {"run", "event", "schedule", "question", "stream"}, kinds
        rekeyed = await self.fleet.ask_torpor("rekey")
        assert rekeyed["left"] == {}, rekeyed
        soak.counts["records that rekey rewrote"] = rekeyed["rewritten"]
        await self.check_that_nothing_needs_the_old_key()
        await self.give_everyone(soak.new_key)

    async def give_everyone(self, keys):
        self.fleet.keys = keys
        await asyncio.gather(self.fleet.replace_outdated(), self.soak.reconnect(keys))

    async def check_that_nothing_needs_the_old_key(self):
        kinds = await again(asyncio.to_thread, kinds_under, self.soak.store, self.old_id)
        assert not kinds, f"Records of these kinds still need the old key: {kinds}"

    async def finish(self):
        """Call it once the first worker has ended, so that no process has the old key."""
        stories = self.soak.stories()
        run = stories.client.handle("vault")
        assert await run.ask("promise", key="only") == self.promise
        await stories.client.resolve(self.promise, "promise")
        assert await stories.finish(run) == [LARGE, "promise", "signal", "event"]
        assert [item.value async for item in run.stream()] == ["sealed"]
        assert "leap day" in [each.name for each in await stories.client.schedules()]
        await self.check_that_nothing_needs_the_old_key()
        os.environ["TORPOR_KEYS"] = self.soak.old_key
        async with torpor.connect(self.soak.store) as client:
            await refused(torpor.MissingKey, client.handle("vault").result)


class Commands:
    """The commands that are more than a client's call."""

    def __init__(self, soak):
        self.soak = soak
        self.fleet = soak.fleet

    async def doctor(self):
        async with self.fleet.calm:  # It would rightly find fault with a frozen store.
            findings = await self.fleet.ask_torpor("doctor")
        verdicts = {(each["app"], each["check"]): each["verdict"] for each in findings}
        verdicts.pop(("soak", "stalled"))  # Some stories stall a run on purpose.
        assert "fault" not in verdicts.values(), findings
        assert {("soak", "signal"), ("billing", "signal")} <= verdicts.keys(), findings

    async def run(self):
        stories = self.soak.stories()
        done = await self.fleet.torpor("run", f"{CODE}:parcel", "--id", "by hand")
        assert done.returncode == 0, done.stderr
        assert json.loads(done.stdout) == await stories.finish(stories.client.handle("by hand"))

    async def backup(self):
        stories = self.soak.stories()
        run = await again(stories.client.start, "backed up", flows.parcel)
        shipped = await stories.finish(run)
        copy = self.soak.folder / "backup.db"
        await self.fleet.torpor("backup", copy)
        async with torpor.connect(f"sqlite:///{copy}") as client:
            assert await result_of(client.handle(run.id)) == shipped
