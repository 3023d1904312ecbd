"""A run's record and journal, as the outside sees them."""

import json
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from torpor.control.inspection import lateness
from torpor.control.inspection.causes import cause_of
from torpor.control.table import StoredRun, Table
from torpor.control.unread import read_unread
from torpor.control.waits import deadlines_of, failing_of
from torpor.model import formats
from torpor.model import journal as j
from torpor.model.blobs import describe_blob, is_blob
from torpor.model.failures import describe_error, error_traceback
from torpor.model.labels import tags_of
from torpor.model.store import FINAL, Record
from torpor.model.times import to_datetime
from torpor.model.values import to_plain
from torpor.model.views import Event, EventType, FailingStep, RunInfo, Wait
from torpor.workflow.inputs import plain_input

_PAYLOAD_AT = {"signal": 2, "event": 1}
"""Where the payload is in the value of such a call."""
_IN_TROUBLE = ("failed", "stalled")
_MESSAGES: dict[str, EventType] = {"suspend": "suspended", "resume": "resumed"}


async def read_info(table: Table, run: StoredRun) -> RunInfo:
    """As `describe`, with the parts that a listing leaves out. Raises `WriteConflict`."""
    progress = await read_progress(table, run)
    return describe(run, progress, await read_unread(table, run), table.now())


def describe(
    run: StoredRun, progress: Any = None, unread: Sequence[str] = (), now: float | None = None
) -> RunInfo:
    """What the record says. Without `now`, the run does not count as overdue."""
    record, state = run
    error = state.error if record.status in _IN_TROUBLE else None
    cause = cause_of(record.id, error) if error else None
    failing = None
    note = failing_of(state)
    if note is not None:
        failing = FailingStep(
            note.name, note.attempts, note.error, _time(note.retry_at), note.others
        )
        cause = cause or f"step {note.name}: {cause_of(record.id, note.error)}"
    return RunInfo(
        id=record.id,
        app=record.app,
        workflow=record.workflow,
        version=state.version,
        status=record.status,
        created_at=to_datetime(record.created_at),
        updated_at=to_datetime(state.at),
        error=error,
        wake_at=_time(state.wake_at),
        waiting_on=[*state.waits],
        progress=progress,
        parent=state.parent,
        unread=[*unread],
        priority=record.priority,
        tags=[*tags_of(record)],
        waits=[*map(Wait, state.waits, map(_time, deadlines_of(state)))],
        failing=failing,
        cancelling=state.cancelling and bool(state.waits),
        handling=state.handling if state.waits else None,
        cause=cause,
        has_new_message=lateness.has_new_message(run),
        overdue_since=None if now is None else _time(lateness.overdue_since(run, now)),
    )


def _time(at: float | None) -> datetime | None:
    return None if at is None else to_datetime(at)


def describe_listed(record: Record, now: float | None = None) -> RunInfo:
    """A run in a listing. One that this process cannot read says so, and shows what it can."""
    if formats.is_readable(record):
        return describe(StoredRun.of(record), now=now)
    is_locked = formats.is_locked(record)
    readable = json.loads(record.state) if is_locked else {}
    needs = "(encrypted)" if is_locked else "a newer Torpor"
    return RunInfo(
        id=record.id,
        app=record.app,
        workflow=record.workflow,
        version=readable.get("version"),
        status=record.status,
        created_at=to_datetime(record.created_at),
        updated_at=to_datetime(readable.get("at", record.created_at)),
        error=str(formats.unreadable(record)),
        wake_at=_time(readable.get("wake_at")),
        waiting_on=[] if record.status in FINAL else [needs],
        parent=readable.get("parent"),
        priority=record.priority,
        cause=f"It cannot be read here: {needs}" if record.status in _IN_TROUBLE else None,
        tags=[*tags_of(record)],
    )


async def read_progress(table: Table, run: StoredRun) -> Any:
    """The run's last `ctx.report`, encoded, or None. Raises `WriteConflict`."""
    page = run.state.progress
    if page is None:
        return None
    entries = await table.entries(run.record, page, page + 1)
    return next(entry.value for entry in reversed(entries) if isinstance(entry, j.Reported))


def events(at: float, entries: Sequence[j.Entry]) -> Iterator[Event]:
    """The events of one journal page, which was written at `at`."""
    for entry in entries:
        entry_at = entry.message.at if isinstance(entry, j.Received) else getattr(entry, "at", at)
        described = _describe(entry)
        if described:
            type, fields = described
            if fields.get("until") is not None:
                fields["until"] = to_datetime(fields["until"])
            fields["name"] = fields.get("name") or None
            yield Event(type, to_datetime(entry_at), **fields)
        if isinstance(entry, j.Rewound):
            return  # The rest of its page repeats earlier entries.


def _describe(entry: j.Entry) -> tuple[EventType, dict[str, Any]] | None:
    match entry:
        case j.Started(input):
            return "started", {"value": plain_input(input)}
        case j.Called(position, kind, name, _, until, target):
            other = target if kind in j.ACTING and kind != "publish" else None
            return "called", _call(position, kind, name, until=until, value=other)
        case j.Attempted(position, name, attempt):
            return "attempted", _call(position, "step", name, attempt=attempt)
        case j.AttemptFailed(position, name, attempt, error, retry_at):
            details = _error(error) | {"attempt": attempt, "until": retry_at}
            return "retrying", _call(position, "step", name, **details)
        case j.Postponed(position, name):
            return "postponed", _call(position, "step", name)
        case j.Heartbeat(position, name, progress):
            return "heartbeat", _call(position, "step", name, value=to_plain(progress))
        case j.Settled(_, position, kind, name, "ok", value, unused):
            if kind in _PAYLOAD_AT:
                value = value[_PAYLOAD_AT[kind]]
            shown = describe_blob(value) if is_blob(value) else to_plain(value)
            details = {"value": shown, "unused": bool(unused)}
            return "returned", _call(position, kind, name, **details)
        case j.Settled(_, position, kind, name, "error", error):
            return "raised", _call(position, kind, name, **_error(error))
        case j.Settled(_, position, kind, name, "timeout"):
            return "returned" if kind == "sleep" else "expired", _call(position, kind, name)
        case j.Settled(_, position, kind, name) | j.Dropped(position, kind, name):
            return "dropped", _call(position, kind, name)
        case j.Received() if entry.message.kind == "signal":
            signal = entry.message
            details = {"name": signal.name, "value": to_plain(signal.value)}
            return "asked" if signal.question else "signalled", details
        case j.Answered(_, name, "ok", value):
            return "answered", {"name": name, "value": to_plain(value)}
        case j.Answered(_, name, _, error):
            return "answered", {"name": name, **_error(error)}
        case j.Received() if entry.message.kind in _MESSAGES:
            return _MESSAGES[entry.message.kind], {}
        case j.Rejected(_, name, reason, promise):
            kind = "signal" if promise is None else "promise"
            return "rejected", {"call": promise, "kind": kind, "name": name, "error": reason}
        case j.Cancelling():
            return "cancelling", {}
        case j.Patched(name):
            return "patched", {"name": name}
        case j.Reported(value):
            return "reported", {"value": to_plain(value)}
        case j.Rewound():
            return "retried", {}
        case j.Ended("failed", error):
            return "failed", _error(error)
        case j.Ended(status, value):
            return status, {"value": to_plain(value)}
    return None


def _call(position: int, kind: str, name: str, **more: Any) -> dict[str, Any]:
    return {"call": position, "kind": kind, "name": name, **more}


def _error(error: Any) -> dict[str, Any]:
    return {"error": describe_error(error), "traceback": error_traceback(error) or None}
