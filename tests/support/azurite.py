"""One Azurite for all the tests of a process, and the limits of Azure that it does not enforce."""

import atexit
import functools
import json
import re

from azure.data.tables import TableClient

from tests.support.emulators import hasten_azure
from tests.support.rigs import rig
from torpor_azure.testing import Azurite

KIB = 1024


def programs():
    return rig("azurite") / "node_modules" / ".bin"


@functools.cache
def shared_azurite():
    server = Azurite(programs() / "azurite")
    hasten_azure()
    atexit.register(server.close)
    return server


def check_entity(entity):
    """The rules of "Understanding the Table service data model"."""
    size = 4
    assert len(entity) + 1 <= 255, "too many properties"
    for name, value in entity.items():
        assert re.fullmatch(r"[A-Za-z_]\w{0,254}", name), "not a property's name"
        if name in ("PartitionKey", "RowKey"):
            assert re.fullmatch(r"[^/\\#?\x00-\x1f\x7f-\x9f]{1,512}", value), "not a key"
        if isinstance(value, str):
            value = value.encode("utf-16-le")
        length = len(value) if isinstance(value, bytes) else 8
        assert length <= 64 * KIB, "property too large"
        size += 12 + 2 * len(name) + length
    assert size <= 1024 * KIB, "entity too large"


def check_transaction(operations):
    """The rules of "Performing entity group transactions"."""
    entities = [operation[1] for operation in operations]
    assert 1 <= len(entities) <= 100, "too many operations"
    assert len({entity["PartitionKey"] for entity in entities}) == 1, "several partitions"
    assert len({entity["RowKey"] for entity in entities}) == len(entities), "an entity twice"
    as_sent = json.dumps(entities, default=lambda content: "base" * (len(content) // 3 + 1))
    assert len(as_sent) + KIB * len(entities) < 4096 * KIB, "payload too large"
    for entity in entities:
        check_entity(entity)


def check_query(where, results_per_page=1000, **options):
    assert 1 <= results_per_page <= 1000, "page too large"
    assert where.startswith("PartitionKey eq "), "a scan of the whole table"


def enforce_limits(monkeypatch):
    """From now on, a request that Azure would refuse fails the test."""

    def checked(method, check):
        original = getattr(TableClient, method)

        def call(client, first, **options):
            check(first, **options if check is check_query else {})
            return original(client, first, **options)

        monkeypatch.setattr(TableClient, method, call)

    for method in "create_entity", "update_entity", "upsert_entity":
        checked(method, check_entity)
    checked("submit_transaction", check_transaction)
    checked("query_entities", check_query)
