"""`torpor check`: which runs would stall under this code, and which old versions can go."""

import asyncio
import contextlib
import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import cast

import typer
from rich.text import Text

from torpor.control.control import Control
from torpor.control.table import Table
from torpor.engine.builds import build_of
from torpor.engine.check import find_mismatch
from torpor.model.errors import BadInput
from torpor.model.names import CANARY, is_doctors
from torpor.model.plugins import DEFAULT_STORE
from torpor.model.store import Store
from torpor.workflow.app import App
from torpor_cli import options
from torpor_cli.batches import UNFINISHED, find_runs, for_each
from torpor_cli.loading import load_app
from torpor_cli.output import count, out, print_json, prose, safe, write
from torpor_cli.target import Target

_LISTED = 5


@dataclass
class Mismatch:
    """The runs of one workflow that would stall for one cause."""

    workflow: str
    cause: str
    runs: list[str]


@dataclass
class Findings:
    """What `--json` prints."""

    app: str
    checked: int
    misfits: list[Mismatch]
    mended: list[str]
    """Stalled runs that fit this code."""
    unneeded_versions: dict[str, list[int]]
    other_apps: list[str]
    """Given only where this app has never been on the store, since it may have been renamed."""


def check(
    file: options.File,
    app: options.AppName = None,
    json: options.Json = False,
    store: options.Store = None,
    token: options.Token = None,
) -> None:
    """Before a deploy, find the runs that this code would stall.

    It replays every unfinished run against FILE, runs no step and writes nothing. It exits with 1
    if any run does not fit.

    Examples:
        torpor check orders.py
        torpor check orders.py --store https://fn.example.com && ./deploy
    """
    target = Target(store, token)
    with contextlib.redirect_stdout(sys.stderr):
        code = load_app(file, app)
    # A mistyped path must not pass for a store where every run fits.
    if target.missing_file_message and target.url != DEFAULT_STORE:
        raise BadInput(f"{target.missing_file_message} Nothing was checked.")
    with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):  # noqa: PTH123
        findings = asyncio.run(_examine(code, target))
    if json:
        print_json(asdict(findings), indent=2)
    else:
        write(out, _report(findings, file, target))
    if findings.misfits:
        raise typer.Exit(1)


async def _examine(app: App, target: Target) -> Findings:
    async with target.open() as backend:
        # A function's backend has the two reads of a store that a replay needs.
        table = backend.table if isinstance(backend, Control) else Table(cast(Store, backend))
        runs = await find_runs(backend, UNFINISHED, app=app.name)
        runs = [run for run in runs if not (run.workflow == CANARY and is_doctors(run.id))]
        causes: dict[str, str] = {}
        build = build_of(app)

        async def replay(id: str) -> None:
            mismatch = await find_mismatch(table, app, id, build)
            if mismatch:
                causes[id] = mismatch.cause

        await for_each([run.id for run in runs], "Replay", replay)
        deployed = set() if runs else {workflow.app for workflow in await backend.workflows()}
    groups = defaultdict(list)
    for run in runs:
        if run.id in causes:
            groups[run.workflow, causes[run.id]].append(run.id)
    needed = {(run.workflow, run.version) for run in runs}
    unneeded = {
        name: [version for version in sorted(versions)[:-1] if (name, version) not in needed]
        for name, versions in app.workflows.items()
    }
    return Findings(
        app.name,
        len(runs),
        sorted((Mismatch(*key, ids) for key, ids in groups.items()), key=lambda g: -len(g.runs)),
        [run.id for run in runs if run.status == "stalled" and run.id not in causes],
        {name: versions for name, versions in unneeded.items() if versions},
        [] if app.name in deployed else sorted(deployed),
    )


def _report(findings: Findings, file: str, target: Target) -> Iterator[Text]:
    for group in findings.misfits:
        title = f"✗ {count(len(group.runs), 'run')} of {safe(group.workflow)} would stall"
        more = len(group.runs) - _LISTED
        ids = ", ".join(group.runs[:_LISTED]) + f" and {more:,} more" * (more > 0)
        yield Text(title, "bold red")
        yield from prose(ids, "cyan", 2)
        yield from prose(group.cause[:1].upper() + group.cause[1:], indent=2)
        yield Text()
    if findings.mended:
        yield from prose(f"{count(len(findings.mended), 'stalled run')} would go on.", "green")
    for name, versions in findings.unneeded_versions.items():
        listed = f"version{'s' * (len(versions) > 1)} {', '.join(map(str, versions))}"
        yield from prose(f"No unfinished run needs {listed} of {name}.")
    if findings.other_apps:
        others = ", ".join(findings.other_apps)
        warning = (
            f'App "{findings.app}" is new to this store, and will not work the runs of: {others}.'
        )
        yield from prose(warning, "yellow")
    total = count(findings.checked, "unfinished run")
    stalling = sum(len(group.runs) for group in findings.misfits)
    if stalling:
        yield from prose(f"{stalling:,} of {total} would stall under {file}.", "bold red")
    elif findings.checked:
        yield from prose(f"✓ {total} checked, and none would stall under {file}.", "bold green")
    else:
        yield from prose(f'App "{findings.app}" has no unfinished runs in {target}.')
