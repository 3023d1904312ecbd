"""`torpor stream`: following what a run emits."""

from typing import Annotated

import typer

from torpor.client.run import follow
from torpor.model.values import to_plain
from torpor.model.views import StreamItem, fields_of
from torpor_cli import options
from torpor_cli.output import print_json
from torpor_cli.target import Target


async def stream(
    id: options.RunId,
    after: Annotated[
        int | None, typer.Option(metavar="OFFSET", help="Begin after the item with this offset.")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print each item's offset, step and attempt too.")
    ] = False,
    store: options.Store = None,
    token: options.Token = None,
) -> None:
    """Print what a run emits, one line of JSON for each value, until the run ends.

    It only watches: a worker or a deployed function has to work the run.

    Examples:
        torpor stream chat-7
        torpor stream chat-7 | jq --unbuffered -j .
        torpor stream chat-7 --json --after 4829130000017
    """
    async with Target(store, token).open() as backend:
        async for page in follow(backend, id, after):
            for item in page.items:
                print_json(_with_details(item) if as_json else to_plain(item.value))


def _with_details(item: StreamItem) -> dict[str, object]:
    return {**fields_of(item), "value": to_plain(item.value)}
