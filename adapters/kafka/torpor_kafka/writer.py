"""Producing a record, and awaiting the brokers' acknowledgement."""

import asyncio
import threading
from collections.abc import Sequence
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
}


class TooLarge(StoreError):
    """The record is past the producer's or the topic's limit."""


class Writer:
    def __init__(self, cluster: Cluster) -> None:
        self._servers = cluster.servers
        self._producer = cluster.client(Producer, _DEFAULTS, {"acks": "all"})
        self._closing = False
        self._thread = threading.Thread(
            target=self._poll_for_deliveries, name="torpor-kafka", daemon=True
        )
        self._thread.start()

    async def write(
        self, topic: str, key: bytes | None, value: bytes | None, headers: Headers = ()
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
            is_too_large = error.code() in (
                KafkaError.MSG_SIZE_TOO_LARGE,
                KafkaError.RECORD_LIST_TOO_LARGE,
            )
            kind = TooLarge if is_too_large else StoreUnavailable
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
