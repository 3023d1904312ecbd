"""`client.options(connection=)`, with psycopg and SQLAlchemy on a real Postgres."""

import asyncio
import base64
import contextlib
import inspect
import os

import psycopg
import pytest
import sqlalchemy
from psycopg.rows import dict_row
from sqlalchemy import orm
from sqlalchemy.ext import asyncio as async_sqlalchemy

import torpor
from tests.support.postgres import Postgres, query
from torpor import App, BadInput, RunConflict, RunNotFound, StoreError, Worker
from torpor.engine import dispatcher

app = App("shop")


@app.workflow
async def welcome(ctx, name: str):
    return f"Hello, {name}"


@app.workflow
async def listen(ctx):
    return (await ctx.wait_for_signal("word")).payload


@app.workflow
async def export(ctx):
    return len(await ctx.run(lambda: bytes(2 * 1024 * 1024)))


@pytest.fixture(scope="module")
def server():
    with Postgres() as running:
        yield running


@pytest.fixture(scope="module")
def database(server):
    url = server.new_database()
    query(url, "CREATE TABLE users (name text)")
    torpor.connect_sync(url).close()
    return url


@pytest.fixture
def url(database):
    query(database, "TRUNCATE users, torpor.records, torpor.pages, torpor.labels CASCADE")
    return database


@pytest.fixture
async def client(url):
    async with torpor.connect(url) as opened:
        yield opened


async def done(result):
    """What a call gives, whether it is sync or async."""
    return await result if inspect.isawaitable(result) else result


class Caller:
    """An application's connection or session."""

    def __init__(self, connection):
        self.connection = connection

    async def execute(self, sql):
        is_psycopg = type(self.connection).__module__.startswith("psycopg")
        await done(self.connection.execute(sql if is_psycopg else sqlalchemy.text(sql)))

    async def add_user(self):
        await self.execute("INSERT INTO users VALUES ('ada')")

    async def commit(self):
        await done(self.connection.commit())

    async def rollback(self):
        await done(self.connection.rollback())


@contextlib.asynccontextmanager
async def open_caller(url, kind):
    driver, _, form = kind.partition(" ")
    address = url.replace("postgresql:", f"postgresql+{driver}:")
    engine = None
    if form == "sync":
        connection = psycopg.connect(url, row_factory=dict_row)
    elif form == "async":
        connection = await psycopg.AsyncConnection.connect(url, row_factory=dict_row)
    elif form.startswith("Async"):
        engine = async_sqlalchemy.create_async_engine(address)
        is_session = form == "AsyncSession"
        connection = async_sqlalchemy.AsyncSession(engine) if is_session else await engine.connect()
    else:
        engine = sqlalchemy.create_engine(address)
        connection = {
            "Connection": engine.connect,
            "Session": orm.sessionmaker(engine),
            "scoped_session": lambda: orm.scoped_session(orm.sessionmaker(engine)),
        }[form]()
    try:
        yield Caller(connection)
    finally:
        await done(connection.close())
        await done(engine and engine.dispose())


SYNC = [
    "psycopg sync",
    "psycopg Connection",
    "psycopg Session",
    "psycopg2 Connection",
    "psycopg2 Session",
    "psycopg2 scoped_session",
]
ASYNC = ["psycopg async", "psycopg AsyncSession", "asyncpg AsyncConnection", "asyncpg AsyncSession"]
ONE_FOR_EACH_DRIVER = ["psycopg async", "psycopg2 Session", "asyncpg AsyncSession"]


@pytest.fixture(params=[*SYNC, *ASYNC])
async def caller(request, url):
    async with open_caller(url, request.param) as opened:
        yield opened


def on(kinds):
    return pytest.mark.parametrize("caller", kinds, indirect=True)


def users(url):
    return len(query(url, "SELECT * FROM users"))


async def test_rollback_starts_nothing_and_commit_starts_the_run(url, client, caller, monkeypatch):
    monkeypatch.setattr(dispatcher, "_IDLE", 3600)  # So only a notification can wake the worker.
    inside = client.options(connection=caller.connection, tags=["new"])
    async with Worker(app, url):
        await caller.add_user()
        await inside.start("gone", welcome, "Bob")
        await caller.rollback()

        run = await inside.start("kept", welcome, "Zoë 100% :p1 $1")
        await caller.add_user()
        with pytest.raises(RunNotFound):
            await run.info()
        await caller.commit()
        assert await run.result(60) == "Hello, Zoë 100% :p1 $1"
    assert ([run.id for run in await client.list(tag="new")], users(url)) == (["kept"], 1)


@on(SYNC)
async def test_blocking_client_does_the_same(url, caller):
    with torpor.connect_sync(url) as client:
        inside = client.options(connection=caller.connection)
        inside.start("gone", welcome, "Bob")
        await caller.rollback()
        inside.start("kept", welcome, "Ada")
        assert client.list() == []
        await caller.commit()
        assert [run.id for run in client.list()] == ["kept"]


@on(ONE_FOR_EACH_DRIVER)
@pytest.mark.parametrize("level", ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"])
async def test_repeated_start_leaves_the_transaction_usable(url, client, caller, level):
    inside = client.options(connection=caller.connection)
    await client.start("earlier", welcome, "Ada")
    await caller.execute(f"SET TRANSACTION ISOLATION LEVEL {level}")
    await caller.add_user()
    await client.start("meanwhile", welcome, "Ada")
    await inside.start("own", welcome, "Ada")
    for id in "earlier", "meanwhile", "own":
        await inside.start(id, welcome, "Ada")
        with pytest.raises(RunConflict):
            await inside.start(id, welcome, "Bob")
    await caller.add_user()
    await caller.commit()
    assert (await client.count(), users(url)) == (3, 2)


@on(["asyncpg AsyncSession", "psycopg2 Session"])
async def test_starts_may_share_a_session_at_the_same_time(client, caller):
    inside = client.options(connection=caller.connection)
    await asyncio.gather(*(inside.start(f"run-{n}", welcome, "Ada") for n in range(5)))
    await caller.commit()
    assert await client.count() == 5


@pytest.mark.parametrize("ending", ["commit", "rollback"])
async def test_second_transaction_waits_for_the_first_without_blocking_the_loop(
    url, client, ending
):
    waiting = "SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock'"
    async with open_caller(url, "psycopg sync") as one, open_caller(url, "psycopg sync") as two:
        await client.options(connection=one.connection).start("a", welcome, "Ada")
        second = client.options(connection=two.connection).start("a", welcome, "Ada")
        starting = asyncio.create_task(second)
        while not query(url, waiting):
            await asyncio.sleep(0.01)
        await getattr(one, ending)()
        await starting
        await two.commit()
    assert await client.count() == 1


@on(["asyncpg AsyncSession"])
async def test_other_writes_are_in_the_transaction_too(url, client, caller):
    inside = client.options(connection=caller.connection)
    async with Worker(app, url):
        for word in "lost", "kept":
            run = await inside.signal_with_start("a", "word", word, listen)
            await inside.schedule(word, "@daily", welcome, "Ada")
            await inside.publish(word)
            await (caller.commit() if word == "kept" else caller.rollback())
        assert await run.result(60) == "kept"
    assert [schedule.name for schedule in await client.schedules()] == ["kept"]
    assert [await client.publish("lost"), await client.publish("kept")] == [True, False]


@on(["psycopg sync"])
async def test_fresh_start_that_is_rolled_back_keeps_the_runs_blobs(
    url, client, caller, monkeypatch, tmp_path
):
    monkeypatch.setenv("TORPOR_BLOBS", f"file://{tmp_path}")
    async with Worker(app, url):
        run = await client.start("a", export)
        size = await run.result(60)
        await client.options(connection=caller.connection).signal_with_start("a", "word", 1, export)
        await caller.rollback()
        assert await (await run.fork(2)).result(60) == size


@on(["psycopg sync"])
async def test_signal_to_a_run_that_the_snapshot_lacks_is_a_serialization_failure(client, caller):
    await caller.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
    await caller.add_user()
    await client.start("a", listen)
    with pytest.raises(psycopg.errors.SerializationFailure):
        await client.options(connection=caller.connection).signal_with_start("a", "word", 1, listen)


@on(["psycopg Session"])
async def test_input_is_encrypted_as_in_any_other_start(url, caller, monkeypatch):
    monkeypatch.setenv("TORPOR_KEYS", base64.urlsafe_b64encode(os.urandom(32)).decode())
    async with torpor.connect(url) as client:
        run = await client.options(connection=caller.connection).start("a", welcome, "MARKER")
        await caller.commit()
        [[page]] = query(url, "SELECT body FROM torpor.pages")
        assert "MARKER" not in page
        async with Worker(app, url):
            assert await run.result(60) == "Hello, MARKER"


@on(ONE_FOR_EACH_DRIVER)
async def test_refusal_of_the_server_keeps_the_transaction_and_hides_the_input(url, client, caller):
    await caller.add_user()
    await caller.execute("SET TRANSACTION READ ONLY")
    with pytest.raises(StoreError, match="read-only") as raised:
        await client.options(connection=caller.connection).start("a", welcome, "MARKER")
    assert "MARKER" not in str(raised.value)
    await caller.commit()
    assert users(url) == 1


@pytest.mark.parametrize("has_a_store", [False, True])
async def test_connection_to_another_database_is_refused(server, client, has_a_store):
    other = server.new_database()
    if has_a_store:
        torpor.connect_sync(other).close()
    async with open_caller(other, "asyncpg AsyncSession") as caller:
        with pytest.raises(BadInput, match=f'database "{other.rpartition("/")[2]}", and Torpor'):
            await client.options(connection=caller.connection).start("a", welcome, "Ada")
        await caller.execute("SELECT 1")


async def test_connection_that_could_not_roll_back_is_refused(url, client):
    with psycopg.connect(url, autocommit=True) as connection:
        inside = client.options(connection=connection)
        with pytest.raises(BadInput, match="autocommit"):
            await inside.start("a", welcome, "Ada")
        with connection.transaction():
            await inside.start("b", welcome, "Ada")
    assert [run.id for run in await client.list()] == ["b"]


async def test_what_is_no_postgres_connection_is_refused(client):
    engine = sqlalchemy.create_engine("sqlite://")
    with pytest.raises(BadInput, match="It got a sqlalchemy.*Engine"):
        client.options(connection=engine)
    with engine.connect() as connection, pytest.raises(BadInput, match="connected to sqlite"):
        await client.options(connection=connection).start("a", welcome, "Ada")


@on(["psycopg async"])
async def test_client_that_cannot_use_the_connection_refuses_it(url, caller, tmp_path):
    causes = {
        url: "blocking client",
        f"sqlite:///{tmp_path}/runs.db": "another kind of store",
        "http://127.0.0.1:9": "a function's URL",
    }
    for target, cause in causes.items():
        with torpor.connect_sync(target) as client, pytest.raises(BadInput, match=cause):
            client.options(connection=caller.connection)


@on(ONE_FOR_EACH_DRIVER)
async def test_simulator_on_postgres_takes_a_connection_of_the_test(url, caller, simulator):
    sim = simulator(app, store=url)
    inside = sim.client.options(connection=caller.connection)
    await inside.start("gone", welcome, "Bob")
    await caller.rollback()
    run = await inside.start("kept", welcome, "Ada")
    await caller.commit()
    assert (await run.result(), sim.count()) == ("Hello, Ada", 1)
