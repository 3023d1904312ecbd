"""`torpor limits`."""

import dataclasses
from collections.abc import Iterator

from rich.text import Text

from torpor.model.views import LimitInfo
from torpor_cli import options
from torpor_cli.output import out, print_json, say, table, write
from torpor_cli.target import Target


async def limits(
    app: options.AppFilter = None,
    json: options.Json = False,
    store: options.Store = None,
    token: options.Token = None,
) -> None:
    """List the limits that are busy, with how many hold a place and how many wait.

    Examples:
        torpor limits
        torpor limits --json | jq '.[] | select(.waiting > 100)'
    """
    target = Target(store, token)
    async with target.open() as backend:
        busy = await backend.limits(app=app)
    if json:
        print_json([dataclasses.asdict(limit) for limit in busy], indent=2)
    elif busy:
        write(out, _table(busy))
    if not busy and (target.missing_file_message or not json):
        say(f"No limit is busy. {target.missing_file_message or ''}", "dim")


def _table(busy: list[LimitInfo]) -> Iterator[Text]:
    has_many_apps = len({limit.app for limit in busy}) > 1
    rows = []
    for limit in busy:
        name = f"{limit.app}/{limit.name}" if has_many_apps else limit.name
        rows.append([name, limit.key or "-", str(limit.holding), str(limit.waiting)])
    return table(["LIMIT", "KEY", "HOLDING", "WAITING"], rows)
