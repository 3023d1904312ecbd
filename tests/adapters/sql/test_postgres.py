"""The Postgres store against a real server: rights, settings, locks, poolers and outages."""

import asyncio
import socket
import time
import traceback

import psycopg
import pytest

from tests.support.postgres import PgBouncer, Postgres, query
from tests.support.processes import free_port
from torpor.model.errors import BadInput, StoreError, StoreUnavailable
from torpor.model.store import Query
from torpor.testing import contract
from torpor.testing.contract import CHECKS, new_record, successor
from torpor_sql.postgres import open_store, schema

LISTENERS = "FROM pg_stat_activity WHERE query = 'LISTEN torpor' AND datname = current_database()"


@pytest.fixture
def url(server):
    return server.new_database()


def with_defaults(url, *settings):
    for setting in settings:
        query(url, f"ALTER DATABASE {url.rpartition('/')[2]} SET {setting}")
    return url


async def until_listening(store, url):
    async with asyncio.timeout(30):
        while not query(url, f"SELECT 1 {LISTENERS}"):
            await store.due("app", 0, 1)
            await store.wait_for_work("app", 0.05)
    await asyncio.sleep(0.05)


async def test_store_keeps_the_contract_behind_a_transaction_pooler(server, url, opened):
    with PgBouncer(server) as pooler:
        store, other = await asyncio.gather(*(opened(pooler.through(url)) for _ in range(2)))
        for check in CHECKS:
            await check(store)
        await store.due("app", 0, 1)
        await other.create(new_record(app="app", due_at=1.0), None)
        await asyncio.wait_for(store.wait_for_work("app", 600), 30)


async def test_odd_database_settings_change_nothing(server, opened):
    url = server.new_database(options="ENCODING SQL_ASCII TEMPLATE template0")
    store = await opened(with_defaults(url, "extra_float_digits = 0", "search_path = ''"))
    await contract.records.times_come_back_exactly(store)
    await contract.records.odd_ids_and_names_stay_apart(store)


async def test_stores_start_together_where_transactions_are_serializable(url, opened):
    with_defaults(url, "default_transaction_isolation = serializable")
    await asyncio.gather(*(opened(url) for _ in range(6)))
    assert query(url, "SELECT count(*) FROM torpor.format") == [(schema.FORMAT,)]
    assert len(schema.migrations()) == schema.FORMAT


async def test_user_without_the_right_to_create_is_told_and_later_needs_none(server, url, opened):
    query(url, "CREATE ROLE plain LOGIN PASSWORD 'p@ss/w%rd'")
    plain = server.url(url.rpartition("/")[2], "plain", "p%40ss%2Fw%25rd")
    with pytest.raises(StoreError, match="set up the schema torpor.*permission denied"):
        await open_store(plain)
    await opened(url)
    query(url, "GRANT USAGE ON SCHEMA torpor TO plain")
    query(url, "GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA torpor TO plain")
    await contract.records.an_id_used_again_inherits_nothing(await opened(plain))


async def test_owner_of_an_empty_schema_needs_no_right_on_the_database(server, url, opened):
    query(url, "CREATE ROLE tenant LOGIN PASSWORD 'x'; CREATE SCHEMA torpor AUTHORIZATION tenant")
    store = await opened(server.url(url.rpartition("/")[2], "tenant", "x"))
    assert await store.create(new_record(), None)


async def test_tables_of_another_program_are_left_alone(url):
    query(url, "CREATE SCHEMA torpor; CREATE TABLE torpor.pages (title text)")
    with pytest.raises(StoreError, match='"pages" already exists'):
        await open_store(url)
    assert query(url, "SELECT tablename FROM pg_tables WHERE schemaname = 'torpor'") == [("pages",)]


async def failure(url, secret):
    with pytest.raises(Exception) as caught:
        await open_store(url)
    assert secret not in "".join(traceback.format_exception(caught.value))
    assert "\n" not in str(caught.value)
    return caught.type, str(caught.value)


async def test_wrong_password_database_or_port_is_named_without_the_password(server, caplog):
    caplog.set_level("DEBUG")
    caplog.set_level("DEBUG", "psycopg")
    secret, port = "-a-secret", free_port()
    for url, expected, cause in [
        (server.url(password=f"wrong{secret}"), StoreError, "password authentication failed"),
        (server.url("absent"), StoreError, 'database "absent" does not exist'),
        (server.url().replace(str(server.port), str(port)), StoreUnavailable, f"port {port}"),
    ]:
        kind, message = await failure(url, secret)
        assert kind is expected
        assert cause in message
    assert secret not in caplog.text


@pytest.mark.parametrize(
    "password", ["a@hunter2", "hunter2/a", "a/hunter2?b", "%hunter2", "a hunter2"]
)
async def test_password_that_breaks_the_url_is_not_quoted(password):
    kind, message = await failure(f"postgresql://me:{password}@127.0.0.1:9/db", "hunter2")
    assert kind is BadInput
    assert "%40" in message


async def test_host_that_never_answers_is_named():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"postgresql://me:hunter2@127.0.0.1:{silent.getsockname()[1]}/db?connect_timeout=2"
        kind, message = await failure(url, "hunter2")
    assert kind is StoreUnavailable
    assert "timeout expired for 127.0.0.1" in message


async def test_url_may_be_typed_loosely(url, opened):
    assert await (await opened(f" {url.replace('postgresql', 'Postgres')}\r\n")).load("a") is None


async def test_due_passes_over_a_locked_record_and_watchers_look_again(url, opened):
    store = await opened(url)
    for n, id in enumerate("ab"):
        await store.create(new_record(id=id, app="app", due_at=n + 1.0), None)
    await until_listening(store, url)
    await store.due("app", 9, 1)
    watcher = asyncio.create_task(store.wait_for_work("app", 600))
    with psycopg.connect(url) as other:
        other.execute("SELECT FROM torpor.records WHERE id = 'a' FOR UPDATE")
        assert await store.due("app", 9, 1) == [("b", 2.0)]
    await asyncio.wait_for(watcher, 30)
    assert await store.due("app", 9, 1) == [("a", 1.0)]


async def test_write_that_waits_for_a_lock_holds_up_no_later_one(url, opened):
    store, record = await opened(url), new_record()
    await store.create(record, None)
    with psycopg.connect(url) as other:
        other.execute("SELECT FROM torpor.records FOR UPDATE")
        blocked = asyncio.create_task(store.delete(record))
        await asyncio.sleep(0.05)
        assert await store.create(new_record(), None)
        assert await store.load(record.id) == record
        assert not blocked.done()
    assert await blocked


async def test_writes_that_wait_for_locks_hold_up_none_that_were_sent_with_them(url, opened):
    store = await opened(url)
    first, *locked, last = records = [new_record(id=id) for id in "abcde"]
    await asyncio.gather(*(store.create(record, None) for record in records))
    with psycopg.connect(url) as other:
        other.execute("SELECT FROM torpor.records WHERE id IN ('b', 'c', 'd') FOR UPDATE")
        blocked = [asyncio.create_task(store.delete(record)) for record in locked]
        assert await asyncio.gather(store.delete(first), store.delete(last)) == [True, True]
        assert not any(task.done() for task in blocked)
    assert await asyncio.gather(*blocked) == [True] * 3


async def test_write_gives_up_on_a_lock_that_is_never_released(url, opened, monkeypatch):
    monkeypatch.setattr("torpor_sql.postgres.store._LOCK_PATIENCE", 0)
    store = await opened(url)
    record = new_record()
    await store.create(record, None)
    with psycopg.connect(url) as other:
        other.execute("SELECT FROM torpor.records FOR UPDATE")
        with pytest.raises(StoreUnavailable, match="lock timeout"):
            await store.delete(record)


async def test_write_in_a_users_transaction_waits_longer_than_a_group(url, opened):
    store = await opened(url)
    record = new_record()
    await store.create(record, None)
    waited = """SELECT 1 FROM pg_stat_activity
        WHERE wait_event_type = 'Lock' AND clock_timestamp() - query_start > '0.4s'"""
    with psycopg.connect(url) as own:
        with psycopg.connect(url) as other:
            other.execute("SELECT FROM torpor.records FOR UPDATE")
            deleting = asyncio.create_task(store.transaction_of(own).store().delete(record))
            while not (deleting.done() or query(url, waited)):
                await asyncio.sleep(0.1)
        assert await deleting


async def test_concurrent_writes_share_a_transaction(url, opened):
    store = await opened(url)
    await asyncio.gather(*(store.create(new_record(), None) for _ in range(100)))
    assert query(url, "SELECT count(DISTINCT xmin::text) FROM torpor.records") == [(1,)]


@pytest.mark.parametrize("ticks", [0, 1])
async def test_program_that_cancels_all_other_tasks_is_not_left_waiting(ticks, url, opened):
    store, me = await opened(url), asyncio.current_task()

    def cancel_others(ticks):
        if ticks:
            asyncio.get_running_loop().call_soon(cancel_others, ticks - 1)
            return
        for task in asyncio.all_tasks() - {me}:
            task.cancel()

    with psycopg.connect(url) as other:
        other.execute("LOCK torpor.records")
        asyncio.get_running_loop().call_soon(cancel_others, ticks)
        with pytest.raises(StoreUnavailable, match="interrupted"):
            await store.create(new_record(), None)
    assert await store.create(new_record(), None)


async def test_only_writes_that_bring_work_are_announced(url, opened):
    store, record = await opened(url), new_record(app="app", due_at=1.0)
    await store.create(record, None)
    with psycopg.connect(url, autocommit=True) as listener:
        listener.execute("LISTEN torpor")
        await store.create(record, None)
        for fields in ({"status": "running"}, {"status": "completed", "due_at": None}):
            await store.commit(
                record, record := successor(record, **fields), None, check_inbox=True
            )
        await store.append(record, "key", "refused", due_at=1.0, below=None)
        await store.create(new_record(app="last", due_at=1.0), None)
        assert [n.payload for n in listener.notifies(timeout=30, stop_after=1)] == ["last"]


async def test_watcher_listens_again_after_its_connection_is_cut(url, opened):
    store, other = await opened(url), await opened(url)
    await until_listening(store, url)
    await store.due("app", 0, 1)
    query(url, f"SELECT pg_terminate_backend(pid, 30000) {LISTENERS}")
    await other.create(new_record(app="app", due_at=1.0), None)
    await asyncio.wait_for(store.wait_for_work("app", 600), 30)
    await until_listening(store, url)


async def test_crash_of_the_server_is_a_passing_fault_and_loses_no_commit(opened):
    with Postgres({"synchronous_commit": "off", "wal_writer_delay": "10s"}) as server:
        store, record = await opened(server.url()), new_record(pages=1)
        await asyncio.gather(*(store.load("fill the pool") for _ in range(5)))
        await store.create(record, "kept")
        server.stop(crash=True)
        for call in (store.load(record.id), store.delete(record), store.due("app", time.time(), 1)):
            with pytest.raises(StoreUnavailable):
                await call
        server.start()
        assert await store.read_journal(record, 0, 1) == ["kept"]


async def test_read_messages_and_deleted_records_leave_no_row_behind(url, opened):
    store, record = await opened(url), new_record(pages=1, labels=("a", "b"))
    await store.create(record, "page")
    for key in "ab":
        await store.append(record, key, key, due_at=1.0, below=None)
    await store.commit(record, record := successor(record, inbox_read=1), None, check_inbox=False)
    assert query(url, "SELECT body FROM torpor.messages") == [("b",)]
    await store.delete(record)
    for table in ("records", "pages", "messages", "keys", "labels"):
        assert query(url, f"SELECT * FROM torpor.{table}") == []


async def test_queries_planned_on_an_empty_store_read_little_of_a_large_one(url, opened):
    store = await opened(url)
    query(url, "VACUUM ANALYZE")
    calls = ["load_record('7')", "due('a1', 1e9, 5)", "read_journal('7', '', 0, 9, 999)"]
    calls += ["due('mixed', 1e9, 5)", "backlog('mixed', 1e9, 5)", "backlog('mixed', -1, 5)"]
    calls += ["list_records('run', NULL, NULL, NULL, 'a', NULL, 10000, 0, 5)"]
    calls += ["""reserve('["7"]', 1e9, 'me')"""]
    calls += ["""write_records('[{"do":"delete", "id":"7", "incarnation":"", "revision":9}]')"""]
    calls += [
        f"list_records('run', {app}, {status}, {workflow}, NULL, NULL, 10000, 0, 5)"
        for app in ("NULL", "'a1'")
        for status in ("NULL", "'failed'")
        for workflow in ("NULL", "'w1'")
    ]
    with psycopg.connect(url, autocommit=True) as connection:
        for call in calls * 10:
            connection.execute(f"SELECT torpor.{call}")
        connection.execute("""
            INSERT INTO torpor.records (id, kind, app, workflow, status, created_at, origin,
                incarnation, revision, writer, pages, inbox, inbox_read, due_at, state)
            SELECT n, 'run', 'a' || n % 2, 'w' || n % 3, 'waiting', n, '', '', 0, '', 0, 0, 0, n,
                repeat('s', 200)
            FROM generate_series(1, 30000) n""")
        connection.execute("""
            INSERT INTO torpor.labels
            SELECT 'a', kind, created_at, serial, id FROM torpor.records""")
        # The lowest priority is due first, and the highest is not due yet.
        connection.execute("""
            INSERT INTO torpor.records (id, kind, app, workflow, status, created_at, origin,
                incarnation, revision, writer, pages, inbox, inbox_read, state, priority, due_at)
            SELECT -n, 'other', 'mixed', '', 'waiting', n, '', '', 0, '', 0, 0, 0, '',
                (ARRAY[-3, 0, 2])[n % 3 + 1], (ARRAY[-n, n, 2e9 + n])[n % 3 + 1]
            FROM generate_series(1, 30000) n""")
        for call in calls:
            explain = f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) SELECT torpor.{call}"
            plan = connection.execute(explain).fetchone()[0][0]["Plan"]
            assert plan["Shared Hit Blocks"] + plan["Shared Read Blocks"] < 150, call
    assert (await store.list(Query(), None, 1)).records[0].id == "30000"
