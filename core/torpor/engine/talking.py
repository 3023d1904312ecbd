"""What a wake does for events, questions and `signal_with_start`.

- Before a wait for an event times out, the event is looked up. So one that was published in time
  wins, even if it has yet to reach this run.
- Answers are copied to their questions' records once they are committed, before the run parks.
- A run that completes with a `signal_with_start` unread starts afresh. If it has parents, its last
  turn is committed first, and they are told its result. Its status is never "completed" meanwhile.
  A run that ends as cancelled also starts afresh, if that signal was sent after the cancel.
"""

import math
from typing import NamedTuple

from torpor.control.batches import in_parallel
from torpor.control.table import StoredRun
from torpor.control.unread import note_unread
from torpor.engine import commits
from torpor.engine.host import Host
from torpor.engine.inbox import Inbox
from torpor.engine.lease import Lease, RunCommit
from torpor.engine.live import LiveRun
from torpor.model import journal as j
from torpor.model.ledger import Ledger, OpenCall
from torpor.model.state import Link
from torpor.model.talk import Fact, questions_prefix
from torpor.model.times import later
from torpor.replay.ending import Restart

_ANSWERS_AT_ONCE = 64


async def look_up_event(
    host: Host, lease: Lease, live: LiveRun, inbox: Inbox, call: OpenCall
) -> None:
    """Give a wait whose time is up its event, if that came in time. If not, let it time out."""
    ledger = live.ledger
    deadline = call.until
    assert deadline is not None
    has_joined = call.position not in ledger.ready_effects

    def is_in_time(fact: Fact | None) -> bool:
        # A wait that has not joined has had no earlier look, and a publisher's clock may be ahead.
        return fact is not None and (fact.published_at <= deadline or not has_joined)

    fact = await lease.persist(host.control.events.look_up, host.app.name, call.name, has_joined)
    if not is_in_time(fact):
        # Since the inbox was read, it may have been sent here, and its record cleared or reused.
        await lease.refresh()
        await inbox.scan()
        if inbox.is_behind:
            return
    if call.position in ledger.outcomes:
        fact = Fact(*ledger.outcomes[call.position].value)
    call.is_looked_up = True
    if fact is not None and is_in_time(fact):
        live.record(j.Received(-1, j.Message("outcome", deadline, "", [*fact], call.position)))


async def send_answers(host: Host, lease: Lease, live: LiveRun) -> None:
    """Copy the first few unsent answers. They must have been committed."""
    answers = live.ledger.answers[:_ANSWERS_AT_ONCE]
    # A fork's journal may hold questions that were put to the original, which answers for itself.
    # So a run answers only those that were put to itself, or to an ancestor that handed them down.
    marks = (lease.record.origin, *lease.state.ancestors, lease.state.parent_mark)
    own = tuple(questions_prefix(mark) for mark in marks if mark)
    first = {each.question: each for each in reversed(answers) if each.question.startswith(own)}
    send = host.control.questions.answer
    await in_parallel(lease.persist(send, answer) for answer in first.values())
    live.record(j.AnswersSent(len(answers)))


class UnreadStart(NamedTuple):
    """A signal of `signal_with_start` that a run has not taken."""

    number: int
    signal: j.Message
    was_at_hand: bool
    """Whether the run could have taken such a signal from its first turn on."""


async def find_unread_start(
    host: Host, lease: Lease, live: LiveRun, ending: j.Ended
) -> UnreadStart | None:
    """The oldest of them that starts the run afresh, now that it ends in this way."""
    ledger = live.ledger
    if ending.status == "failed" or not (ledger.unread or live.deferred):
        return None
    # A cancel is meant for the signals before it too.
    cancel = ledger.cancel if ending.status == "cancelled" else None
    after = cancel.number if cancel else -math.inf
    # It is also why a run has taken none, even one that has caught the cancel and returns.
    was_free = cancel is None and not ledger.cancel_delivered
    unread = [
        (number, message)
        for queue in ledger.signals.values()
        for number, message in queue.items()
        if message.start and number > after
    ]
    first, oldest = min(unread, key=lambda item: item[0], default=(live.inbox_scanned, None))
    if live.deferred:  # One of another name may be older than any in the journal.
        deferred = host.table.messages(lease.record, live.inbox_read, first)
        async for number, message in deferred:
            signals = live.deferred.get(message.name)
            is_unread = signals is not None and number >= signals.next
            if message.start and is_unread and number > after:
                return UnreadStart(number, message, was_at_hand=was_free)
    if oldest is None:
        return None
    return UnreadStart(first, oldest, ledger.began_with_start and was_free)


def reason_to_stall(run: StoredRun, live: LiveRun, unread: UnreadStart) -> str | None:
    """Why starting afresh would only repeat what the run has just done, for ever."""
    if commits.owed_signal(run.state, live) is None or not unread.was_at_hand:
        return None
    return (
        f"it was started for signal {unread.signal.name!r}, and completes without taking it. "
        "Nothing was lost.\nMake the workflow take it, or cancel the run with force.\n"
        f"    right: await ctx.wait_for_signal({unread.signal.name!r})"
    )


async def start_afresh(
    host: Host, lease: Lease, live: LiveRun, ending: j.Ended, unread: UnreadStart
) -> RunCommit:
    """Tell the parents the result, which must have been committed, and describe the restart."""
    links = [Link(*fields) for fields in live.links]
    await host.control.lifecycle.tell_parents(lease.record.id, ending, links)
    input, version, *delay = unread.signal.start
    commit = commits.restart(host, lease.run, live, Restart(input))
    cancel = live.ledger.cancel
    if cancel is not None and cancel.number < unread.number:
        commit = _without_cancel(commit)
    state = commit.state._replace(version=version, links=(), owed_signal=unread.number)
    if not delay:
        return commit._replace(state=state)
    begins_at = later(host.table.now(), delay[0])
    # With places to give back it stays due, so that they are not kept for the whole delay.
    due_at = commit.due_at if state.claims else begins_at
    return commit._replace(state=state.delayed_until(begins_at), due_at=due_at)


def _without_cancel(restart: RunCommit) -> RunCommit:
    """A run may end with its cancel unread. That must not end the run that starts afresh."""
    entries = [
        entry
        for entry in restart.entries
        if not (isinstance(entry, j.Received) and entry.message.kind == "cancel")
    ]
    return restart._replace(state=note_unread(restart.state, Ledger(entries)), entries=entries)
