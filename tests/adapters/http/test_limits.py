"""`torpor serve` and `torpor dashboard` as processes, with silent, slow and greedy clients."""

import contextlib
import json
import os
import re
import select
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.adapters.http import office
from tests.adapters.http.hosting import AUTH, TOKEN
from tests.support.processes import eventually

MIB = 1024 * 1024
_MAIN = """
import resource
from torpor_cli.main import main
from torpor_http import bodies, connections
resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))
{settings}
main()
"""
HASTY = """
bodies.PATIENCE = connections.REQUEST_TIMEOUT = 1
connections.REPLY_TIMEOUT = 3
connections._CHECK_EVERY = 0.1
"""
PATIENT = "bodies.PATIENCE = connections.REQUEST_TIMEOUT = 600"


class Server:
    def __init__(self, port):
        self.port = port
        self.http = httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=AUTH, timeout=60)
        self.sockets = contextlib.ExitStack()

    def connect(self, sending=b"", window=None):
        connection = self.sockets.enter_context(socket.socket())
        connection.settimeout(60)
        if window:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, window)
        connection.connect(("127.0.0.1", self.port))
        connection.sendall(sending)
        return connection

    def start(self, workflow, **args):
        return self.http.post("/runs", json={"workflow": workflow, "args": args}).json()["id"]

    def shown(self, id, field):
        return eventually(lambda: self.http.get(f"/runs/{id}").json()[field])

    def promise(self):
        return f"/promises/{self.shown(self.start('promised'), 'progress')}/resolve"


@contextlib.contextmanager
def serving(folder, settings, *command):
    log = folder / "log"
    env = os.environ | {"TORPOR_TOKEN": TOKEN, "TORPOR_STORE": f"sqlite:///{folder}/runs.db"}
    program = [sys.executable, "-c", _MAIN.format(settings=settings), *command, "--port=0"]
    with (
        log.open("w") as output,
        subprocess.Popen(program, env=env, stdout=output, stderr=output) as process,
    ):
        try:
            port = eventually(lambda: re.search(r"127\.0\.0\.1:(\d+)", log.read_text()))[1]
            server = Server(int(port))
            with server.http, server.sockets:
                yield server
        finally:
            process.kill()
    assert "Traceback" not in log.read_text()


@pytest.fixture(scope="module")
def hasty(tmp_path_factory):
    """Its time limits are a second or so."""
    with serving(tmp_path_factory.mktemp("hasty"), HASTY, "serve", office.__file__) as server:
        yield server


@pytest.fixture(scope="module")
def _patient(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("patient"), PATIENT, "serve", office.__file__) as server:
        yield server


@pytest.fixture
def patient(_patient):
    """No time limit helps it, and its 200 file descriptors allow 50 connections."""
    with _patient.sockets:
        yield _patient


def head(path, length=0, *, method="POST", token=None, expect=False):
    lines = [f"{method} {path} HTTP/1.1", "Host: test"]
    lines += ["Transfer-Encoding: chunked" if length is None else f"Content-Length: {length}"]
    lines += [f"Authorization: Bearer {token}"] if token else []
    lines += ["Expect: 100-continue"] if expect else []
    return "\r\n".join([*lines, "", ""]).encode()


def status(connection):
    return int(connection.recv(65536).split()[1])


def read_to_end(connection, pause=0):
    received = bytearray()
    with contextlib.suppress(ConnectionError):
        while part := connection.recv(65536):
            received += part
            time.sleep(pause)
    return received


def is_readable(connection, seconds):
    poll = select.poll()
    poll.register(connection, select.POLLIN)
    return bool(poll.poll(seconds * 1000))


def drip(connection):
    """Send a byte now and then, until the server ends the connection. Gives what it said."""
    said = bytearray()
    with contextlib.suppress(ConnectionError):
        for _ in range(600):
            connection.sendall(b" ")
            if is_readable(connection, 0.1):
                if not (part := connection.recv(65536)):
                    break
                said += part
        else:
            pytest.fail("The connection is still open.")
    return said


@pytest.mark.parametrize("sent", ["nothing", "half a head", "half a body"])
def test_idle_connections_keep_out_no_caller_and_cut_no_work(patient, tmp_path, sent):
    gate = tmp_path / "gate"
    run = patient.start("gated", gate=str(gate))
    upload = patient.connect(head(f"/runs/{run}/signals/a", 1, token=TOKEN, expect=True))
    assert status(upload) == 100
    opening = {"nothing": b"", "half a head": b"GET /", "half a body": head(patient.promise(), 9)}
    for _ in range(210):
        patient.connect(opening[sent])
    assert status(patient.connect(head("/runs", method="GET", token=TOKEN))) == 200
    upload.sendall(b"1")
    assert status(upload) == 200
    gate.touch()
    assert patient.shown(run, "result") == 1
    assert patient.shown(patient.start("gated", gate=str(gate)), "result") == 1  # It opens a file.


def test_strangers_who_keep_asking_keep_out_no_caller(patient):
    strangers = [patient.connect() for _ in range(55)]
    caller = patient.connect(head("/runs", method="GET", token=TOKEN))

    def ask_and_look():
        for stranger in strangers:
            with contextlib.suppress(ConnectionError):
                stranger.sendall(head("/healthz", method="GET"))
        return is_readable(caller, 0.1)

    eventually(ask_and_look)
    assert status(caller) == 200


def test_more_callers_than_connections_are_all_served(patient):
    callers = [patient.connect(head("/runs", method="GET", token=TOKEN)) for _ in range(120)]
    assert [status(caller) for caller in callers] == [200] * 120


def test_silent_connection_and_slow_headers_are_dropped(hasty):
    silent = hasty.connect()
    assert drip(hasty.connect(b"GET / HTTP/1.1\r\nHost: test\r\nSlow:")) == b""
    assert read_to_end(silent) == b""


def test_slow_body_is_refused_however_fast_it_began(hasty):
    connection = hasty.connect(head("/runs", 4 * MIB, token=TOKEN) + b" " * 3 * MIB)
    assert b"HTTP/1.1 408" in drip(connection)


def test_stranger_is_refused_before_the_body_and_cannot_go_on_sending_it(hasty):
    assert b"HTTP/1.1 401" in drip(hasty.connect(head("/runs", MIB)))


def test_steady_body_may_take_longer_than_any_limit(hasty):
    body = json.dumps({"workflow": "echo"}).encode()
    connection = hasty.connect(head("/runs", 25 * 16384 + len(body), token=TOKEN))
    for _ in range(25):
        connection.sendall(b" " * 16384)
        time.sleep(0.1)
    connection.sendall(body)
    assert status(connection) == 201


def test_long_reply_goes_on_while_it_is_read_and_is_dropped_when_it_is_not(hasty):
    run = hasty.start("echo", value="x" * 1_900_000)
    hasty.shown(run, "result")
    requests = head(f"/runs/{run}", method="GET", token=TOKEN) * 5  # More than the kernel holds.
    unread = hasty.connect(requests, window=16384)
    began = time.monotonic()
    assert read_to_end(hasty.connect(requests, window=65536), 0.02).count(b"x") >= 9_500_000
    time.sleep(max(began + 6 - time.monotonic(), 0))
    assert len(read_to_end(unread)) < 9_500_000


def test_long_wake_is_not_cut(tmp_path):
    function = f"""{HASTY}
import asyncio, sys
sys.path.insert(0, {os.path.dirname(office.__file__)!r})
import office, torpor_http
from torpor_http.server import hosting, listen
async def host():
    api = torpor_http.asgi_app(office.app, worker=False)
    async with hosting(api, listen("127.0.0.1", 0)) as url:
        print(url, flush=True)
        await asyncio.Event().wait()
asyncio.run(host())"""  # noqa: PTH120
    gate = tmp_path / "gate"
    with serving(tmp_path, function) as server:
        ring = json.dumps({"id": server.start("gated", gate=str(gate))}).encode()
        wake = server.connect(head("/wake", len(ring), token=TOKEN) + ring)
        for _ in range(2):
            assert read_to_end(server.connect()) == b""
        assert not is_readable(wake, 0)
        gate.touch()
        assert status(wake) == 200


def test_large_bodies_take_turns_and_small_ones_do_not_wait(patient):
    def upload():
        return patient.connect(head("/runs", 4 * MIB, token=TOKEN, expect=True))

    admitted = [upload() for _ in range(8)]
    assert [status(connection) for connection in admitted] == [100] * 8
    waiting = upload()
    assert patient.shown(patient.start("echo", value=1), "result") == 1
    assert not is_readable(waiting, 0.2)
    admitted[0].close()
    assert status(waiting) == 100


def test_body_of_unknown_length_counts_as_the_largest(patient):
    path = patient.promise()
    held = [patient.connect(head(path, 4 * MIB, expect=True)) for _ in range(4)]
    assert [status(connection) for connection in held] == [100] * 4
    assert status(patient.connect(head(path, None) + b"fffff\r\n" + b" " * 70_000)) == 503


def test_many_large_bodies_at_once_all_arrive(patient):
    body = json.dumps({"workflow": "echo"}).encode().ljust(4 * MIB)
    with ThreadPoolExecutor(12) as threads:
        replies = threads.map(lambda _: patient.http.post("/runs", content=body), range(12))
        assert [reply.status_code for reply in replies] == [201] * 12


def test_large_body_for_a_promise_needs_a_genuine_id_and_leaves_others_their_memory(patient):
    path = patient.promise()
    id = path.split("/")[2]
    forged = path.replace(id, id[:-4] + ("aaaa" if id[-4:] != "aaaa" else "bbbb"))
    assert status(patient.connect(head(forged, MIB, expect=True))) == 404
    replies = [status(patient.connect(head(path, 4 * MIB, expect=True))) for _ in range(5)]
    assert replies == [100, 100, 100, 100, 503]
    assert status(patient.connect(head("/runs", 4 * MIB, token=TOKEN, expect=True))) == 100
    assert status(patient.connect(head(path, 1) + b"1")) == 200


def test_dashboard_has_the_same_limits_and_reads_no_strangers_body(hasty, tmp_path):
    with serving(tmp_path, HASTY, "dashboard") as server:
        silent = server.connect()
        assert status(server.connect(head(hasty.promise(), 1, expect=True))) == 401
        assert b"HTTP/1.1 408" in drip(server.connect(head("/runs", 9999, token=TOKEN)))
        assert read_to_end(silent) == b""
