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
    while not (value := check()):
        assert time.monotonic() < deadline, f"still not true after {seconds} s"
        time.sleep(0.02)
    return value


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
