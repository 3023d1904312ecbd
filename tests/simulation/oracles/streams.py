"""No item of a stream is lost, doubled or misplaced."""

from collections import defaultdict

from tests.simulation.faults import MAX_SKEW
from tests.simulation.oracles.journals import Oracle
from torpor.model import journal as j
from torpor.model.streams import stream_id

WORDS = 4
"""How many items a step emits, if it emits."""


class Streams(Oracle):
    """A body's item is a label and the time of its turn. A step's is a label and a number."""

    def __init__(self, world):
        super().__init__(world)
        self._written = set()
        """The items of every body."""
        self._emitting = {}
        """By incarnation and position: the label of a step that emits."""
        self._recorded = defaultdict(list)
        """By origin: the label and the attempt of each such step that has a result."""
        self._forked_at = {}
        """By origin: the time of a fork's first turn of its own."""
        self._was_forced = False

    def step_emits(self, step, label):
        self._emitting[step.run.record.incarnation, step.call.position] = label

    def settled(self, run, call, entry):
        label = self._emitting.get((run.record.incarnation, call.position))
        if label and entry.kind == "step" and entry.how == "ok":
            attempts = [each for each in self.journals.entries(run) if type(each) is j.Attempted]
            last = [each.attempt for each in attempts if each.position == call.position][-1]
            self._recorded[run.record.origin].append((label, last))

    def wrote_run(self, before, run, entries):
        self._was_forced |= run.state.forced
        if (
            run.state.forked_from
            and not run.state.copying
            and run.record.origin not in self._forked_at
        ):
            turns = [each.at for each in self.journals.entries(run) if isinstance(each, j.Turn)]
            self._forked_at[run.record.origin] = turns[-1] if turns else 0

    def wrote_other(self, record, entries):
        for entry in entries if record.kind == "stream" else ():
            self.seen["items"] += len(entry.values)
            if entry.step is None:
                self._written.update(map(tuple, entry.values))

    async def read(self, id):
        items = []
        truth = self.world.truth
        while page := (await truth.items(id, after=items[-1].offset if items else 0)).items:
            items += page
        return items

    async def check(self, run):
        """For a run that has ended."""
        items = await self.read(run.record.id) if run.state.has_stream else []
        self._check_body(run, [item.value for item in items if item.step is None])
        words = defaultdict(list)
        latest = defaultdict(int)
        for item in items:
            if item.step is not None:
                label, word = item.value
                words[label, item.attempt].append(word)
                self.expect(
                    item.attempt >= latest[label], f"a stale writer's {item} is out of order"
                )
                latest[label] = item.attempt
        for (label, attempt), said in words.items():
            self.expect(said == [*range(len(said))], f"an attempt of {label} has a gap: {said}")
            self.seen["later attempts"] += attempt > 1
        for attempt in self._recorded[run.record.origin]:
            self.expect(len(words[attempt]) == WORDS, f"the recorded attempt {attempt} lost items")

    def check_none_is_left(self):
        owned = {stream_id(run.record) for run in self.journals.runs.values()}
        for stream in self.world.store.records("stream"):
            self.expect(stream.id in owned or not stream.pages, "items outlived their run")

    def _check_body(self, run, items):
        record = run.record
        complaint = f"the items of the body of {record.id} were lost or doubled: {items}"
        is_retried = self.journals.retries[record.origin]
        self.expect(is_retried or len(dict(items)) == len(items), complaint)
        forked_at = self._forked_at.get(record.origin, 0)
        if not is_retried:
            self.expect(all(at >= forked_at - 2 * MAX_SKEW for _, at in items), complaint)
        if record.status != "completed":
            return
        _, said = self.journals.entries(run)[-1].value
        if is_retried:  # The turns that were taken back have emitted too.
            items = [item for item in items if item in said]
            items = [item for number, item in enumerate(items) if item not in items[:number]]
        inherited = said[: len(said) - len(items)]
        self.expect(inherited + items == said, complaint)
        for item in inherited:
            # A forced cancel of the original may have come before its items were written.
            is_elsewhere = tuple(item) in self._written or self._was_forced
            self.expect(run.state.forked_from and is_elsewhere, complaint)
