"""A call publishes at most once, and each run that waits for an event gets it."""

import math
from collections import defaultdict
from typing import NamedTuple

from tests.simulation.faults import MAX_SKEW
from tests.simulation.oracles.journals import Oracle
from torpor.model import journal as j
from torpor.model.state import Link

KEEPS = {"brief": 0, "short": 20, "kept": 86_400}
"""The names of events, and for how many seconds each is kept."""
_REMEMBERED = 300 - 2 * MAX_SKEW
"""For so many seconds at least, a publish that is repeated must be known."""


class Publishing(NamedTuple):
    payload: str
    at: float


class Events(Oracle):
    """A payload's first word is its event's name, and no two calls have the same payload."""

    def __init__(self, world):
        super().__init__(world)
        self._published = defaultdict(list)
        self._joined = defaultdict(dict)
        """By incarnation, position and name: how many publishings came before it was queued."""

    def wrote_other(self, record, entries):
        if record.kind != "event" or not entries:
            return
        payload = entries[0].input
        name = payload.split()[0]
        now = self.journals.now
        for earlier in self._published[name]:
            is_repeat = earlier.payload == payload and now - earlier.at < _REMEMBERED
            self.expect(not is_repeat, f"{name} was published twice by a call")
            self.expect(name != "kept", f"{name} was overwritten")
        self._published[name].append(Publishing(payload, now))
        self.seen["events published"] += 1

    def appended(self, record, message):
        if record.kind == "event":
            link = Link(*message.value)
            earlier = len(self._published[message.name])
            self._joined[link.incarnation].setdefault((link.position, message.name), earlier)

    def wrote_run(self, before, run, entries):
        if entries and type(entries[0]) is j.Rewound:  # An event does not wait for a failed run.
            self._joined.pop(run.record.incarnation, None)

    def deleted(self, record):
        self._joined.pop(record.origin, None)

    def settled(self, run, call, entry):
        if entry.kind != "event":
            return
        id = run.record.id
        if entry.how == "ok":
            self.seen["events got"] += 1
            is_real = self.is_published(entry.value[1]) and entry.value[1].startswith(call.name)
            self.expect(is_real, f"{id} got an event that nobody published")
        elif entry.how == "timeout" and (owed := self.owed(run, call)):
            self.expect(owed[0].at > call.until - 2 * MAX_SKEW, f"the event of {id} was lost")

    def is_published(self, payload):
        return any(each.payload == payload for each in self._published[payload.split()[0]])

    def was_told(self, payload, is_new, turn_at=math.inf):
        """Check what a call of `publish` gave.

        A frozen wake may still publish after its successor has taken a turn with False.
        """
        until = math.inf if is_new else turn_at + MAX_SKEW
        publishings = self._published[payload.split()[0]]
        has_published = any(each.payload == payload and each.at < until for each in publishings)
        self.expect(is_new == has_published, f"{payload} was told {is_new}, wrongly")

    def owed(self, run, call):
        """The publishings of which this wait must get the first."""
        publishings = self._published[call.name]
        if call.name == "kept":
            return publishings
        earlier = self._joined[run.record.incarnation].get((call.position, call.name))
        return [] if earlier is None else publishings[earlier:]

    def check(self, run):
        """At the end, or when the run is stuck."""
        for call in self.journals.open_calls(run):
            if call.kind == "event" and run.record.status == "waiting":
                self.expect(not self.owed(run, call), f"the event of {run.record.id} was lost")
