"""A server on loopback that refuses every request, and a workflow that handles the error."""

import gzip
import json
import threading

import pytest

from tests.libraries.credentials import SET_COOKIE, assert_no_credential
from tests.support.loopback import LoopbackServer, QuietHandler
from torpor import App, Retry, RunFailed
from torpor.testing import Simulator
from torpor_sql import sqlite


class Refusing(QuietHandler):
    def refuse(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        # Servers do echo what they were sent.
        echo = [self.path, self.headers.get("authorization"), self.headers.get("x-api-key")]
        error = {"type": "card_error", "code": "slow", "decline_code": "lost_card", "echo": echo}
        body = json.dumps({"error": {"message": "Später", **error}}).encode()
        if "/large" in self.path:
            body = b"<html>" + b"x" * 500_000
        self.send_response(402 if "/charges" in self.path else 429)
        if "gzip" in self.headers.get("accept-encoding", ""):
            body = gzip.compress(body)
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", len(body))
        self.send_header(
            "Retry-After", "Fri, 01 Jan 2027 00:01:00 GMT" if "/date" in self.path else 7
        )
        self.send_header("X-Request-Id", "req_1")
        self.send_header("Set-Cookie", f"session={SET_COOKIE}; Path=/")
        self.end_headers()
        if "/stuck" in self.path:
            self.server.released.wait(60)
        else:
            self.wfile.write(body)

    do_GET = do_POST = refuse


@pytest.fixture(scope="session")
def host():
    with LoopbackServer(Refusing) as server:
        server.http.released = threading.Event()
        yield server.url.removeprefix("http://")
        server.http.released.set()


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "127.0.0.1")


@pytest.fixture
def handled(tmp_path):
    """What `read(error)` gives for a step's error: on the first pass, on replay and to a client.

    The step is tried twice and the run fails with its error, so that the error is stored in every
    way. No credential may then be in the store's files.
    """

    def handled(step, read):
        app = App("shop")
        readings = []

        @app.workflow
        async def flow(ctx):
            try:
                await ctx.options(retry=Retry(attempts=2, delay=0)).run(step)
            except Exception as error:
                readings.append(read(error))
                await ctx.sleep("1d")
                raise RuntimeError(f"gave up after {error!r}") from error

        def store():
            return sqlite.open_store(f"sqlite:///{tmp_path}/runs.db")

        with Simulator(app, store=store, warm=False) as sim:
            with pytest.raises(RunFailed, match="gave up after") as failed:
                sim.start("run", flow).result()
            stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
        assert b"gave up after" in stored
        assert_no_credential(stored)
        readings.append(read(failed.value.__cause__.__cause__))
        assert readings == [readings[0]] * 3
        return readings[0]

    return handled
