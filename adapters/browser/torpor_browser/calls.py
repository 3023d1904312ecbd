"""The calls that a page's JavaScript can make, with plain JSON both ways.

Each verb of `Backend` is a JavaScript function, named in camel case. It takes the verb's positional
arguments in order, and then an object of its keyword arguments. Arguments and results are converted
by the same code as in the HTTP API. `start`, `signalWithStart`, `result` and `ask` are written out
instead, and take their arguments as the `Client` does.
"""

import json
import re
from typing import Any

from torpor import BadInput, Client, Run, TorporError
from torpor.client.run import no_answer_yet, question_timeout, wait_for_answer
from torpor.model.backend import VERBS
from torpor.model.failures import decode_error
from torpor.model.names import check_id
from torpor.model.start import Start
from torpor.model.start_options import StartOptions
from torpor.model.values import encode, to_plain
from torpor.model.verbs import Verb
from torpor.model.views import to_json
from torpor_http.calls import plain_result, read_arguments


class _Answered(Exception):
    """Holds the exception, of any class, that a workflow gave as an answer."""


def _camel_case(name: str) -> str:
    return re.sub(r"_(.)", lambda match: match[1].upper(), name)


_VERBS = {_camel_case(name): verb for name, verb in VERBS.items()}
_VERBS["list"] = _VERBS.pop("runs")

NAMES = [*_VERBS, "result"]


async def answer(client: Client, app: str, name: str, args: str) -> str:
    """The JSON of `{"value": ...}` or `{"error": ...}`, for a JSON array of arguments."""
    try:
        reply = {"value": await _call(client, app, name, json.loads(args))}
    except (TorporError, TimeoutError, ValueError, _Answered) as caught:
        error = caught.args[0] if isinstance(caught, _Answered) else caught
        reply = {"error": {"name": type(error).__name__, "message": str(error)}}
    return to_json(reply).decode()


async def _call(client: Client, app: str, name: str, args: list[Any]) -> Any:
    # JSON writes `undefined` as null, so a null at the end is an argument that was left out.
    while args and args[-1] is None:
        args.pop()
    match name, args:
        case "start", [id, str(workflow)]:
            return (await client.start(id, workflow)).id
        case "start", [id, str(workflow), dict(arguments)]:
            return (await client.start(id, workflow, **arguments)).id
        case "start", [id, str(workflow), dict() | None as arguments, dict(options)]:
            with_options = _with_options(client, options)
            return (await with_options.start(id, workflow, **arguments or {})).id
        case "result", [id, *timeout] if len(timeout) <= 1:
            await Run(client.backend, check_id(id)).result(*timeout)
            return to_plain((await client.backend.outcome(id)).data)
        case "signalWithStart", [id, str(signal), payload, str(workflow), *rest] if _are_objects(
            rest, 2
        ):
            named, given = [*rest, None, None][:2]
            sender = _with_options(client, given or {}, (*StartOptions._fields, "key"))
            run = await sender.signal_with_start(id, signal, payload, workflow, **named or {})
            return run.id
        case "ask", [id, str(question), *rest] if _are_objects(rest[1:], 1):
            payload, given = [*rest, None, None][:2]
            return await _ask(client, check_id(id), question, payload, given or {})
        case (("start" | "result" | "signalWithStart" | "ask"), _):
            raise _wrong_arguments(name, args)
    verb = _VERBS[name]
    arguments = _read_arguments(verb, name, args)
    result = await getattr(client.backend, verb.name)(**_within_app(verb, arguments, app))
    return plain_result(verb, result)


async def _ask(client: Client, id: str, name: str, payload: Any, options: dict[str, Any]) -> Any:
    _check_options(options, ("timeout", "key"))
    seconds = question_timeout(options.get("timeout", "30s"))
    encoded = encode(payload, "The payload")
    answer = await client.backend.ask(id, name, encoded, options.get("key"), wait=0)
    answer = await wait_for_answer(client.backend, id, answer, seconds)
    if answer.status == "pending":
        raise no_answer_yet(id, name)
    if answer.status == "raised":
        raise _Answered(decode_error(answer.value))
    return to_plain(answer.value)


def _are_objects(args: list[Any], most: int) -> bool:
    return len(args) <= most and all(isinstance(each, dict | None) for each in args)


def _with_options(
    client: Client, options: dict[str, Any], known: tuple[str, ...] = StartOptions._fields
) -> Client:
    _check_options(options, known)
    return client.options(**options)


def _check_options(options: dict[str, Any], known: tuple[str, ...]) -> None:
    for name in options:
        if name not in known:
            raise BadInput(f"There is no option {name!r:.80}. The options are: {', '.join(known)}.")


def _read_arguments(verb: Verb, name: str, args: list[Any]) -> dict[str, Any]:
    parameters = verb.signature.parameters.values()
    positional = [each.name for each in parameters if each.kind is not each.KEYWORD_ONLY]
    sent = dict(zip(positional, args, strict=False))
    match args[len(positional) :]:
        case []:
            pass
        case [dict(keywords)] if not keywords.keys() & sent.keys():
            sent |= keywords
        case _:
            raise _wrong_arguments(name, args)
    return read_arguments(parameters, sent, f"The call of torpor.{name}()", encode)


def _within_app(verb: Verb, arguments: dict[str, Any], app: str) -> dict[str, Any]:
    """Several apps can share a database, and a page lists and starts only its own app's runs."""
    scoped = {
        name: value._replace(app=app) if isinstance(value, Start) else value
        for name, value in arguments.items()
    }
    if "app" in verb.signature.parameters:
        scoped["app"] = app
    return scoped


def _wrong_arguments(name: str, args: list[Any]) -> BadInput:
    return BadInput(f"torpor.{name}() cannot take the arguments {json.dumps(args)[:200]}.")
