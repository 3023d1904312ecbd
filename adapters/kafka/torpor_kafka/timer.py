"""Kafka as an app's timer, and as the place where its outcomes are announced."""

import time

from torpor.model.timer import Ring
from torpor.model.values import to_plain
from torpor.model.views import Outcome, RunInfo
from torpor_http import wire
from torpor_kafka.cluster import Cluster
from torpor_kafka.writer import TooLarge, Writer


async def open_timer(address: str) -> "KafkaTimer":
    return KafkaTimer(Cluster.at(address))


class KafkaTimer:
    def __init__(self, cluster: Cluster) -> None:
        self.address = cluster.url
        self.writer = Writer(cluster)
        self._cluster = cluster

    async def ring(self, ring: Ring, at: float) -> None:
        """A topic cannot hold a record back, so a ring for later is left to the scheduler."""
        if at <= time.time() + 0.001:
            topic = self._cluster.topic("wakes")
            await self.writer.write(topic, ring.id.encode(), wire.dump(ring._asdict()))

    async def announce(self, run: RunInfo, outcome: Outcome) -> None:
        topic = self._cluster.topic("results")
        key = run.id.encode()
        summary = {
            "id": run.id,
            "workflow": run.workflow,
            "status": outcome.status,
            "created_at": run.created_at,
            "parent": run.parent,
            "error": outcome.error,
        }
        result = to_plain(outcome.data) if outcome.status == "completed" else None
        try:
            await self.writer.write(topic, key, wire.dump(summary | {"result": result}))
        except TooLarge:
            await self.writer.write(topic, key, wire.dump(summary | {"result_too_large": True}))

    async def close(self) -> None:
        await self.writer.close()
