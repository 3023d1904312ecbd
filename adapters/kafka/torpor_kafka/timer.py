"""Kafka as an app's timer, and as the place where its outcomes are announced."""

import time
from urllib.parse import quote

from torpor.model.checks import Examination, Finding, Part
from torpor.model.timer import Ring
from torpor.model.values import to_plain
from torpor.model.views import Outcome, RunInfo
from torpor_http import wire
from torpor_kafka.checks import Needs, inspect, require
from torpor_kafka.cluster import Cluster
from torpor_kafka.writer import TooLarge, Writer

_DOCTOR_CONNECT_SECONDS = 5
_CLUSTER = "?cluster="
"""In an address, it is followed by the id that the brokers give their cluster."""


async def open_timer(address: str) -> "KafkaTimer":
    """The entry point for `kafka://`. Raises `BadInput` if the address cannot be read."""
    return KafkaTimer(Cluster.at(address.partition(_CLUSTER)[0]))


class KafkaTimer:
    """Produces wakes and outcomes.

    Args:
        cluster: Where the topics are.
        needs: What the doctor checks. By default they are those of every consumer.
        cluster_id: Tells these topics from those of the same names on another cluster.
    """

    def __init__(
        self, cluster: Cluster, needs: Needs | None = None, cluster_id: str | None = None
    ) -> None:
        self._cluster_id = quote(cluster_id or "")
        self.address = cluster.url + (_CLUSTER + self._cluster_id if cluster_id else "")
        self.writer = Writer(cluster)
        self._cluster = cluster
        self._needs = needs or Needs.of_consumer(cluster)

    def has_address(self, address: str) -> bool:
        """The hosts are left out: brokers come and go, and have other names on other machines."""
        url, _, cluster_id = address.partition(_CLUSTER)
        if cluster_id and cluster_id != self._cluster_id:
            return False
        return url.startswith("kafka://") and url.endswith(f"/{self._cluster.prefix}")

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

    async def check_ringing(self) -> None:
        """For the scheduler's start. Raises `StoreError` unless wakes can be produced."""
        await require(self._cluster, Needs({}, [self._cluster.topic("wakes")]))

    async def examine(self, app: str) -> Examination:
        """For `torpor doctor`: the checks of a consumer's start, made again."""
        report = await inspect(self._cluster, self._needs, _DOCTOR_CONNECT_SECONDS)
        findings = [Finding("kafka", "fault", fault.cause, fault.fix) for fault in report.faults]
        well = Finding("kafka", "ok", "The brokers answer, and report no missing topic or right.")
        scheduler = f"Keep a scheduler running:\n    torpor scheduler --wake {self._cluster.url}"
        consumer = f"Start a consumer with TORPOR_KAFKA={self._cluster.url}, or read its log."
        fixes: dict[Part, str] = {
            "function": consumer,
            "timer": scheduler,
            "far timer": scheduler,
            "sweep": scheduler,
        }
        return Examination(findings or [well], fixes)

    async def close(self) -> None:
        await self.writer.close()
