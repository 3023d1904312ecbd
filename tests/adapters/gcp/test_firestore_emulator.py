"""The store contract on Google's emulator. conftest.py leaves this out where that is missing."""

import pytest

from tests.adapters.gcp import sdk
from tests.adapters.gcp.test_contract import test_contract  # noqa: F401

MAIN = "com.google.cloud.datastore.emulator.firestore.CloudFirestore"


@pytest.fixture(scope="module")
def emulator():
    with sdk.emulating("-cp", sdk.FIRESTORE, MAIN, "start") as address:
        yield address
