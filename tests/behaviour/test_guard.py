"""A body that uses the clock, randomness, the environment or a file stalls, and says where."""

import asyncio
import contextlib
import email.utils
import functools
import gc
import importlib
import logging
import os
import random
import secrets
import socket
import subprocess
import sys
import tempfile
import threading
import time
import uuid
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pydantic
import pytest

from tests.behaviour.support import Notes, change, echo, failure, stall
from torpor import App, NotDurable


@dataclass
class Stamped:
    at: datetime = field(default_factory=datetime.now)


@dataclass
class StampedByPartial:
    at: datetime = field(default_factory=functools.partial(datetime.now, UTC))


class Line(pydantic.BaseModel):
    id: uuid.UUID = pydantic.Field(default_factory=uuid.uuid4)


class Order(pydantic.BaseModel):
    lines: list[Line] = pydantic.Field(default_factory=list)


class Receipt(pydantic.BaseModel):
    at: datetime = pydantic.Field(default_factory=datetime.now)


@pydantic.dataclasses.dataclass
class Checked:
    at: float = field(default_factory=time.time)


MISUSES = [
    (lambda: datetime.now(UTC), "datetime.now()", "ctx.now()"),
    (lambda: date.today(), "date.today()", "ctx.now()"),
    (lambda: time.time(), "time.time()", "ctx.now()"),
    (lambda: time.monotonic(), "time.monotonic()", "ctx.now()"),
    (lambda: time.strftime("%Y"), "time.strftime()", "ctx.now()"),
    (lambda: email.utils.make_msgid(), "email.make_msgid()", "ctx.now()"),
    (lambda: time.sleep(1000), "time.sleep()", "await ctx.sleep("),
    (lambda: uuid.uuid4(), "uuid.uuid4()", "ctx.uuid()"),
    (lambda: uuid.uuid1(), "uuid.uuid1()", "ctx.uuid()"),
    (lambda: random.random(), "random.random()", "ctx.random()"),
    (lambda: random.choice("ab"), "random.choice()", "ctx.random()"),
    (lambda: random.Random(), "random.Random()", "ctx.random()"),
    (lambda: secrets.token_hex(), "secrets.token_hex()", "ctx.run(secrets.token_hex)"),
    (lambda: os.environ["PATH"], "os.environ", "ctx.run("),
    (lambda: os.getenv("NOT_SET"), "os.environ", "ctx.run("),
    (lambda: "PATH" in os.environ, "os.environ", "ctx.run("),
    (lambda: os.getcwd(), "os.getcwd()", "ctx.run("),  # noqa: PTH109
    (lambda: os.getpid(), "os.getpid()", "ctx.run("),
    (lambda: socket.gethostname(), "socket.gethostname()", "ctx.run("),
    (lambda: open(__file__).close(), "open()", "ctx.run("),  # noqa: PTH123
    (lambda: Path(__file__).read_text(), "pathlib.read_text()", "ctx.run("),
    (lambda: Path(__file__).exists(), "pathlib.exists()", "ctx.run("),
    (lambda: os.path.isfile(__file__), "os.path.isfile()", "ctx.run("),  # noqa: PTH113
    (lambda: tempfile.TemporaryFile().close(), "tempfile.TemporaryFile()", "ctx.run("),
    (lambda: subprocess.run(["true"]), "subprocess.run()", "ctx.run("),
    (lambda: Stamped(), "the default_factory of Stamped.at", "ctx.now()"),
    (lambda: StampedByPartial(), "the default_factory of StampedByPartial.at", "ctx.now()"),
    (lambda: Receipt(), "the default_factory of Receipt.at", "ctx.now()"),
    (lambda: Checked(), "the default_factory of Checked.at", "ctx.now()"),
    (lambda: Order.model_validate({"lines": [{}]}), "the default_factory of Line.id", "ctx.uuid()"),
]


@pytest.mark.parametrize(("use", "wrong", "right"), MISUSES, ids=[each[1] for each in MISUSES])
@pytest.mark.varies_only_code("wrong")
def test_misuse_in_a_helper_stalls_with_its_line_and_the_right_call(begin, use, wrong, right):
    async def flow(ctx):
        if "time.sleep" not in wrong:
            await ctx.run(lambda: use() is None)  # A step may.
        use()

    lines = stall(begin(flow)[1]).splitlines()
    assert lines[1] == f"    wrong: {wrong} at test_guard.py:{use.__code__.co_firstlineno}"
    assert right in lines[2]


def test_nothing_in_the_body_can_swallow_the_stall_or_get_the_effect_through(begin, tmp_path):
    notes = Notes()

    async def flow(ctx):
        for attempt in range(3):
            with contextlib.suppress(BaseException):
                (tmp_path / f"file {attempt}").write_text("effect")
            with contextlib.suppress(BaseException):
                os.environ["TORPOR_TEST_EFFECT"] = "effect"
        try:
            await ctx.run(notes.note, "went on")
        finally:
            (tmp_path / "file at the end").write_text("effect")

    assert "uses a file" in stall(begin(flow)[1])
    assert not [*tmp_path.glob("file*"), *notes]
    assert "TORPOR_TEST_EFFECT" not in os.environ


def test_place_that_called_something_harmless_is_still_watched(begin):
    async def flow(ctx):
        return [function() for function in (dict, list, time.time)]

    assert "time.time()" in stall(begin(flow)[1])


def test_mended_run_goes_on_and_repeats_no_step(simulate):
    notes = Notes()

    async def old(ctx):
        await ctx.run(notes.note, "charge")
        ctx.run(notes.note, "mail")
        await asyncio.sleep(0)
        return datetime.now(UTC).year

    async def new(ctx):
        await ctx.run(notes.note, "charge")
        await ctx.run(notes.note, "other mail")
        return ctx.now().year

    sim, run = change(simulate, old, old)
    sim.advance("1h")
    assert (run.info().status, notes) == ("stalled", ["charge"])
    mended = App("shop")
    mended.workflow(new, name="order")
    sim.deploy(mended)
    sim.advance("1d")
    assert (run.result(), notes) == (2041, ["charge", "other mail"])


def test_deploy_that_puts_a_misuse_in_a_runs_past_stalls_it(simulate):
    async def old(ctx):
        await ctx.run(echo, 1)
        await ctx.sleep("1d")

    async def new(ctx):
        began = time.time()
        await ctx.run(echo, 1)
        await ctx.sleep("1d")
        return began

    assert "time.time()" in stall(change(simulate, old, new)[1])


def test_what_gives_the_same_on_every_replay_is_allowed(result_of):
    async def flow(ctx):
        line = await ctx.run(Line)
        return [
            random.Random(7).randrange(1),
            ctx.random().choice([0]),
            time.strftime("%Y", time.gmtime(0)),
            datetime.strptime("2041", "%Y").year,
            ctx.now().astimezone(ZoneInfo.no_cache("Asia/Tokyo")).hour,
            uuid.uuid5(uuid.NAMESPACE_DNS, "a").version,
            Path("a/b.txt").with_suffix("").name,
            Stamped(ctx.now()).at.year,
            Receipt(at=ctx.now()).at.year,
            Checked(1).at,
            len(Order(lines=[line, {"id": ctx.uuid()}]).lines),
        ]

    assert result_of(flow) == [0, 0, "1970", 2041, 9, 5, "b", 2041, 2041, 1, 2]


def test_logging_and_imports_may_use_anything(result_of, tmp_path, monkeypatch):
    (tmp_path / "lazy_settings.py").write_text("import os\nHAS_PATH = 'PATH' in os.environ\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "lazy_settings", raising=False)

    class ToFile(logging.Handler):
        def emit(self, record):
            (tmp_path / "log").write_text(f"{time.time()} {record.getMessage()}")

    logger = logging.Logger("shop")
    logger.addHandler(ToFile())

    async def flow(ctx):
        logger.warning("hello")
        return importlib.import_module("lazy_settings").HAS_PATH

    assert result_of(flow) is True
    assert (tmp_path / "log").read_text().endswith("hello")


def test_unchecked_holds_across_awaits_and_ends_with_its_block(begin):
    times = []

    async def flow(ctx):
        with ctx.unchecked():
            with ctx.unchecked():
                await ctx.sleep("1h")
            times.append(time.time())
        return date.today()

    assert "date.today()" in stall(begin(flow)[1])
    assert times


def test_unchecked_holds_for_its_own_task_only(begin):
    async def other():
        return time.time()

    async def flow(ctx):
        with ctx.unchecked():
            await asyncio.create_task(other())

    assert "time.time()" in stall(begin(flow)[1])


@pytest.mark.parametrize("how", ["thread", "executor"])
def test_thread_is_refused_before_it_starts_and_again_on_every_replay(begin, how):
    notes = Notes()

    async def flow(ctx):
        for _ in range(201):  # Past the turns that every replay watches.
            await ctx.sleep(0)
        try:
            if how == "thread":
                threading.Thread(target=notes.append, args=["thread"]).start()
            else:
                pool.submit(notes.append, "thread")
        finally:
            ctx.run(notes.note, "undone")
            with contextlib.suppress(asyncio.CancelledError):
                await ctx.sleep("1h")
            await ctx.sleep("1h")
            await ctx.sleep("1h")

    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()  # Its thread is there already.
        error = failure(begin(flow)[1])
    assert isinstance(error, NotDurable)
    assert "thread or a process at test_guard.py" in str(error)
    assert notes == ["undone"]


class Litter:
    """It is in a cycle, so only a collection frees it."""

    def __init__(self):
        self.itself = self


def collection_callback(note, undo):
    callback = functools.partial(lambda label, phase, info: note(time.time()), "label")
    gc.callbacks.append(callback)
    undo.callback(gc.callbacks.remove, callback)
    return lambda: gc.collect(0)


def reference_callback(note, undo, refer=weakref.ref):
    held = [set()]
    undo.callback(id, refer(held[0], lambda _: note(time.time())))
    return held.clear


def proxy_callback(note, undo):
    return reference_callback(note, undo, weakref.proxy)


def finaliser(note, undo):
    class Timed(Litter):
        def __del__(self):
            note(time.time())

    return lambda: (Timed() and None, gc.collect())


def abandoned_generator(note, undo):
    def timed():
        try:
            yield
        finally:
            note(time.time())

    def abandon():
        litter = Litter()
        litter.generator = timed()
        next(litter.generator)

    return lambda: (abandon(), gc.collect())


@pytest.mark.parametrize(
    "arrange",
    [
        collection_callback,
        reference_callback,
        proxy_callback,
        finaliser,
        abandoned_generator,
    ],
)
def test_code_that_interrupts_a_body_may_read_the_clock_and_the_body_may_not(begin, arrange):
    times = []

    async def flow(ctx):
        times.clear()
        interrupt()
        assert times
        return date.today()

    with contextlib.ExitStack() as undo:
        interrupt = arrange(times.append, undo)
        assert "date.today()" in stall(begin(flow)[1])


def test_generator_that_the_body_closes_is_guarded(begin):
    def timed():
        try:
            yield
        finally:
            time.time()

    async def flow(ctx):
        generator = timed()
        next(generator)
        generator.close()

    assert "time.time()" in stall(begin(flow)[1])
