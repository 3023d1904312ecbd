"""`torpor suspend`, `resume`, `cancel`, `retry` and `delete`, on ids or on a filter."""

import signal
import sys
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Annotated, NamedTuple

import typer

from torpor.control.inspection.finding import tidy_status
from torpor.model.backend import Backend
from torpor.model.errors import BadInput, RunNotFound, WrongCall, WrongStatus
from torpor.model.store import Status
from torpor_cli import options
from torpor_cli.batches import ACTIVE, FINISHED, UNFINISHED, find_runs, for_each
from torpor_cli.filters import Filter, with_filter_options
from torpor_cli.output import complain, count, say
from torpor_cli.target import Target

Ids = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="ID ...", help="The runs. Or give a filter.", autocompletion=options.complete_id
    ),
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Act on a filter without asking.")]

_LISTED = 5


class Action(NamedTuple):
    """What a command does to each run, and the words for that."""

    verb: str
    done: str
    statuses: tuple[Status, ...]
    """Those that a filter takes."""
    perform: Callable[[Backend, str], Awaitable[None]]
    takes_others: bool = False
    """Whether it removes more runs than the one that it is given."""


async def _steer(
    action: Action, ids: list[str] | None, filter: Filter, yes: bool, target: Target
) -> None:
    filtered = any(part is not None for part in filter)
    if bool(ids) == filtered:
        raise BadInput(
            f"Give either the ids of runs to {action.verb}, or --status, --workflow or --app, "
            "or --tag, --parent, --search, --since or --until."
        )
    async with target.open() as backend:
        if ids and len(ids) == 1:
            await action.perform(backend, ids[0])
            say(f'{action.done} run "{ids[0]}".')
        elif ids:
            await _perform_all(backend, action, [*dict.fromkeys(ids)], None)
        else:
            statuses = _statuses(action, filter.status)
            runs = await find_runs(backend, statuses, **filter.besides_status)
            if not runs:
                say(f"There is no such run to {action.verb}. {target.missing_file_message or ''}")
                return
            kinds = Counter(f"{run.status} {run.workflow}" for run in runs)
            lines = [f"    {number:>7,}  {kind}" for kind, number in kinds.most_common()]
            say("\n".join([f"The filter matches {count(len(runs), 'run')}:", *lines]))
            if action.takes_others:
                say("All the runs that they started go with them.")
            if yes or _confirm(f"{action.verb.capitalize()} {count(len(runs), 'run')}?"):
                await _perform_all(backend, action, [run.id for run in runs], statuses)
            else:
                say("Nothing was changed.")
                raise typer.Exit(1)


def _statuses(action: Action, given: str | None) -> tuple[Status, ...]:
    if given is None:
        return action.statuses
    status = tidy_status(given)
    if status not in action.statuses:
        raise BadInput(
            f"To {action.verb} runs, --status must be one of: {', '.join(action.statuses)}. "
            f"It is {given!r}."
        )
    return (status,)


def _confirm(question: str) -> bool:
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    # Under asyncio, a first Ctrl-C would only be noticed once the question had been answered.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    answer = ""
    try:
        answer = sys.stdin.readline()
    finally:
        signal.signal(signal.SIGINT, previous)
        if not (answer and sys.stdin.isatty()):
            print(file=sys.stderr)
    if not answer:
        raise BadInput("There was no answer, so nothing was changed. Add --yes to act unasked.")
    return answer.strip().lower() in ("y", "yes")


async def _perform_all(
    backend: Backend, action: Action, ids: list[str], statuses: tuple[Status, ...] | None
) -> None:
    done = 0
    refusals = []

    async def perform_one(id: str) -> None:
        nonlocal done
        try:
            # It may have moved on while the question was on the screen.
            if statuses:
                run = await backend.info(id)
                if run.status not in statuses:
                    raise WrongStatus(f'Run "{id}" is {run.status} now, and was left alone.')
            await action.perform(backend, id)
            done += 1
        except RunNotFound as error:
            if action.takes_others and statuses:
                done += 1  # It went with another run that the filter matched.
            else:
                refusals.append(str(error))
        except WrongCall as error:
            refusals.append(str(error))

    try:
        await for_each(ids, action.verb.capitalize(), perform_one)
    finally:
        say(f"{action.done} {count(done, 'run')}.")
    if refusals:
        more = [f"and {len(refusals) - _LISTED:,} more"] * (len(refusals) > _LISTED)
        complain("\n".join([f"{len(refusals):,} refused.", *refusals[:_LISTED], *more]))
        raise typer.Exit(2)


@with_filter_options
async def suspend(
    ids: Ids = None,
    *,
    filter: Filter,
    yes: Yes = False,
    store: options.Store = None,
    token: options.Token = None,
) -> None:
    """Let a run start no new step until it is resumed.

    Signals are kept, and timers that pass meanwhile fire when it is resumed.

    Examples:
        torpor suspend order-42
        torpor suspend --workflow checkout
    """
    action = Action("suspend", "Suspended", ACTIVE, lambda backend, id: backend.suspend(id))
    await _steer(action, ids, filter, yes, Target(store, token))


@with_filter_options
async def resume(
    ids: Ids = None,
    *,
    filter: Filter,
    yes: Yes = False,
    store: options.Store = None,
    token: options.Token = None,
) -> None:
    """Let a suspended run go on.

    Examples:
        torpor resume order-42
        torpor resume --status suspended
    """
    action = Action("resume", "Resumed", ("suspended",), lambda backend, id: backend.resume(id))
    await _steer(action, ids, filter, yes, Target(store, token))


@with_filter_options
async def cancel(
    ids: Ids = None,
    force: Annotated[
        bool, typer.Option("--force", help="End it now, and run no code. A stalled run needs this.")
    ] = False,
    *,
    filter: Filter,
    yes: Yes = False,
    store: options.Store = None,
    token: options.Token = None,
) -> None:
    """Cancel a run. Its clean-up steps run at its next wake.

    Examples:
        torpor cancel order-42
        torpor cancel --status stalled --force
    """
    done = "Cancelled" if force else "Asked to cancel"
    action = Action("cancel", done, UNFINISHED, lambda backend, id: backend.cancel(id, force))
    await _steer(action, ids, filter, yes, Target(store, token))


@with_filter_options
async def retry(
    ids: Ids = None,
    accept: Annotated[
        bool, typer.Option("--accept", help="Take a step's changed arguments as the recorded ones.")
    ] = False,
    *,
    filter: Filter,
    yes: Yes = False,
    store: options.Store = None,
    token: options.Token = None,
) -> None:
    """Try a stalled run now, or go on from where one failed.

    Examples:
        torpor retry order-42
        torpor retry --status failed --workflow checkout
    """
    statuses: tuple[Status, ...] = ("failed", "stalled")
    action = Action(
        "retry", "Asked to retry", statuses, lambda backend, id: backend.retry(id, accept)
    )
    await _steer(action, ids, filter, yes, Target(store, token))


@with_filter_options
async def delete(
    ids: Ids = None,
    force: Annotated[
        bool, typer.Option("--force", help="End a live run first, and run none of its code.")
    ] = False,
    descendants: Annotated[
        bool, typer.Option("--descendants", help="Also all the runs that it started, at any depth.")
    ] = False,
    *,
    filter: Filter,
    yes: Yes = False,
    store: options.Store = None,
    token: options.Token = None,
) -> None:
    """Remove a finished run, with all that it holds.

    Examples:
        torpor delete order-42
        torpor delete --status completed --yes
        torpor delete --tag customer:42 --force --descendants
    """

    async def perform(backend: Backend, id: str) -> None:
        await backend.delete(id, force=force, descendants=descendants)

    statuses = (*UNFINISHED, *FINISHED) if force else FINISHED
    action = Action("delete", "Deleted", statuses, perform, takes_others=descendants)
    await _steer(action, ids, filter, yes, Target(store, token))
