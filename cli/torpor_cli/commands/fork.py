"""`torpor fork`: a new run that goes on from the middle of another."""

from typing import Annotated

import typer

from torpor.client import Run
from torpor_cli import options
from torpor_cli.output import say
from torpor_cli.target import Target


async def fork(
    id: options.RunId,
    at: Annotated[
        int,
        typer.Argument(
            metavar="POSITION", help="The first call to make again, as `torpor show` numbers them."
        ),
    ],
    new_id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="The new run's id. Default: random.")
    ] = None,
    store: options.Store = None,
    token: options.Token = None,
) -> None:
    """Start a new run that keeps the outcomes of a run's calls before a position.

    It goes on from there under today's code. The original is untouched. This prints the new
    run's id, and a worker or a deployed function has to work it.

    Examples:
        torpor fork order-42 3
        torpor fork order-42 3 --id order-42-again
    """
    async with Target(store, token).open() as backend:
        forked: Run[object] = await Run(backend, id).fork(at, new_id)
    say(f'Forked run "{id}" at call {at}.')
    print(forked.id)
