"""`torpor show`."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import Annotated

import typer
from rich.text import Text

from torpor.control.control import MAX_PAGE
from torpor.model.backend import Backend
from torpor.model.reports import Standing
from torpor.model.store import FINAL
from torpor.model.values import to_plain
from torpor.model.views import Event, HistoryPage, LimitInfo, RunInfo
from torpor_cli import options
from torpor_cli.commands.listing import failing, waits
from torpor_cli.output import (
    STATUS_STYLES,
    clock,
    now,
    out,
    print_json,
    prose,
    relative,
    safe,
    safe_lines,
    span,
    write,
)
from torpor_cli.target import Target
from torpor_cli.timeline import Timeline, details, headline, value_text

_PAGE_LENGTH = 40
_UNREAD_SHOWN = 10


async def show(
    id: options.RunId,
    limit: Annotated[
        int,
        typer.Option(
            "--limit",
            "-n",
            metavar="N",
            min=1,
            max=MAX_PAGE,
            help="A page's length, in commits: about one for each call.",
        ),
    ] = _PAGE_LENGTH,
    cursor: options.Cursor = None,
    everything: Annotated[
        bool, typer.Option("--all", help="The whole timeline, not its last page.")
    ] = False,
    full: Annotated[
        bool, typer.Option("--full", help="Whole values, and every attempt's traceback.")
    ] = False,
    json: options.Json = False,
    store: options.Store = None,
    token: options.Token = None,
) -> None:
    """Show where a run stands, and its timeline.

    Examples:
        torpor show order-42
        torpor show order-42 --all --full | less
        torpor show order-42 --json | jq .status
    """
    target = Target(store, token)
    async with target.open() as backend:
        standing = await backend.standing(id)
        if everything:
            page = await _whole_history(backend, id)
        else:
            page = await backend.history(id, cursor=cursor or "last", limit=limit)
    run = dataclasses.replace(standing.run, progress=to_plain(standing.run.progress))
    if json:
        more = {
            "limits": [*map(dataclasses.asdict, standing.queues)],
            "blocked_by": standing.blocked_by,
            "retry_refusal": standing.retry_refusal,
        }
        print_json(dataclasses.asdict(run) | more | dataclasses.asdict(page), indent=2)
        return

    def link_to_page(word: str, cursor: str | None) -> list[Text]:
        length = None if limit == _PAGE_LENGTH else str(limit)
        command = target.command("show", id, cursor=cursor, limit=length, full=full)
        return [Text(f"{word}: {safe(command)}", "dim")] if cursor else []

    if_open = "see the later page" if page.later else None
    if run.status in FINAL and not page.later:
        if_open = "never finished"
    timeline = _timeline(page.events, full, if_open)
    lines = [
        *_summary(run, standing.queues, full),
        Text(),
        *link_to_page("Earlier", page.earlier),
        *timeline,
    ]
    write(out, [*lines, *link_to_page("Later", page.later), *_advice(standing, target)])


async def _whole_history(backend: Backend, id: str) -> HistoryPage:
    page = await backend.history(id, limit=MAX_PAGE)
    events = [*page.events]
    while page.later:
        page = await backend.history(id, cursor=page.later, limit=MAX_PAGE)
        events += page.events
    return HistoryPage(events, None, None)


def _when(at: datetime) -> Text:
    return Text.assemble(f"{at.astimezone():%Y-%m-%d %H:%M:%S %Z}", (f"  {relative(at)}", "dim"))


def _summary(run: RunInfo, queues: list[LimitInfo], full: bool) -> Iterator[Text]:
    status = Text(run.status, STATUS_STYLES[run.status])
    if run.cancelling:
        status.append(", cleaning up after a cancel", "yellow")
    elif run.handling:
        status.append(safe(f", handling {run.handling}"), "yellow")
    yield Text.assemble((safe(run.id), "bold"), "  ", status)
    version = "" if run.version is None else f"version {run.version}, "
    facts: dict[str, list[Text] | Text | str | None] = {
        "workflow": Text.assemble(safe(run.workflow), (f"  {version}app {safe(run.app)}", "dim")),
        "parent": run.parent and safe(run.parent),
        "tags": safe(", ".join(run.tags)) or None,
        "priority": str(run.priority) if run.priority else None,
        "started": _when(run.created_at),
    }
    if run.status in FINAL:
        took = span((run.updated_at - run.created_at).total_seconds())
        facts["ended"] = _when(run.updated_at).append(f", after {took}", "dim")
    facts["waits for"] = _each_wait(run) if len(run.waits) > 1 else waits(run)
    facts["failing"] = Text(failing(run), "red")
    facts["queue"] = "; ".join(map(_place, queues))
    facts["unread"] = _unread(run, full)
    facts["wakes"] = _when(run.wake_at) if run.wake_at else None
    if run.progress is not None:
        facts["progress"] = value_text(run.progress, None if full else 200)
    if run.error and run.status == "failed":
        facts["error"] = Text(safe_lines(run.error)[0], "red")
    for name, fact in facts.items():
        lines = fact if isinstance(fact, list) else [fact]
        for number, line in enumerate(filter(None, lines)):
            yield _fit(Text.assemble((f"  {'' if number else name:11}", "dim"), line), full)


def _each_wait(run: RunInfo) -> list[Text]:
    """A line for each, with its own deadline. Those that are alike are counted."""
    lines = []
    for wait, count in Counter(run.waits).items():
        line = Text(safe(wait.what) + f" ({count})" * (count > 1))
        lines.append(line + Text("  until ", "dim") + _when(wait.until) if wait.until else line)
    return lines


def _unread(run: RunInfo, full: bool) -> Text | None:
    """Such as "paid (3), cancel  waiting to be read"."""
    if not run.unread:
        return None
    names = []
    for name, repeats in itertools.groupby(run.unread):
        count = len([*repeats])
        names.append(safe(name) if count == 1 else f"{safe(name)} ({count:,})")
    if len(names) > _UNREAD_SHOWN and not full:
        names[_UNREAD_SHOWN:] = [f"… {len(run.unread):,} in all"]
    note = "never read" if run.status in ("completed", "cancelled") else "waiting to be read"
    return Text.assemble(", ".join(names), (f"  {note}", "dim"))


def _place(queue: LimitInfo) -> str:
    key = f", key {queue.key}" if queue.key else ""
    return safe(f"place {queue.place:,} of {queue.waiting:,} for limit {queue.name}{key}")


def _fit(line: Text, full: bool) -> Text:
    if out.is_terminal and not full:
        line.truncate(out.width, overflow="ellipsis")
    return line


def _timeline(events: list[Event], full: bool, if_open: str | None) -> Iterator[Text]:
    timeline = Timeline()
    rows = []
    for event in events:
        row = timeline.add(event)
        if row.first is event:
            rows.append(row)
    digits = len(str(max((row.call or 0 for row in rows), default=0)))
    run_traceback = (events[-1].traceback or "") if events and events[-1].type == "failed" else ""
    day = None
    for row in rows:
        at = row.first.at.astimezone()
        if at.date() != day:
            day = at.date()
            yield Text(f"{at:%a %Y-%m-%d}", "dim")
        margin = f"  {clock(at)}  {row.call or '':>{digits}} "
        line = Text.assemble((margin, "dim"), headline(row, full=full, if_open=if_open))
        # A child's id is there to be copied.
        yield _fit(line, full or (row.first.kind == "spawn"))
        for text, style in details(row, full, run_traceback):
            yield from prose(text, style, indent=4 if text.startswith(" ") else len(margin) + 2)


def _awaited(run: RunInfo, kind: str) -> list[str]:
    """The names of the signals, or of the events, that the run waits for."""
    return [wait.partition(" ")[2] for wait in run.waiting_on if wait.startswith(f"{kind} ")]


def _advice(standing: Standing, target: Target) -> Iterator[Text]:
    run = standing.run
    signals = _awaited(run, "signal")
    events = _awaited(run, "event")
    if run.overdue_since:
        late = span((now() - run.overdue_since).total_seconds())
        advice = f'\nIt has been due for {late}. Is anything working app "{run.app}"?'
        yield from prose(advice, "yellow")
    elif run.has_new_message and run.status != "stalled":
        advice = f'\nIt has a message that nothing working app "{run.app}" has picked up yet.'
        yield from prose(advice, "yellow")
    if "cancel" in run.unread and run.status in ("stalled", "failed"):
        yield from prose("\nA cancel is waiting to be read. A retry would carry it out.", "yellow")
    if run.status == "stalled":
        yield from (Text(), *prose(run.error or "", "yellow"))
        yield from prose(f"Once it is mended:\n    {target.command('retry', run.id)}", "dim")
    elif run.status == "suspended":
        yield from prose(f"\nTo let it go on:\n    {target.command('resume', run.id)}", "dim")
    elif standing.retry_refusal:
        yield from prose(f"\n{standing.retry_refusal}", "dim")
    elif run.status == "failed":
        yield from prose(f"\nTo go on from there:\n    {target.command('retry', run.id)}", "dim")
    elif standing.blocked_by:
        command = target.command("show", standing.blocked_by)
        yield from prose(f"\nIt waits for a run that is stalled:\n    {command}", "yellow")
    elif run.has_new_message:
        return  # That message may be the answer already.
    elif signals:
        command = target.command("signal", run.id, signals[0], "JSON")
        yield from prose(f"\nTo answer it:\n    {command}", "dim")
    elif events:
        command = target.command("publish", events[0], "JSON", app=run.app)
        yield from prose(f"\nTo publish it:\n    {command}", "dim")
