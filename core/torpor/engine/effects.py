"""What a run does to other runs. Each is safe to repeat, and is repeated until it is recorded."""

import contextlib

from torpor.control.control import Control
from torpor.control.events import Waiter
from torpor.control.lifecycle import outcome_for_parent, started_by
from torpor.control.table import WriteConflict, retry_on_conflict
from torpor.engine.live import CallOutcome
from torpor.model import journal as j
from torpor.model.errors import Unserializable, WrongCall, WrongStatus
from torpor.model.failures import encode_error
from torpor.model.labels import tags_of
from torpor.model.logs import log
from torpor.model.names import message_key
from torpor.model.start import Start
from torpor.model.start_options import StartOptions
from torpor.model.state import Link
from torpor.model.store import FINAL, Record
from torpor.workflow.calls import Call, ChildWork


async def perform(
    control: Control, caller: Record, call: Call, link: Link, cancel: bool
) -> CallOutcome | None:
    """The outcome of a call that the run `caller` made, or None if a child will report it."""
    try:
        if cancel:
            stopping = await retry_on_conflict(control.lifecycle.cancel_child, call.target, link)
            return None if stopping else CallOutcome(call.position, "cancelled")
        if call.kind == "event":
            fact = await control.events.join(caller.app, Waiter(call.name, link))
            return None if fact is None else CallOutcome(call.position, "ok", [*fact])
        if call.kind == "publish":
            payload, keep = call.work
            key = message_key("publish", *link)
            is_new = await control.events.publish(caller.app, call.name, payload, keep, key)
            return CallOutcome(call.position, "ok", is_new)
        if call.kind == "send":
            await control.messaging.signal(
                call.target, call.name, call.work, message_key("send", *link)
            )
            return CallOutcome(call.position, "ok")
        request = _request_for(call, caller)
        if call.kind == "spawn":
            await control.start_run(request, parent=caller)
            return CallOutcome(call.position, "ok", call.target)
        return await retry_on_conflict(_call, control, request, caller, link)
    except (WrongCall, Unserializable) as error:
        return CallOutcome(call.position, "error", encode_error(error))


def _request_for(call: Call, parent: Record) -> Start:
    work: ChildWork = call.work
    given = work.options or {}
    inherited = StartOptions(priority=parent.priority, tags=tags_of(parent))
    options = inherited.updated(**{name: given.get(name) for name in StartOptions._fields})
    return Start(call.target, call.name, work.args, work.kwargs, {}, work.app, options)


async def _call(control: Control, request: Start, caller: Record, link: Link) -> CallOutcome | None:
    """Start or join a run, and see that the caller hears how it ends.

    A link that the run knows proves little. The caller may have been deleted and stored again since
    (see `RunState.life`), and the outcome or the watch may have gone with its earlier life.
    """
    child, is_new = await control.start_run(request, parent=caller, link=link)
    if is_new:
        return None
    record, state = child
    is_known = any(tuple(known) == link for known in state.links)
    if is_known and record.status in FINAL:
        await _report_again(control, record, link)
        return None
    if record.status == "failed" and started_by(state, link):
        try:
            await control.lifecycle.retry(child, link=link)
        except WrongStatus as refusal:
            log.warning("A child's failure stands. %s", refusal, extra={"run_id": link.id})
        else:
            return None
    watch = j.Message("watch", control.table.now(), value=link)
    posted = await control.messaging.post(record, watch)
    if posted in ("appended", "duplicate") or is_known:
        return None  # If it refused, it has only just ended, and reports to the links that it has.
    record = (await control.table.run(record.id)).record
    if record.status not in FINAL:
        raise WriteConflict  # It refused the watch, and has since been retried or restarted.
    ended = await control.lifecycle.ended(record)
    return CallOutcome(link.position, *outcome_for_parent(record.id, ended))


async def _report_again(control: Control, child: Record, link: Link) -> None:
    # A child that goes meanwhile has reported first. To try again would start it a second time.
    with contextlib.suppress(WriteConflict):
        ended = await control.lifecycle.ended(child)
        await control.lifecycle.tell_parents(child.id, ended, [link])
