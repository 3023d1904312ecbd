"""`torpor limits`."""

import dataclasses
from collections.abc import Iterator

from rich.cells import cell_len
from rich.text import Text

from torpor.model.views import LimitInfo
from torpor_cli import options
from torpor_cli.output import out, print_json, safe, say, write
from torpor_cli.target import Target

_WIDEST_COLUMN = 40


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
    rows = [["LIMIT", "KEY", "HOLDING", "WAITING"]]
    for limit in busy:
        name = f"{limit.app}/{limit.name}" if has_many_apps else limit.name
        rows.append([safe(name), safe(limit.key) or "-", str(limit.holding), str(limit.waiting)])
    widths = [min(max(map(cell_len, column)), _WIDEST_COLUMN) for column in zip(*rows, strict=True)]
    for number, row in enumerate(rows):
        cells = zip(row, widths, strict=True)
        line = "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in cells)
        yield Text(line.rstrip(), "" if number else "bold")
