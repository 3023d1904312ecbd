"""A loopback stand-in for the four requests of Cloud Storage's JSON API that blobs need."""

import base64
import json
from urllib.parse import parse_qs, unquote, urlsplit

import google_crc32c

from tests.support.loopback import LoopbackServer, QuietHandler

_LISTED_AT_ONCE = 2


class CloudStorage(LoopbackServer):
    """It has one bucket. Statuses put in `failures` answer the next requests for objects."""

    def __init__(self, bucket):
        self.bucket = bucket
        self.objects = {}
        self.failures = []
        self.bytes_lost = 0
        """From the end of each reply, as when a connection breaks."""
        storage = self

        class Handler(QuietHandler):
            def do_GET(self):
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                status, reply = storage.answer(self.command, self.path, self.headers, body)
                reply = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
                self.send_response(status)
                self.send_header("content-length", str(len(reply)))
                self.end_headers()
                self.wfile.write(reply[: len(reply) - storage.bytes_lost])

            do_POST = do_DELETE = do_GET

        super().__init__(Handler)

    def answer(self, method, target, headers, body):
        url = urlsplit(target)
        query = {name: value for name, [value] in parse_qs(url.query).items()}
        _, found, name = url.path.partition(f"/b/{self.bucket}/o")
        name = unquote(name.removeprefix("/"))
        if not found or (name and name not in self.objects):
            return 404, {"error": {"code": 404, "message": "Not found"}}
        if self.failures:
            return self.failures.pop(), {"error": {"message": "Refused"}}
        if method == "POST":
            assert query["uploadType"] == "multipart"
            return 200, self._upload(headers.get_boundary().encode(), body)
        if method == "DELETE":
            del self.objects[name]
            return 204, b""
        return 200, self.objects[name] if name else self._list(query)

    def _upload(self, boundary, body):
        _, head, content, _ = body.split(b"--" + boundary)
        name = json.loads(head.partition(b"\r\n\r\n")[2])["name"]
        self.objects[name] = content.partition(b"\r\n\r\n")[2].removesuffix(b"\r\n")
        checksum = google_crc32c.Checksum(self.objects[name]).digest()
        return {"name": name, "crc32c": base64.b64encode(checksum).decode()}

    def _list(self, query):
        after = query.get("pageToken", "")
        names = sorted(n for n in self.objects if n.startswith(query["prefix"]) and n > after)
        page = {"items": [{"name": name} for name in names[:_LISTED_AT_ONCE]]}
        if len(names) > _LISTED_AT_ONCE:
            page["nextPageToken"] = names[_LISTED_AT_ONCE - 1]
        return page
