"""The template's table, queues and schedule group, in a moto server on loopback.

It serves moto's other services too, for the steps that use them.
"""

import functools
import io
import json
import secrets
import threading
import time
from collections.abc import Iterable
from typing import Any, Self

from torpor.model.plugins import how_to_install
from torpor.model.times import Clock
from torpor_aws import layout
from torpor_aws.services import Services
from torpor_aws.store import DynamoStore
from torpor_aws.timer import MAX_DELAY, Address, SqsTimer

REGION = "us-east-1"
ACCOUNT = "123456789012"
MAX_RECEIVES = 5


def new_name() -> str:
    """A name for an emulator's table, queue and schedule group."""
    return f"torpor-{secrets.token_hex(6)}"


class Emulator:
    """It changes nothing in the process's environment, so steps keep their own AWS settings."""

    def __init__(self, clock: Clock = time.time) -> None:
        try:
            from botocore.config import Config
            from moto.moto_server import werkzeug_app as moto
            from werkzeug.serving import make_server
        except ModuleNotFoundError as error:
            error.add_note(how_to_install("local-aws"))
            raise

        class Quiet(moto.MotoRequestHandler):
            timeout = 60

            def log(self, *args: Any) -> None:
                pass

        self.clock = clock
        self.rung = threading.Event()
        """Set when there may be a new message or schedule."""
        self.visible_at: dict[str, float] = {}
        """By message id, when its delay ends by `clock`. moto's own delay knows only real time."""
        self._key = f"torpor{secrets.token_hex(8)}"
        self._moto = moto.DomainDispatcherApplication(moto.create_backend_app)
        # Otherwise moto lists its own package's folder for every request.
        vars(self._moto)["get_backend_for_host"] = functools.cache(self._moto.get_backend_for_host)
        self._server = make_server("127.0.0.1", 0, self._serve, request_handler=Quiet)
        self.endpoint = f"http://127.0.0.1:{self._server.server_port}"
        self._config = Config(
            read_timeout=60, proxies={}, use_fips_endpoint=False, use_dualstack_endpoint=False
        )
        # One request at a time: under threads, moto loses writes that it has acknowledged.
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

        self.table = name = new_name()
        self.address = Address(REGION, ACCOUNT, name, name, f"arn:aws:iam::{ACCOUNT}:role/{name}")
        self.services = self.connect()
        _OPEN.add(self)
        sqs = self.client("sqs")
        self.client("dynamodb").create_table(TableName=name, **layout.TABLE)
        self.client("scheduler").create_schedule_group(Name=name)
        self.dead_letters_url: str = sqs.create_queue(QueueName=f"{name}-dead")["QueueUrl"]
        redrive = {
            "deadLetterTargetArn": f"{self.address.queue_arn}-dead",
            "maxReceiveCount": MAX_RECEIVES,
        }
        attributes = {"RedrivePolicy": json.dumps(redrive), "VisibilityTimeout": "43200"}
        self.queue_url: str = sqs.create_queue(QueueName=name, Attributes=attributes)["QueueUrl"]

    @property
    def environment(self) -> dict[str, str]:
        """The variables with which a handler, a client or a command finds this emulator."""
        return {
            "AWS_ACCESS_KEY_ID": self._key,
            "AWS_SECRET_ACCESS_KEY": self._key,
            "AWS_REGION": REGION,
            "AWS_DEFAULT_REGION": REGION,
            "AWS_ENDPOINT_URL": self.endpoint,
            "TORPOR_STORE": f"dynamodb://{self.table}",
            "TORPOR_TIMER": str(self.address),
        }

    def connect(self) -> Services:
        """New clients, which reach nothing but this emulator."""
        return Services(
            REGION,
            endpoint_url=self.endpoint,
            aws_access_key_id=self._key,
            aws_secret_access_key=self._key,
            config=self._config,
        )

    def client(self, service: str) -> Any:
        """A boto3 client for a service, such as "sqs" or "s3"."""
        return self.services.client(service)

    def wiring(self, services: Services) -> tuple[DynamoStore, SqsTimer]:
        """The store and the timer of a handler on this emulator."""
        store = DynamoStore(services, self.table, self.clock)
        return store, SqsTimer(services, self.address, self.clock)

    def close(self) -> None:
        # moto keeps its data in globals, which outlive the server.
        self.client("dynamodb").delete_table(TableName=self.table)
        self.client("scheduler").delete_schedule_group(Name=self.address.group)
        for url in self.queue_url, self.dead_letters_url:
            self.client("sqs").delete_queue(QueueUrl=url)
        self.services.close()
        self._server.shutdown()
        self._server.server_close()
        self._forget_data()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc: object) -> None:
        self.close()

    def _forget_data(self) -> None:
        """Drop what steps have made, so that the next test starts with an empty account."""
        from moto.backends import get_backend

        with _MOTO:
            _OPEN.discard(self)
            in_use = {service for other in _OPEN for service in other._moto.app_instances}
            services: Iterable[Any] = self._moto.app_instances.keys() - in_use
            for service in services:
                for regions in get_backend(service).values():
                    regions.reset()

    def _serve(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        signed = environ.get("HTTP_AUTHORIZATION", "")
        if self._key not in signed + environ.get("QUERY_STRING", ""):  # A presigned URL has it too.
            start_response("403 Forbidden", [("Content-Type", "text/plain")])
            return [b"This emulator serves only requests that are signed with its own key."]
        operation = environ.get("HTTP_X_AMZ_TARGET", "").rpartition(".")[2]
        delay = _take_delay(environ, self.address.queue) if operation == "SendMessage" else 0
        with _MOTO:
            reply = b"".join(self._moto(environ, start_response))
        if delay and b'"MessageId"' in reply:
            self.visible_at[json.loads(reply)["MessageId"]] = self.clock() + delay
        if operation in ("SendMessage", "SendMessageBatch", "ChangeMessageVisibility") or (
            "/scheduler/" in signed and environ["REQUEST_METHOD"] == "POST"
        ):
            self.rung.set()
        return [reply]


_MOTO = threading.Lock()
"""All emulators of a process share moto's globals."""
_OPEN: set[Emulator] = set()


def _take_delay(environ: dict[str, Any], queue: str) -> int:
    request = json.loads(environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"])))
    # One that is out of range is left in, for moto to refuse.
    in_range = 0 < request.get("DelaySeconds", 0) <= MAX_DELAY
    is_ring = request.get("QueueUrl", "").endswith(f"/{queue}")
    delay: int = request.pop("DelaySeconds") if in_range and is_ring else 0
    body = json.dumps(request).encode()
    environ |= {"wsgi.input": io.BytesIO(body), "CONTENT_LENGTH": str(len(body))}
    return delay
