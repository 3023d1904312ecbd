"""`torpor schedules`."""

import dataclasses
from typing import Annotated

import typer

from torpor.client import Client
from torpor.model.errors import BadInput
from torpor.model.views import ScheduleInfo
from torpor_cli import options
from torpor_cli.output import out, print_json, relative, say, table, write
from torpor_cli.target import Target

_HEADING = ["NAME", "APP", "WORKFLOW", "CRON", "ZONE", "NEXT", "MADE BY"]


async def schedules(
    remove: Annotated[
        str | None,
        typer.Option("--remove", metavar="NAME", help="Remove this one, which a client made."),
    ] = None,
    app: options.AppName = None,
    json: options.Json = False,
    store: options.Store = None,
    token: options.Token = None,
) -> None:
    """List the schedules, with when each next starts a run.

    Examples:
        torpor schedules
        torpor schedules --remove digest-42
    """
    target = Target(store, token)
    async with target.open() as backend:
        client = Client(backend, app)
        if remove is not None:
            if not await client.unschedule(remove):
                raise BadInput(f"There is no schedule {remove!r}.")
            say(f'Removed schedule "{remove}".')
            return
        found = await client.schedules()
    if json:
        print_json([dataclasses.asdict(schedule) for schedule in found], indent=2)
    elif found:
        write(out, table(_HEADING, map(_cells, found)))
    else:
        say(f"No schedules. {target.missing_file_message or ''}", "dim")


def _cells(schedule: ScheduleInfo) -> list[str]:
    texts = [schedule.name, schedule.app, schedule.workflow or "", schedule.cron, schedule.tz]
    next_at = "never" if schedule.next_at is None else relative(schedule.next_at)
    return [*texts, next_at, "code" if schedule.declared else "client"]
