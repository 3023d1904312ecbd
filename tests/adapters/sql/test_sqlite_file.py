"""What else may happen to a SQLite file that is in use: it is read, moved, replaced or forked."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from torpor.model.errors import BadInput, StoreError
from torpor.model.store import Query
from torpor.testing.contract import new_record, successor
from torpor_sql.sqlite import file, garbage, guard, open_store
from torpor_sql.sqlite.backup import back_up
from torpor_sql.sqlite.connections import ReadConnection, WriteConnection

PRELUDE = """
import asyncio, os, signal, sqlite3, sys
from pathlib import Path
from torpor.model.errors import StoreError
from torpor.testing.contract import new_record, successor
from torpor_sql.sqlite import file, open_store
from torpor_sql.sqlite.connections import WriteConnection
path = Path(sys.argv[1])
"""
FOREIGN_COUNT = """
connection = sqlite3.connect(path)
print(*connection.execute("SELECT count(*) FROM torpor_records").fetchone())
connection.close()
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store/runs.db"


@pytest.fixture
def url(path):
    return f"sqlite:///{path}"


def python(script, path):
    command = [sys.executable, "-c", PRELUDE + script, path]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=60).stdout


def read_folder(path):
    """As an archive would. It makes this process lose all of SQLite's own locks."""
    for found in path.parent.iterdir():
        found.read_bytes()


async def ids_in(path):
    store = await open_store(f"sqlite:///{path}")
    records, _ = await store.list(Query(), None, 99)
    await store.close()
    return sorted(record.id for record in records)


async def test_reading_the_folder_lets_no_other_process_delete_the_log(path, url, opened):
    store = await opened(url)
    for count in (1, 2, 3):
        await store.create(new_record(), None)
        read_folder(path)
        assert python(FOREIGN_COUNT, path) == f"{count}\n"
    await store.close()
    assert [*path.parent.iterdir()] == [path]


def test_reading_the_folder_during_a_write_lets_no_other_writer_in(path):
    script = """
file.LOCK_PATIENCE = 0.1
try:
    WriteConnection(path).transact(lambda tables: tables.create(new_record(), None))
except Exception as error:
    print(file.explain(error, path))
"""

    def write(tables):
        tables.create(new_record(), None)
        read_folder(path)
        return python(script, path)

    with closing(WriteConnection(path)) as writer:
        assert "locked" in writer.transact(write)
    assert python(FOREIGN_COUNT, path) == "1\n"


def test_reading_the_folder_during_a_read_does_not_mix_two_states(path):
    script = """
writer = WriteConnection(path)
writer.transact(lambda tables: tables.execute("UPDATE torpor_pages SET body = 'new'", ()))
writer.transact(lambda tables: tables.execute("UPDATE torpor_records SET state = 'new'", ()))
writer.checkpoint()
"""
    record, interruptions = new_record(pages=1, state="old"), [script]

    def read(tables):
        state = tables.load(record.id).state
        if interruptions:
            read_folder(path)
            python(interruptions.pop(), path)
        return [state, *tables.read_journal(record, 0, 1)]

    with closing(WriteConnection(path)) as writer:
        writer.transact(lambda tables: tables.create(record, "old"))
        writer.checkpoint()
        with closing(ReadConnection(path, writer.guard)) as reader:
            assert reader.read(read, many_statements=True) == ["new", "new"]


@pytest.fixture
async def in_use(path, url, opened, tmp_path, monkeypatch):
    """A store with the records a and b, and a backup from when it had only the first."""
    monkeypatch.setattr(guard, "CHECK_INTERVAL", 0)
    store = await opened(url)
    await store.create(new_record(id="a"), None)
    back_up(path, tmp_path / "backup.db")
    await store.create(new_record(id="b"), None)
    return store


async def assert_notices(store, match):
    for call in (
        store.create(new_record(), None),
        store.due("a", 0, 1),
        store.count(Query(), None),
    ):
        with pytest.raises(StoreError, match=match):
            await call


@pytest.mark.parametrize("whole_folder", [False, True])
async def test_deleted_file_is_noticed_and_a_new_one_works(in_use, path, whole_folder):
    shutil.rmtree(path.parent) if whole_folder else path.unlink()
    await assert_notices(in_use, "was deleted.*Restart")
    assert await ids_in(path) == []


async def test_deleted_log_is_noticed_and_its_commits_are_saved(in_use, path):
    path.with_name("runs.db-wal").unlink()
    await assert_notices(in_use, "runs.db-wal was deleted")
    assert await ids_in(path) == ["a", "b"]


async def test_file_that_is_moved_aside_for_a_backup_leaves_both_whole(in_use, path, tmp_path):
    path.rename(tmp_path / "moved.db")
    (tmp_path / "backup.db").rename(path)
    await assert_notices(in_use, "moved or replaced")
    assert await ids_in(path) == ["a"]
    assert await ids_in(tmp_path / "moved.db") == ["a", "b"]


async def test_file_that_is_copied_over_is_noticed_and_not_written_to(in_use, path, tmp_path):
    shutil.copyfile(tmp_path / "backup.db", path)
    await assert_notices(in_use, "was overwritten")
    assert path.read_bytes() == (tmp_path / "backup.db").read_bytes()


async def test_touch_checkpoint_and_vacuum_by_another_program_are_no_loss(in_use, path):
    for statement in ("PRAGMA wal_checkpoint", "VACUUM", "PRAGMA wal_checkpoint(TRUNCATE)"):
        python(f"sqlite3.connect(path).execute({statement!r})", path)
        assert await in_use.load("a")
        os.utime(path, (1, 1))
        assert await in_use.create(new_record(), None)


async def test_store_behind_a_link_is_guarded_too(path, tmp_path, opened):
    file.create(path)
    (tmp_path / "link.db").symlink_to(path)
    store = await opened(f"sqlite:///{tmp_path}/link.db")
    read_folder(path)
    python(FOREIGN_COUNT, path)
    await store.create(new_record(), None)
    assert python(FOREIGN_COUNT, path) == "1\n"


def test_child_forked_during_writes_can_open_the_store_but_not_use_its_parents(path):
    script = """
async def in_child(inherited):
    try:
        await inherited.load("a")
    except StoreError as error:
        print("forked" in str(error), flush=True)
    await inherited.close()
    store = await open_store(f"sqlite:///{path}")
    await store.create(new_record(kind="child"), None)
    await store.close()

def fork(store):
    for _ in range(8):
        if (child := os.fork()) == 0:
            asyncio.run(in_child(store))
            os._exit(0)
        os.waitpid(child, 0)

async def main():
    store = await open_store(f"sqlite:///{path}")
    forking = asyncio.create_task(asyncio.to_thread(fork, store))
    while not forking.done():
        await store.create(new_record(), None)
    await store.close()

asyncio.run(main())
"""
    assert python(script, path).split() == ["True"] * 8
    with closing(sqlite3.connect(path)) as connection:
        children = "SELECT count(*) FROM torpor_records WHERE kind = 'child'"
        assert connection.execute(children).fetchone() == (8,)
        assert connection.execute("PRAGMA integrity_check").fetchone() == ("ok",)


async def test_child_keeps_no_lock_of_a_parent_that_died_in_a_write(path, url, opened):
    script = """
writer = WriteConnection(path)
if os.fork() == 0:
    print(flush=True)
    sys.stdin.read()
    os._exit(0)
writer.transact(lambda tables: os._exit(0))
"""
    command = [sys.executable, "-c", PRELUDE + script, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        parent.wait()
        store = await opened(url)
        assert await store.create(new_record(), None)
        await store.close()
        assert [*path.parent.iterdir()] == [path]


@pytest.mark.parametrize(("pages", "size"), [(8, 1_000_000), (8000, 500)])
async def test_deleting_a_large_record_needs_little_space_and_leaves_no_trace(
    path, url, opened, pages, size
):
    def fill(tables):
        record = new_record(id="large")
        tables.create(record, None)
        for _ in range(pages):
            after = successor(record, "page")
            tables.commit(record, after, "secret".ljust(size, "x"), False)
            record = after

    with closing(WriteConnection(path)) as writer:
        writer.transact(fill)
    store = await opened(url)
    assert await store.delete(await store.load("large"))
    assert path.with_name("runs.db-wal").stat().st_size < 1_000_000
    await store.close()
    assert b"secret" not in path.read_bytes()


async def test_delete_that_was_cut_off_shows_nowhere_and_the_next_finishes_it(path, url, opened):
    old = new_record(id="a", app="app", pages=1, due_at=1.0, labels=("label",))
    with closing(WriteConnection(path)) as writer:
        writer.transact(lambda tables: tables.create(old, "x" * 1_000_000))
        writer.transact(lambda tables: garbage.delete(tables, old))
        assert writer.transact(garbage.remains)
    store = await opened(url)
    assert await store.due("app", 9, 9) == []
    for query in (Query(), Query(label="label"), Query(search="1")):
        assert await store.count(query, None) == (0, None)
    new = new_record(id="a", pages=1)
    assert await store.create(new, "new")
    assert await store.read_journal(new, 0, 1) == ["new"]
    assert await store.delete(new)
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("SELECT * FROM torpor_pages").fetchall() == []


async def test_relative_path_that_looks_absolute_is_refused_with_both_spellings(
    tmp_path, monkeypatch, opened
):
    monkeypatch.chdir(tmp_path)
    typed = f"{tmp_path}/new/runs.db".removeprefix("/")
    with pytest.raises(BadInput) as refusal:
        await open_store(f"sqlite:///{typed}")
    assert [*tmp_path.iterdir()] == []
    for spelling in (f"sqlite:////{typed}", f"sqlite:///./{typed}"):
        assert spelling in str(refusal.value)
    await (await opened(f"sqlite:///./{typed}")).create(new_record(id="a"), None)
    assert await (await opened(f"sqlite:///{typed}")).load("a")
