"""`Cloud`: a Google Cloud project on loopback, with the real handler deployed to it."""

import asyncio
import base64
import contextlib
import itertools
import logging
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from datetime import datetime
from typing import Any, Self, TypeVar
from urllib.parse import quote

import flask
import grpc
import httpx

from torpor.client.blocking import Portal, SyncClient
from torpor.client.run import Run
from torpor.control.control import Control
from torpor.control.table import Table
from torpor.model.duration import Duration, to_seconds
from torpor.model.times import later, to_datetime
from torpor.testing.local_platform import LocalPlatform, VirtualClock
from torpor.workflow.app import App
from torpor_gcp import documents
from torpor_gcp.function import Instance
from torpor_gcp.settings import read_settings
from torpor_gcp.store import open_store
from torpor_gcp.testing.firestore import Firestore
from torpor_gcp.testing.identity import Issuer, Server, pass_front_end
from torpor_gcp.testing.tasks import CloudTasks, Task

T = TypeVar("T")

log = logging.getLogger("torpor.gcp")

PROJECT = "torpor-local"
QUEUE = f"projects/{PROJECT}/locations/us-central1/queues/wakes"
CALLER = f"caller@{PROJECT}.iam.gserviceaccount.com"
MAX_ATTEMPTS = 8
_GRACE = 2
"""For how many seconds closing waits for invocations to end, before it stops them."""


class Cloud:
    """It has the queue and the indexes that infra/gcp/deploy.sh makes. Use it in a `with`.

    Its clock stands still, and no task is dispatched, until `advance` or a client's wait. With
    `real_time`, the clock is the machine's, and dispatching is the caller's job.
    """

    def __init__(self, real_time: bool = False) -> None:
        self._clock: VirtualClock | None = None
        if not real_time:
            self._clock = VirtualClock()
            self._clock.now = float(int(time.time()))
        self.firestore = Firestore()
        self.tasks = CloudTasks(self.time)
        self.issuer = Issuer()
        self.firestore.indexes |= {documents.DUE, documents.LISTS}
        self.firestore.exempt |= {documents.RECORDS, documents.PARTS}
        self.tasks.queues[QUEUE] = MAX_ATTEMPTS
        self.on_invocation: Callable[[str], None] = lambda text: None
        """Told of each invocation as it ends, in one line."""
        self._new_instance: Callable[[], Instance] | None = None
        self._message_ids = itertools.count(10**15)
        self._live = set[Instance]()
        self._changed = threading.Condition()

        stack = self._stack = contextlib.ExitStack()
        server = grpc.server(
            stack.enter_context(ThreadPoolExecutor(8)),
            [self.firestore.handler(), self.tasks.handler()],
            options=[("grpc.max_receive_message_length", -1)],
        )
        emulator = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        server.start()
        stack.callback(lambda: server.stop(0).wait())
        certs = stack.enter_context(contextlib.closing(Server(self.issuer.serve_certs)))
        self.url = stack.enter_context(contextlib.closing(Server(self._invoke))).url
        """The function's."""
        self.store_url = f"firestore://{PROJECT}?emulator={emulator}"
        self.environment = {
            "TORPOR_STORE": self.store_url,
            "TORPOR_GCP_QUEUE": QUEUE,
            "TORPOR_GCP_URL": self.url,
            "TORPOR_GCP_CALLER": CALLER,
            "TORPOR_GCP_TIMEOUT": "300",
            "TORPOR_GCP_CERTS_URL": certs.url,
            "TORPOR_GCP_TASKS_EMULATOR": emulator,
        }
        """The function's settings. A change counts from the next `deploy`."""
        self._http = stack.enter_context(httpx.Client(timeout=None, trust_env=False))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the function and the services."""
        with self._changed:
            self._new_instance = None
            self._changed.wait_for(lambda: not self._live, _GRACE)
            while self._live:
                self._live.pop().close()
        self._stack.close()

    def time(self) -> float:
        """The time on its clock, in seconds since 1970."""
        return (self._clock or time.time)()

    def now(self) -> datetime:
        """The time on its clock, in UTC."""
        return to_datetime(self.time())

    def deploy(self, app: App, **options: Any) -> None:
        """Serve the app at `url`, from a new instance for each request.

        `options` are those of `http_function`, or of `Engine`.
        """
        settings = read_settings(self.environment)
        if self._clock is not None:
            options["linger"] = 0  # Waiting does not move this clock.
        self._new_instance = lambda: Instance(app, settings, self.time, **options)
        reply = self.sweep()
        if not reply.is_success:
            raise RuntimeError(f"The function's first sweep failed: {reply.text}")

    def connect(self) -> SyncClient:
        """A blocking client for the store, whose waits move this clock. `result(0)` only looks."""
        portal = Portal()
        control = Control(Table(portal.wait(open_store(self.store_url)), self.time))
        return self._stack.enter_context(_CloudClient(self, portal, control))

    def request(self, method: str, path: str, **options: Any) -> httpx.Response:
        """Call the function as its service account. `options` are httpx's."""
        token = self.issuer.token(CALLER, self.environment["TORPOR_GCP_URL"])
        headers = {"Authorization": f"Bearer {token}"} | options.pop("headers", {})
        return self._http.request(method, self.url + path, headers=headers, **options)

    def sweep(self) -> httpx.Response:
        """What Cloud Scheduler does every minute. `advance` does not."""
        return self.request("POST", "/sweep")

    def publish(
        self, data: bytes | str, *, message_id: str | None = None, **attributes: str
    ) -> httpx.Response:
        """Push a message once, as Pub/Sub does. Give a `message_id` twice to deliver it twice."""
        id = message_id or str(next(self._message_ids))
        content = data.encode() if isinstance(data, str) else data
        published = self.now().strftime("%Y-%m-%dT%H:%M:%SZ")
        message = {
            "data": base64.b64encode(content).decode(),
            "attributes": attributes,
            "messageId": id,
            "message_id": id,
            "publishTime": published,
            "publish_time": published,
        }
        # Pub/Sub leaves out what is empty.
        message = {name: value for name, value in message.items() if value}
        subscription = f"projects/{PROJECT}/subscriptions/events"
        return self.request("POST", "/", json={"message": message, "subscription": subscription})

    def advance(self, duration: Duration) -> None:
        """Move the clock, and dispatch each task at its time. With 0, those that are due now."""
        if self._clock is None:
            raise RuntimeError("This Cloud runs in real time, so its clock cannot be moved.")
        until = later(self._clock.now, to_seconds(duration))
        while self._move(self._clock, until):
            pass
        self._clock.now = until

    def _move(self, clock: VirtualClock, until: float) -> bool:
        at = self.tasks.next_time()
        if at > until or at == math.inf:
            return False
        clock.now = max(at, clock.now)
        for task in self.tasks.take_due():
            self.dispatch(task)
        return True

    def dispatch(self, task: Task) -> None:
        """Make a task's request, as Cloud Tasks does, and have the task retried if that fails."""
        wanted = task.message.http_request
        succeeded = False
        headers = dict(wanted.headers) | {
            "X-CloudTasks-TaskName": task.message.name.rpartition("/")[2],
            "X-CloudTasks-TaskRetryCount": str(task.attempts),
        }
        if account := wanted.oidc_token.service_account_email:
            token = self.issuer.token(account, wanted.oidc_token.audience or wanted.url)
            headers["Authorization"] = f"Bearer {token}"
        if httpx.URL(wanted.url).host == "127.0.0.1":
            with contextlib.suppress(httpx.TransportError):
                reply = self._http.post(wanted.url, content=wanted.body, headers=headers)
                succeeded = reply.is_success
        else:
            log.error("A task for %s was not sent, as that is not on 127.0.0.1.", wanted.url)
        self.tasks.settle(task, succeeded)

    def _invoke(self, request: flask.Request) -> flask.Response:
        began = time.monotonic()
        with self._changed:
            if self._new_instance is None:
                return flask.Response("Nothing is deployed.", 404)
            instance = self._new_instance()
            self._live.add(instance)
        try:
            pass_front_end(request)
            reply = instance.serve(request)
            # The rest of a path may be a promise's id, which is a secret.
            route = quote(request.path.split("/")[1])
            took = f"{(time.monotonic() - began) * 1000:.0f} ms"
            self.on_invocation(f"{request.method} /{route}: {reply.status_code} in {took}")
            return reply
        except CancelledError:
            return flask.Response("The instance was stopped.", 503)
        finally:
            with self._changed:
                if instance in self._live:
                    self._live.remove(instance)
                    instance.close()
                    self._changed.notify_all()


class _CloudClient(LocalPlatform):
    def __init__(self, cloud: Cloud, portal: Portal, control: Control) -> None:
        super().__init__(portal, control, cloud._clock, control.close)
        self._cloud = cloud

    async def _move(self, clock: VirtualClock, until: float) -> bool:
        return await asyncio.to_thread(self._cloud._move, clock, until)

    async def _result(self, run: Run[T], timeout: Duration | None) -> T:
        if timeout is not None and to_seconds(timeout) == 0:
            return await run.result(0)
        return await super()._result(run, timeout)
