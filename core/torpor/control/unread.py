"""What a run was sent, and has not taken: `RunInfo.unread`.

Such a message is in one of three places. It is in the journal, or it is a deferred signal (see
`torpor.engine.inbox`), or no wake has scanned it yet. The state says which places hold any, and
names the few that a journal usually has. So most runs need no read but that of the record.
"""

import contextlib
from collections.abc import AsyncIterator

from torpor.control.reading import follow_ledger
from torpor.control.table import StoredRun, Table
from torpor.model import journal as j
from torpor.model.errors import NewerFormat
from torpor.model.journal_text import size_of
from torpor.model.ledger import Ledger
from torpor.model.state import Deferred, RunState

_REQUESTS = ("cancel", "suspend", "resume")
_MOST_NAMED = 32
_MOST_NAMED_SIZE = 1000


def note_unread(state: RunState, ledger: Ledger) -> RunState:
    """The state, with its summary of the messages that are unread in the journal."""
    if not (ledger.unread or ledger.cancel or state.unread or state.unread_names):
        return state
    named: list[tuple[int, str]] = []
    # A release that knows only format 1 would keep the names, but not keep them up to date.
    if state.rules >= 2 and ledger.unread <= _MOST_NAMED:
        named = _unread_in(ledger)
        if named and size_of(named) > _MOST_NAMED_SIZE:
            named = []
    return state._replace(unread=ledger.unread, unread_names=named)


async def read_unread(table: Table, run: StoredRun) -> list[str]:
    """The names of the unread signals and requests, oldest first. Raises `WriteConflict`."""
    found = [(number, name) for number, name in run.state.unread_names]
    if not found and (run.state.unread or await _may_have_outrun_a_cancel(table, run)):
        found = _unread_in(await follow_ledger(table, run.record))
    deferred = run.deferred
    if len(deferred) == 1 and not found:
        ((name, signals),) = deferred.items()
        found = [(signals.next, name)] * signals.count
        deferred = {}
    # A wake stops at a message that only a later release understands, and so does this list.
    with contextlib.suppress(NewerFormat):
        async for number, message in unread_in_inbox(table, run, deferred):
            if message.kind == "signal":
                found.append((number, message.name))
            elif message.kind in _REQUESTS and number >= run.state.ended_at_message:
                found.append((number, message.kind))
    return [name for _, name in sorted(found)]


async def unread_in_inbox(
    table: Table, run: StoredRun, deferred: dict[str, Deferred]
) -> AsyncIterator[tuple[int, j.Message]]:
    """These deferred signals, and then every message that no wake has scanned, with its number."""
    record = run.record
    left = sum(signals.count for signals in deferred.values())
    if left:
        first = min(signals.next for signals in deferred.values())
        async for number, message in table.messages(record, first, run.inbox_scanned):
            signals = deferred.get(message.name) if message.kind == "signal" else None
            if signals is not None and number >= signals.next:
                yield number, message
                left -= 1
                if not left:
                    break
    async for numbered in table.messages(record, run.inbox_scanned, record.inbox):
        yield numbered


def _unread_in(ledger: Ledger) -> list[tuple[int, str]]:
    found = [(number, name) for name, queue in ledger.signals.items() for number in queue]
    if ledger.cancel and not ledger.cancel_delivered:
        found.append((ledger.cancel.number, "cancel"))
    return found


async def _may_have_outrun_a_cancel(table: Table, run: StoredRun) -> bool:
    """Whether a run of format 1, whose state does not say, ended in the wake that read a cancel."""
    record, state = run
    if state.rules >= 2 or not record.inbox or record.status not in ("completed", "failed"):
        return False
    last_page = await table.entries(record, record.pages - 1)
    return any(type(entry) is j.Received and entry.message.kind == "cancel" for entry in last_page)
