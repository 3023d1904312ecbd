"""Reading a run's stored error: its cause in one line, and what no longer fits in a stall."""

import re

from torpor.model.views import CallMismatch

_LONGEST = 200
_MISMATCH = re.compile(r"^ +call (\d+) was recorded as +(.+)\n +(the code now .+)$", re.MULTILINE)
"""As `torpor.replay.matching.mismatch` writes it."""
_ARGUMENTS = re.compile(r", with other arguments: (.+?)   \(")
_PARTICULARS = re.compile(
    r"(?P<status>\b(?:HTTP|status|code|error)\W{1,3}[45]\d\d\b)"
    r"|(?<![\w.@+-])[\w.+-]*[\d@](?:[\w.@+-]*\w)?",
    re.IGNORECASE,
)
"""A word with a digit in it, or an email address. An HTTP status is found only to be kept."""


def cause_of(run_id: str, error: str) -> str:
    """One line that is the same for runs with the same trouble: ids and numbers become "…"."""
    stall = f'Run "{run_id}" is stalled: '
    first_line = error.removeprefix(stall).partition("\n")[0][: 5 * _LONGEST]
    if error.startswith(stall):
        mismatch = mismatch_of(error)
        if mismatch:
            return mismatch.now[:_LONGEST]
        return first_line.removesuffix(" Nothing was run or lost.")[:_LONGEST]
    kind, colon, message = first_line.partition(": ")
    message = re.sub(rf"(?<![\w-]){re.escape(run_id)}(?![\w-])", "…", message)
    message = _PARTICULARS.sub(lambda found: found["status"] or "…", message)
    return (kind + colon + message)[:_LONGEST]


def mismatch_of(error: str) -> CallMismatch | None:
    """The call that today's code does not make as it was recorded, if that is why a run stalled."""
    found = _MISMATCH.search(error)
    if found is None:
        return None
    position, recorded, now = found.groups()
    changed = _ARGUMENTS.search(now)
    return CallMismatch(
        call=int(position),
        recorded=recorded,
        now=" ".join(now.split()),
        arguments=changed[1].split(", ") if changed else [],
    )
