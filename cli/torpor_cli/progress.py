"""What `torpor run` shows while it works: a line for each call, and below them what is open.

Events come from the engine as it records them, and from the history for what another process did.
So an event can arrive twice, and the second is dropped. On a terminal, the open calls are redrawn
in a footer. Elsewhere each wait is printed once, when it begins.
"""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from rich.console import Group
from rich.live import Live
from rich.segment import Segment, Segments
from rich.text import Text

from torpor.engine.observer import Observer
from torpor.model.store import FINAL
from torpor.model.views import Event, RunInfo
from torpor_cli.logs import stamped
from torpor_cli.output import count, err, moment, now, prose, relative, safe, span, write
from torpor_cli.streams import Tap
from torpor_cli.target import Target
from torpor_cli.timeline import Row, Timeline, headline, value_text

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_MAX_OPEN_SHOWN = 8
_BAR_WIDTH = 24
_INDENT = " " * 12


class Progress(Observer):
    """Follows one run and those that it starts. It may be told from any thread."""

    def __init__(self, id: str, target: Target | None, taps: Sequence[Tap]) -> None:
        """`target` is None where no other process could reach the run."""
        self._id = id
        self._target = target
        self._taps = [tap for tap in taps if tap.isatty()]
        self._lock = threading.RLock()
        self._timelines: defaultdict[str, Timeline] = defaultdict(Timeline)
        self._children: dict[str, str] = {}
        self._seen: set[tuple[str, int, int | None]] = set()
        self._live: Live | None = None
        self.run: RunInfo | None = None
        """As it last stood."""
        self.spawned: list[str] = []
        self.on_change: Callable[[], None] = lambda: None

    def start(self) -> None:
        if not err.is_interactive:
            return
        self._live = Live(
            console=err,
            get_renderable=lambda: Group(*self._footer()),
            transient=True,
            refresh_per_second=10,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._live.start()
        err.show_cursor()  # After `kill -9` nothing would bring it back.
        for tap in self._taps:
            tap.sink = lambda text: err.print(Segments([Segment(text)]), end="")

    def close(self) -> None:
        live = self._live
        self._live = None
        if live is not None:
            for tap in self._taps:
                tap.flush_partial_line()
                tap.sink = None
            live.stop()

    def note(self, text: str) -> None:
        """Print a dim line that is about no one call."""
        write(err, [stamped(Text(f"· {safe(text)}", "dim"))])

    def reconnect(self, run: RunInfo, events: list[Event]) -> None:
        """Take in what happened before, and show only what is still open."""
        with self._lock:
            self.run = run
            timeline = self._timelines[self._id]
            for event in filter(self._is_new, events):
                timeline.add(event)
            for row in [*timeline.open.values()][:_MAX_OPEN_SHOWN]:
                if not err.is_interactive:
                    self._print(run, row)
                self._show_how_to_answer(run, row)

    def catch_up(self, run: RunInfo, events: list[Event]) -> None:
        """Show the calls that another process has worked on."""
        last_retry = max((i for i, e in enumerate(events) if e.type == "retried"), default=0)
        self.recorded(run, [e for e in events[last_retry:] if e.call and e.type != "rejected"])

    def recorded(self, run: RunInfo, events: list[Event]) -> None:
        with self._lock:
            own = run.id == self._id
            if not own:
                self._children[run.id] = run.workflow
            elif self.run is None or run.updated_at >= self.run.updated_at:
                self.run = run
            for event in filter(self._is_new, events) if own else events:
                self._show(run, event, self._timelines[run.id].add(event))
            if not own and run.status == "stalled":
                write(err, prose(run.error or "", "yellow", len(_INDENT)))
            if not own and run.status in FINAL:
                self._timelines.pop(run.id, None)
                del self._children[run.id]
        if own and (run.status in FINAL or run.status == "stalled"):
            self.on_change()

    def _is_new(self, event: Event) -> bool:
        if event.type in ("started", "retried"):
            self._seen.clear()
        if event.call is None or event.type in ("heartbeat", "rejected"):
            return True
        key = event.type, event.call, event.attempt
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new

    def _show(self, run: RunInfo, event: Event, row: Row) -> None:
        if event.type == "called":
            if not self._live and event.kind in ("sleep", "signal", "event", "result", "call"):
                self._print(run, row)
            self._show_how_to_answer(run, row)
            if event.kind == "spawn":
                self.spawned.append(event.value)
        elif event.type == "returned" and event.kind == "sleep":
            if self._live:
                self._print(run, row)
        elif event.type not in ("attempted", "heartbeat", "completed", "failed", "cancelled"):
            self._print(run, row)

    def _print(self, run: RunInfo, row: Row) -> None:
        for tap in self._taps:
            tap.flush_partial_line()
        line = stamped(self._child_label(run.id) + headline(row))
        if err.is_terminal:
            line.truncate(err.width, overflow="ellipsis")
        lines = [line]
        if row.last.error is not None:
            style = "red" if row.last.type == "raised" else "yellow"
            lines += prose(row.last.error, style, len(_INDENT))
        write(err, lines)

    def _show_how_to_answer(self, run: RunInfo, row: Row) -> None:
        if row.first.kind == "signal" and self._target:
            command = self._target.command("signal", run.id, row.first.name or "", "JSON")
            self.note(f"to answer: {command}")
        elif row.first.kind == "event" and self._target:
            command = self._target.command("publish", row.first.name or "", "JSON", app=run.app)
            self.note(f"to publish it: {command}")

    def _child_label(self, id: str) -> Text:
        workflow = self._children.get(id)
        return Text() if workflow is None else Text.assemble((f"  {safe(workflow)} ", "cyan"))

    def _footer(self) -> Iterator[Text]:
        """Takes no lock: the display holds its own when it calls this."""
        run = self.run
        rows = [
            (id, row)
            for id, timeline in [*self._timelines.items()]
            for row in [*timeline.open.values()]
        ]
        lines = [self._child_label(id) + _open_line(row) for id, row in rows[:_MAX_OPEN_SHOWN]]
        if len(rows) > _MAX_OPEN_SHOWN:
            lines.append(Text(f"  and {count(len(rows) - _MAX_OPEN_SHOWN, 'more call')}", "dim"))
        if run and (run.status == "suspended" or not rows):
            waits = f": {', '.join(run.waiting_on)}" if run.waiting_on and not rows else ""
            lines.append(Text(f"{_spinner()} {run.status}{safe(waits)}", "dim"))
        for line in lines:
            line.pad_left(10)
            line.truncate(err.width - 3, overflow="ellipsis")  # Leaves room for the echo of ^C.
            yield line


def _spinner() -> str:
    return _SPINNER[int(now().timestamp() * 10) % len(_SPINNER)]


def _open_line(row: Row) -> Text:
    line = Text.assemble((_spinner(), "cyan"), " ", row.label)
    last = row.last
    elapsed = (now() - last.at).total_seconds()
    if last.type == "retrying" or row.attempt > 1:
        line.append(f"  attempt {row.attempt + (last.type == 'retrying')}", "yellow")
    if last.until is None:
        line.append(f"  {span(int(elapsed))}" if elapsed >= 1 else "", "dim")
        return line.append("" if row.progress is None else f"  at {value_text(row.progress)}")
    if last.kind in ("signal", "result"):
        return line.append(f"  times out {relative(last.until)}", "dim")
    total = max((last.until - last.at).total_seconds(), 0.001)
    done = round(_BAR_WIDTH * min(max(elapsed / total, 0), 1))
    line.append(f"  {'━' * done}", "blue").append("─" * (_BAR_WIDTH - done), "dim")
    left = total - elapsed
    line.append(f"  {span(math.ceil(left))} left" if left > 0 else "  due")
    return line.append(f", until {moment(last.until)}" if total >= 60 else "", "dim")
