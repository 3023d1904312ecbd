"""Producing a record, and awaiting the brokers' acknowledgement.

A topic's size limit is on a whole batch, and librdkafka fails every record of a batch that is past
it. So such a record is sent again by a second producer, which puts one record in a batch.
"""

import asyncio
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer

from torpor.model.errors import StoreError, StoreUnavailable
from torpor_kafka.cluster import Cluster

Headers = Sequence[tuple[str, Any]]

_DEFAULTS = {
    # Java's partitioner, so that a key goes to one partition whoever produces it.
    "partitioner": "murmur2_random",
    "message.timeout.ms": 10_000,
    # The topic's limit should decide. A broker hangs up on a request of over 100 MiB.
    "message.max.bytes": 64 * 2**20,
}
_FIXED = {"acks": "all", "delivery.report.only.error": False}


class TooLarge(StoreError):
    """The record is past the producer's or the topic's limit."""


_ERRORS: dict[int, type[StoreError]] = {
    KafkaError.MSG_SIZE_TOO_LARGE: TooLarge,
    KafkaError.RECORD_LIST_TOO_LARGE: TooLarge,
    KafkaError.TOPIC_AUTHORIZATION_FAILED: StoreError,
    KafkaError.UNKNOWN_TOPIC_OR_PART: StoreError,
    KafkaError._UNKNOWN_TOPIC: StoreError,
    KafkaError.INVALID_RECORD: StoreError,
}
"""The refusals. Any other error may end by itself."""


class Writer:
    """Produces records to any topic of the cluster."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._batching = _Sender(cluster, _FIXED)
        self._single: _Sender | None = None

    async def write(
        self, topic: str, key: bytes | None, value: bytes | None, headers: Headers = ()
    ) -> None:
        """Return once the brokers have the record.

        Raises:
            TooLarge: The record is too large by itself.
            StoreUnavailable: The brokers did not answer. They may have the record.
            StoreError: They refused it.
        """
        try:
            await self._batching.send(topic, key, value, headers)
        except TooLarge:
            if self._single is None:
                self._single = _Sender(self._cluster, _FIXED | {"batch.num.messages": 1})
            await self._single.send(topic, key, value, headers)

    async def close(self) -> None:
        senders = [self._batching, self._single]
        await asyncio.gather(*(sender.close() for sender in senders if sender))


class _Sender:
    """A producer, and the thread that collects its acknowledgements."""

    def __init__(self, cluster: Cluster, fixed: Mapping[str, Any]) -> None:
        self._servers = cluster.servers
        self._producer = cluster.client(Producer, _DEFAULTS, fixed)
        self._closing = False
        self._thread = threading.Thread(
            target=self._poll_for_deliveries, name="torpor-kafka", daemon=True
        )
        self._thread.start()

    async def send(
        self, topic: str, key: bytes | None, value: bytes | None, headers: Headers
    ) -> None:
        delivered: Future[KafkaError | None] = Future()
        delivered.set_running_or_notify_cancel()
        try:
            self._producer.produce(
                topic,
                value,
                key,
                headers=list(headers),
                on_delivery=lambda error, _: delivered.set_result(error),
            )
        except BufferError:
            raise StoreUnavailable(f"Kafka at {self._servers} is not keeping up.") from None
        except KafkaException as refusal:
            delivered.set_result(refusal.args[0])
        error = await asyncio.wrap_future(delivered)
        if error:
            kind = _ERRORS.get(error.code(), StoreUnavailable)
            raise kind(
                f"Kafka at {self._servers} did not take a record for {topic}: {error.str()}."
            )

    async def close(self) -> None:
        self._closing = True
        await asyncio.to_thread(self._thread.join)

    def _poll_for_deliveries(self) -> None:
        while not self._closing:
            self._producer.poll(0.1)
        # Whoever needed a record delivered has waited for it, so what is left can go.
        self._producer.purge()
        self._producer.flush(1)
