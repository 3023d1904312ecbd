"""Explaining a call whose arguments have changed: which ones, and what would mend it."""

from collections import Counter

from torpor.model.journal import ACTING, Called
from torpor.model.ledger import Ledger
from torpor.replay.matching import WAYS_OUT, ReplayMismatch, located, mismatch
from torpor.workflow.calls import Call, describe_call
from torpor.workflow.identity.text import Description, Identity, held_name, revision_of
from torpor.workflow.steps import options_of

_EVERY_REPLAY = (
    "If they differ on every replay, use ctx.now(), ctx.random() or ctx.uuid(), and sort any set "
    "that the code loops over."
)


class ArgumentsDiffer(ReplayMismatch):
    """A call has its record's name, and other arguments. `explained` gives the whole message.

    Args:
        call: What the code asks for.
        record: What was recorded.
    """

    def __init__(self, call: Call, record: Called) -> None:
        super().__init__(f"{located(call)} has other arguments than call {record.position} had.")
        self._call = call
        self._record = record

    def explained(self, ledger: Ledger) -> ReplayMismatch:
        """The stall, given where the run stands at the end of its journal."""
        call = self._call
        record = self._record
        names = _changed_names(call.identity, record)
        note = f", with other arguments: {', '.join(names)}" if names else ", with other arguments"
        lines = [*self._remedy(ledger), _EVERY_REPLAY, WAYS_OUT]
        return mismatch(
            record.position, str(call), "asks for", located(call, note), "\n".join(lines)
        )

    def _remedy(self, ledger: Ledger) -> list[str]:
        call = self._call
        revision = revision_of(call.digest)
        recorded = revision_of(self._record.digest)
        if has_begun(ledger, self._record.position):
            return [
                "This call has begun and has no outcome, so a revision does not cover it. Let it "
                "finish under the old code.",
                "A retry with accept would send it again, under the same key, with the new "
                "arguments. It may have had its effect with the old ones.",
            ]
        if revision > recorded:
            lines = [
                f"Its revision={revision} does not cover it: several calls of that name changed "
                "together, and no unchanged argument says which is which.",
                "If they are still in the same order, retry the run with accept.",
            ]
        else:
            lines = [
                "If the change is meant, calls that have finished keep their results with:",
                f"    {_line_to_add(call, recorded + 1)}",
                "Or, for this run alone, retry it with accept.",
            ]
        begun = (each for each in ledger.open.values() if has_begun(ledger, each.position))
        if other := next(begun, None):
            lines.append(
                f"Take care: {describe_call(other.kind, other.name)} has begun and has no outcome. "
                "If its arguments have changed too, accept would send it again, under the same "
                "key, with the new ones."
            )
        return lines


def has_begun(ledger: Ledger, position: int) -> bool:
    """Whether the call may have gone out, and has no outcome."""
    call = ledger.open.get(position)
    if call is None or call.kind not in ACTING or position in ledger.outcomes:
        return False
    return call.kind != "step" or call.attempts > 0


def closest(record: Called, calls: list[Call]) -> Call:
    """The call that has kept the most of the record's arguments."""
    return min(calls, key=lambda call: len(_changed_names(call.identity, record)))


def _changed_names(identity: Identity | None, record: Called) -> list[str]:
    if identity is None:
        return []
    recorded = Description.read(record.digest)
    asked = Description.read(identity.key)
    changed = [
        name
        for name, value in identity.held.items()
        if recorded.held.get(held_name(name), value) != value
    ]
    if asked._replace(held={}).has_arguments_of(recorded):
        return changed
    marks = identity.marks(recorded.wide)
    names = identity.names()
    if len(marks) == len(recorded.marks):
        rows = zip(names, marks, recorded.marks, strict=False)
        return changed + [name for name, new, old in rows if new != old]
    had = Counter(recorded.marks)
    for name, new in zip(names, marks, strict=False):
        had[new] -= 1
        if had[new] < 0:
            changed.append(name)
    return changed or ["one that is no longer passed"]


def _line_to_add(call: Call, revision: int) -> str:
    if call.kind == "step":
        fn = call.work.fn
        is_overridden = call.work.options.get("revision") != options_of(fn).get("revision")
        if getattr(fn, "__name__", "<").isidentifier() and not is_overridden:
            return f"@step(revision={revision})"
    method = {"step": "run", "send": "send_signal"}.get(call.kind, call.kind)
    return f"ctx.options(revision={revision}).{method}(...)"
