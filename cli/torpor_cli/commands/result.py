"""`torpor result`, and how any command reports the end of a run."""

import asyncio
import contextlib
from typing import Annotated

import typer

from torpor.client.run import is_over
from torpor.model.errors import RunCancelled, RunFailed, RunStalled
from torpor.model.failures import error_traceback
from torpor.model.values import to_plain
from torpor.model.views import Outcome
from torpor_cli import options
from torpor_cli.arguments import seconds_of
from torpor_cli.output import print_json, say
from torpor_cli.target import Target
from torpor_cli.timeline import frames

TIMED_OUT = 124


def report(id: str, outcome: Outcome) -> None:
    """Print the result, or raise what there is in its place."""
    if outcome.status == "completed":
        print_json(to_plain(outcome.data))
    elif outcome.status == "failed":
        if trace := error_traceback(outcome.data):
            say(frames(trace, outcome.error), "dim")
        raise RunFailed(f'Run "{id}" failed: {outcome.error}')
    elif outcome.status == "stalled":
        raise RunStalled(outcome.error)
    else:
        raise RunCancelled(f'Run "{id}" was cancelled.')


async def result(
    id: options.RunId,
    timeout: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="Wait no longer than this, and then exit with 124."),
    ] = None,
    store: options.Store = None,
    token: options.Token = None,
) -> None:
    """Wait for a run to end, and print its result as JSON.

    It only watches: a worker or a deployed function has to work the run.

    Examples:
        torpor result order-42
        torpor result order-42 --timeout 30s | jq .total
    """
    seconds = None if timeout is None else seconds_of("--timeout", timeout)
    async with Target(store, token).open() as backend:
        outcome = await backend.outcome(id)
        if not is_over(outcome) and seconds != 0:
            say(f'Run "{id}" is {outcome.status}. Waiting for it to end.', "dim")
            pause = 0.05
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    while not is_over(outcome):
                        pause = min(pause * 1.3, 1)
                        await asyncio.sleep(pause)
                        outcome = await backend.outcome(id)
    if not is_over(outcome):
        say(f'Run "{id}" is still {outcome.status}.')
        raise typer.Exit(TIMED_OUT)
    report(id, outcome)
