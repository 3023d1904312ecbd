"""`torpor signal`, `ask`, `publish`, `resolve` and `reject`: giving runs what they wait for."""

import asyncio
import re
from typing import Annotated, Any

import typer

from torpor.client.run import no_answer_yet, question_timeout, wait_for_answer
from torpor.client.starts import signal_with_code
from torpor.model.errors import BadInput
from torpor.model.start_options import NO_OPTIONS
from torpor.model.values import encode, to_plain
from torpor_cli import options
from torpor_cli.arguments import read_json, seconds_of
from torpor_cli.commands.result import TIMED_OUT
from torpor_cli.commands.start import prepare_start, send_start
from torpor_cli.output import complain, print_json, quote, say, to_json
from torpor_cli.target import Target

Payload = Annotated[
    str | None, typer.Argument(metavar="JSON", help="The value, as JSON. Default: null.")
]
_PAIR = re.compile(r"[^\W\d][\w-]*=")
"""How a workflow's argument begins. No JSON does."""
PromiseId = Annotated[str, typer.Argument(metavar="PROMISE", help="The promise's id.")]


def _encoded(payload: str | None, what: str) -> Any:
    if payload is None:
        return encode(None, what)
    if payload.lstrip()[:1] in ("{", "[") or len(payload) > 40:
        advice = """Quote all of it for the shell: '{"approved": true}'"""
    else:
        advice = f"For text, write {quote(to_json(payload))}"
    return encode(read_json(payload, what, advice), what)


def signal(
    id: options.RunId,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The signal's name.")],
    payload: Payload = None,
    pairs: options.Pairs = None,
    key: Annotated[
        str | None, typer.Option(help="A later signal with this name and key is dropped.")
    ] = None,
    start: Annotated[
        str | None,
        typer.Option(
            metavar="WORKFLOW",
            help="Start the run if there is none, or it has ended: a name, or FILE.py[:NAME].",
        ),
    ] = None,
    input: options.Input = None,
    tags: options.Tags = None,
    priority: options.Priority = None,
    delay: options.Delay = None,
    app: options.AppName = None,
    store: options.Store = None,
    token: options.Token = None,
) -> None:
    """Send a run a signal. It is kept until the run waits for it.

    Examples:
        torpor signal expense-7 approval '{"approved": true}'
        torpor signal order-42 shipped --key delivery-1
        torpor signal doc-1 edit '"draft"' --start reindex quiet=1m
    """
    target = Target(store, token)
    pairs = pairs or []
    if start is not None and payload is not None and _PAIR.match(payload):
        pairs = [payload, *pairs]
        payload = None
    value = _encoded(payload, "The payload")
    if start is None:
        if pairs or any(each is not None for each in (input, tags, priority, delay, app)):
            raise BadInput(
                "A signal has one payload, so quote all of it for the shell. A workflow's "
                "arguments and the options of a start need --start WORKFLOW."
            )
        asyncio.run(_send_signal(target, id, name, value, key))
    else:
        given = NO_OPTIONS.updated(tags=tags, priority=priority, delay=delay)
        request, code = prepare_start(target, start, id, app, pairs, input, given)
        if send_start(
            target, request, lambda to: signal_with_code(to, request, code, name, value, key)
        ):
            say(f'Started run "{id}" of {request.workflow}.', "dim")
    say(f'Sent signal {name} to run "{id}".')


async def _send_signal(target: Target, id: str, name: str, value: Any, key: str | None) -> None:
    async with target.open() as backend:
        await backend.signal(id, name, value, key)


async def ask(
    id: options.RunId,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The signal's name.")],
    payload: Payload = None,
    timeout: Annotated[
        str,
        typer.Option(metavar="DURATION", help="Wait no longer than this, and then exit with 124."),
    ] = "30s",
    key: Annotated[
        str | None, typer.Option(help="For 24 h, the same name and key get the same answer.")
    ] = None,
    store: options.Store = None,
    token: options.Token = None,
) -> None:
    """Send a run a signal, wait for its answer, and print that as JSON.

    It only waits: a worker or a deployed function has to work the run.

    Examples:
        torpor ask account-1 balance
        torpor ask account-1 change 500 --key deposit-7
    """
    value = _encoded(payload, "The payload")
    seconds = question_timeout(seconds_of("--timeout", timeout))
    async with Target(store, token).open() as backend:
        answer = await backend.ask(id, name, value, key, wait=0)
        answer = await wait_for_answer(backend, id, answer, seconds)
    if answer.status == "pending":
        say(str(no_answer_yet(id, name)))
        raise typer.Exit(TIMED_OUT)
    if answer.status == "raised":
        complain(f'Run "{id}" answered with {answer.error}', label="")
        raise typer.Exit(1)
    print_json(to_plain(answer.value))


async def publish(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The event's name.")],
    payload: Payload = None,
    keep: Annotated[
        str, typer.Option(metavar="DURATION", help="For how long later waits get it too.")
    ] = "30d",
    app: options.AppName = None,
    json: options.Json = False,
    store: options.Store = None,
    token: options.Token = None,
) -> None:
    """Publish an event, for whichever runs wait for it, now or later.

    Examples:
        torpor publish paid:42 '{"cents": 1999}'
        torpor publish sale-opened --keep 2h --app shop
    """
    value = _encoded(payload, "The payload")
    seconds = seconds_of("--keep", keep)
    async with Target(store, token).open(create=app is not None) as backend:
        is_new = await backend.publish(name, value, keep=seconds, app=app)
    if is_new:
        say(f"Published event {name}.")
    else:
        say(f"Event {name} was published already. Its first payload stands.")
    if json:
        print_json({"name": name, "new": is_new})


async def resolve(
    promise: PromiseId,
    payload: Payload = None,
    store: options.Store = None,
    token: options.Token = None,
) -> None:
    """Give a promise its value.

    Examples:
        torpor resolve "$PROMISE" '{"paid": 19.99}'
    """
    value = _encoded(payload, "The value")
    async with Target(store, token).open() as backend:
        await backend.resolve(promise, value)
    say("Sent the value to the promise.")


async def reject(
    promise: PromiseId,
    reason: Annotated[str, typer.Argument(metavar="REASON", help="Text for the workflow.")],
    store: options.Store = None,
    token: options.Token = None,
) -> None:
    """Reject a promise, which raises PromiseRejected in the workflow.

    Examples:
        torpor reject "$PROMISE" 'out of stock'
    """
    async with Target(store, token).open() as backend:
        await backend.reject(promise, reason)
    say("Rejected the promise.")
