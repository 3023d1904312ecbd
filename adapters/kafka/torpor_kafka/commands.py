"""Reading a ring, a start or a signal out of a record. Each raises `BadInput` with the reason."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from torpor.model.errors import BadInput
from torpor.model.start import Start
from torpor.model.timer import Ring
from torpor.model.values import encode
from torpor_http import wire
from torpor_http.models import Closed, StartRun
from torpor_http.triggers import own_ring
from torpor_kafka.reader import Record

_VALUE = "The record's value"


class ForeignRecord(BadInput):
    """The record is on one of Torpor's topics, and is not one of Torpor's messages."""


class Signal(NamedTuple):
    """The arguments of `Backend.signal`, with the payload encoded."""

    id: str
    name: str
    payload: Any
    key: str


@dataclass
class _SendSignal(Closed):
    id: str
    name: str
    payload: Any = None
    idempotency_key: str | None = None


def read_ring(record: Record) -> Ring:
    """The ring in a record of PREFIX.wakes."""
    ring = own_ring(_read_own(record))
    if ring is None:
        raise ForeignRecord('A wake must be {"id": TEXT, "generation": TEXT or null}.')
    return ring


def read_command(record: Record) -> Start | Signal:
    """The start or the signal in a record of PREFIX.commands."""
    sent = _read_own(record)
    kind = str(sent.pop("type", "")).strip().lower() if isinstance(sent, dict) else None
    if kind not in ("start", "signal"):
        raise ForeignRecord(f'{_VALUE} must be a JSON object whose "type" is "start" or "signal".')
    id = _run_id(record, sent.get("id"))
    if id is None and kind == "signal":
        raise BadInput("A signal needs its run's id as the record's key.")
    # An id made at random would differ on the next delivery, and start a second run.
    sent["id"] = record.place if id is None else id
    if kind == "start":
        return wire.validate(StartRun, sent, "The start").request(encode)
    signal = wire.validate(_SendSignal, sent, "The signal")
    key = record.place if signal.idempotency_key is None else signal.idempotency_key
    return Signal(signal.id, signal.name, encode(signal.payload, "The payload"), key)


def read_start(
    record: Record,
    app: str,
    workflow: str,
    id: Callable[[Record], str] | None,
    value: Callable[[Record], Any],
) -> Start:
    """The start for a record of a user's own topic."""
    argument = encode(value(record), _VALUE)
    run_id = id(record) if id else f"{workflow[:80]}.{record.place}"
    return Start(run_id, workflow, [argument], {}, {}, app)


def _read_own(record: Record) -> Any:
    try:
        return record.json()
    except BadInput as error:
        raise ForeignRecord(str(error)) from None


def _run_id(record: Record, in_value: Any) -> Any:
    if not record.key:
        return in_value
    try:
        key = record.key.decode()
    except UnicodeDecodeError:
        raise BadInput("The record's key must be a run's id, in UTF-8.") from None
    if in_value not in (None, key):
        raise BadInput(f"The record's key is {key!r:.300}, and its id is {in_value!r:.300}.")
    return key
