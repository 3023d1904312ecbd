"""`Inbox`: how a wake moves messages from a run's inbox into its journal.

A wake **scans** each message once, in order, and as a rule records it in the journal. But a restart
must copy every unread signal in the journal, so the journal holds only a few. The others are
**deferred**: they stay in the inbox, and the state notes for each name where the next one is. They
are **fetched** when the workflow has used up the earlier ones. So a restart costs the same whatever
the backlog, and a cancel behind a heap of signals is found without writing any of them.

The store keeps all the messages from the oldest deferred signal on: that is `Record.inbox_read`.

One round of a wake reads only so much. If the inbox `has_more` after that, the wake commits and
comes back. No step starts and no timer fires meanwhile, since a cancel, or a signal that came in
time, may be in the part that is still to be read.
"""

import math
from typing import Any

from torpor.control.table import Table
from torpor.engine.lease import Lease
from torpor.engine.live import LiveRun
from torpor.model import journal as j
from torpor.model.errors import BadInput
from torpor.model.journal_text import read_message, size_of
from torpor.model.state import Deferred
from torpor.model.talk import event_named_in
from torpor.model.times import CLOCK_TOLERANCE
from torpor.replay.matching import ReplayMismatch

_WINDOW = 16
"""A signal is deferred if the journal holds this many unread ones of its name."""
_WINDOW_SIZE = 256 * 1024
"""Or if it holds this many characters of unread signals, of any name."""
_MAX_NOTES_SIZE = 16 * 1024
"""How much of the state the notes on deferred signals may take. Further names are not deferred."""
_NOTE_SIZE = 64
_MESSAGES_AT_ONCE = 500
_READ_IN_A_ROUND = 32 * 1024 * 1024


class Inbox:
    """Belongs to one wake. Its methods raise what those of `Lease` do."""

    def __init__(self, table: Table, lease: Lease, live: LiveRun) -> None:
        self._table = table
        self._lease = lease
        self._live = live
        self._allowance = 0
        """How many more characters this round may read."""
        self._fetch_count = _WINDOW
        self._notes_size = sum(map(_note_size, live.deferred))
        self._last_message_at = live.last_message_at
        """Unlike the ledger's, it covers the signals that were deferred."""

    @property
    def is_behind(self) -> bool:
        """Whether there are messages to scan. A run that is about to stall leaves them."""
        return self._live.inbox_scanned < self._lease.record.inbox and self._live.mismatch is None

    @property
    def has_more(self) -> bool:
        """Whether more must be read before the run may start anything, or end."""
        if self._lease.record.inbox == 0:
            return False
        return self.is_behind or self._live.signal_to_fetch() is not None

    @property
    def read_at(self) -> float:
        """A time by which every message that had been accepted has been scanned."""
        lease = self._lease
        return -math.inf if lease.record.inbox and self.is_behind else lease.inbox_read_at

    async def scan(self) -> None:
        """Begin a round, and take in as many new messages as it has room for."""
        live = self._live
        self._allowance = _READ_IN_A_ROUND
        while self.is_behind and self._has_room():
            start = live.inbox_scanned
            texts = await self._read(
                start, min(self._lease.record.inbox, start + _MESSAGES_AT_ONCE)
            )
            now = self._table.now()
            for text in texts:
                self._receive(read_message(text), len(text), now)
                if live.mismatch is not None:
                    return  # The message stays in the inbox, for code that it fits.
                live.inbox_scanned += 1

    async def fetch(self) -> bool:
        """Take in deferred signals, if the next turn needs one. False if nothing was read."""
        live = self._live
        name = live.signal_to_fetch()
        if name is None or live.is_full or not self._has_room():
            return False
        signals = live.deferred[name]
        room = _WINDOW_SIZE - live.ledger.unread_size
        wanted = max(1, min(self._fetch_count, room * signals.count // signals.size))
        # A restart begins a new wake, so it never copies many more than the run had taken.
        self._fetch_count = min(self._fetch_count * 2, _MESSAGES_AT_ONCE)
        spacing = math.ceil((live.inbox_scanned - signals.next) / signals.count)
        stop = min(live.inbox_scanned, signals.next + min(wanted * spacing, _MESSAGES_AT_ONCE))
        for text in await self._read(signals.next, stop):
            message = read_message(text)
            is_wanted = message.kind == "signal" and message.name == name
            if is_wanted and not wanted:
                break
            signals = signals._replace(at=_time_when_scanned(message, signals))
            if is_wanted:
                live.record(j.Received(signals.next, message._replace(at=signals.at)))
                signals = signals._replace(count=signals.count - 1, size=signals.size - len(text))
                wanted = wanted - 1 if live.ledger.unread_size < _WINDOW_SIZE else 0
            signals = signals._replace(next=signals.next + 1)
        if signals.count:
            live.deferred[name] = signals
        else:
            del live.deferred[name]
            self._notes_size -= _note_size(name)
        return True

    def _has_room(self) -> bool:
        return self._allowance > 0 and self._live.has_room_for_messages

    async def _read(self, start: int, stop: int) -> list[str]:
        lease = self._lease
        texts = await lease.persist(self._table.first_messages, lease.record, start, stop)
        self._allowance -= sum(map(len, texts))
        return texts

    def _receive(self, message: j.Message, size: int, now: float) -> None:
        """Deal with the next message of the scan. One that is for what is over is dropped."""
        live = self._live
        if message.kind != "signal" and live.inbox_scanned < live.ended_at_message:
            return
        if message.kind == "watch":
            live.links.append(message.value)
            return
        if message.kind == "unwatch":
            live.links = [fields for fields in live.links if [*fields] != message.value]
            return
        if message.kind == "grant":
            live.claims.receive(message)
            return
        message = message._replace(at=self._time_sent(message, now))
        if message.kind in ("settle", "outcome") and not message.name.startswith(live.incarnation):
            return
        if message.kind == "outcome" and not self._is_awaited(message):
            return
        if message.kind == "settle":
            self._settle(message)
        elif message.kind == "signal" and self._must_defer(message.name):
            self._defer(message, size)
        else:
            live.record(j.Received(live.inbox_scanned, message))

    def _is_awaited(self, outcome: j.Message) -> bool:
        """After a retry, another call may have the position at which an event was awaited."""
        call = self._live.ledger.open.get(outcome.position)
        if call is None:
            return False
        return event_named_in(outcome) == (call.name if call.kind == "event" else "")

    def _time_sent(self, message: j.Message, now: float) -> float:
        """Senders' clocks differ. The order of the inbox, and our own clock, bound their claims."""
        ledger = self._live.ledger
        at = message.at
        if at > now + CLOCK_TOLERANCE and (first := ledger.next()) and first.at > 0:
            # Its time says nothing, and it may have come in time, so it must beat every timeout.
            at = first.at
        return min(max(at, ledger.last_message_at, self._last_message_at), now)

    def _settle(self, message: j.Message) -> None:
        live = self._live
        if message.position in live.ledger.settlements:
            return
        if message.how == "ok":
            as_type = live.execution.promise_types.get(message.position, Any)
            try:
                value = live.fit(message, as_type)
            except BadInput as error:
                live.reject(j.Rejected(live.inbox_scanned, "", str(error), message.position))
                return
            except ReplayMismatch as mismatch:
                live.stop_at(mismatch)
                return
            message = message._replace(value=value)
        live.record(j.Received(live.inbox_scanned, message))

    def _must_defer(self, name: str) -> bool:
        ledger = self._live.ledger
        if name in self._live.deferred:
            return True
        if len(ledger.signals.get(name, ())) < _WINDOW and ledger.unread_size < _WINDOW_SIZE:
            return False
        return self._notes_size < _MAX_NOTES_SIZE

    def _defer(self, signal: j.Message, size: int) -> None:
        live = self._live
        signals = live.deferred.get(signal.name)
        if signals is None:
            signals = Deferred(live.inbox_scanned, count=0, size=0, at=signal.at, last_at=signal.at)
            self._notes_size += _note_size(signal.name)
        live.deferred[signal.name] = signals._replace(
            count=signals.count + 1,
            size=signals.size + size,
            last_at=max(signals.last_at, signal.at),
        )
        self._last_message_at = signal.at


def _note_size(name: str) -> int:
    return size_of(name) + _NOTE_SIZE


def _time_when_scanned(message: j.Message, signals: Deferred) -> float:
    """The time of a message among deferred signals, within the bounds that the scan found."""
    if message.at > signals.last_at + CLOCK_TOLERANCE:
        return signals.at
    return min(max(message.at, signals.at), signals.last_at)
