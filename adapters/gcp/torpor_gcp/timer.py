"""The Cloud Tasks timer: each ring is a task that POSTs to the function's `/wake`."""

import json
import os
import re
import time
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, urlencode

from google.api_core import exceptions as api
from google.api_core.retry import Retry, if_exception_type
from google.cloud.tasks_v2 import CloudTasksClient, CreateTaskRequest

from torpor.model.errors import BadInput, StoreUnavailable
from torpor.model.timer import Ring
from torpor.model.times import Clock
from torpor_gcp.rpc import Service, advise_access

if TYPE_CHECKING:
    from torpor.model.checks import Examination, Part

QUEUE = re.compile(r"projects/([\w.:-]+)/locations/([\w-]+)/queues/([A-Za-z0-9-]{1,100})", re.ASCII)
LONGEST_HOP = 29 * 86_400
"""Cloud Tasks refuses a task that is more than 30 days ahead, by its own clock."""
DEADLINES = 15, 1800
"""The least and the most seconds for which Cloud Tasks will wait for a reply."""

_TIMEOUT = 5.0
# Not for long: the sweep mends a ring that fails, and the function is waiting.
_RETRY = Retry(
    if_exception_type(api.ServiceUnavailable, api.InternalServerError, api.Aborted),
    initial=0.05,
    timeout=2,
)


async def open_timer(address: str) -> "CloudTasksTimer":
    """The entry point for `cloudtasks://`. Raises `BadInput` if the address cannot be read."""
    queue, _, query = address.removeprefix("cloudtasks://").partition("?")
    options = dict(parse_qsl(query))
    try:
        url = options["url"]
        caller = options["caller"]
        timeout = float(options["timeout"])
    except (KeyError, ValueError):
        raise BadInput(f"{address!r} is not the address of a Cloud Tasks timer.") from None
    return CloudTasksTimer(queue, url, caller, timeout, options.get("emulator"))


class CloudTasksTimer:
    """The `Timer` on one queue."""

    longest_delay = LONGEST_HOP

    def __init__(
        self,
        queue: str,
        url: str,
        caller: str,
        timeout: float,
        emulator: str | None = None,
        clock: Clock = time.time,
    ) -> None:
        """Tasks call `url` as the service account `caller`. `timeout` is the function's."""
        match = QUEUE.fullmatch(queue)
        if match is None:
            raise BadInput(f"{queue!r} is not projects/PROJECT/locations/REGION/queues/NAME.")
        self._project, self._region, self._name = match.groups()
        self._queue = queue
        self._url = url
        self._caller = caller
        self._clock = clock
        self._deadline = int(min(timeout + DEADLINES[0], DEADLINES[1]))
        self._service = Service(CloudTasksClient, "Cloud Tasks", emulator, self._advise)
        options = {"url": url, "caller": caller, "timeout": f"{timeout:g}", "emulator": emulator}
        given = {name: value for name, value in options.items() if value}
        self.address = f"cloudtasks://{queue}?{urlencode(given, safe=':/@')}"

    async def ring(self, ring: Ring, at: float) -> None:
        seconds, micros = divmod(round(min(at, self._clock() + LONGEST_HOP) * 1e6), 1_000_000)
        # With no name, Cloud Tasks makes a fresh one. It is slower to check one that it is given.
        task: dict[str, Any] = {
            "schedule_time": {"seconds": seconds, "nanos": micros * 1000},
            "dispatch_deadline": {"seconds": self._deadline},
            "http_request": {
                "http_method": "POST",
                "url": f"{self._url}/wake",
                "headers": {"Content-Type": "application/json"},
                "body": json.dumps(ring._asdict()).encode(),
                # The default audience would be the whole URL, with its path.
                "oidc_token": {"service_account_email": self._caller, "audience": self._url},
            },
        }
        request = CreateTaskRequest.wrap(CreateTaskRequest.pb()(parent=self._queue, task=task))
        try:
            await self._service.call(
                lambda client: client.create_task(request, retry=_RETRY, timeout=_TIMEOUT)
            )
        except api.RetryError as error:
            raise StoreUnavailable(f"Cloud Tasks is not available: {error.cause}") from error

    def has_address(self, address: str) -> bool:
        """A function that is removed and deployed again keeps its URL, and has a new queue."""
        location, _, query = address.partition("?")
        url = dict(parse_qsl(query)).get("url", "")
        if location.startswith("cloudtasks://") and url == self._url:
            return True
        # Two functions may share a queue. Any other change of URL is one of name, as to a domain.
        is_another = url.endswith(".run.app") and self._url.endswith(".run.app")
        return location == f"cloudtasks://{self._queue}" and not is_another

    async def examine(self, app: str) -> "Examination":
        """For `torpor doctor`, which tries a ring itself: what to do about each dead part."""
        from torpor.model.checks import Examination

        name = os.environ.get("K_SERVICE", "NAME")
        project = f"--project={self._project}"
        place = f"--location={self._region} {project}"
        service = f"{name} --region={self._region} {project}"
        queue = (
            "The queue may be paused, or its tasks refused. Look, and run deploy.sh again:\n"
            f"    gcloud tasks queues describe {self._name} {place}\n"
            f"    gcloud tasks queues resume {self._name} {place}"
        )
        fixes: dict[Part, str] = {
            "function": f"Read its log:\n    gcloud functions logs read {service}",
            "timer": queue,
            "far timer": queue,
            "sweep": "The job may be paused or refused. Look, and run deploy.sh again:\n"
            f"    gcloud scheduler jobs describe {name}-sweep {place}\n"
            f"    gcloud scheduler jobs resume {name}-sweep {place}",
            "url": f"See that {self._url} is this function's, with no proxy that adds a token.",
        }
        return Examination(fixes=fixes, url=self._url)

    async def close(self) -> None:
        self._service.close()

    def _advise(self, error: Exception) -> str:
        project = f"--project={self._project}"
        queue = f"{self._name} --location={self._region} {project}"
        if isinstance(error, api.NotFound | api.FailedPrecondition):
            return f"Create the queue:\n    gcloud tasks queues create {queue}"
        grant = (
            f"gcloud iam service-accounts add-iam-policy-binding {self._caller} {project} "
            "--member=MEMBER --role=roles/iam.serviceAccountUser"
            if "actAs" in str(error)
            else f"gcloud tasks queues add-iam-policy-binding {queue} --member=MEMBER "
            "--role=roles/cloudtasks.enqueuer"
        )
        return advise_access(error, self._project, "cloudtasks.googleapis.com", grant)
