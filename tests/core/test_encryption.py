"""Keys that are missing, wrong or mistyped, plain runs beside encrypted ones, and tampering."""

import asyncio
import base64
import copy
import hashlib
import json
import random
import subprocess
import sys

import pytest

from torpor import App, BadInput, MissingKey, StoreError, StoreUnavailable
from torpor.client import Client
from torpor.control.control import Control
from torpor.control.rekey import rekey
from torpor.control.table import Table
from torpor.engine import Engine
from torpor.model import formats
from torpor.model.keys import read_keys
from torpor.model.memory import MemoryStore
from torpor.model.timer import Ring

# Fixed, since they are in the ids of tests, which every process must collect alike.
OLD = base64.urlsafe_b64encode(hashlib.sha256(b"old").digest()).decode()
NEW = base64.urlsafe_b64encode(hashlib.sha256(b"new").digest()).decode()

app = App("shop")
gates = {}


async def wait_at_gate():
    gates["entered"].set()
    await gates["open"].wait()


@app.workflow
async def collect(ctx, first):
    values = [first]
    while values[-1] != "end":
        values.append((await ctx.wait_for_signal("add")).payload)
    return values


@app.workflow
async def busy(ctx):
    await ctx.run(wait_at_gate)


@app.workflow
async def nap(ctx):
    await ctx.sleep("1h")


class Place:
    """One store, and processes with any keys."""

    def __init__(self, monkeypatch):
        self.store = MemoryStore()
        self._monkeypatch = monkeypatch

    def control(self, keys):
        self._monkeypatch.setenv("TORPOR_KEYS", keys)
        return Control(Table(self.store))

    def client(self, keys, app=None):
        return Client(self.control(keys), app)

    async def engine(self, keys, **options):
        self._monkeypatch.setenv("TORPOR_KEYS", keys)
        engine = Engine(app, self.store, **options)
        await engine.deploy()
        return engine

    async def waiting_run(self, keys, id="run"):
        engine = await self.engine(keys)
        await self.client(keys).start(id, "collect", "first")
        await engine.wake(id)

    def row(self, id="run"):
        return self.store._rows[id]


@pytest.fixture
def place(monkeypatch):
    return Place(monkeypatch)


@pytest.mark.parametrize("keys", ["", NEW], ids=["missing", "wrong"])
async def test_a_missing_or_wrong_key_is_named_and_changes_nothing(place, keys):
    await place.waiting_run(OLD)
    before = copy.deepcopy(place.store._rows)
    client = place.client(keys)
    named = place.client(keys, "shop")
    run = client.handle("run")
    for act in (
        run.info,
        run.history,
        lambda: run.cancel(force=True),
        lambda: run.delete(force=True),
        lambda: run.send_signal("add", 1),
        lambda: client.start("run", "collect", "first"),
        lambda: client.start("other", "collect", "secret"),
        lambda: named.start("other", "collect", "secret"),
        lambda: named.signal_with_start("other", "add", 1, "collect", "secret"),
        lambda: named.schedule("daily", "0 0 * * *", "collect", "secret"),
        lambda: client.publish("paid", "secret"),
        lambda: named.publish("paid", "secret"),
        lambda: place.engine(keys),
    ):
        with pytest.raises(MissingKey, match=f"{read_keys(OLD)[0].id}, and TORPOR_KEYS"):
            await act()
    assert place.store._rows == before


@pytest.mark.parametrize(
    "act",
    [
        lambda run: run.send_signal("add", 1),
        lambda run: run.ask("add", 1, timeout=0.01),
        lambda run: run.cancel(),
        lambda run: run.cancel(force=True),
        lambda run: run.suspend(),
        lambda run: run.fork(1),
        lambda run: run.delete(force=True),
    ],
    ids=["signal", "ask", "cancel", "force", "suspend", "fork", "delete"],
)
async def test_a_wrong_key_does_not_lock_a_plain_run_away_from_its_workers(place, act):
    await place.waiting_run("")
    await place.engine(OLD)
    before = copy.deepcopy(place.store._rows)
    with pytest.raises(MissingKey, match=read_keys(OLD)[0].id):
        await act(place.client(NEW).handle("run"))
    assert place.store._rows == before


@pytest.mark.parametrize("keys", ["", NEW], ids=["missing", "wrong"])
async def test_schedules_and_limits_that_cannot_be_read_are_not_listed_as_none(place, keys):
    await place.engine(OLD)
    await place.client(OLD).schedule("daily", "0 0 * * *", "collect", "secret")
    for client in place.client(keys), place.client(keys, "shop"):
        for listing in client.schedules, client.limits:
            with pytest.raises(MissingKey):
                await listing()


async def test_a_listing_needs_no_key(place):
    await place.engine(OLD)
    await place.client(OLD).options(tags=["vip"]).start("run", "collect", "first")
    [info] = (await place.control("").runs()).runs
    assert (info.id, info.workflow, info.version, info.tags) == ("run", "collect", 1, ["vip"])
    assert "TORPOR_KEYS" in info.error


async def test_what_is_written_to_a_plain_run_is_encrypted_from_then_on(place):
    await place.waiting_run("")
    await place.client("").handle("run").send_signal("add", "plain", key="once")
    run = place.client(NEW).handle("run")
    await run.send_signal("add", "repeated", key="once")
    await run.send_signal("add", "secret")
    await run.send_signal("add", "end")
    await (await place.engine(NEW)).wake("run")
    assert await run.result(0) == ["first", "plain", "secret", "end"]
    assert "secret" not in repr(place.store._rows)
    assert formats.format_of(place.row().record) == 2


async def test_a_worker_with_keys_shuts_out_clients_that_have_none(place):
    await place.engine("")
    await place.engine(NEW)
    with pytest.raises(MissingKey):
        await place.client("").start("run", "collect", "secret")


def swap_pages(place):
    journal = place.row().journal
    journal[0], journal[1] = journal[1], journal[0]


def take_another_runs_page(place):
    place.row().journal[0] = place.row("other").journal[0]


def put_a_plain_page(place):
    place.row().journal[0] = '[0,[0,{"first":"forged"}]]'


def take_another_runs_message(place):
    place.row().inbox[0] = place.row("other").inbox[0]


def put_a_plain_message(place):
    place.row().inbox[0] = '["signal",0,"add","end",0,"ok"]'


def take_another_runs_state(place):
    place.row().record = place.row().record._replace(state=place.row("other").record.state)


def cut_the_journal_short(place):
    place.row().record = place.row().record._replace(pages=1)


@pytest.mark.parametrize(
    "tamper",
    [
        swap_pages,
        take_another_runs_page,
        put_a_plain_page,
        take_another_runs_message,
        put_a_plain_message,
        take_another_runs_state,
        cut_the_journal_short,
    ],
)
async def test_a_text_out_of_its_place_is_refused(place, tamper):
    for id in "run", "other":
        await place.waiting_run(NEW, id)
        await place.client(NEW).handle(id).send_signal("add", "end")
    tamper(place)
    before = copy.deepcopy(place.row())
    with pytest.raises(StoreError, match='"run" cannot be decrypted'):
        await (await place.engine(NEW)).wake("run")
    assert place.row() == before


async def test_a_write_that_is_sent_again_has_the_same_bytes(place):
    await place.waiting_run("")
    engine = await place.engine(NEW)
    commit = place.store.commit
    sent = []

    async def lose_first_reply(before, after, page, *, check_inbox):
        sent.append((after, page))
        if len(sent) == 1:
            raise StoreUnavailable("lost")
        is_applied = await commit(before, after, page, check_inbox=check_inbox)
        if len(sent) == 2:
            raise StoreUnavailable("lost")
        return is_applied

    place.store.commit = lose_first_reply
    await engine.control.cancel("run", force=True)
    assert sent[0] == sent[1] == sent[2]
    assert (await place.control(NEW).info("run")).status == "cancelled"


async def test_the_longest_message_stays_within_what_a_store_takes(place):
    await place.waiting_run(NEW)
    draw = random.Random(1)
    text = "".join(chr(draw.randrange(0x80, 0x800)) for _ in range(1_048_000))
    run = place.client(NEW).handle("run")
    await run.send_signal("add", text)
    assert len(place.row().inbox[0]) < 7 * 1024 * 1024
    await (await place.engine(NEW)).wake("run")
    assert [event.value for event in await run.history() if event.type == "returned"] == [text]


async def test_rekey_rings_for_a_sleeping_run_again(place):
    engine = await place.engine(OLD)
    await place.client(OLD).start("run", "nap")
    await engine.wake("run")
    rings = []

    class Timer:
        async def ring(self, ring, at):
            rings.append((ring, at))

    due_at = place.row().record.due_at
    control = place.control(f"{NEW},{OLD}")
    control.host(app, Timer())
    await rekey(control.table, control.directory)
    assert rings == [(Ring.current(place.row().record), due_at)]


async def test_rekey_takes_no_run_from_its_worker(place):
    gates.update(entered=asyncio.Event(), open=asyncio.Event())
    engine = await place.engine(f"{OLD},{NEW}")
    await place.client(OLD).start("run", "busy")
    wake = asyncio.create_task(engine.wake("run"))
    await gates["entered"].wait()
    control = place.control(f"{NEW},{OLD}")
    assert [*(await rekey(control.table, control.directory, patience=0)).left] == ["run"]
    waiting = asyncio.create_task(rekey(control.table, control.directory))
    gates["open"].set()
    await wake
    assert (await waiting).left == {}
    history = await place.client(NEW).handle("run").history()
    assert [event.type for event in history][2:] == ["attempted", "returned", "completed"]


async def test_rekey_goes_back_for_a_record_that_an_older_key_has_written_again(place):
    await place.waiting_run(OLD)
    straggler = await place.engine(f"{OLD},{NEW}")
    list_records = place.store.list

    async def wake_after_the_runs(query, cursor, limit):
        if query.kind != "run" and formats.key_id_of(place.row().record) == new_id:
            place.store.list = list_records
            await straggler.control.signal("run", "add", "more")
            await straggler.wake("run")
        return await list_records(query, cursor, limit)

    new_id = read_keys(NEW)[0].id
    place.store.list = wake_after_the_runs
    control = place.control(f"{NEW},{OLD}")
    assert (await rekey(control.table, control.directory)).left == {}
    assert (place.row().record.inbox_read, formats.key_id_of(place.row().record)) == (1, new_id)


async def test_rekey_does_not_put_off_a_signal_that_comes_meanwhile(place):
    await place.waiting_run(OLD)
    control = place.control(f"{NEW},{OLD}")
    commit = place.store.commit

    async def signal_first(before, *args, **conditions):
        if before.id == "run":
            place.store.commit = commit
            await control.signal("run", "add", "end")
        return await commit(before, *args, **conditions)

    place.store.commit = signal_first
    await rekey(control.table, control.directory)
    assert place.row().record.due_at is not None


async def test_rekey_names_the_records_whose_key_it_lacks(place):
    await place.waiting_run(OLD)
    control = place.control(NEW)
    left = (await rekey(control.table, control.directory)).left
    assert sorted(left) == ["app/shop", "run"]
    assert read_keys(OLD)[0].id in left["run"]


@pytest.mark.parametrize(
    "typed", [f" {NEW} , {OLD}\r\n", f'\ufeff"{NEW},{OLD}"', f"{NEW[:-1]}\n{OLD[:-1]},"]
)
def test_keys_are_read_as_people_type_them(typed):
    assert read_keys(typed) == read_keys(f"{NEW},{OLD}")


@pytest.mark.parametrize("typed", [",", "hunter2", f"{NEW},{OLD[:30]}", f"{NEW}{OLD}"])
def test_a_mistyped_key_is_refused_and_not_shown(place, typed):
    with pytest.raises(BadInput, match="TORPOR_KEYS.*torpor keygen") as caught:
        place.control(typed)
    assert not any(secret in str(caught.value) for secret in ("hunter2", NEW[:8], OLD[:8]))


@pytest.mark.parametrize("name", ["TORPOR_KEYS", "TORPOR_BLOBS"])
def test_pyodide_refuses_the_settings(monkeypatch, name):
    monkeypatch.setenv(name, NEW)
    with monkeypatch.context() as patch, pytest.raises(BadInput, match=f"{name} is set.*Pyodide"):
        patch.setattr(sys, "platform", "emscripten")
        Engine(app, MemoryStore())


def test_nothing_is_imported_for_settings_that_are_not_set(monkeypatch):
    monkeypatch.delenv("TORPOR_KEYS", raising=False)
    program = """
import json, sys, torpor
from torpor.testing import Simulator
app = torpor.App("shop")
@app.workflow
async def flow(ctx):
    await ctx.run(str, 1)
    await ctx.sleep(5)
with Simulator(app) as sim:
    run = sim.start("run", flow)
    run.result()
    run.delete()
print(json.dumps([*sys.modules]))
"""
    modules = json.loads(subprocess.check_output([sys.executable, "-c", program]))
    parts = "cryptography", "encryption", "control.blobs", "buckets", ".large", "model.keys"
    assert [name for name in modules if any(part in name for part in parts)] == []
