"""`torpor show`."""

import dataclasses
import itertools
from collections.abc import Iterator
from datetime import datetime
from typing import Annotated

import typer
from rich.text import Text

from torpor.control.control import MAX_PAGE
from torpor.model.backend import Backend
from torpor.model.store import FINAL
from torpor.model.values import to_plain
from torpor.model.views import Event, HistoryPage, LimitInfo, RunInfo
from torpor_cli import options
from torpor_cli.commands.listing import waits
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

_UNREAD_SHOWN = 10
_OVERDUE = 90
"""Past this many seconds, even a sweep should have woken it."""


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
    ] = 40,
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
        run = await backend.info(id)
        is_limited = any(wait.startswith("limit ") for wait in run.waiting_on)
        queues = await backend.limits(run=id) if is_limited else []
        if everything:
            page = await _whole_history(backend, id)
        else:
            page = await backend.history(id, cursor=cursor or "last", limit=limit)
    run = dataclasses.replace(run, progress=to_plain(run.progress))
    if json:
        limits = {"limits": [*map(dataclasses.asdict, queues)]}
        print_json(dataclasses.asdict(run) | limits | dataclasses.asdict(page), indent=2)
        return

    def link_to_page(word: str, cursor: str | None) -> list[Text]:
        length = None if limit == 40 else str(limit)
        command = target.command("show", id, cursor=cursor, limit=length, full=full)
        return [Text(f"{word}: {safe(command)}", "dim")] if cursor else []

    if_open = "see the later page" if page.later else None
    if run.status in FINAL and not page.later:
        if_open = "never finished"
    timeline = _timeline(page.events, full, if_open)
    lines = [
        *_summary(run, queues, full),
        Text(),
        *link_to_page("Earlier", page.earlier),
        *timeline,
    ]
    write(out, [*lines, *link_to_page("Later", page.later), *_advice(run, target)])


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
    yield Text.assemble((safe(run.id), "bold"), "  ", (run.status, STATUS_STYLES[run.status]))
    version = "" if run.version is None else f"version {run.version}, "
    facts: dict[str, Text | str | None] = {
        "workflow": Text.assemble(safe(run.workflow), (f"  {version}app {safe(run.app)}", "dim")),
        "parent": run.parent and safe(run.parent),
        "tags": safe(", ".join(run.tags)) or None,
        "priority": str(run.priority) if run.priority else None,
        "started": _when(run.created_at),
    }
    if run.status in FINAL:
        took = span((run.updated_at - run.created_at).total_seconds())
        facts["ended"] = _when(run.updated_at).append(f", after {took}", "dim")
    facts["waits for"] = waits(run)
    facts["queue"] = "; ".join(map(_place, queues))
    facts["unread"] = _unread(run, full)
    facts["wakes"] = _when(run.wake_at) if run.wake_at else None
    if run.progress is not None:
        facts["progress"] = value_text(run.progress, None if full else 200)
    if run.error and run.status == "failed":
        facts["error"] = Text(safe_lines(run.error)[0], "red")
    for name, fact in facts.items():
        if fact:
            yield _fit(Text.assemble((f"  {name:11}", "dim"), fact), full)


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


def _advice(run: RunInfo, target: Target) -> Iterator[Text]:
    due = run.wake_at or (run.updated_at if run.status == "pending" else None)
    if run.status == "stalled":
        yield from (Text(), *prose(run.error or "", "yellow"))
        yield from prose(f"Once it is mended:\n    {target.command('retry', run.id)}", "dim")
    elif run.status == "suspended":
        yield from prose(f"\nTo let it go on:\n    {target.command('resume', run.id)}", "dim")
    elif run.status == "failed":
        yield from prose(f"\nTo go on from there:\n    {target.command('retry', run.id)}", "dim")
    elif due and (late := (now() - due).total_seconds()) > _OVERDUE:
        advice = f'\nIt has been due for {span(late)}. Is anything working app "{run.app}"?'
        yield from prose(advice, "yellow")
    elif names := [w.removeprefix("signal ") for w in run.waiting_on if w.startswith("signal ")]:
        command = target.command("signal", run.id, names[0], "JSON")
        yield from prose(f"\nTo answer it:\n    {command}", "dim")
    elif names := [w.removeprefix("event ") for w in run.waiting_on if w.startswith("event ")]:
        command = target.command("publish", names[0], "JSON")
        yield from prose(f"\nTo publish it:\n    {command}", "dim")
