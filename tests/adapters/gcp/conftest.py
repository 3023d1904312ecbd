"""Stores and emulators. No test may look for Google credentials, or for a metadata server."""

import contextlib
import os
import secrets

import pytest

from tests.adapters.gcp import sdk
from torpor_gcp.store import open_store as open_firestore
from torpor_gcp.testing import Cloud
from torpor_gcp.testing.fixtures import gcp  # noqa: F401

GOOGLES_EMULATOR = os.environ.get("FIRESTORE_EMULATOR_HOST")

_CAN_RUN = {
    "test_real_gcloud.py": sdk.has_gcloud(),
    "test_firestore_emulator.py": sdk.has_emulator(sdk.FIRESTORE),
    "test_pubsub_emulator.py": sdk.has_emulator(sdk.PUBSUB),
}
collect_ignore = [name for name, can_run in _CAN_RUN.items() if not can_run]


@pytest.fixture(autouse=True)
def no_credentials(no_google_credentials):
    pass


@pytest.fixture(scope="module")
def emulator():
    """The address of Google's Firestore emulator if one is named, and else of ours."""
    with Cloud() as cloud:
        yield GOOGLES_EMULATOR or cloud.environment["TORPOR_GCP_TASKS_EMULATOR"]


@pytest.fixture
def open_store(emulator):
    return lambda: open_firestore(f"firestore://test-{secrets.token_hex(6)}?emulator={emulator}")


@pytest.fixture
async def another(gcp):  # noqa: F811
    async with contextlib.AsyncExitStack() as stack:

        async def another(url=gcp.store_url):
            store = await open_firestore(url)
            stack.push_async_callback(store.close)
            return store

        yield another


@pytest.fixture
async def store(another):
    return await another()
