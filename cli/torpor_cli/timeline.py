"""A run's events, folded into one row for each call, and those rows as lines of text."""

import math
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from rich.text import Text

from torpor.model.views import Event
from torpor.workflow.calls import describe_call
from torpor_cli.output import moment, relative, safe, span, to_json

_ENDINGS = {"returned", "raised", "expired", "dropped"}
_MARKS = {
    "returned": ("✓", "green"),
    "completed": ("✓", "bold green"),
    "raised": ("✗", "red"),
    "failed": ("✗", "bold red"),
    "rejected": ("!", "yellow"),
    "retrying": ("↻", "yellow"),
    "expired": ("○", "yellow"),
    "dropped": ("○", "dim"),
    "cancelled": ("○", "bold"),
    "started": ("▸", "bold"),
    "signalled": ("←", "magenta"),
    "asked": ("←", "magenta"),
    "answered": ("→", "magenta"),
    "called": ("…", "blue"),
    "attempted": ("…", "cyan"),
    "postponed": ("…", "blue"),
}
_WORDS = {
    "signalled": "got signal",
    "asked": "got question",
    "reported": "progress",
    "cancelling": "asked to cancel",
}
_SHOWN_ATTEMPTS = 4


@dataclass
class Row:
    """A call, or an event that is about none. A page may begin after the call did."""

    first: Event
    last: Event
    """The latest event that is not a heartbeat."""
    attempt: int = 1
    progress: Any = None
    failed_attempts: list[Event] = field(default_factory=list)

    @property
    def call(self) -> int | None:
        """The position of its call, if it is a call's row."""
        return None if self.first.type == "rejected" else self.first.call

    @property
    def is_open(self) -> bool:
        return self.call is not None and self.last.type not in _ENDINGS

    @property
    def began(self) -> datetime | None:
        return self.first.at if self.first.type in ("called", "attempted") else None

    @property
    def label(self) -> str:
        """What the row is about, safe for a terminal."""
        event = self.first
        if event.type == "rejected":
            return safe(f"rejected {event.kind} {event.name or ''}".strip())
        if event.kind is None:
            return safe(f"{_WORDS.get(event.type, event.type)} {event.name or ''}".strip())
        label = safe(describe_call(event.kind, event.name or ""))
        if event.kind == "sleep" and self.began and event.until:
            # The call is recorded a moment after its clock was read, so 1s would show as 995ms.
            seconds = (event.until - event.at).total_seconds()
            return f"{label} {span(math.ceil(seconds * 10) / 10 if seconds > 0.05 else seconds)}"
        return f"wait for {label}" if event.kind in ("signal", "event", "result") else label


class Timeline:
    """Folds events into rows. `open` has the rows of unfinished calls, by position."""

    def __init__(self) -> None:
        self.open: dict[int, Row] = {}

    def add(self, event: Event) -> Row:
        """The row that the event belongs to. It is a new one if the event is its `first`."""
        if event.call is None or event.type == "rejected":
            if event.type in ("started", "completed", "cancelled"):
                self.open.clear()
            return Row(event, event)
        if event.type == "called" or event.call not in self.open:
            self.open[event.call] = Row(event, event)
        row = self.open[event.call]
        row.attempt = event.attempt or row.attempt
        if event.type == "heartbeat":
            row.progress = event.value
        else:
            row.last = event
        if event.type == "retrying":
            row.failed_attempts.append(event)
        if event.type in _ENDINGS:
            del self.open[event.call]
        return row


def value_text(value: Any, longest: int | None = 200) -> str:
    """The value as one line of JSON, cut to `longest` characters."""
    text = to_json(value)
    return text if longest is None or len(text) <= longest else f"{text[: longest - 1]}…"


def headline(row: Row, *, full: bool = False, if_open: str | None = None) -> Text:
    """`if_open` is what to say of an open call, where the events do not reach the present."""
    first = row.first
    last = row.last
    longest = None if full else 200
    mark = ("!", "yellow") if last.unused else _MARKS.get(last.type, ("·", "dim"))
    line = Text.assemble(mark, " ", row.label)
    if first.type == "called" and first.value is not None:
        line.append(f" {'to' if first.kind == 'send' else 'as'} {safe(str(first.value))}", "cyan")
    remarks = ", ".join(_remarks(row, if_open))
    if remarks:
        line.append(f"  {remarks}", "dim")
    if last.type == "started":
        arguments = (f"{safe(k)}={value_text(v, longest)}" for k, v in last.value.items())
        line.append(f"  {' '.join(arguments)}", "dim")
    elif row.is_open and row.progress is not None:
        line.append(f"  at {value_text(row.progress, longest)}")
    elif last.value is not None and not row.is_open and last.kind not in ("spawn", "promise"):
        line.append(" → " if last.type in ("returned", "completed") else "  ", "dim")
        line.append(value_text(last.value, longest))
    return line


def _remarks(row: Row, if_open: str | None) -> Iterator[str]:
    last = row.last
    if row.is_open and if_open:
        yield if_open
    elif last.type == "retrying" and last.until:
        yield f"attempt {row.attempt + 1} at {moment(last.until)} ({relative(last.until)})"
    elif last.type == "called" and last.until:
        yield f"until {moment(last.until)} ({relative(last.until)})"
    elif last.type == "attempted":
        yield f"attempt {row.attempt} began {relative(last.at)}".replace(" now", " just now")
    elif last.type in _ENDINGS:
        took = (last.at - row.began).total_seconds() if row.began else None
        ending = {"expired": "timed out", "dropped": "cancelled"}.get(last.type)
        if ending:
            yield ending if took is None else f"{ending} after {span(took)}"
        elif last.kind == "sleep" and row.first.until:
            late = (last.at - row.first.until).total_seconds()
            if late >= 1:
                yield f"woke {span(late)} late"
        elif took is not None and last.kind != "promise":
            yield span(took)
        if last.unused:
            yield "succeeded after the workflow had stopped waiting"
        if row.attempt > 1:
            yield f"{row.attempt} attempts"


def details(row: Row, full: bool, run_traceback: str) -> Iterator[tuple[str, str]]:
    """Lines and their styles: each attempt's error, and the traceback of the last.

    `run_traceback` is that of the run's failure. It begins with that of the step to blame.
    """
    errors = [*row.failed_attempts]
    if row.last.error is not None and row.last.type != "retrying":
        errors.append(row.last)
    if not full and len(errors) > _SHOWN_ATTEMPTS + 1:
        yield f"({len(errors) - _SHOWN_ATTEMPTS} earlier attempts failed too)", "dim"
        errors = errors[-_SHOWN_ATTEMPTS:]
    for event in errors:
        attempt = f"attempt {event.attempt or row.attempt}: " if row.failed_attempts else ""
        style = "yellow" if event.type in ("retrying", "rejected") else "red"
        yield f"{attempt}{event.error}", style
        repeated = event.type == "raised" and run_traceback.startswith(event.traceback or "")
        if event.traceback and (full or (event is errors[-1] and not repeated)):
            trace = event.traceback if full else frames(event.traceback, event.error)
            if trace:
                yield textwrap.indent(trace, "  "), "dim"


def frames(traceback: str, error: str | None) -> str:
    """A traceback that is shown beside its error: without that again, and without carets."""
    lines = traceback.split("\n")
    if error and traceback.endswith(error.rstrip()):
        # What is left of the error's first line is the module of its class.
        lines = traceback.removesuffix(error.rstrip()).split("\n")[:-1]
    return "\n".join(line for line in lines if line.strip(" ^~"))
