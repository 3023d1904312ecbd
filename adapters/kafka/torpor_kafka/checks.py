"""Asking the brokers whether a client will work, because librdkafka retries in silence for ever.

First comes the connection, then each topic, then each group. No record is written: the brokers say
which operations they allow this user. What they cannot say is taken to be well, so a broker that
only resembles Kafka is never refused for that.
"""

import asyncio
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import AdminClient

from torpor.model.errors import StoreError
from torpor_kafka.cluster import Cluster

CONNECT_SECONDS = 15.0
"""How long the brokers get to answer a process that is starting. They may be starting too."""
_REQUEST_SECONDS = 10
_ATTEMPT_SECONDS = 2
_TRIES = 10
_PAUSE = 0.2
_COORDINATOR_IS_STARTING = (
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.NOT_COORDINATOR,
)


class Needs(NamedTuple):
    """What a process does on Kafka."""

    reads: Mapping[str, str]
    """The topic that each of its groups reads."""
    writes: Sequence[str]

    @classmethod
    def of_consumer(cls, cluster: Cluster) -> "Needs":
        """What every consumer needs, whatever topics of its own it reads."""
        reads = [cluster.topic("commands"), cluster.topic("wakes")]
        writes = [cluster.topic(role) for role in ("wakes", "results", "dead-letters")]
        return cls({topic: topic for topic in reads}, writes)


class Fault(NamedTuple):
    """Why a client would not work, and what to do about it."""

    cause: str
    fix: str


class Report(NamedTuple):
    """What an inspection has found."""

    faults: list[Fault]
    cluster_id: str | None = None
    """What the brokers call their cluster, if they say."""


async def require(cluster: Cluster, needs: Needs) -> str | None:
    """Gives the cluster's id, if it has one.

    Raises:
        StoreError: The cluster does not meet the needs. It names each fault and its fix.
    """
    report = await inspect(cluster, needs, CONNECT_SECONDS)
    if report.faults:
        raise StoreError("\n".join(f"{fault.cause}\n    {fault.fix}" for fault in report.faults))
    return report.cluster_id


async def inspect(cluster: Cluster, needs: Needs, connect_seconds: float) -> Report:
    """What keeps the cluster from meeting the needs. Creates Torpor's topics if Kafka lets it."""
    return await asyncio.to_thread(lambda: _Inspection(cluster).run(needs, connect_seconds))


class _Inspection:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._errors: list[KafkaError] = []
        # The log would only repeat the errors.
        fixed = {"error_cb": self._errors.append, "log_level": 0, "allow.auto.create.topics": True}
        self._admin = cluster.client(AdminClient, {}, fixed)
        username = cluster.config.get("sasl.username")
        self._user = f"User:{username}" if username else "this client"

    def run(self, needs: Needs, connect_seconds: float) -> Report:
        metadata = self._connect(connect_seconds)
        if metadata is None:
            return Report([self._connection_fault()])
        return Report(self._find_faults(needs, metadata), metadata.cluster_id)

    def _find_faults(self, needs: Needs, metadata: Any) -> list[Fault]:
        if metadata.controller_id not in metadata.brokers:
            return []  # Nobody would answer the questions. librdkafka's mock cluster is like this.
        try:
            faults = [
                *(self._check_topic(topic, "READ") for topic in needs.reads.values()),
                *(self._check_topic(topic, "WRITE") for topic in needs.writes),
                *(self._check_group(group) for group in needs.reads),
            ]
        except _Unreachable:
            advertised = ", ".join(f"{it.host}:{it.port}" for it in metadata.brokers.values())
            cause = f"Kafka says that its brokers are at {advertised}, and one does not answer."
            return [Fault(cause, "Set advertised.listeners to addresses that clients can reach.")]
        return [fault for fault in dict.fromkeys(faults) if fault]

    def _connect(self, seconds: float) -> Any:
        deadline = time.monotonic() + seconds
        while True:
            try:
                return self._admin.list_topics(self._cluster.topic("wakes"), _ATTEMPT_SECONDS)
            except KafkaException:
                self._admin.poll(0.2)
            is_refused = self._error(KafkaError._AUTHENTICATION) or self._error(KafkaError._SSL)
            if is_refused or time.monotonic() > deadline:
                return None

    def _error(self, code: int) -> str | None:
        return next((error.str() for error in self._errors if error.code() == code), None)

    def _connection_fault(self) -> Fault:
        kafka = f"Kafka at {self._cluster.servers}"
        if error := self._error(KafkaError._AUTHENTICATION):
            return Fault(
                f"{kafka} refused the login: {error}",
                "Check TORPOR_KAFKA_SASL_USERNAME, _SASL_PASSWORD and _SASL_MECHANISM, and that "
                "the port is a SASL listener's.",
            )
        protocol = self._cluster.config.get("security.protocol", "PLAINTEXT")
        other_protocol = (
            "set TORPOR_KAFKA_SECURITY_PROTOCOL to the listener's: PLAINTEXT, SSL, SASL_PLAINTEXT "
            "or SASL_SSL. The last two need TORPOR_KAFKA_SASL_USERNAME and _SASL_PASSWORD."
        )
        if error := self._error(KafkaError._SSL):
            return Fault(
                f"TLS to {kafka} failed: {error}",
                "Set TORPOR_KAFKA_SSL_CA_LOCATION to the file of the brokers' authority, or "
                + other_protocol,
            )
        error = self._error(KafkaError._RESOLVE) or self._error(KafkaError._TRANSPORT)
        return Fault(
            f"{kafka} does not answer over {protocol}: {error or 'it hangs up, or is silent.'}",
            f"Check the address in TORPOR_KAFKA, or {other_protocol}",
        )

    def _check_topic(self, topic: str, operation: str) -> Fault | None:
        answer = self._describe_topic(topic)
        if _code(answer) == KafkaError.UNKNOWN_TOPIC_OR_PART and self._cluster.owns(topic):
            answer = self._create_by_use(topic)
        if _code(answer) == KafkaError.UNKNOWN_TOPIC_OR_PART:
            return Fault(
                f"Kafka has no topic {topic}.",
                f"Check its name, or create it: {self._tool('topics')} --create --topic {topic}",
            )
        return self._check_right(answer, operation, "topic", topic)

    def _create_by_use(self, topic: str) -> Future[Any]:
        """Brokers that create topics on first use do so when asked about one, but not at once."""
        for _ in range(_TRIES):
            try:
                self._admin.list_topics(topic, _REQUEST_SECONDS)
            except KafkaException:
                return self._describe_topic(topic)
            answer = self._describe_topic(topic)
            if _code(answer) != KafkaError.UNKNOWN_TOPIC_OR_PART:
                break
            time.sleep(_PAUSE)
        return answer

    def _describe_topic(self, topic: str) -> Future[Any]:
        return self._admin.describe_topics(
            TopicCollection([topic]),
            include_authorized_operations=True,
            request_timeout=_REQUEST_SECONDS,
        )[topic]

    def _check_group(self, group: str) -> Fault | None:
        for _ in range(_TRIES):
            answer = self._admin.describe_consumer_groups(
                [group], include_authorized_operations=True, request_timeout=_REQUEST_SECONDS
            )[group]
            if _code(answer) not in _COORDINATOR_IS_STARTING:
                break
            time.sleep(_PAUSE)
        return self._check_right(answer, "READ", "group", group)

    def _check_right(
        self, answer: Future[Any], operation: str, kind: str, name: str
    ) -> Fault | None:
        code = _code(answer)
        if code == KafkaError._TIMED_OUT and kind == "topic":
            # The first connection was to the URL's address. This one is to the broker's own.
            raise _Unreachable
        if code is None:
            allowed = {each.name for each in answer.result().authorized_operations or ()}
            # It has just been described, so a list without that is not the truth.
            is_denied = "DESCRIBE" in allowed and operation not in allowed
        else:
            is_denied = code in (
                KafkaError.TOPIC_AUTHORIZATION_FAILED,
                KafkaError.GROUP_AUTHORIZATION_FAILED,
            )
        if not is_denied:
            return None
        return Fault(
            f"Kafka does not let {self._user} {operation.lower()} the {kind} {name}.",
            f"Grant it: {self._tool('acls')} --add --operation {operation.title()} "
            f"--{kind} {name} --allow-principal User:NAME",
        )

    def _tool(self, name: str) -> str:
        """One of Kafka's commands, with the options that it needs to reach this cluster."""
        command = f"kafka-{name}.sh --bootstrap-server {self._cluster.servers}"
        if self._cluster.config.get("security.protocol", "PLAINTEXT").upper() == "PLAINTEXT":
            return command
        return f"{command} --command-config ADMIN.properties"


class _Unreachable(Exception):
    """The broker that was asked never answered."""


def _code(answer: Future[Any]) -> int | None:
    """Waits for the answer, and gives the code of its error, if it is one."""
    error = answer.exception()
    return int(error.args[0].code()) if isinstance(error, KafkaException) else None
