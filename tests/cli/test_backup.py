"""`torpor backup`."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.processes import eventually

BUSY = """
async def nothing():
    pass

@app.workflow
async def busy(ctx):
    while True:
        await ctx.run(nothing)
"""


def select(path, statement):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute(statement).fetchall()


@pytest.fixture
def stored(torpor, countdown):
    assert torpor("start", countdown, "count=1", "delay=1", "--id", "a").status == 0


def test_copy_made_while_a_worker_commits_is_one_whole_private_store(torpor, flow, spawn):
    torpor("start", flow(BUSY), "--id", "busy")
    spawn("worker", "flow.py")
    pages = "SELECT pages FROM torpor_records WHERE id = 'busy'"
    eventually(lambda: select(".torpor/runs.db", pages)[0][0] > 50)
    assert torpor("backup", "copies/one.db").status == 0
    [copy] = Path("copies").iterdir()
    assert (copy.name, copy.stat().st_mode & 0o777) == ("one.db", 0o600)
    [(count,)] = select(copy, pages)
    assert count > 50
    journal = "torpor_pages JOIN torpor_records ON record = serial WHERE id = 'busy'"
    assert select(copy, f"SELECT count(*) FROM {journal}") == [(count,)]
    assert "running" in torpor("show", "busy", "--store", f"sqlite:///{copy}").out


def test_store_of_an_older_format_is_copied_as_it_is(torpor):
    shutil.copy(Path(__file__).parents[1] / "formats/format_1.db", "old.db")
    assert torpor("backup", "copy.db", "--store", "sqlite:///old.db").status == 0
    for path in ("old.db", "copy.db"):
        assert select(path, "SELECT * FROM torpor_format") == [(1,)]


def test_file_is_replaced_only_with_force(torpor, stored):
    Path("copy.db").write_text("mine")
    assert "--force" in torpor("backup", "copy.db").refusal
    assert Path("copy.db").read_text() == "mine"
    assert torpor("backup", "copy.db", "--force").status == 0
    assert select("copy.db", "SELECT id FROM torpor_records WHERE kind = 'run'") == [("a",)]


@pytest.mark.parametrize(
    ("file", "why"),
    [
        ("./.torpor/runs.db", "the store itself"),
        (".torpor/runs.db-wal", "the store itself"),
        ("other.db", "in use"),
        (".torpor", "is a folder"),
        ("sqlite:///copy.db", "path of a file"),
    ],
)
def test_force_does_not_allow_a_copy_that_would_do_damage(torpor, stored, file, why):
    Path("other.db-wal").touch()
    assert why in torpor("backup", file, "--force").refusal
    assert torpor("show", "a").status == 0


@pytest.mark.parametrize(
    ("store", "advice"),
    [
        ("postgresql://me:hunter2@127.0.0.1:9/db", "pg_dump"),
        ("dynamodb://table", "create-backup"),
        ("sqlite:///absent.db", "no database"),
        ("sqlite:///notes.txt", "not a Torpor database"),
    ],
)
def test_what_cannot_be_copied_gets_advice_and_leaves_no_file(torpor, folder, store, advice):
    Path("notes.txt").write_text("notes")
    refusal = torpor("backup", "copy.db", "--store", store).refusal
    assert advice in refusal
    assert "hunter2" not in refusal
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]
