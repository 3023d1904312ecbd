"""A loopback server with every kind of reply, for the `http` workflow of probes.py."""

import contextlib
import gzip
import json
import threading

from tests.support.loopback import LoopbackServer, QuietHandler

EXPECTED = {
    "echo": {"path": "/echo?q=a+b", "body": "00ff", "mine": "1", "auth": "Basic dTpw"},
    "gzip": "unpacked",
    "empty": 204,
    "missing": 404,
    "followed": "unpacked",
    "first part": "drip",
    "no headers": "ReadTimeout",
    "no more body": "ReadTimeout",
    "cut short": "ReadError",
    "refused": "ConnectError",
    "not http": "UnsupportedProtocol",
}


class _Handler(QuietHandler):
    def _reply(self, status, body=b"", **headers):
        self.send_response(status)
        headers = {"Content_Length": len(body), "Content_Type": "application/json"} | headers
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.send_header("Access-Control-Allow-Origin", "*")
        self.end_headers()
        self.wfile.write(body)

    def _hang(self):
        with contextlib.suppress(OSError):
            self.rfile.read()
        self.server.hung_up.append(self.path)

    def do_OPTIONS(self):
        allowed = "authorization, x-mine"
        self._reply(204, Access_Control_Allow_Methods="PUT", Access_Control_Allow_Headers=allowed)

    def do_PUT(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).hex()
        seen = {"mine": self.headers["X-Mine"], "auth": self.headers["Authorization"]}
        self._reply(200, json.dumps({"path": self.path, "body": body, **seen}).encode())

    def do_GET(self):
        match self.path.partition("?")[0]:
            case "/gzip":
                self._reply(200, gzip.compress(b"unpacked"), Content_Encoding="gzip")
            case "/empty":
                self._reply(204)
            case "/moved":
                self._reply(302, Location="/gzip")
            case "/cut":
                self._reply(200, b"cut", Content_Length=100)
            case "/drip":
                self._reply(200, b"drip", Content_Length=100)
                self._hang()
            case "/hang":
                self.server.hanging.set()
                self._hang()
            case "/wait-for-hang":
                self.server.hanging.wait(60)
                self._reply(200)
            case _:
                self._reply(404)


@contextlib.contextmanager
def web_server():
    """Its `hung_up` lists the paths of the requests that the client gave up."""
    with LoopbackServer(_Handler) as server:
        server.http.url = server.url
        server.http.hanging = threading.Event()
        server.http.hung_up = []
        yield server.http
