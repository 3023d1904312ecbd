"""The folder that deploy.sh uploads, installed afresh and served by functions-framework."""

import contextlib
import itertools
import os
import signal
import socket
import subprocess
import sys
import venv
from pathlib import Path

import flask
import httpx
import pytest

import torpor
from tests.support.processes import Listener, eventually, free_port
from tests.support.rigs import ROOT, rig
from torpor_gcp.testing import Cloud
from torpor_gcp.testing.cloud import CALLER, QUEUE
from torpor_gcp.testing.identity import Server

pytestmark = pytest.mark.timeout(900)
COUNTED = ["Countdown: 3", "Countdown: 2", "Countdown: 1", "Done"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds `source`, and `venv` with nothing but what its requirements name."""
    folder = tmp_path_factory.mktemp("function")
    subprocess.run([ROOT / "infra" / "gcp" / "package.sh", folder / "source"], check=True)
    venv.create(folder / "venv", symlinks=True)
    pins = [f"--constraint={ROOT / 'requirements' / name}.txt" for name in ("core", "adapters")]
    pip = [sys.executable, "-m", "pip", "--python", folder / "venv" / "bin" / "python"]
    install = [*pip, "install", "--quiet", "--no-compile", *pins]
    subprocess.run([*install, "-r", "requirements.txt"], cwd=folder / "source", check=True)
    return folder


@contextlib.contextmanager
def running(command, port, **options):
    """Ends with SIGKILL to the process and its workers."""

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    process = subprocess.Popen(command, start_new_session=True, **options)
    try:
        eventually(lambda: process.poll() is not None or listens())
        assert process.poll() is None, f"{command[0]} has exited"
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        eventually(lambda: not listens())  # A worker may outlast its parent by a moment.


def functions_framework(folder, environment, port):
    program = folder / "venv" / "bin" / "functions-framework"
    return running(
        [program, "--target=handler", "--host=127.0.0.1", f"--port={port}"],
        port,
        cwd=folder / "source",
        env=environment | {"K_REVISION": "torpor-00001-abc", "NO_GCE_CHECK": "true"},
    )


def start(cloud, url, listener, delay, audience=None):
    body = {"workflow": "countdown", "args": {"count": 3, "delay": delay, "url": listener.url}}
    headers = {"Authorization": f"Bearer {cloud.issuer.token(CALLER, audience or url)}"}
    reply = httpx.post(f"{url}/runs", json=body | {"id": "launch"}, headers=headers, timeout=60)
    assert reply.status_code == 201, reply.text


def result(cloud):
    with torpor.connect_sync(cloud.store_url) as client:
        return client.get("launch").result(120)


def test_a_stranger_is_refused_before_the_body_is_read(folder):
    port = free_port()
    with (
        Cloud(real_time=True) as cloud,
        functions_framework(folder, cloud.environment, port),
        socket.create_connection(("127.0.0.1", port), timeout=60) as connection,
    ):
        connection.sendall(b"POST /runs HTTP/1.1\r\nHost: test\r\nContent-Length: 1000\r\n\r\n")
        assert connection.recv(1000).startswith(b"HTTP/1.1 401")


def test_the_countdown_is_delivered_once_each_by_a_process_killed_between_ticks(folder):
    port = free_port()
    url, workers = f"http://127.0.0.1:{port}", []
    with Cloud(real_time=True) as cloud, Listener() as listener:
        environment = cloud.environment | {"TORPOR_GCP_URL": url}
        with functions_framework(folder, environment, port):
            assert httpx.post(f"{url}/wake", json={"id": "x"}, timeout=60).status_code == 401
            start(cloud, url, listener, "1.5s")
        while cloud.tasks.pending:
            with functions_framework(folder, environment, port) as process:
                workers.append(process.pid)
                for task in eventually(cloud.tasks.take_due):
                    cloud.dispatch(task)
        assert (result(cloud), listener.messages) == (3, COUNTED)
    assert len(set(workers)) == 4
    assert all(b - a >= 1.5 for a, b in itertools.pairwise(listener.times))


def test_an_independent_emulator_accepts_our_tasks_and_dispatches_them_on_time(folder):
    python = rig("cloud-tasks-emulator") / "bin" / "python"
    port, tasks_port, lateness = free_port(), free_port(), []
    url = f"http://127.0.0.1:{port}"

    def sign(request):
        """That emulator makes no tokens, so this adds the one that Google would."""
        lateness.append(cloud.time() - float(request.headers["X-CloudTasks-TaskETA"]))
        headers = {"Authorization": f"Bearer {cloud.issuer.token(CALLER, relay.url)}"}
        reply = httpx.post(url + request.path, content=request.data, headers=headers, timeout=60)
        return flask.Response(reply.content, reply.status_code)

    emulator = [python, Path(__file__).with_name("tasks_emulator.py"), str(tasks_port), QUEUE]
    with (
        Cloud(real_time=True) as cloud,
        Listener() as listener,
        contextlib.closing(Server(sign)) as relay,
        running(emulator, tasks_port),
    ):
        changes = {
            "TORPOR_GCP_URL": relay.url,
            "TORPOR_GCP_TASKS_EMULATOR": f"127.0.0.1:{tasks_port}",
        }
        with functions_framework(folder, cloud.environment | changes, port):
            start(cloud, url, listener, "1.5s", audience=relay.url)
            assert (result(cloud), listener.messages) == (3, COUNTED)
    # One task for the start and one for each sleep: an early one would have been rung again.
    assert (len(lateness), cloud.tasks.created) == (4, [])
    assert all(0 <= late < 10 for late in lateness)
    assert all(b - a >= 1.5 for a, b in itertools.pairwise(listener.times))
