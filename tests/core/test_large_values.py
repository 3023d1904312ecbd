"""Large results: their kinds and limits, their memory, crashes, and buckets that fail."""

import asyncio
import contextlib
import gc
import tracemalloc
import weakref
from dataclasses import dataclass
from decimal import Decimal

import pytest
from pydantic import SecretStr

from torpor import App, BadInput, Fatal, Retry, RunFailed, RunStalled, StoreError, step
from torpor.client import Client
from torpor.engine import Engine, large_results
from torpor.model import journal
from torpor.model.buckets import FileBucket
from torpor.model.journal_text import format_needed
from torpor.model.keys import generate_key
from torpor.model.memory import MemoryStore
from torpor.model.values import large
from torpor.testing import Simulator, crash_everywhere

MIB = 1024 * 1024


@pytest.fixture(autouse=True)
def files(monkeypatch, tmp_path):
    monkeypatch.setenv("TORPOR_BLOBS", f"file://{tmp_path}/blobs")
    return lambda: sorted(tmp_path.glob("blobs/*/*"))


@dataclass
class Report:
    pdf: bytes
    rows: list
    total: Decimal


def keeping(make, seen=None):
    """An app whose workflow gets one result, sleeps, and gives its length."""
    app = App("shop")

    @app.workflow
    async def flow(ctx):
        value = await ctx.run(make)
        if seen is not None:
            seen.append(value)
        await ctx.sleep("1h")
        return len(value)

    return app


VALUES = {
    "text": lambda: "é😀\ud800\0" * MIB,
    "bytearray": lambda: bytearray(b"ab" * 2 * MIB),
    "nested": lambda: [Report(b"%" * 7 * MIB, [(1, "x" * 5000)], Decimal("1." + "5" * 5000))],
    "many small": lambda: [{"$": "attached str", "v": n, "pad": "p" * 999} for n in range(3000)],
}


@pytest.mark.parametrize("keys", ["", generate_key()], ids=["plain", "encrypted"])
@pytest.mark.parametrize("make", VALUES.values(), ids=VALUES)
def test_any_storable_value_comes_back_as_it_was(make, keys, monkeypatch, files):
    monkeypatch.setenv("TORPOR_KEYS", keys)
    seen = []
    with Simulator(keeping(make, seen)) as sim:
        sim.start("run", "flow").result()
    assert files()
    assert [type(value) for value in seen] == [type(make())] * 2
    assert all(value == make() for value in seen)


def test_a_stream_may_be_cut_anywhere():
    value = large.encode_large({"a": "é😀" * 3000, "b": b"x" * 5000}, "It")
    stream = b"".join(value.stream())
    for size in 1, 7, 4096:
        reader = large.StreamReader()
        for start in range(0, len(stream), size):
            reader.feed(stream[start : start + size])
        assert reader.value() == value


@pytest.mark.parametrize("make", [lambda n: b"x" * n, lambda n: "é" * (n // 2) + "x" * (n % 2)])
def test_the_limit_is_on_the_size_of_the_value_itself(make, monkeypatch, files):
    monkeypatch.setattr(large, "MAX_LARGE_BYTES", 3 * MIB)
    with Simulator(keeping(lambda: make(3 * MIB + 1))) as sim:
        with pytest.raises(RunFailed, match="Unserializable.*limit of 3,145,728 bytes"):
            sim.start("run", "flow").result()
        assert files() == []
        sim.deploy(keeping(lambda: make(3 * MIB)))
        assert sim.start("fits", "flow").result()


def test_a_small_result_stays_in_the_journal_and_a_wrong_one_is_named(files):
    with Simulator(keeping(lambda: "x" * MIB)) as sim:
        sim.start("run", "flow").result()
        sim.deploy(keeping(lambda: ["x" * 3 * MIB, object()]))
        with pytest.raises(RunFailed, match=r"type object at \[1\]"):
            sim.start("wrong", "flow").result()
    assert files() == []


@pytest.mark.parametrize("unit", [b"x", "x"], ids=["bytes", "text"])
def test_a_result_is_stored_and_replayed_within_three_times_its_size(unit):
    size = 40 * MIB
    with Simulator(keeping(lambda: unit * size)) as sim:
        tracemalloc.start()
        try:
            assert sim.start("run", "flow").result() == size
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert peak < 3 * size


@pytest.mark.parametrize("unit", [b"x", "x"], ids=["bytes", "text"])
def test_a_large_argument_is_not_copied_and_still_tells_calls_apart(unit):
    def app_passing(value):
        app = App("shop")

        def same(whole, nested, many):
            return whole is nested["a"][0] is many[9] is value

        @app.workflow
        async def flow(ctx):
            is_same = await ctx.run(same, value, {"a": (value,)}, [1] * 9 + [value] + [1] * 9)
            await ctx.sleep("1h")
            return is_same

        return app

    with Simulator(app_passing(unit * 3 * MIB)) as sim:
        assert sim.start("first", "flow").result() is True
        run = sim.start("second", "flow")
        sim.advance(0)
        sim.deploy(app_passing(unit * (3 * MIB - 1) + unit.upper()))
        with pytest.raises(RunStalled, match="whole"):
            run.result()


def test_a_long_argument_of_another_type_arrives_whole():
    app = App("shop")
    value = bytearray(3 * MIB), SecretStr("é" * 3 * MIB)

    @app.workflow
    async def flow(ctx):
        return await ctx.run(lambda given: given == value and given[0] is not value[0], value)

    with Simulator(app) as sim:
        assert sim.start("run", flow).result() is True


def test_a_replay_keeps_no_result_that_the_workflow_has_dropped():
    app = App("shop")

    @app.workflow
    async def flow(ctx):
        for _ in range(16):
            await ctx.run(bytes, 3 * MIB)
        await ctx.sleep(1)

    with Simulator(app) as sim:
        tracemalloc.start()
        try:
            sim.start("run", flow).result()
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert peak < 8 * 3 * MIB


def test_no_crash_leaves_an_orphan_for_good(files):
    app = App("shop", retain="1d")

    @app.workflow
    async def flow(ctx, number):
        data = await ctx.run(bytes, 2 * MIB)
        await ctx.sleep(1)
        return len(data) if number else await ctx.restart(1)

    def scenario(sim):
        assert sim.start("run", flow, 0).result() == 2 * MIB
        sim.advance("1h")
        assert len(files()) == 1
        sim.advance("2d")
        assert files() == []
        assert [row.record.kind for row in sim._world.store._rows.values()] == ["app"]

    crash_everywhere(app, scenario)


def test_a_result_that_a_retry_keeps_is_delivered_without_running_again():
    app = App("shop")
    calls = []

    async def slow():
        calls.append("slow")
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.sleep(0.05)
        return b"x" * 3 * MIB

    async def flaky():
        if "flaky" not in calls:
            calls.append("flaky")
            raise Fatal("once")

    @app.workflow
    async def flow(ctx):
        data, _ = await asyncio.gather(ctx.run(slow), ctx.run(flaky))
        return len(data)

    with Simulator(app) as sim:
        run = sim.start("run", flow)
        with pytest.raises(RunFailed):
            run.result()
        sim.advance("1h")
        run.retry()
        assert run.result() == 3 * MIB
    assert calls.count("slow") == 1


@pytest.mark.parametrize("keys", ["", generate_key()], ids=["plain", "encrypted"])
def test_a_changed_blob_stalls_its_run(keys, monkeypatch, files):
    monkeypatch.setenv("TORPOR_KEYS", keys)
    with Simulator(keeping(lambda: "x" * 7 * MIB)) as sim:
        run = sim.start("run", "flow")
        sim.advance(0)
        content = bytearray(files()[0].read_bytes())
        content[1000] ^= 0x80
        files()[0].write_bytes(content)
        with pytest.raises(RunStalled, match="has been changed"):
            run.result()


def test_without_the_setting_a_run_stalls_and_is_not_deleted(monkeypatch, files, tmp_path):
    with Simulator(keeping(lambda: "x" * 3 * MIB)) as sim:
        run = sim.start("run", "flow")
        sim.advance("59m")
        monkeypatch.delenv("TORPOR_BLOBS")
        with pytest.raises(RunStalled, match="TORPOR_BLOBS is not set"):
            run.result()
        with pytest.raises(StoreError, match=f"Set TORPOR_BLOBS=file://{tmp_path}/blobs"):
            run.delete(force=True)
        assert run.info()
        assert files()


def test_a_bucket_that_fails_for_a_while_repeats_no_step_and_uses_up_no_timeout(monkeypatch):
    put = FileBucket.put
    failures = [StoreError("The disk is full.")]

    async def fail_once(self, name, content):
        if failures:
            raise failures.pop()
        await put(self, name, content)

    @step(timeout=0.5, retry=Retry(attempts=1))
    async def make():
        return b"x" * 3 * MIB

    monkeypatch.setattr(FileBucket, "put", fail_once)
    with Simulator(keeping(make)) as sim:
        assert sim.start("run", "flow").result() == 3 * MIB


def test_a_bucket_that_keeps_refusing_fails_the_attempt(monkeypatch, tmp_path):
    monkeypatch.setattr(large_results, "PATIENCE", 0)
    (tmp_path / "blobs").write_text("a file, where a folder should be")

    @step(retry=Retry(attempts=1))
    async def make():
        return b"x" * 3 * MIB

    with Simulator(keeping(make)) as sim, pytest.raises(RunFailed, match="Cannot use the blobs"):
        sim.start("run", "flow").result()


async def test_a_forced_delete_in_the_middle_of_a_write_leaves_nothing(monkeypatch, files):
    engine = Engine(keeping(lambda: b"x" * 7 * MIB), MemoryStore())
    await engine.deploy()
    run = await Client(engine.control).start("run", "flow")
    put = FileBucket.put

    async def delete_meanwhile(self, name, content):
        if name.endswith(".1"):
            await run.delete(force=True)
        await put(self, name, content)

    monkeypatch.setattr(FileBucket, "put", delete_meanwhile)
    await engine.wake("run")
    assert files() == []


@pytest.mark.parametrize("got_by", ["its step", "a replay"])
async def test_a_process_lets_go_of_a_large_result_whose_run_another_has_finished(stage, got_by):
    app = App("shop")
    copies = []

    async def make() -> Report:
        return Report(b"x" * 3 * MIB, [], Decimal(1))

    @app.workflow
    async def export(ctx):
        report = await ctx.run(make)
        copies.append(weakref.ref(report))
        await ctx.wait_for_signal("go")
        await ctx.sleep(1)

    @app.workflow
    async def nap(ctx):
        await ctx.sleep("1h")

    run = await stage.start(app, export)
    engine = stage.engine(app)
    other = stage.engine(app)
    await (engine if got_by == "its step" else other).wake("run")
    await run.send_signal("go")
    await engine.wake("run")
    held = copies[-1]
    await stage.wait_until_due()
    await other.wake("run")
    await run.result()

    for seconds, is_held in [(50, True), (20, False)]:
        stage.now += seconds
        await stage.start(app, nap, id=f"nap-{seconds}")
        await engine.wake(f"nap-{seconds}")
        gc.collect()
        assert (held() is not None) == is_held


def test_a_reference_needs_format_2():
    reference = {"$": "blob", "v": ["folder/name", 1, 1, 0, None]}
    assert format_needed([journal.Settled(0, 1, "step", "make", "ok", reference)]) == 2


@pytest.mark.parametrize("url", ["blobs", "file://blobs", "s3://", "s3://key:secret@b/p", "az://b"])
def test_a_mistyped_setting_is_refused_at_the_start(url, monkeypatch):
    monkeypatch.setenv("TORPOR_BLOBS", url)
    with pytest.raises(BadInput, match="TORPOR_BLOBS cannot be read"):
        Engine(App("shop"), MemoryStore())
