import contextlib
import os
import subprocess

import httpx
import pytest

from tests.adapters.aws.support import ScratchStore
from tests.support.emulators import hasten_moto
from tests.support.processes import eventually, free_port
from tests.support.rigs import rig
from torpor_aws.testing import Emulator
from torpor_aws.testing.fixtures import local_aws  # noqa: F401


@pytest.fixture(scope="module", autouse=True)
def quick_moto():
    hasten_moto()


@pytest.fixture(scope="module")
def emulator():
    with Emulator() as emulator:
        yield emulator


@pytest.fixture(scope="module")
def ministack(tmp_path_factory):
    """The endpoint of an emulator whose writes are atomic, and which really runs functions."""
    folder, port = tmp_path_factory.mktemp("ministack"), free_port()
    endpoint = f"http://127.0.0.1:{port}"
    env = os.environ | {
        "BIND_HOST": "127.0.0.1",
        "GATEWAY_PORT": str(port),
        "MINISTACK_HOST": "127.0.0.1",
        "SFTP_ENABLED": "0",
        "IOT_MTLS_ENABLED": "0",
        "LAMBDA_EXECUTOR": "local",
        "AWS_ENDPOINT_URL": endpoint,
        "TMPDIR": str(folder),
    }

    def is_up():
        assert server.poll() is None, (folder / "log").read_text()
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"{endpoint}/_ministack/health").is_success

    command = [rig("ministack") / "bin" / "ministack"]
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(
            command, env=env, cwd=folder, stdout=log, stderr=log, start_new_session=True
        )
    try:
        eventually(is_up)
        yield endpoint
    finally:
        os.killpg(server.pid, 9)  # The functions' processes too.
        server.wait()


class Clock:
    now = 1_800_000_000.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
async def store(emulator, clock):
    store = ScratchStore(emulator.services, clock)
    yield store
    await store.close()


@pytest.fixture
def sweep_after(store, clock):
    async def sweep_after(seconds):
        clock.now += seconds
        await store.due("any", clock.now, 1)

    return sweep_after


@pytest.fixture
def short_tail(monkeypatch):
    """Each page that is not the newest has an item of its own."""
    monkeypatch.setattr("torpor.model.segments.MAX_PAGES", 1)
