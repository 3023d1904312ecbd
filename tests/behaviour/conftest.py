"""What workflows do on every store.

A test asks for `result_of`, `begin` or `simulate`, and so runs once for each `platform`: every
store, cold (each wake replays the whole journal) and warm (parked runs stay in memory).

    pytest tests/behaviour -k memory         one store
    pytest tests/behaviour -k sqlite-cold    one platform
    pytest tests/behaviour -m "not server"   memory and SQLite, with only requirements/core.txt

Slow emulators run these tests too, so a test makes few wakes. Heavy ones are in tests/core.
A server starts when a test first needs it, and serves the rest of that process's tests.

The mark `varies_only_code("PARAMETER")` has the emulators run only that parameter's first and last
value. Use it where the values between them give a store no new sequence of calls.
"""

import collections
import contextlib
import functools
import os
import secrets
from collections.abc import Callable
from typing import NamedTuple

import pytest

from tests.behaviour.repeated_reads import RepeatedReads
from tests.behaviour.support import START
from tests.support.emulators import call_directly, hasten_moto
from torpor import App
from torpor.model import due_shards
from torpor.model.memory import MemoryStore
from torpor.testing import Simulator
from torpor_sql import sqlite


class Platform(NamedTuple):
    open_store: Callable
    """Opens an empty store. A Simulator calls it once, on its own event loop."""
    warm: bool


def on(store, wakes, marks=()):
    return pytest.param((store, wakes), id=f"{store}-{wakes}", marks=marks)


EMULATED = ("firestore", "dynamodb", "azure")
PLATFORMS = [
    on("memory", "cold"),
    on("memory", "warm"),
    on("sqlite", "cold"),
    on("sqlite", "warm"),
    on("postgres", "cold", pytest.mark.server),
    on("postgres", "warm", pytest.mark.server),
    # The emulators are slow, and cold wakes ask the most of a store.
    *(on(store, "cold", pytest.mark.server) for store in EMULATED),
]


def pytest_collection_modifyitems(items):
    """Leave out, on the emulators, the values that `varies_only_code` spares them."""
    cases = collections.defaultdict(list)
    for item in items:
        mark = item.get_closest_marker("varies_only_code")
        if mark and item.callspec.params["platform"][0] in EMULATED:
            cases[item.function].append((item, item.callspec.params[mark.args[0]]))
    spared = set()
    for of_one_test in cases.values():
        values = [value for _, value in of_one_test]
        spared |= {item for item, value in of_one_test if value not in (values[0], values[-1])}
    items[:] = [item for item in items if item not in spared]


@pytest.fixture(params=PLATFORMS)
def platform(request):
    store, wakes = request.param
    return Platform(request.getfixturevalue(f"open_{store}"), warm=wakes == "warm")


@pytest.fixture
def simulate(platform):
    """Makes a Simulator on the platform under test, whose clock begins at START."""
    with contextlib.ExitStack() as stack:

        def simulate(*apps, start=START, **options):
            sim = Simulator(
                *apps, warm=platform.warm, start=start, store=platform.open_store, **options
            )
            return stack.enter_context(sim)

        yield simulate


@pytest.fixture
def app():
    return App("shop")


@pytest.fixture
def begin(app, simulate):
    """Registers a workflow and works a run of it, "run", until it first waits."""

    def begin(workflow, /, *args, **kwargs):
        app.workflow(workflow)
        sim = simulate(app)
        run = sim.start("run", workflow, *args, **kwargs)
        sim.advance(0)
        return sim, run

    return begin


@pytest.fixture
def result_of(begin):
    """Registers a workflow and works a run of it to its end."""
    return lambda workflow, /, *args, **kwargs: begin(workflow, *args, **kwargs)[1].result()


# The stores. Each imports its own driver, so that the others run without it.


@pytest.fixture
def open_memory():
    async def open_store():
        return MemoryStore()

    return open_store


@pytest.fixture
def open_sqlite(tmp_path):
    return functools.partial(sqlite.open_store, f"sqlite:///{tmp_path}/runs.db")


@pytest.fixture(scope="session")
def postgres_database():
    """The URL of a database, and a connection to it."""
    import psycopg

    from tests.support.postgres import Postgres

    with Postgres({"fsync": "off"}) as server:
        url = server.new_database()
        with psycopg.connect(url, autocommit=True) as connection:
            yield url, connection


@pytest.fixture
def open_postgres(postgres_database):
    from torpor_sql import postgres

    url, connection = postgres_database

    async def open_store():
        store = await postgres.open_store(url)
        # Far quicker than a new database for each test.
        for table in ("records", "pages", "messages", "keys", "labels"):
            connection.execute(f"DELETE FROM torpor.{table}")
        return store

    return open_store


@pytest.fixture(scope="session")
def firestore_address():
    """The address of Google's Firestore emulator if one is named, and else of Torpor's."""
    from torpor_gcp.testing import Cloud

    with Cloud() as cloud:
        ours = cloud.environment["TORPOR_GCP_TASKS_EMULATOR"]
        yield os.environ.get("FIRESTORE_EMULATOR_HOST") or ours


@pytest.fixture
def open_firestore(firestore_address, no_google_credentials):
    from torpor_gcp import store

    def open_store():
        project = f"test-{secrets.token_hex(6)}"
        return store.open_store(f"firestore://{project}?emulator={firestore_address}")

    return open_store


@pytest.fixture(scope="session")
def moto():
    from torpor_aws.testing import Emulator

    hasten_moto()
    with Emulator() as emulator:
        call_directly(emulator.client("dynamodb"))
        yield emulator


@pytest.fixture
def open_dynamodb(moto, monkeypatch):
    from tests.adapters.aws.support import ScratchStore
    from torpor_aws import layout

    # A Simulator asks what is due several times for each wake, and each shard is one more
    # request to moto. The contract tests have the real number.
    monkeypatch.setattr(due_shards, "DEFAULT", 1)
    monkeypatch.setattr(layout, "LIST_SHARDS", 1)

    async def open_store():
        store = ScratchStore(moto.services)
        repeated = RepeatedReads()
        read = repeated.reading(store._items._call)
        write = repeated.writing(store._items._call)

        def call(operation, **request):
            is_read = operation in ("GetItem", "BatchGetItem", "Query")
            return (read if is_read else write)(operation, **request)

        store._items._call = call
        return store

    return open_store


@pytest.fixture
def open_azure(monkeypatch):
    from tests.support.azurite import shared_azurite
    from torpor_azure import layout
    from torpor_azure.store import TableStore

    monkeypatch.setattr(layout, "SHARDS", 1)  # As for DynamoDB.
    azurite = shared_azurite()

    async def open_store():
        store = TableStore(azurite.new_account())
        repeated = RepeatedReads()
        rows = store._rows
        rows.get = repeated.reading(rows.get)
        rows.scan = repeated.reading(rows.scan)
        rows.write = repeated.writing(rows.write)
        return store

    return open_store
