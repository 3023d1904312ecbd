"""Stores of format 1 are upgraded whole, and builds of neighbouring formats can share a store."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from tests.adapters.sql.racing import race
from tests.support.postgres import query
from torpor.model.errors import NewerFormat, StoreError
from torpor.model.store import Query, Record
from torpor.testing import contract
from torpor.testing.contract import new_record, successor
from torpor_sql.postgres import schema

FIXTURE = Path(__file__).parents[2] / "formats/format_1.db"
OLD_FIELDS = Record._fields[: Record._fields.index("state") + 1]
OLD_COLUMNS = ", ".join(OLD_FIELDS)


class OldSqlite:
    """A file that the first release wrote, and a process of that release which has it open."""

    formats = "torpor_format"

    def __init__(self, folder):
        path = shutil.copy(FIXTURE, folder)
        self.url = f"sqlite:///{path}"
        self.connection = sqlite3.connect(path, isolation_level=None)
        self.connection.execute("PRAGMA journal_mode = WAL")

    def sql(self, statement, values=()):
        return self.connection.execute(statement, values).fetchall()

    def texts(self, table, id):
        rows = self.sql(
            f"""SELECT group_concat(body, '') FROM torpor_{table}
            JOIN torpor_records ON record = serial WHERE id = ? GROUP BY position""",
            (id,),
        )
        return [text for (text,) in rows]

    def contents(self):
        return [
            (Record(*row), self.texts("pages", row[0]), self.texts("messages", row[0]))
            for row in self.sql(f"SELECT {OLD_COLUMNS} FROM torpor_records")
        ]

    def writes(self):
        """The statement with which each of that release's writes changes its record, or its key."""
        copied = OLD_COLUMNS.replace("id,", "id || '!',", 1)
        return [
            f"INSERT INTO torpor_records ({OLD_COLUMNS}) SELECT {copied} FROM torpor_records",
            "UPDATE torpor_records SET incarnation = incarnation, revision = revision + 1",
            "INSERT INTO torpor_keys VALUES (1, 'key')",
            "DELETE FROM torpor_records",
        ]

    def pretend_later_format(self, oldest):
        self.sql("UPDATE torpor_format SET format = 99, oldest = ?", (oldest,))
        for table in ("records", "pages", "messages", "keys", "labels", "workflows"):
            self.sql(f"ALTER TABLE torpor_{table} ADD COLUMN later TEXT")


class OldPostgres:
    """The same records, written to Postgres by the functions of the first release."""

    formats = "torpor.format"

    def __init__(self, url, contents):
        self.url = url
        self.connection = psycopg.connect(url, autocommit=True)
        self.connection.execute(schema.migrations()[0])
        for record, pages, messages in contents:
            fields = {name: getattr(record, name) for name in OLD_FIELDS}
            self.sql("SELECT torpor.write(%s)", [json.dumps([{"do": "create", "record": fields}])])
            for table, texts, first in (
                ("pages", pages, 0),
                ("messages", messages, record.inbox_read),
            ):
                for position, text in enumerate(texts, first):
                    self.connection.execute(
                        f"INSERT INTO torpor.{table} "
                        "SELECT serial, %s, %s FROM torpor.records WHERE id = %s",
                        (position, text, record.id),
                    )

    def sql(self, statement, values=None):
        return self.connection.execute(statement, values).fetchall()

    def writes(self):
        return ["SELECT torpor.write('[]')"]

    def pretend_later_format(self, oldest):
        self.connection.execute("INSERT INTO torpor.format VALUES (99, %s)", (oldest,))
        for table in ("records", "pages", "messages", "keys", "labels"):
            self.connection.execute(f"ALTER TABLE torpor.{table} ADD COLUMN later text")


@pytest.fixture
def contents(tmp_path_factory):
    old = OldSqlite(tmp_path_factory.mktemp("fixture"))
    with closing(old.connection):
        return old.contents()


@pytest.fixture(params=["sqlite", "postgres"])
def old(request, tmp_path, contents):
    if request.param == "sqlite":
        old = OldSqlite(tmp_path)
    else:
        old = OldPostgres(request.getfixturevalue("server").new_database(), contents)
    with closing(old.connection):
        yield old


async def assert_holds(store, contents):
    for record, pages, messages in contents:
        assert await store.load(record.id) == record
        assert await store.read_journal(record, 0, record.pages) == pages
        assert await store.read_inbox(record, record.inbox_read, record.inbox) == messages
    [app] = {record.app for record, _, _ in contents}
    runs = [record for record, _, _ in contents if record.kind == "run"]
    assert sorted((await store.list(Query(app=app), None, 99)).records) == sorted(runs)
    due = sorted((r.id, r.due_at) for r, _, _ in contents if r.due_at is not None)
    assert sorted(await store.due(app, 1e12, 99)) == due
    assert sorted(await store.backlog(app, 1e12, 99)) == due


async def test_processes_that_upgrade_a_store_together_lose_nothing(old, contents, opened):
    await race(old.url, opened)
    store = await opened(old.url)
    await assert_holds(store, contents)
    assert old.sql(f"SELECT max(format), max(oldest) FROM {old.formats}") == [(2, 2)]


async def test_old_record_can_be_labelled_restarted_and_deleted(old, contents, opened):
    store = await opened(old.url)
    record = await store.load("sleeping")
    after = successor(record, labels=("new",), incarnation="again", pages=0)
    assert await store.commit(record, after, None, check_inbox=True)
    assert (await store.list(Query(label="new"), None, 9)).records == [after]
    assert await store.delete(after)
    await assert_holds(store, [item for item in contents if item[0] != record])


async def test_old_process_that_was_left_running_can_write_nothing(old, contents, opened):
    store = await opened(old.url)
    for statement in old.writes():
        with pytest.raises((sqlite3.Error, psycopg.Error), match="upgrade Torpor|3 columns"):
            old.sql(statement)
    await assert_holds(store, contents)


async def test_later_format_that_only_adds_is_used(old, opened):
    await (await opened(old.url)).close()
    old.pretend_later_format(oldest=2)
    store = await opened(old.url)
    await contract.records.an_id_used_again_inherits_nothing(store)
    await contract.labels.labels_go_with_their_record(store)
    assert old.sql(f"SELECT max(format) FROM {old.formats}") == [(99,)]


async def test_later_format_that_rules_this_build_out_is_refused(old, opened):
    await (await opened(old.url)).close()
    old.pretend_later_format(oldest=98)
    with pytest.raises(NewerFormat, match="needs format 98.*Upgrade"):
        await opened(old.url)


async def test_upgrade_of_postgres_keeps_who_may_do_what(server, opened):
    url = server.new_database()
    OldPostgres(url, []).connection.close()
    query(
        url,
        """CREATE ROLE old_worker LOGIN PASSWORD 'x'; CREATE ROLE stranger;
        GRANT USAGE ON SCHEMA torpor TO old_worker;
        GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA torpor TO old_worker;
        ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO stranger""",
    )
    as_worker = server.url(url.rpartition("/")[2], "old_worker", "x")
    with pytest.raises(StoreError, match="Cannot upgrade.*once as the user who owns"):
        await opened(as_worker)
    await opened(url)
    store = await opened(as_worker)
    assert await store.create(new_record(labels=("a",)), None)
    assert await store.count(Query(label="a"), None) == (1, None)
    may_read = "SELECT has_table_privilege('stranger', 'torpor.labels', 'SELECT')"
    assert query(url, may_read) == [(False,)]
