"""The options by which a command chooses runs."""

import functools
import inspect
import re
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, NamedTuple, get_args

import typer

from torpor.model.duration import to_seconds
from torpor.model.errors import BadInput
from torpor.model.store import Status
from torpor.model.times import to_datetime
from torpor_cli import options
from torpor_cli.output import now

_Command = Callable[..., Awaitable[None]]


class Filter(NamedTuple):
    """The keyword arguments of `Backend.runs`. None is no filter."""

    status: str | None
    workflow: str | None
    app: str | None
    tag: str | None
    parent: str | None
    search: str | None
    since: str | None
    until: str | None

    @property
    def besides_status(self) -> dict[str, str | None]:
        """For a command that lists each status by itself."""
        return {name: value for name, value in self._asdict().items() if name != "status"}


def with_filter_options(command: _Command) -> _Command:
    """Give a command the options of a filter, in place of its keyword argument `filter`."""
    added = inspect.signature(_read_filter).parameters

    @functools.wraps(command)
    async def with_options(**given: Any) -> None:
        typed = {name: given.pop(name) for name in added}
        await command(filter=_read_filter(**typed), **given)

    parameters: list[inspect.Parameter] = []
    for parameter in inspect.signature(command).parameters.values():
        parameters += added.values() if parameter.name == "filter" else [parameter]
    vars(with_options)["__signature__"] = inspect.Signature(parameters)  # Typer reads this.
    return with_options


def _read_filter(
    *,
    status: Annotated[
        str | None,
        typer.Option(
            help=f"Runs with this status: {', '.join(get_args(Status))}.",
            autocompletion=lambda: list(get_args(Status)),
        ),
    ] = None,
    workflow: Annotated[
        str | None, typer.Option(metavar="NAME", help="Runs of this workflow.")
    ] = None,
    app: options.AppFilter = None,
    tag: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="Runs with this tag.")
    ] = None,
    parent: Annotated[
        str | None, typer.Option(metavar="ID", help="Runs that this run started.")
    ] = None,
    search: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Runs with this text in their ids.")
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="TIME", help="Runs started since 2026-03-02T09:00Z, or 2h ago with 2h."
        ),
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Runs started before this time.")
    ] = None,
) -> Filter:
    """Raises `BadInput` where the filter would match more than was meant."""
    if tag and len(set(tag)) > 1:
        raise BadInput(f"A filter takes one --tag, and {len(tag)} were given.")
    typed = Filter(status, workflow, app, tag[0] if tag else None, parent, search, since, until)
    for name, value in typed._asdict().items():
        if value == "":  # As from a shell's variable that is not set.
            raise BadInput(f"--{name} is empty. Leave it out to match every run.")
    return typed._replace(since=_time(since), until=_time(until))


def _time(given: str | None) -> str | None:
    """A duration becomes the time so long ago, which all pages share. The backend checks others."""
    if given is None or not re.fullmatch(r"[\d. a-z]*[a-z] *", given.lower()):
        return given
    return to_datetime(max(now().timestamp() - to_seconds(given), 0)).isoformat()
