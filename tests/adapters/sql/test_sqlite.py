"""The SQLite store's file: where it goes, which files are refused, locks, crashes, a full disk."""

import asyncio
import os
import sqlite3
import subprocess
import sys
import tempfile
import threading
from contextlib import closing
from pathlib import Path
from unittest import mock

import pytest

from torpor.model.errors import BadInput, NewerFormat, StoreError, StoreUnavailable
from torpor.model.store import Query
from torpor.testing.contract import new_record, successor
from torpor_sql.sqlite import file, open_store, writer
from torpor_sql.sqlite.connections import WriteConnection
from torpor_sql.sqlite.tables import Tables

PRELUDE = """
import asyncio, os, resource, sqlite3, sys
from torpor.model.errors import StoreError
from torpor.testing.contract import new_record, successor
from torpor_sql.sqlite import open_store, store
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


@pytest.fixture
def url(path):
    return f"sqlite:///{path}"


def connect(path):
    return closing(sqlite3.connect(path, isolation_level=None))


def python(script, *args):
    command = [sys.executable, "-c", PRELUDE + script, *args]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.mark.parametrize(
    ("url", "where"),
    [
        ("sqlite:///a/b/runs.db", "a/b/runs.db"),
        (" SQLite:///runs.db\r\n", "runs.db"),
        ("sqlite:///~/runs.db", "home/runs.db"),
        ("sqlite:///50%20 é#1?.db", "50%20 é#1?.db"),
    ],
)
async def test_file_is_made_where_the_url_says(url, where, tmp_path, monkeypatch, opened):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    await (await opened(url)).close()
    assert [found for found in tmp_path.rglob("*") if found.is_file()] == [tmp_path / where]


@pytest.mark.parametrize(
    "url", ["sqlite://runs.db", "sqlite:///", "sqlite:///:memory:", "sqlite:///a.db?mode=ro"]
)
async def test_url_that_names_no_file_is_refused_with_the_right_form(url):
    with pytest.raises(BadInput, match="sqlite:///relative"):
        await open_store(url)


async def test_new_files_are_private_to_the_user(url, tmp_path, opened):
    await (await opened(url)).create(new_record(), None)
    modes = {found.name: found.stat().st_mode & 0o777 for found in tmp_path.iterdir()}
    assert modes == {"runs.db": 0o600, "runs.db-wal": 0o600, "runs.db-shm": 0o600}


def test_every_commit_is_synced_to_a_write_ahead_log(path):
    with closing(file.connect_writer(path)) as connection:
        assert connection.execute("PRAGMA journal_mode").fetchone() == ("wal",)
        assert connection.execute("PRAGMA synchronous").fetchone() == (2,)


async def refused_untouched(path, error, match):
    before = {
        found: found.read_bytes() for found in path.parent.glob("*") if "-shm" not in found.name
    }
    with pytest.raises(error, match=match) as caught:
        await open_store(f"sqlite:///{path}")
    assert str(path) in str(caught.value)
    assert {found: found.read_bytes() for found in before} == before


@pytest.mark.parametrize("content", [b"\n", b"notes", b"id,total\r\n" * 999, bytes(8192)], ids=len)
async def test_file_that_is_no_database_is_refused_untouched(path, content):
    path.write_bytes(content)
    await refused_untouched(path, StoreError, "not a Torpor database")


@pytest.mark.parametrize(
    "script",
    [
        "CREATE TABLE orders (id)",
        "PRAGMA application_id = 7",
        "PRAGMA journal_mode = WAL; CREATE TABLE orders (id)",
    ],
)
async def test_database_of_another_program_is_refused_untouched(path, script):
    # It exits without closing, so that a log stays beside the file.
    python(
        "c = sqlite3.connect(sys.argv[1]); c.executescript(sys.argv[2]); os._exit(0)", path, script
    )
    await refused_untouched(path, StoreError, "not a Torpor database")


async def test_newer_format_is_refused_untouched(path, url):
    await (await open_store(url)).close()
    with connect(path) as connection:
        connection.execute("UPDATE torpor_format SET format = 99, oldest = 99")
    await refused_untouched(path, NewerFormat, "format 99.*Upgrade")


async def test_truncated_file_is_reported_as_damaged(path, url):
    await (await open_store(url)).close()
    os.truncate(path, 6000)
    await refused_untouched(path, StoreError, "damaged")


async def test_folder_as_the_path_or_a_file_as_its_folder_is_named(tmp_path, path):
    with pytest.raises(StoreError, match="is a folder"):
        await open_store(f"sqlite:///{tmp_path}")
    path.touch()
    with pytest.raises(StoreError, match="Not a directory"):
        await open_store(f"sqlite:///{path}/runs.db")


@pytest.mark.parametrize(("exists", "cause"), [(False, "Permission denied"), (True, "may write")])
async def test_read_only_folder_is_named(exists, cause):
    script = """
async def main():
    if os.geteuid() == 0:
        os.setuid(65534)
    try:
        await open_store(sys.argv[1])
    except StoreError as error:
        print(error)
asyncio.run(main())
"""
    # Not tmp_path, which another user cannot enter.
    with tempfile.TemporaryDirectory() as folder:
        url = f"sqlite:///{folder}/runs.db"
        if exists:
            await (await open_store(url)).close()
            Path(folder, "runs.db").chmod(0o666)
        Path(folder).chmod(0o555)
        assert cause in python(script, url)


async def test_full_disk_is_named_and_loses_nothing(url, opened):
    script = """
async def main():
    store = await open_store(sys.argv[1])
    resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, resource.RLIM_INFINITY))
    pages = {"before": "x", "large": "x" * 900_000, "after": "x"}
    writes = (store.create(new_record(id=id, pages=1), page) for id, page in pages.items())
    print(*await asyncio.gather(*writes, return_exceptions=True), sep="\\n")
asyncio.run(main())
"""
    before, large, after = python(script, url).splitlines()
    assert (before, after) == ("True", "True")
    assert "disk is not full" in large
    records, _ = await (await opened(url)).list(Query(), None, 9)
    assert {record.id for record in records} == {"before", "after"}


async def test_lock_of_another_process_holds_up_writes_but_not_reads(path, url, opened):
    store, first = await opened(url), new_record()
    await store.create(first, None)
    with connect(path) as other:
        other.execute("BEGIN IMMEDIATE")
        write = asyncio.create_task(store.create(new_record(), None))
        await asyncio.sleep(0.05)
        assert await store.load(first.id) == first
        assert await (await opened(url)).load(first.id) == first
        assert not write.done()
    assert await write


async def test_lock_held_too_long_is_a_passing_fault(path, url, opened, monkeypatch):
    store, record = await opened(url), new_record()
    monkeypatch.setattr(file, "LOCK_PATIENCE", 0.1)
    with connect(path) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreUnavailable, match="locked"):
            await store.create(record, None)
    assert await store.create(record, None)


@pytest.fixture
def threads(monkeypatch):
    """Whether each create was made on the event loop. Every write counts as quick."""
    on_the_loop, create = [], Tables.create

    def noting_thread(*args):
        on_the_loop.append(threading.current_thread() is threading.main_thread())
        return create(*args)

    monkeypatch.setattr(Tables, "create", noting_thread)
    monkeypatch.setattr(writer, "_QUICK", 60)
    return on_the_loop


async def test_lone_writes_stay_on_the_loop_until_one_is_slow(url, opened, threads, monkeypatch):
    store = await opened(url)
    for _ in range(10):
        assert await store.create(new_record(), None)
    monkeypatch.setattr(writer, "_QUICK", 0)
    for _ in range(10):
        assert await store.create(new_record(), None)
    assert threads == [False] * 8 + [True] * 3 + [False] * 9


async def test_write_on_the_loop_never_waits_for_a_lock(path, url, opened, threads):
    store = await opened(url)
    for _ in range(10):
        await store.create(new_record(), None)
    with connect(path) as other:
        other.execute("BEGIN IMMEDIATE")
        write = asyncio.create_task(store.create(new_record(), None))
        await asyncio.sleep(0.05)
        assert not write.done()
    assert await write
    assert threads[-2:] == [True, False]


def test_ctrl_c_as_a_write_begins_leaves_no_transaction_open(path):
    with closing(WriteConnection(path)) as connection:
        real = connection._sqlite

        def interrupted(sql):
            real.execute(sql)
            raise KeyboardInterrupt

        stand_in = mock.Mock(wraps=real, execute=interrupted)
        with mock.patch.object(connection, "_sqlite", stand_in), pytest.raises(KeyboardInterrupt):
            connection.transact_now(lambda tables: None)
        assert connection.transact_now(lambda tables: tables.create(new_record(), None))


async def test_writes_that_queue_up_share_a_transaction(path, url, opened):
    store = await opened(url)
    with connect(path) as other:
        other.execute("BEGIN IMMEDIATE")
        writes = asyncio.gather(*(store.create(new_record(), None) for _ in range(200)))
        await asyncio.sleep(0)
        other.execute("ROLLBACK")
        assert all(await writes)
        # Each transaction adds at least one frame to the log.
        _, frames, _ = other.execute("PRAGMA wal_checkpoint").fetchone()
    assert frames < 100


async def test_every_acknowledged_commit_survives_sigkill(url, opened):
    script = """
async def main():
    store, record = await open_store(sys.argv[1]), new_record(id=sys.argv[2])
    await store.create(record, None)
    while True:
        page = str(record.pages)
        await store.commit(record, record := successor(record, page), page, check_inbox=False)
        print(record.pages, flush=True)
asyncio.run(main())
"""
    for id in "ab":
        command = [sys.executable, "-c", PRELUDE + script, url, id]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
            lines = [child.stdout.readline() for _ in range(500)]
            child.kill()
            lines += child.stdout
        store = await opened(url)
        record = await store.load(id)
        assert record.pages >= int(lines[-1])
        assert await store.read_journal(record, 0, record.pages) == [*map(str, range(record.pages))]
        await store.close()


async def test_delete_leaves_no_row_behind(path, url, opened):
    store, record = await opened(url), new_record(pages=1, labels=("a", "b"))
    await store.create(record, "page" * 300_000)
    await store.append(record, "key", "message", due_at=1.0, below=None)
    await store.delete(record)
    with connect(path) as connection:
        for table in ("records", "pages", "messages", "keys", "labels"):
            assert connection.execute(f"SELECT * FROM torpor_{table}").fetchall() == []


def test_work_of_a_query_does_not_grow_with_the_store():
    with connect(":memory:") as connection:
        tables = file.tables_of(connection)
        tables.prepare()

        def instructions_after_adding(numbers):
            for n in numbers:
                names = {"app": f"a{n % 2}", "workflow": f"w{n % 3}", "labels": ("a",)}
                tables.create(new_record(created_at=-n / 1, due_at=n / 1, **names), None)
                # The lowest priority is due first, and the highest is not due yet.
                priority, due_at = [(-3, -1e6), (0, n), (1, 2e9), (2, 2e9)][n % 4]
                tables.create(new_record(app="mixed", priority=priority, due_at=due_at), None)
            ticks = []
            connection.set_progress_handler(lambda: ticks.append(1), 10)
            tables.due("a0", 1e9, 5)
            tables.due("mixed", 1e9, 5)
            tables.backlog("mixed", 1e9, 5)
            tables.backlog("mixed", -1, 5)
            tables.list(Query(label="a"), tables.list(Query(label="a"), None, 5).cursor, 5)
            tables.delete(tables.list(Query(label="a"), None, 1).records[0])
            for app in (None, "a0", "none"):
                for workflow in (None, "w0", "none"):
                    for status in (None, "pending", "failed"):
                        query = Query("run", app, status, workflow)
                        tables.list(query, tables.list(query, None, 5).cursor, 5)
            connection.set_progress_handler(None, 0)
            return len(ticks)

        small = instructions_after_adding(range(200))
        assert instructions_after_adding(range(200, 10_000)) < small * 1.2


def test_pages_are_stored_and_read_in_pieces_of_the_given_size():
    with connect(":memory:") as connection:
        tables = Tables(
            lambda sql, values: connection.execute(sql, values).fetchall(),
            part_size=4,
            longest_text=12,
        )
        tables.prepare()
        record, pages = new_record(), ["abcd", "", "abcde", "abcdefgh", "a"]
        tables.create(record, None)
        for page in pages:
            tables.commit(record, record := successor(record, page), page, False)
        for start in range(6):
            for stop in range(start, 6):
                assert tables.read_journal(record, start, stop) == pages[start:stop]
        assert connection.execute("SELECT max(length(body)) FROM torpor_pages").fetchone() == (4,)
