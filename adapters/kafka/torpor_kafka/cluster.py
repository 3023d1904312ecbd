"""Where an app's topics are, and the settings with which to reach them."""

import logging
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from confluent_kafka import KafkaException

from torpor.model.errors import BadInput
from torpor_kafka.settings import read_settings, variables_named_in

T = TypeVar("T")

log = logging.getLogger("torpor.kafka")

_URL = re.compile(r"kafka://([\w.:,\[\]-]+)/([\w.-]{1,200})/?", re.ASCII | re.IGNORECASE)


class Cluster(NamedTuple):
    """The brokers, what the app's topics begin with, and librdkafka's settings."""

    servers: str
    prefix: str
    config: Mapping[str, Any]

    @classmethod
    def at(cls, url: str, config: Mapping[str, Any] | None = None) -> "Cluster":
        """The cluster at a URL. `config` goes over the settings in the environment."""
        match = _URL.fullmatch(re.sub(r"\s*,\s*", ",", url.strip()))
        if match is None:
            # The URL is not shown, as a wrong one may hold a password.
            raise BadInput(
                "Kafka's URL must be kafka://HOST:PORT[,HOST:PORT]/PREFIX, where PREFIX begins the "
                "names of the app's topics. Credentials go in TORPOR_KAFKA_SASL_* variables."
            )
        return cls(match[1], match[2], read_settings(config or {}))

    @property
    def url(self) -> str:
        """The brokers and the prefix, with none of the settings."""
        return f"kafka://{self.servers}/{self.prefix}"

    def topic(self, role: str) -> str:
        """The name of one of the app's topics, given a role such as "wakes"."""
        return f"{self.prefix}.{role}"

    def owns(self, topic: str) -> bool:
        """Whether the topic is among the app's. No other is ever created by being read."""
        return topic.startswith(f"{self.prefix}.")

    def client(
        self, kind: Callable[..., T], defaults: Mapping[str, Any], fixed: Mapping[str, Any]
    ) -> T:
        """A client of any kind. Users may change `defaults`, but not `fixed`."""
        # One set of settings serves both kinds, and each would warn of those for the other.
        quiet = {"logger": _Quiet(log)}
        try:
            return kind(
                {**quiet, **defaults, **self.config, **fixed, "bootstrap.servers": self.servers}
            )
        except KafkaException as error:
            reason = error.args[0].str()
            sources = "".join(f" (from {name})" for name in variables_named_in(reason))
            raise BadInput(f"Kafka's settings were refused: {reason}{sources}") from None


class _Quiet(logging.LoggerAdapter[logging.Logger]):
    def log(self, level: int, msg: object, *args: object, **kwargs: Any) -> None:
        if "CONFWARN" not in args:
            super().log(level, msg, *args, **kwargs)
