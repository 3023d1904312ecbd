"""Questions: signals that wait for an answer.

The asker first makes a record for the question, and then sends a signal that names it. The workflow
answers with an entry in its journal, and its wake copies that to the question's record, where the
asker reads it. So an answer is given only once the turn that made it has been committed, and it
outlasts the journal without a restart having to carry it.

The record is deleted a day after the question, or after its answer if it gets one, or with its run.
A late asker may then make another with the same id. So the signal names the record's origin too,
and the answer goes to no other.
"""

import asyncio
import time
from typing import TYPE_CHECKING, Any

from torpor.control.messaging import Messaging
from torpor.control.table import Commit, StoredRun, Table, WriteConflict, retry_on_conflict
from torpor.model import journal as j
from torpor.model.errors import BadInput, RunFinished
from torpor.model.failures import describe_error
from torpor.model.names import check_name, message_key
from torpor.model.state import read_state
from torpor.model.store import FINAL, Query, Record
from torpor.model.talk import (
    QuestionState,
    answer_address,
    question_id,
    questions_label,
    read_answer_address,
)
from torpor.model.times import later

if TYPE_CHECKING:
    from torpor.model.views import Answer

KEEP = 86_400
"""For how many seconds a question, and then its answer, is kept."""
MAX_WAIT = 25
"""The most seconds for which one request waits. Platforms' gateways give up at about 30."""


class Questions:
    """Asking, answering, and reading the answer."""

    def __init__(self, table: Table, messaging: Messaging) -> None:
        self._table = table
        self._messaging = messaging

    async def ask(self, id: str, name: str, payload: Any, key: str | None) -> str:
        """Send the question, unless its key has been used. Gives the text by which to `read` it.

        Raises:
            BadInput: The name or the key is not valid.
            RunNotFound, RunFinished, InboxFull: The run cannot take it.
        """
        table = self._table
        name = check_name(name, "A question's name")
        key = table.token() if key is None else check_name(key, "A question's key", 1024)
        question = message_key("q", name, key)
        run = await table.run(id)
        if run.record.status in FINAL:
            # It may have been put, and answered, before the end.
            earlier = await table.load(question_id(run.record.origin, question))
            if earlier is None or not earlier.pages:
                raise RunFinished(f'Run "{id}" has finished, without answering.')
            return question
        record = await retry_on_conflict(self._open, run, question)
        if not record.pages:
            address = answer_address(record.id, record.origin)
            signal = j.Message("signal", table.now(), name, payload, question=address)
            await self._messaging.send(run, signal, f"ask.{record.origin}", keep_key=KEEP)
        return question

    async def read(self, id: str, question: str, wait: float) -> "Answer":
        """The answer, or else that it is pending, after waiting up to so many seconds for it.

        Raises:
            RunFinished: The run has ended without answering.
            BadInput: The run has no such question.
        """
        began = time.monotonic()
        while True:
            answer = await retry_on_conflict(self._read, id, question)
            waited = time.monotonic() - began
            if answer.status != "pending" or waited >= wait:
                return answer
            await asyncio.sleep(min(0.005 + waited / 5, 0.5, wait - waited))

    async def answer(self, entry: j.Answered) -> None:
        """Copy a committed answer to its question's record. The first stands."""
        id, origin = read_answer_address(entry.question)

        async def write() -> None:
            record = await self._table.load(id)
            if record is None or record.origin != origin:
                return
            if record.kind == "question" and not record.pages:
                keep_until = later(self._table.now(), KEEP)
                state = read_state(record, QuestionState)._replace(keep_until=keep_until)
                await self._table.commit(record, Commit(state, keep_until, entries=[entry]))

        await retry_on_conflict(write)

    async def _open(self, run: StoredRun, question: str) -> Record:
        """The question's record. One whose time is over is replaced, if no sweep has deleted it."""
        table = self._table
        now = table.now()
        origin = run.record.origin
        state = QuestionState(later(now, KEEP))
        # Each try has its own origin. Or a second try could bring back a record that was deleted.
        record, _ = await table.retry_unavailable(
            table.create,
            question_id(origin, question),
            "question",
            run.record.app,
            state,
            state.keep_until,
            labels=[questions_label(origin)],
            retry=False,
        )
        if read_state(record, QuestionState).keep_until <= now:
            await table.delete(record)
            raise WriteConflict
        return record

    async def _read(self, id: str, question: str) -> "Answer":
        from torpor.model.views import Answer

        # The run is read first: it ends only after its answers have been copied.
        run = (await self._table.run(id)).record
        record = await self._table.load(question_id(run.origin, question))
        if record is not None and record.pages:
            (entry,) = await self._table.entries(record)
            assert isinstance(entry, j.Answered)
            if entry.how == "ok":
                return Answer(question, "answered", entry.value)
            return Answer(question, "raised", entry.value, describe_error(entry.value))
        if run.status in FINAL:
            raise RunFinished(f'Run "{id}" has ended without answering: it is {run.status}.')
        if record is None:
            raise BadInput(
                f'Run "{id}" has no question {question!r}. It is mistyped, or more than 24 h old.'
            )
        return Answer(question, "pending")


def check_wait(wait: float) -> float:
    """Raises `BadInput` unless one request may wait for so many seconds."""
    if not 0 <= wait <= MAX_WAIT:
        raise BadInput(f"wait must be from 0 to {MAX_WAIT} seconds, and is {wait}.")
    return wait


async def find_questions(table: Table, run: Record) -> list[Record]:
    """The records of the questions that were put to a run. They hold the answers too."""
    if not run.inbox:
        return []  # It was never sent anything.
    query = Query("question", label=questions_label(run.origin))
    return [record async for record in table.records(query)]
