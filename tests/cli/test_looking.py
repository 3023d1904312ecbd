"""`torpor list` and `show`."""

import asyncio
import contextlib
import re
import runpy
import shlex
from collections import Counter

import pytest

from tests.support.processes import eventually
from torpor.model.memory import MemoryStore
from torpor.model.plugins import DEFAULT_STORE, open_store
from torpor.testing import Simulator
from torpor_cli.output import span
from torpor_sql.sqlite import file
from torpor_sql.sqlite.store import SqliteStore

SHOP = """
@torpor.step(retry=Retry(attempts=3, delay=0))
def charge(failures):
    if torpor.current_step().attempt <= failures:
        raise ConnectionError("the bank hung up")
    return "ch_1"

@app.workflow
async def ship(ctx):
    return "parcel"

@app.workflow
async def order(ctx, failures: int = 0):
    await ctx.run(charge, failures)
    await ctx.options(id=f"{ctx.run_id}-ship").call(ship)
    ctx.report({"stage": "shipped"})
    await ctx.wait_for_signal("rating", int)
    await asyncio.gather(ctx.sleep("30d"), ctx.wait_for_signal("return"))

async def add(n):
    return n + 1

@app.workflow
async def long(ctx, steps: int):
    for n in range(steps):
        await ctx.run(add, n)
"""


@pytest.fixture
def shop(torpor, flow, park):
    park(flow(SHOP))
    torpor("start", "order", "failures=2", "--id", "good")
    torpor("start", "order", "failures=3", "--id", "bad")
    torpor("signal", "good", "rating", '"five"')
    torpor("signal", "good", "rating", "5")
    park()


@pytest.fixture
def reads(monkeypatch):
    """How many records and journal pages the store has handed out."""
    counted = Counter()

    def watch(store, name, what, size):
        real = getattr(store, name)

        async def counting(*args):
            result = await real(*args)
            counted[what] += size(result)
            return result

        monkeypatch.setattr(store, name, counting)

    for store in (SqliteStore, MemoryStore):
        watch(store, "load", "records", bool)
        watch(store, "list", "records", lambda listing: len(listing.records))
        watch(store, "read_journal", "pages", len)
    return counted


def suggested(text, after):
    """The words of the command that is printed after this text."""
    return shlex.split(text.partition(after)[2].strip().splitlines()[0])[1:]


def test_list_says_what_each_run_waits_for_or_why_it_failed(torpor, shop):
    header, child, bad, good = torpor("list").out.splitlines()
    assert header.split() == ["ID", "WORKFLOW", "STATUS", "AGE", "DETAIL"]
    assert child.split()[:3] == ["good-ship", "ship", "completed"]
    assert bad.endswith("ConnectionError: the bank hung up")
    assert good.endswith("sleep, signal return; wakes in 30d")


def test_list_filters(torpor, shop):
    def ids(*filters):
        return [run["id"] for run in torpor("list", "--json", *filters).json]

    assert ids("--workflow", "order") == ["bad", "good"]
    assert ids("--workflow", "order", "--status", " Failed") == ["bad"]
    assert ids("--app", "other") == []
    assert "The statuses are" in torpor("list", "--status", "asleep").refusal
    assert "cursor" in torpor("list", "--cursor", "nonsense").refusal


def test_list_of_a_missing_database_is_empty_and_makes_none(torpor, folder):
    done = torpor("list", "--json")
    assert done.json == [] and "no database" in done.err
    assert [*folder.iterdir()] == []


def test_list_prints_the_command_for_its_next_page(torpor, shop):
    first = torpor("list", "--workflow", "order", "-n", "1", "--json")
    second = torpor(*suggested(first.err, "next page:"))
    assert [run["id"] for run in first.json + second.json] == ["bad", "good"]


def test_show_folds_each_call_into_one_block(torpor, shop):
    shown = torpor("show", "good").out
    for pattern in (
        r"^good  waiting$",
        r"waits for +sleep  until .* in 30d\n +signal return$",
        r"wakes .* in 30d$",
        r'progress +{"stage": "shipped"}$',
        r"started  failures=2$",
        r'1 ✓ step charge .*3 attempts → "ch_1"\n +attempt 1: ConnectionError: the bank hung up$',
        r'flow.py", line \d+, in charge$',
        r'2 ✓ child ship as good-ship .*→ "parcel"$',
        r'got signal rating  "five"$',
        r"rejected signal rating\n.*integer",
        r"3 ✓ wait for signal rating .*→ 5$",
        r"… sleep 30d  until ",
        r"torpor signal good return JSON$",
    ):
        assert re.search(pattern, shown, re.MULTILINE), pattern
    assert shown.count("step charge") == 1


def test_show_of_a_failed_run_has_its_traceback_once_and_the_way_on(torpor, shop):
    done = torpor("show", "bad")
    assert done.status == 0
    assert done.out.count("in charge") == 1 and "torpor retry bad" in done.out
    assert torpor("show", "bad", "--full").out.count("in charge") == 4


def test_show_has_the_progress_of_a_step_at_work(spawn, torpor, flow):
    file = flow("""
        def upload():
            torpor.current_step().heartbeat({"sent": 7})
            time.sleep(300)

        @app.workflow
        async def backup(ctx):
            await ctx.run(upload)
    """)
    spawn("run", file, "--id", "a").until("started")
    eventually(lambda: 'at {"sent": 7}' in torpor("show", "a").out)


def test_show_as_json_has_the_run_and_its_events(torpor, shop):
    shown = torpor("show", "good", "--json").json
    assert (shown["id"], shown["workflow"], shown["status"]) == ("good", "order", "waiting")
    assert shown["progress"] == {"stage": "shipped"}
    assert shown["events"][0]["value"] == {"failures": 2}


def test_show_of_10_000_steps_reads_only_the_page_that_it_shows(torpor, flow, reads, monkeypatch):
    store = MemoryStore()  # On a disk, the 10,000 commits would be most of this suite's time.

    async def opened(url=None):
        return store

    with Simulator(runpy.run_path(flow(SHOP))["app"], store=opened) as sim:
        sim.start("a", "long", 10_000).result()
    monkeypatch.setattr("torpor.model.plugins.open_store", opened)
    monkeypatch.setenv("TORPOR_STORE", "memory://")

    def calls(shown):
        return {int(call) for call in re.findall(r"(\d+) . step add", shown)}

    reads.clear()
    last = torpor("show", "a").out
    assert reads == {"records": 2, "pages": 40}
    assert calls(last) == set(range(9961, 10_001))
    earlier = torpor(*suggested(last, "Earlier:")).out
    assert calls(earlier) == set(range(9921, 9962))
    assert "9961 … step add  see the later page" in earlier
    assert calls(torpor(*suggested(earlier, "Later:")).out) == calls(last)
    assert len(calls(torpor("show", "a", "--all").out)) == 10_000


def test_list_of_100_000_runs_reads_only_the_page_that_it_shows(torpor, shop, reads):
    async def load_model():
        store = await open_store(DEFAULT_STORE)
        model = await store.load("good-ship")
        await store.close()
        return model

    model = asyncio.run(load_model())
    with contextlib.closing(file.connect_writer(file.path_of(DEFAULT_STORE))) as connection:
        connection.execute("BEGIN")  # One transaction is far quicker than the store's own writes.
        tables = file.tables_of(connection)
        for n in range(100_000):
            at = model.created_at + n + 1
            tables.create(model._replace(id=f"copy-{n}", origin=f"o{n}", created_at=at), None)
        connection.execute("COMMIT")
    reads.clear()
    first = torpor("list")
    assert reads == {"records": 100}
    assert first.out.splitlines()[1].startswith("copy-99999 ")
    assert torpor(*suggested(first.err, "next page:")).out.splitlines()[1].startswith("copy-99899 ")
    reads.clear()
    assert len(torpor("list", "--status", "failed", "--all", "--json").json) == 1
    assert reads == {"records": 1}
    assert len(torpor("list", "-n", "2500", "--json").json) == 2500


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (0.012, "12ms"),
        (0.9999, "1s"),
        (2.54, "2.5s"),
        (59.7, "1m"),
        (3599.9, "1h"),
        (90_000, "1d 1h"),
    ],
)
def test_lengths_of_time_round_up_into_the_next_unit(seconds, text):
    assert span(seconds) == text
