"""Stand-ins for Google's issuer of ID tokens, and for the front end that checks them."""

import secrets
import threading
import time
from collections.abc import Callable
from typing import Any

import flask
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from google.auth import crypt, jwt
from werkzeug.serving import WSGIRequestHandler, make_server

Handler = Callable[[flask.Request], flask.Response]


class _Quiet(WSGIRequestHandler):
    def log_request(self, *args: Any) -> None:
        pass


class Server:
    """Serves a function on loopback, with a thread for each request."""

    def __init__(self, handler: Handler) -> None:
        application: Any = flask.Request.application(handler)  # type: ignore[arg-type]
        self._server = make_server("127.0.0.1", 0, application, True, request_handler=_Quiet)
        self.url = f"http://127.0.0.1:{self._server.port}"
        self._thread = threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._server.shutdown()
        self._thread.join()


class Issuer:
    """Signs ID tokens, and serves the certificates that verify them."""

    def __init__(self) -> None:
        self.fetches = 0
        self.rotate()

    def rotate(self) -> None:
        """Sign with a new key, and stop publishing the old one."""
        key = rsa.generate_private_key(65537, 2048)
        id = secrets.token_hex(20)
        public = key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
        self.key_id = id
        self._certs = {id: public.decode()}
        self._signer = crypt.RSASigner(key, id)  # type: ignore[no-untyped-call]

    def token(self, email: str, audience: str, /, **changes: Any) -> str:
        """What Google issues for a service account. `changes` replace its claims."""
        now = int(time.time())
        claims = {
            "iss": "https://accounts.google.com",
            "aud": audience,
            "email": email,
            "email_verified": True,
            "iat": now,
            "exp": now + 3600,
        }
        token: bytes = jwt.encode(self._signer, claims | changes)  # type: ignore[no-untyped-call]
        return token.decode()

    def serve_certs(self, request: flask.Request) -> flask.Response:
        """Answer as Google's URL of certificates does."""
        self.fetches += 1
        return flask.Response(flask.json.dumps(self._certs), mimetype="application/json")


def pass_front_end(request: flask.Request) -> None:
    """Change a request as Google does. Nobody is kept out, as with a function that is public."""
    if token := request.environ.get("HTTP_X_SERVERLESS_AUTHORIZATION"):
        unsigned = f"{token.rpartition('.')[0]}.SIGNATURE_REMOVED_BY_GOOGLE"
        request.environ["HTTP_X_SERVERLESS_AUTHORIZATION"] = unsigned
