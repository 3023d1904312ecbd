"""The promises that must hold, checked against what the store really holds."""

from collections import Counter, defaultdict

from tests.simulation.clock import true_time
from torpor.control.table import StoredRun
from torpor.model import journal as j
from torpor.model.names import step_key
from torpor.model.store import FINAL
from torpor.workflow.inputs import plain_input

MAX_SKEW = 1.0
"""No process's clock is further than this from the true time."""


class Oracle:
    def __init__(self):
        self.broken = []
        self.records = {}
        self.journals = defaultdict(list)
        """By run and incarnation, as far as they are in force."""
        self.accepted = {}
        """For each signal's payload: its run, its name, and when the store took it."""
        self.retrying = set()
        self.seen = Counter()
        self._attempted, self._recorded, self._began = set(), set(), set()
        self._keys, self._labels = {}, set()

    def expect(self, holds, complaint):
        if not holds:
            self.broken.append(complaint)

    def step_began(self, step, label, style):
        attempt = step.key, step.attempt
        self.expect(step.key not in self._recorded, f"recorded step {label} ran again")
        self.expect(attempt in self._attempted, f"step {label} ran before it was recorded")
        self.expect(attempt not in self._began, f"one attempt of step {label} ran twice")
        self.expect(self._keys.setdefault(step.key, label) == label, f"{label} has another's key")
        self.expect(self._keys.setdefault(label, step.key) == step.key, f"{label} changed its key")
        if style == "once" and step.run_id not in self.retrying:
            self.expect(label not in self._began, f"at-most-once step {label} ran twice")
        self._began |= {attempt, label}

    def has_outcome(self, label):
        return self._keys.get(label) in self._recorded

    def created(self, record, page):
        if record.kind == "run":
            self.wrote(record, page)
            (started,) = self.journals[record.id, record.incarnation]
            input = repr(started.input)
            self.expect(input not in self._labels, f"{record.id} is a second run for one start")
            self._labels.add(input)

    def appended(self, record, text):
        message = j.read_message(text)
        if message.kind == "signal":
            payload = message.value
            self.expect(payload not in self.accepted, f"signal {payload} was accepted twice")
            self.accepted[payload] = record.id, message.name, true_time()

    def wrote(self, record, page):
        if record.kind != "run":
            return
        id, before = record.id, self.records.get(record.id)
        entries = j.read_page(page)[1] if page else []
        if before and before.status in FINAL and not (entries and type(entries[0]) is j.Rewound):
            self.expect(record.status == before.status and not entries, f"{id} has two outcomes")
        self.records[id] = record
        self.seen[record.status] += 1
        self.seen["deferred"] += bool(StoredRun.of(record).deferred)
        journal = self.journals[id, record.incarnation]
        for entry in entries:
            self.seen[type(entry).__name__] += 1
            if isinstance(entry, j.Rewound):
                self.seen["referred"] += bool(entry.refers)
                self._take_back(record, journal, entry.length)
                continue
            if isinstance(entry, j.Attempted):
                self._attempted.add((step_key(record.incarnation, entry.position), entry.attempt))
            elif isinstance(entry, j.Settled):
                self._settled(record, journal, entry)
            journal.append(entry)

    def _take_back(self, record, journal, length):
        self.retrying.add(record.id)
        for entry in journal[length:]:
            if isinstance(entry, j.Settled) and entry.how != "ok":
                self._recorded.discard(step_key(record.incarnation, entry.position))
        del journal[length:]

    def _settled(self, record, journal, entry):
        id, position = record.id, entry.position
        about = [e for e in journal if type(e) in (j.Called, j.Settled) and e.position == position]
        self.expect(len(about) == 1, f"call {position} of {id} has two outcomes, or no record")
        if entry.kind == "step":
            self._recorded.add(step_key(record.incarnation, position))
        if entry.how != "timeout" or len(about) != 1:
            return
        deadline = about[0].until
        self.expect(true_time() >= deadline - MAX_SKEW, f"call {position} of {id} ended early")
        if entry.kind == "signal":
            # The margin is for the clock of the sender and for that of the engine.
            for payload in self.unconsumed(id, entry.name):
                in_time = self.accepted[payload][2] < deadline - 2 * MAX_SKEW
                self.expect(not in_time, f"{id} timed out though signal {payload} came in time")

    def _signals(self, id):
        journal = self.journals[id, self.records[id].incarnation]
        # The turns that lead to a restart are never written, so the workflow says what it heard.
        earlier = plain_input(journal[0].input)["heard"]
        return earlier + [entry.value[2] for entry in journal if _is_consumption(entry)]

    def unconsumed(self, id, name):
        taken = self._signals(id)
        sent = (payload for payload, to in self.accepted.items() if to[:2] == (id, name))
        return [payload for payload in sent if payload not in taken]

    def check_signals(self, unread):
        """At the end, each was consumed once and in order, or is among its run's `unread`."""
        for id in self.records:
            taken = self._signals(id)
            sent = {payload: to[1] for payload, to in self.accepted.items() if to[0] == id}
            for name in set(sent.values()):
                got = [payload for payload in taken if sent.get(payload) == name]
                queue = [payload for payload in sent if sent[payload] == name]
                self.expect(got == queue[: len(got)], f"{id} got signals {got} out of {queue}")
            left = [name for payload, name in sent.items() if payload not in taken]
            shown = [name for name in unread[id] if name not in ("cancel", "suspend", "resume")]
            self.expect(shown == left, f"a signal to {id} was lost: {shown} are unread, not {left}")


def _is_consumption(entry):
    return type(entry) is j.Settled and entry.kind == "signal" and entry.how == "ok"
