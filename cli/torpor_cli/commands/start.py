"""`torpor start`."""

import asyncio
import contextlib
import sys
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated

import typer

from torpor.client.starts import start_with_code
from torpor.model.backend import Backend
from torpor.model.errors import WorkflowNotFound
from torpor.model.start import Start
from torpor.model.start_options import NO_OPTIONS, StartOptions
from torpor.workflow.app import App
from torpor_cli import loading, modules, options
from torpor_cli.arguments import request_for
from torpor_cli.output import print_json, say
from torpor_cli.target import Target

_WAIT_FOR_DEPLOYMENT = 3


def check_input(request: Start, code: App) -> None:
    """Refuse a wrong call before a database is made for it."""
    inputs = code.latest(request.workflow).inputs
    inputs.accept_encoded(request.args, request.kwargs, request.text)


async def _wait_for_deployment(target: Target) -> None:
    """After `torpor worker FILE.py &`, a new store knows no workflow for a moment."""
    give_up_at = time.monotonic() + _WAIT_FOR_DEPLOYMENT
    while time.monotonic() < give_up_at:
        async with target.open() as backend:
            if await backend.workflows():
                return
        await asyncio.sleep(0.1)


def _names_code(target: Target, given: str) -> bool:
    """A workflow's name may hold dots and colons too, so a deployed one comes before a module."""
    file, after_colon = loading.split(given)
    if file.lower().endswith(".py"):
        return True
    if not (("." in file or after_colon) and modules.is_module(file)):
        return False

    async def is_deployed() -> bool:
        async with target.open() as backend:
            return any(workflow.name == given for workflow in await backend.workflows())

    return not asyncio.run(is_deployed())


def prepare_start(
    target: Target,
    workflow: str,
    id: str | None,
    app: str | None,
    pairs: list[str],
    input: Path | None,
    given: StartOptions,
) -> tuple[Start, App | None]:
    """The request for what was typed, and the code, if a file or a module was named."""
    code = None
    if _names_code(target, workflow):
        with contextlib.redirect_stdout(sys.stderr):
            code, workflow = loading.load_workflow(workflow, app)
    request = request_for(id, workflow, code.name if code else app, pairs, input)
    request = request._replace(options=given)
    if code:
        check_input(request, code)
    return request, code


def send_start(target: Target, request: Start, verb: Callable[[Backend], Awaitable[bool]]) -> bool:
    """Call a verb that may start a run, and say whether it did."""

    async def send() -> bool:
        # With no app named, only a store that exists can know the workflow.
        async with target.open(create=request.app is not None) as backend:
            return await verb(backend)

    try:
        return asyncio.run(send())
    except WorkflowNotFound:
        asyncio.run(_wait_for_deployment(target))
        return asyncio.run(send())


def start(
    workflow: Annotated[
        str,
        typer.Argument(
            metavar="WORKFLOW", help="A deployed workflow's name, or a file or module[:WORKFLOW]."
        ),
    ],
    pairs: options.Pairs = None,
    id: options.NewId = None,
    input: options.Input = None,
    tags: options.Tags = None,
    priority: options.Priority = None,
    delay: options.Delay = None,
    app: options.AppName = None,
    json: options.Json = False,
    store: options.Store = None,
    token: options.Token = None,
) -> None:
    """Start a run for a worker or a function to do, and print its id.

    Examples:
        torpor start countdown count=3 delay=1h --id launch
        torpor start checkout --input order.json --store https://fn.example.com
        torpor result $(torpor start countdown.py count=1 delay=1s)
    """
    given = NO_OPTIONS.updated(tags=tags, priority=priority, delay=delay)
    target = Target(store, token)
    request, code = prepare_start(target, workflow, id, app, pairs or [], input, given)
    workflow = request.workflow
    new = send_start(target, request, lambda to: start_with_code(to, request, code))
    if new:
        say(f'Started run "{request.id}" of {workflow}.', "dim")
    else:
        say(f'Run "{request.id}" exists already, with this input.', "dim")
    if json:
        print_json({"id": request.id, "workflow": workflow, "new": new})
    else:
        print(request.id)
