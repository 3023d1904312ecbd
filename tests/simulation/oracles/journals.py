"""What every run promises of its steps, its sleeps and its outcome."""

from collections import Counter, defaultdict

from tests.simulation.clock import EPOCH
from tests.simulation.faults import MAX_SKEW
from torpor.control.table import StoredRun
from torpor.model import journal as j
from torpor.model.journal_text import read_message, read_page
from torpor.model.memory import MemoryStore
from torpor.model.names import step_key
from torpor.model.store import FINAL


class WatchedStore(MemoryStore):
    """The truth. It tells the oracles of each write that is applied."""

    def __init__(self, journals):
        super().__init__()
        self._journals = journals

    def records(self, *kinds):
        return [row.record for row in self._rows.values() if row.record.kind in kinds]

    async def create(self, record, page):
        if done := await super().create(record, page):
            self._journals.wrote(record, page)
        return done

    async def commit(self, before, after, page, *, check_inbox):
        if done := await super().commit(before, after, page, check_inbox=check_inbox):
            self._journals.wrote(after, page)
        return done

    async def append(self, record, key, message, **conditions):
        result = await super().append(record, key, message, **conditions)
        if result == "appended":
            self._journals.appended(record, message)
        return result

    async def read_inbox(self, record, start, stop):
        """Like other stores, it drops the messages that the record says are read."""
        current = await self.load(record.id)
        is_dropped = current is not None and start < current.inbox_read
        return [] if is_dropped else await super().read_inbox(record, start, stop)

    async def delete(self, record):
        if done := await super().delete(record):
            self._journals.deleted(record)
        return done


class Oracle:
    """One feature's. It is told of each write, after `Journals` has taken that in."""

    def __init__(self, world):
        self.world = world
        self.journals = world.journals
        self.expect = world.journals.expect_in_one_life
        self.seen = world.seen
        self.journals.oracles.append(self)

    def wrote_run(self, before, run, entries):
        """`before` is None for a new run."""

    def settled(self, run, call, entry):
        """A call has got its outcome. It is told at that entry, before the rest of the page."""

    def wrote_other(self, record, entries):
        """For a record of any other kind."""

    def appended(self, record, message):
        pass

    def deleted(self, record):
        pass


class Journals:
    def __init__(self, world):
        self._loop = world.loop
        self.expect = world.expect
        self.seen = world.seen
        self.oracles = []
        self.runs = {}
        """By id, those that are in the store."""
        self.retries = Counter()
        """By a run's origin."""
        self._entries = defaultdict(list)
        """By incarnation, as far as they are in force."""
        self._origins = set()
        self._attempted = set()
        self._recorded = set()
        self._began = set()
        self._keys = {}
        self._labels = {}

    @property
    def now(self):
        return EPOCH + self._loop.time()

    def expect_in_one_life(self, holds, complaint):
        """For a promise that is void once a run has been deleted and then stored again.

        A start whose reply was lost can do that. The run then repeats its steps, with their keys.
        """
        self.expect(holds or self.seen["stored again"], complaint)

    def entries(self, run):
        return self._entries[run.record.incarnation]

    def open_calls(self, run):
        calls = {}
        for entry in self.entries(run):
            if type(entry) is j.Called:
                calls[entry.position] = entry
            elif type(entry) in (j.Settled, j.Dropped):
                calls.pop(entry.position, None)
        return calls.values()

    def step_began(self, step, label, style):
        """A label is the place in a program at which a step is called."""
        expect = self.expect_in_one_life
        record, state = step.run
        attempt = step.key, step.attempt
        place = record.origin, label
        expect(step.key not in self._recorded, f"recorded step {label} ran again")
        expect(attempt in self._attempted, f"step {label} ran before it was recorded")
        expect(attempt not in self._began, f"one attempt of step {label} ran twice")
        expect(self._labels.setdefault(step.key, place) == place, f"{label} has another's key")
        expect(self._keys.setdefault(place, step.key) == step.key, f"{label} changed its key")
        if not self.retries[record.origin]:
            is_repeat = style == "once" and place in self._began
            expect(not is_repeat, f"at-most-once step {label} ran twice")
            if state.forked_from and record.incarnation == record.origin:
                is_own = step.call.position >= state.forked_from[1]
                expect(is_own, f"a fork ran step {label} again, which it had inherited")
        self._began |= {attempt, place}
        self.seen["attempts"] += 1

    def has_outcome(self, run_id, label):
        """False if there is a fork, whose code may see another's id."""
        if any(each.state.forked_from for each in self.runs.values()):
            return False
        run = self.runs.get(run_id)
        return run is not None and self._keys.get((run.record.origin, label)) in self._recorded

    def wrote(self, record, page):
        entries = read_page(page)[1] if page else []
        if record.kind != "run":
            for oracle in self.oracles:
                oracle.wrote_other(record, entries)
            return
        before = self.runs.get(record.id)
        run = self.runs[record.id] = StoredRun.of(record)
        if before is None:
            self.seen["runs"] += 1
            self.seen["stored again"] += record.origin in self._origins
            self._origins.add(record.origin)
            self._entries.pop(record.incarnation, None)
        elif before.record.status in FINAL:
            self._check_outcome_stands(before, run, entries)
        self.seen[record.status] += before is None or record.status != before.record.status
        self.seen["deferred"] += bool(run.state.deferred)
        journal = self.entries(run)
        for entry in entries:
            kind = type(entry)
            self.seen[kind.__name__] += 1
            if kind is j.Rewound:
                self.seen["referred"] += bool(entry.refers)
                self._take_back(record, journal, entry.length)
                continue
            if kind is j.Attempted:
                self._attempted.add((step_key(record.incarnation, entry.position), entry.attempt))
            elif kind is j.Settled:
                self._settled(run, journal, entry)
            journal.append(entry)
        for oracle in self.oracles:
            oracle.wrote_run(before, run, entries)

    def appended(self, record, text):
        message = read_message(text)
        for oracle in self.oracles:
            oracle.appended(record, message)

    def deleted(self, record):
        if self.runs.pop(record.id, None):
            self.seen["deleted"] += 1
        for oracle in self.oracles:
            oracle.deleted(record)

    def _check_outcome_stands(self, before, run, entries):
        is_retried = entries and type(entries[0]) is j.Rewound
        has_restarted = run.record.incarnation != before.record.incarnation
        is_afresh = has_restarted and run.state.owed_signal is not None
        is_same = run.record.status == before.record.status and not entries
        self.expect(is_retried or is_afresh or is_same, f"{run.record.id} has two outcomes")

    def _take_back(self, record, journal, length):
        self.retries[record.origin] += 1
        for entry in journal[length:]:
            if type(entry) is j.Settled and entry.how != "ok":
                self._recorded.discard(step_key(record.incarnation, entry.position))
        del journal[length:]

    def _settled(self, run, journal, entry):
        id = run.record.id
        position = entry.position
        about = [e for e in journal if type(e) in (j.Called, j.Settled) and e.position == position]
        self.expect(len(about) == 1, f"call {position} of {id} has two outcomes, or no record")
        if entry.kind == "step":
            self._recorded.add(step_key(run.record.incarnation, position))
        if len(about) != 1:
            return
        (call,) = about
        if entry.how == "timeout":
            self.expect(self.now >= call.until - MAX_SKEW, f"call {position} of {id} ended early")
        for oracle in self.oracles:
            oracle.settled(run, call, entry)
