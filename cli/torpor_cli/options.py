"""The arguments and options that several commands take."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from torpor.model.errors import TorporError
from torpor_cli.target import Target


def complete_id(context: typer.Context, incomplete: str) -> list[str]:
    """Only from a local file: a key press must not wait for a network."""
    target = Target(context.params.get("store"))

    async def newest() -> list[str]:
        async with target.open() as backend:
            return [run.id for run in (await backend.runs(limit=500)).runs]

    try:
        ids = asyncio.run(newest()) if target.file else []
    except TorporError:
        return []
    # Shells expand what a completion gives them.
    return [id for id in ids if id.startswith(incomplete) and not set(id) & set("$`\\\"'")]


Store = Annotated[
    str | None,
    typer.Option(
        "--store",
        metavar="TARGET",
        help="Where the runs are. Default: $TORPOR_STORE, or sqlite:///.torpor/runs.db.",
    ),
]
Token = Annotated[
    str | None,
    typer.Option(
        "--token", envvar="TORPOR_TOKEN", help="For a function's URL. Default: $TORPOR_TOKEN."
    ),
]
AppName = Annotated[
    str | None, typer.Option("--app", metavar="NAME", help="The app, where there are several.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
File = Annotated[
    str,
    typer.Argument(metavar="FILE.py", help="The file that has the App, or a module: shop.flows."),
]
RunId = Annotated[
    str, typer.Argument(metavar="ID", help="The run's id.", autocompletion=complete_id)
]
NewId = Annotated[
    str | None,
    typer.Option("--id", help="The run's id. The same id reconnects. Default: a new one."),
]
Pairs = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="NAME=VALUE ...",
        help="The workflow's arguments, each read by its parameter's annotation.",
    ),
]
Input = Annotated[
    Path | None,
    typer.Option(
        "--input", metavar="FILE.json", help="Arguments as a JSON object. NAME=VALUE overrides it."
    ),
]
Tags = Annotated[
    list[str] | None,
    typer.Option("--tag", metavar="TEXT", help="A text to find the run by. Give it up to 8 times."),
]
Priority = Annotated[
    int | None,
    typer.Option("--priority", metavar="N", help="From -10 to 10, higher first. Default: 0."),
]
Delay = Annotated[
    str | None,
    typer.Option("--delay", metavar="DURATION", help="Store the run now, and begin it then."),
]
Grace = Annotated[
    str,
    typer.Option("--grace", metavar="DURATION", help="How long steps get to finish on SIGTERM."),
]
Port = Annotated[
    int, typer.Option(metavar="N", min=0, max=65535, help="The port, or 0 for any free one.")
]
Host = Annotated[
    str,
    typer.Option(
        help="The address to listen on; 0.0.0.0 is all of them.",
        # To a socket, an empty address is all of them too.
        callback=lambda host: host.strip() or "127.0.0.1",
    ),
]
AppFilter = Annotated[str | None, typer.Option("--app", metavar="NAME", help="Runs of this app.")]
Cursor = Annotated[
    str | None, typer.Option("--cursor", help="Another page, as the last one gave it.")
]
