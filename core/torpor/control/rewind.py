"""Retrying a failed run: taking its journal back to just before the failure."""

from collections.abc import Container

from torpor.control.reading import has_references
from torpor.control.table import StoredRun, Table
from torpor.model import journal as j
from torpor.model.errors import RunCancelled, StepInterrupted, WrongStatus
from torpor.model.failures import decode_error
from torpor.model.forks import Forebear, forebears_before, forebears_of
from torpor.model.ledger import Ledger
from torpor.model.lineage import is_started_by
from torpor.model.store import Record

ABOUT_AN_ATTEMPT = (j.Attempted, j.AttemptFailed, j.Postponed, j.Heartbeat, j.Dispatched, j.Renewed)
"""The entries that say how far an open call has got."""


async def plan_retry(table: Table, record: Record, entries: list[j.Entry]) -> list[j.Entry]:
    """As `rewind`, with a look at the runs that it has called. It writes nothing."""
    added = rewind(record.id, entries, await _abandoned_joins(table, record, entries))
    await _check_children_exist(table, record.id, entries, added)
    return added


def rewind(id: str, entries: list[j.Entry], joins: Container[int] = ()) -> list[j.Entry]:
    """What to add to a failed run's journal, given what `read_outline` makes of it.

    Turns from the failure on are taken back. Facts that arrived since then are recorded again,
    so no message is lost and no finished step repeats. `joins` has the positions of the cancelled
    calls that had only joined a run, and so may join it again.

    Raises:
        WrongStatus: The failure cannot be taken back.
    """
    ended = entries[-1]
    assert isinstance(ended, j.Ended)
    causes = set(ended.causes or ())
    refusal = WrongStatus(
        f'Run "{id}" cannot be retried: steps ran after its failure, and may have undone what '
        "came before. Start a new run."
    )
    if ended.turn is None:
        raise refusal
    cut = _cut(entries, ended.turn, causes)
    taken_back = _without_inherited_outcomes(entries[cut:], refusal)
    _check_promises(id, taken_back)
    still_open = Ledger(entries[:cut]).open
    kept: list[j.Entry] = []
    renewed: list[j.Entry] = []
    later_waits = {e.position for e in entries[cut:] if type(e) is j.Called and e.kind == "event"}
    for entry in taken_back:
        if isinstance(entry, j.Called):
            if entry.kind in ("call", "spawn", "send", "publish"):
                raise refusal
        elif isinstance(entry, j.Dispatched | j.Renewed) and entry.position in later_waits:
            continue
        elif isinstance(entry, j.Settled) and entry.kind == "event" and entry.how == "ok":
            if entry.position in still_open:
                kept.append(as_waiting_outcome(entry))
        elif isinstance(entry, ABOUT_AN_ATTEMPT):
            if entry.position not in still_open:
                raise refusal
            kept.append(entry)
        elif isinstance(entry, j.Received | j.Rejected | j.Accepted):
            kept.append(entry)
        elif isinstance(entry, j.Settled) and entry.kind in j.ACTING:
            if entry.position not in still_open:
                continue
            # The outcome that began the failing turn was no part of the failure, unless a cause.
            is_cause = entry.position in causes
            handled = entry is entries[cut] and not is_cause
            is_join = entry.position in joins
            if not (handled or is_join) and _is_cancelled_child(entry):
                raise WrongStatus(
                    f'Run "{id}" cannot be retried: its child {entry.name} was cancelled, which '
                    "cannot be taken back. Start a new run."
                )
            # A step that may have had its effect is run again only if that is the failure.
            stands = handled or (not is_cause and _must_not_repeat(entry))
            if entry.how == "ok" or (entry.how == "error" and stands):
                kept.append(as_waiting_outcome(entry))
            elif entry.how == "error" or entry.repeatable or is_join:
                # Otherwise an attempt that was cancelled would look like one that crashed.
                renewed.append(j.Renewed(entry.position))
    # An event does not wait for a run that has failed, so each wait that lacks one joins again.
    ledger = Ledger([*entries[:cut], *kept])
    for position, call in ledger.open.items():
        if call.kind == "event" and position not in ledger.outcomes:
            renewed.append(j.Renewed(position))
    # It may have failed while a suspension waited for its last step. A retry means "go on".
    resume = j.Received(-1, j.Message("resume", 0))
    return [j.Rewound(cut, has_references(kept) or None), *kept, *renewed, resume]


def forebears_after_retry(run: StoredRun, in_force: list[j.Entry]) -> list[Forebear]:
    """A fork that goes back past its position makes the calls from there on in its own name."""
    last_kept = max((entry.position for entry in in_force if type(entry) is j.Called), default=0)
    return forebears_before(last_kept + 1, forebears_of(*run))


def as_waiting_outcome(settled: j.Settled) -> j.Received:
    """An outcome that a turn has taken, as a message that waits for a turn again."""
    message = j.Message("outcome", settled.at, "", settled.value, settled.position, settled.how)
    return j.Received(-1, message)


def check_unseen_by_parent(run: StoredRun) -> None:
    """Raises `WrongStatus` for a failed child that can be retried only through its parent."""
    record, state = run
    if state.reports_to_parent:
        raise WrongStatus(
            f'Run "{record.id}" cannot be retried: its parent "{state.parent}" has seen it fail. '
            "If that failed too, retry it instead."
        )


def _without_inherited_outcomes(taken_back: list[j.Entry], refusal: WrongStatus) -> list[j.Entry]:
    """Leave out what a fork inherited for the calls that it now takes back.

    A promise that it makes again has a new id, and so is not settled. If the call is a step, this
    raises `refusal`: the step has run, though the fork may have no entry for its attempts.
    """
    kinds = {entry.position: entry.kind for entry in taken_back if type(entry) is j.Called}
    kept = []
    for entry in taken_back:
        if type(entry) is j.Received and entry.is_inherited and entry.message.position in kinds:
            if kinds[entry.message.position] == "step":
                raise refusal
        else:
            kept.append(entry)
    return kept


def _check_promises(id: str, taken_back: list[j.Entry]) -> None:
    """A promise is known by its position, so the next one made there would get this one's value."""
    made = {e.position for e in taken_back if type(e) is j.Called and e.kind == "promise"}
    messages = (entry.message for entry in taken_back if type(entry) is j.Received)
    if any(message.kind == "settle" and message.position in made for message in messages):
        raise WrongStatus(
            f'Run "{id}" cannot be retried: a promise that it made after its failure has been '
            "settled, which cannot be taken back. Start a new run."
        )


def _must_not_repeat(entry: j.Settled) -> bool:
    """Where the entry does not say, a call that was cut off may have been `at_most_once`."""
    if entry.repeatable is None:
        return _raised(entry, StepInterrupted)
    return not entry.repeatable


async def _abandoned_joins(table: Table, record: Record, entries: list[j.Entry]) -> set[int]:
    """The positions of the last cancelled calls, as far back as they left their runs untouched."""
    calls = _calls_of_runs(entries)
    joins: set[int] = set()
    for entry in reversed(entries):
        if type(entry) is j.Settled and entry.kind == "call" and entry.how == "cancelled":
            other = await table.load(calls[entry.position].target)
            if other is None or other.status == "cancelled" or is_started_by(other, record):
                break
            joins.add(entry.position)
    return joins


async def _check_children_exist(
    table: Table, id: str, entries: list[j.Entry], added: list[j.Entry]
) -> None:
    """A child that is gone would start from the top, and repeat its steps under new keys."""
    renewed = {entry.position for entry in added if type(entry) is j.Renewed}
    # A call that failed to start its child has had no outcome through the inbox.
    messages = (e.message for e in entries if type(e) is j.Received and e.number >= 0)
    reported = {message.position for message in messages if message.kind == "outcome"}
    for position, call in _calls_of_runs(entries).items():
        if position in renewed and position in reported and not await table.load(call.target):
            raise WrongStatus(
                f'Run "{id}" cannot be retried: its child {call.name} has been deleted, so it '
                "cannot go on from its failure. To run that child from the top, fork at call "
                f"{position}."
            )


def _calls_of_runs(entries: list[j.Entry]) -> dict[int, j.Called]:
    return {e.position: e for e in entries if type(e) is j.Called and e.kind == "call"}


def _is_cancelled_child(entry: j.Settled) -> bool:
    return entry.kind == "call" and (entry.how == "cancelled" or _raised(entry, RunCancelled))


def _raised(entry: j.Settled, error: type[Exception]) -> bool:
    return entry.how == "error" and isinstance(decode_error(entry.value), error)


def _cut(entries: list[j.Entry], failed_turn: int, causes: set[int]) -> int:
    """Where the first turn to be taken again begins. Its clock will then be that of the retry."""
    if not failed_turn:
        return 1  # Its input did not fit.
    turns = 0
    for index, entry in enumerate(entries):
        turns += isinstance(entry, j.Turn)
        is_cause = isinstance(entry, j.Settled) and entry.position in causes
        if is_cause or turns == failed_turn:
            return index
    raise AssertionError("a journal ends after the turn in which it failed")
