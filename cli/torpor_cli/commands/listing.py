"""`torpor list` and `torpor count`."""

import dataclasses
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Annotated

import typer
from rich.cells import cell_len
from rich.text import Text

from torpor.client.run import count_in_parts
from torpor.model.views import RunInfo
from torpor_cli import options
from torpor_cli.batches import full_page
from torpor_cli.filters import Filter, with_filter_options
from torpor_cli.output import (
    STATUS_STYLES,
    WIDEST_COLUMN,
    now,
    out,
    print_json,
    relative,
    safe,
    say,
    search_progress,
    span,
    write,
)
from torpor_cli.target import Target

_LEAST_DETAIL = 30
"""With less room than this, a detail that does not fit gets a line of its own."""


@with_filter_options
async def list_runs(
    *,
    filter: Filter,
    limit: Annotated[
        int | None,
        typer.Option(
            "--limit", "-n", metavar="N", min=1, help="Default: 20 on a terminal, or else 100."
        ),
    ] = None,
    cursor: options.Cursor = None,
    everything: Annotated[bool, typer.Option("--all", help="Every match, not one page.")] = False,
    json: options.Json = False,
    store: options.Store = None,
    token: options.Token = None,
) -> None:
    """List runs, newest first, with what each waits for.

    Examples:
        torpor list
        torpor list --status stalled --workflow checkout
        torpor list --tag customer:42
        torpor list --all --json | jq -r '.[].id'
    """
    target = Target(store, token)
    query = filter._asdict()
    size = sys.maxsize if everything else limit or (20 if out.is_terminal else 100)
    async with target.open() as backend:
        with search_progress() as show:
            page = await full_page(backend, size, cursor, show, **query)
    if json:
        print_json([dataclasses.asdict(run) for run in page.runs], indent=2)
    elif page.runs:
        write(out, _table(page.runs))
    if not page.runs and (target.missing_file_message or not json):
        nothing = "No runs match." if any(query.values()) else "No runs."
        say(f"{nothing} {target.missing_file_message or ''}", "dim")
    if page.cursor is not None:
        more = target.command(
            "list", **query, limit=str(limit or ""), json=json, cursor=page.cursor
        )
        say(f"There are more. Add --all, or for the next page:\n    {more}", "dim")


@with_filter_options
async def count_runs(
    *,
    filter: Filter,
    json: options.Json = False,
    store: options.Store = None,
    token: options.Token = None,
) -> None:
    """Print how many runs match.

    Examples:
        torpor count --status failed
        torpor count --tag customer:42 --workflow checkout
    """
    target = Target(store, token)
    query = filter._asdict()
    total = 0
    async with target.open() as backend:
        with search_progress() as show:
            async for number in count_in_parts(backend, **query):
                total += number
                show(number)
    print_json(total)  # A number is its own JSON, so --json changes nothing.
    if target.missing_file_message:
        say(target.missing_file_message, "dim")


def waits(run: RunInfo) -> str:
    """Its open calls, with those that are alike counted."""
    names = {name: run.waiting_on.count(name) for name in run.waiting_on}
    return safe(", ".join(name + f" ({n})" * (n > 1) for name, n in names.items()))


def failing(run: RunInfo) -> str:
    """The step that is being tried again, with its last error. Empty if there is none."""
    step = run.failing
    if step is None:
        return ""
    others = f" (and {step.others:,} more)" if step.others else ""
    times = "once" if step.attempts == 1 else f"{step.attempts:,} times"
    return safe(f"step {step.name}{others} has failed {times}: {step.error}")


def _detail(run: RunInfo) -> str:
    if run.error:
        first, *rest = run.error.removeprefix(f'Run "{run.id}" is stalled: ').split("\n")
        # Code that does not fit says in two lines how it differs. Other causes come first.
        particulars = [line for line in rest if line.lstrip().startswith(("call ", "the code now"))]
        return safe(" ".join((";".join(particulars) or first).split()))
    notes = ["cleaning up"] * run.cancelling + ["overdue"] * bool(run.overdue_since)
    if run.handling:
        notes.append(safe(f"handling {run.handling}"))
    return "; ".join(filter(None, [*notes, failing(run) or _waiting(run)]))


def _waiting(run: RunInfo) -> str:
    if run.wake_at is None:
        return waits(run)
    when = (
        f"wakes {relative(run.wake_at)}" if run.wake_at > now() else f"due {relative(run.wake_at)}"
    )
    return when if run.waiting_on == ["sleep"] else f"{waits(run)}; {when}"


def _table(runs: list[RunInfo]) -> Iterator[Text]:
    apps = Counter(workflow for workflow, _ in {(run.workflow, run.app) for run in runs})
    rows = [(["ID", "WORKFLOW", "STATUS", "AGE", "DETAIL"], ["bold"] * 5)]
    for run in runs:
        workflow = f"{run.app}/{run.workflow}" if apps[run.workflow] > 1 else run.workflow
        age = span(max(round((now() - run.created_at).total_seconds()), 1)).split()[0]
        cells = [safe(run.id), safe(workflow), run.status, age, _detail(run)]
        rows.append((cells, ["", "", STATUS_STYLES[run.status], "dim", ""]))
    widths = [min(max(cell_len(row[i]) for row, _ in rows), WIDEST_COLUMN) for i in range(4)]
    for cells, styles in rows:
        line = Text()
        detail = Text(cells[-1], styles[-1])
        for cell, style, width in zip(cells, styles, widths, strict=False):
            line.append(cell, style).append(" " * (max(width - cell_len(cell), 0) + 2))
        room = out.width - line.cell_len if out.is_terminal else sys.maxsize
        if detail and room < min(detail.cell_len, _LEAST_DETAIL):
            line.rstrip()
            yield line
            line = Text("  └ ", "dim")
            room = out.width - 4
        detail.truncate(max(room, 1), overflow="ellipsis")
        line.append(detail).rstrip()
        yield line
