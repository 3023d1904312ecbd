"""The timer: an SQS delay for a near ring, and a one-time EventBridge schedule for a far one.

A schedule is precise only to a minute, so it is aimed early. The engine rings again when a ring
comes early, and that last stretch goes through SQS.
"""

import contextlib
import hashlib
import json
import math
import re
import time
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote

from torpor.model.errors import BadInput
from torpor.model.timer import Ring
from torpor.model.times import Clock, to_datetime
from torpor_aws.services import Refused, Services

if TYPE_CHECKING:
    from torpor.model.checks import Examination

MAX_DELAY = 900
LEAD = 300
HOP = 30 * 86_400
"""The furthest that a schedule is set. One that a run no longer needs is gone within this time."""

_ADDRESS = re.compile(
    r"sqs://(?P<region>[a-z0-9-]+)/(?P<account>\d{12})/(?P<queue>[\w-]{1,80})"
    r"\?group=(?P<group>[\w.-]{1,64})&role=(?P<role>arn:[a-z-]+:iam::\d{12}:role/\S+)",
    re.ASCII,
)


class Address(NamedTuple):
    """The parts of the timer's URL, which is this one's `str`."""

    region: str
    account: str
    queue: str
    group: str
    """The schedule group."""
    role: str
    """The ARN of the role with which Scheduler sends to the queue."""

    @classmethod
    def read(cls, address: str) -> "Address":
        """The parts of a timer's URL. Raises `BadInput` if it has another form."""
        match = _ADDRESS.fullmatch(unquote(address.strip()))
        if match is None:
            raise BadInput(
                f"{address!r} is not an SQS timer's address. It has the form "
                "sqs://REGION/ACCOUNT/QUEUE?group=SCHEDULE_GROUP&role=SCHEDULER_ROLE_ARN"
            )
        return cls(**match.groupdict())

    def __str__(self) -> str:
        return "sqs://{}/{}/{}?group={}&role={}".format(*self)

    @property
    def queue_arn(self) -> str:
        """The queue's ARN, in the same partition as the role."""
        return f"arn:{self.role.split(':')[1]}:sqs:{self.region}:{self.account}:{self.queue}"


async def open_timer(address: str) -> "SqsTimer":
    """The entry point for `sqs://`. Raises `BadInput` if the address cannot be read."""
    where = Address.read(address)
    return SqsTimer(Services(where.region), where)


class SqsTimer:
    """Rings the function that the queue at `where` triggers."""

    def __init__(self, services: Services, where: Address, clock: Clock = time.time) -> None:
        self._services = services
        self.where = where
        self._clock = clock

    @property
    def address(self) -> str:
        return str(self.where)

    async def ring(self, ring: Ring, at: float) -> None:
        body = json.dumps(ring._asdict())
        seconds = at - self._clock()
        if seconds <= MAX_DELAY:
            # Rounded up: an early ring would have the function wait out the rest, and be billed.
            delay = max(math.ceil(round(seconds, 6)), 0)
            await self._to_queue("SendMessage", MessageBody=body, DelaySeconds=delay)
        else:
            # Hops are counted back from the end, so that a repeated ring finds its schedule made.
            await self._schedule(body, at - LEAD - (seconds - MAX_DELAY) // HOP * HOP)

    async def redeliver(self, receipt: str) -> None:
        """Have a message come again at once, and not when its visibility timeout ends."""
        await self._to_queue("ChangeMessageVisibility", ReceiptHandle=receipt, VisibilityTimeout=0)

    async def examine(self, app: str) -> "Examination":
        """For `torpor doctor`. Its schedule rings for no record, and then deletes itself."""
        from torpor_aws.checks import examine

        body = json.dumps(Ring("checkup/", None)._asdict())
        scheduling = self._schedule(body, self._clock() + LEAD)
        return await examine(self._services, self.where.queue, self._attribute, scheduling)

    async def close(self) -> None:
        self._services.close()

    async def _attribute(self, queue: str, name: str) -> str | None:
        reply = await self._to_queue("GetQueueAttributes", queue, AttributeNames=[name])
        value: str | None = reply.get("Attributes", {}).get(name)
        return value

    async def _to_queue(self, operation: str, queue: str | None = None, **request: object) -> Any:
        queue = queue or self.where.queue
        # SQS reads only the path of this, and the client knows the host of its own region.
        client = await self._services.in_thread(self._services.client, "sqs")
        url = f"{client.meta.endpoint_url.rstrip('/')}/{self.where.account}/{queue}"
        on = f'the SQS queue "{queue}"'
        return await self._services.call("sqs", operation, on, QueueUrl=url, **request)

    async def _schedule(self, body: str, at: float) -> None:
        where = self.where
        expression = f"at({to_datetime(int(at)):%Y-%m-%dT%H:%M:%S})"
        with contextlib.suppress(Refused):
            await self._services.call(
                "scheduler",
                "CreateSchedule",
                f'the schedule group "{where.group}"',
                Name=hashlib.blake2b(f"{body}{expression}".encode(), digest_size=20).hexdigest(),
                GroupName=where.group,
                ScheduleExpression=expression,
                ScheduleExpressionTimezone="UTC",
                FlexibleTimeWindow={"Mode": "OFF"},
                ActionAfterCompletion="DELETE",
                Target={"Arn": where.queue_arn, "RoleArn": where.role, "Input": body},
            )
