"""Each signal or question that is accepted is taken at most once, in order, and never lost."""

import contextlib
from collections import defaultdict
from typing import NamedTuple

import torpor
from tests.simulation.faults import MAX_SKEW
from tests.simulation.oracles.journals import Oracle
from torpor.model import journal as j
from torpor.model.talk import read_answer_address
from torpor.workflow.inputs import plain_input


class Sent(NamedTuple):
    name: str
    at: float


class Signals(Oracle):
    """For the runs of `player`. No two signals have the same payload."""

    def __init__(self, world):
        super().__init__(world)
        self.delivered = set()
        self._sent = defaultdict(dict)
        """By a run's origin, and then by payload."""
        self._questions = {}
        """By payload: the id of the question's record."""
        self._stored_questions = set()
        """The ids of those records, until they are first deleted."""
        self._ever_taken = set()

    def appended(self, record, message):
        if message.kind == "signal":
            payload = message.value
            sent = self._sent[record.origin]
            self.expect(payload not in sent, f"signal {payload} was accepted twice")
            sent[payload] = Sent(message.name, self.journals.now)
            self.delivered.add(payload)
            if message.question:
                id, _ = read_answer_address(message.question)
                self._questions[payload] = id
                self._stored_questions.add(id)

    def settled(self, run, call, entry):
        if _is_consumption(entry):
            self._ever_taken.add(entry.value[2])
        elif entry.kind == "signal" and entry.how == "timeout":
            for payload in self.unread(run, entry.name):
                # The margin is for the clock of the sender and for that of the engine.
                is_late = self._sent[run.record.origin][payload].at >= call.until - 2 * MAX_SKEW
                self.expect(is_late, f"{run.record.id} timed out, though {payload} came in time")

    def wrote_run(self, before, run, entries):
        is_copied = before is None or before.state.copying
        if run.state.forked_from and is_copied and not run.state.copying:
            taken = self._taken(run)
            journal = self.journals.entries(run)
            turns = [index for index, entry in enumerate(journal) if isinstance(entry, j.Turn)]
            # One after the last turn is the outcome of a wait that the fork inherits.
            for entry in journal[: max(turns, default=0)]:
                if type(entry) is j.Received and entry.message.kind == "signal":
                    self.expect(entry.message.value in taken, "a fork took an unread signal")

    def deleted(self, record):
        self._sent.pop(record.origin, None)
        self._stored_questions.discard(record.id)

    def unread(self, run, name):
        taken = self._taken(run)
        sent = self._sent[run.record.origin]
        return [payload for payload in sent if sent[payload].name == name and payload not in taken]

    async def check(self, run):
        """At the end, each was taken once and in order, or the run shows it as unread."""
        id = run.record.id
        sent = self._sent[run.record.origin]
        taken = self._taken(run)
        own = [payload for payload in taken if payload in sent]
        for name in {each.name for each in sent.values()}:
            got = [payload for payload in own if sent[payload].name == name]
            queue = [payload for payload in sent if sent[payload].name == name]
            self.expect(got == queue[: len(got)], f"{id} got signals {got} out of {queue}")
        left = [each.name for payload, each in sent.items() if payload not in taken]
        unread = (await self.world.truth.info(id)).unread
        shown = [name for name in unread if name not in ("cancel", "suspend", "resume")]
        if run.state.forked_from:  # It may have inherited some, which come first.
            shown = shown[max(len(shown) - len(left), 0) :]
        self.expect(shown == left, f"a signal to {id} was lost: {shown} are unread, not {left}")
        for payload in sent:
            if payload in self._questions:
                await self._check_answer(run, payload, payload in taken)

    def check_none_is_left(self):
        """A question that reached its run is deleted with it.

        An asker that is late may store the record again. It must then stay empty.
        """
        origins = {run.record.origin for run in self.journals.runs.values()}
        for record in self.world.store.records("question"):
            if record.id in self._stored_questions or record.pages:
                self.expect(record.id.split("/")[1] in origins, "a question outlived its run")

    async def _check_answer(self, run, payload, is_taken):
        question = self._questions[payload].rpartition("/")[2]
        value = None
        with contextlib.suppress(torpor.RunFinished):
            answer = await self.world.truth.answer(run.record.id, question, wait=0)
            value = answer.value
        if value is None:
            # A forced cancel may come between the commit of an answer and its copy.
            self.expect(not is_taken or run.state.forced, f"the answer to {payload} was lost")
        else:
            is_right = value == payload and (is_taken or payload in self._ever_taken)
            self.expect(is_right, f"{payload} got a wrong answer")
            self.seen["answers"] += 1

    def _taken(self, run):
        journal = self.journals.entries(run)
        # The turns that lead to a restart are never written, so the workflow says what it heard.
        earlier = plain_input(journal[0].input)["heard"]
        return [*earlier, *(entry.value[2] for entry in journal if _is_consumption(entry))]


def _is_consumption(entry):
    return type(entry) is j.Settled and entry.kind == "signal" and entry.how == "ok"
