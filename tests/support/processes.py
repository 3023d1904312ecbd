"""Real processes and a loopback listener, for tests that run Torpor as a user would."""

import socket
import sys
import time
from pathlib import Path

from tests.support.loopback import LoopbackServer, QuietHandler

TORPOR = str(Path(sys.executable).with_name("torpor"))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(check, seconds=60):
    """Poll until `check()` gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while True:
        began = time.monotonic()
        if value := check():
            return value
        now = time.monotonic()
        assert now < deadline, f"still not true after {seconds} s"
        # A costly check is made less often, or it would keep a core busy for the whole wait.
        time.sleep(min(0.02 + 4 * (now - began), 0.2))


class Listener(LoopbackServer):
    """Collects the bodies POSTed to `url` in `messages`, and when they came in `times`."""

    def __init__(self):
        self.messages, self.times = [], []
        listener = self

        class Handler(QuietHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                listener.times.append(time.time())
                listener.messages.append(body.decode())
                self.send_response(200)
                self.send_header("Content-Length", "0")
                self.send_header("Access-Control-Allow-Origin", "*")
                self.end_headers()

        super().__init__(Handler)
