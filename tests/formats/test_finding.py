"""The runs in format_1.db are found by search and by parent, and are erased whole."""

import shutil
from pathlib import Path

import pytest

from torpor import connect_sync


@pytest.fixture
def client(tmp_path):
    """No worker of this release has seen the file."""
    path = shutil.copy(Path(__file__).with_name("format_1.db"), tmp_path)
    with connect_sync(f"sqlite:///{path}") as client:
        yield client


def test_old_runs_are_found(client):
    assert [run.id for run in client.list(search="SPAWN")] == ["spawned"]
    called, spawned = (run.id for run in client.list(parent="parent"))
    assert (called.startswith("parent."), spawned) == (True, "spawned")


def test_old_descendants_are_erased(client):
    before = client.count()
    client.handle("parent").delete(force=True, descendants=True)
    assert (client.count(), client.list(search="parent")) == (before - 3, [])
