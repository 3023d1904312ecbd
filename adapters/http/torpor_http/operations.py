"""The routes of the HTTP API. `OPERATIONS` feeds both the router and the OpenAPI document.

Each verb of `Backend` has a route, which `serve_verb` serves from the verb's declaration: it reads
the arguments from the request, calls the backend's method, and sends the result. Three verbs read
or reply in a way of their own. A verb that settles a promise has a second route, which takes the id
in a header. The routes that are not verbs are a stream's events, and those for the platform: a
timer's wake, the sweep, and a check of health.
"""

import dataclasses
import functools
from typing import Any
from urllib.parse import unquote

from starlette.responses import Response

from torpor.model.backend import VERBS, Backend
from torpor.model.errors import BadInput
from torpor.model.values import to_plain
from torpor.model.verbs import Verb
from torpor.model.views import StreamItem, fields_of
from torpor_http import calls, models, openapi, sse, wire
from torpor_http.exchange import Exchange, Operation


async def serve_verb(verb: Verb, exchange: Exchange) -> Response:
    """The handler of every verb that has none of its own."""
    arguments = await _read_arguments(verb, exchange)
    backend = await exchange.backend()
    result = await getattr(backend, verb.name)(**arguments)
    if verb.signature.return_annotation is None:
        return exchange.reply(None if verb.method == "DELETE" else models.Done())
    if not exchange.wants_encoded:
        result = calls.plain_result(verb, result)
    return exchange.reply({verb.name: result} if calls.is_wrapped(verb) else result)


async def _read_arguments(verb: Verb, exchange: Exchange) -> dict[str, Any]:
    arguments = _read_path(verb, exchange)
    read_value = await exchange.value_reader(public=verb.public)
    if verb.key:
        arguments[verb.key] = exchange.idempotency_key()
    if verb.body:
        parameter = verb.signature.parameters[verb.body]
        body = await exchange.json()
        arguments[verb.body] = calls.read_argument(parameter, body, "The body", read_value)
    if not verb.by_name:
        return arguments
    body = await exchange.json() if verb.takes_fields else None
    query = exchange.query()
    if body and query:
        raise BadInput("Give the options in the body or in the query, and not in both.")
    what = "The body" if verb.takes_fields and not query else "The query"
    return arguments | calls.read_arguments(verb.by_name, body or query, what, read_value)


def _read_path(verb: Verb, exchange: Exchange) -> dict[str, Any]:
    arguments = {}
    for name, text in exchange.path.items():
        if calls.is_free_text(verb, name):
            if exchange.sends_encoded:
                text = unquote(text)  # Torpor's own client escapes it twice.
            elif text.endswith("/"):
                raise BadInput(
                    f'The path ends in "/", which would be a part of the {verb.name}\'s {name}.'
                )
        arguments[name] = calls.check_path_argument(verb, name, text)
    return arguments


async def start_run(verb: Verb, exchange: Exchange) -> Response:
    """Replies with the run, and tells by the status whether it is new."""
    arguments = await _read_arguments(verb, exchange)
    request = arguments["request"]
    backend = await exchange.backend()
    is_new = await backend.start(request)
    run = await _run_with_result(exchange, backend, request.id)
    return exchange.reply(run, 201 if is_new else 200)


async def show_run(verb: Verb, exchange: Exchange) -> Response:
    """Adds the result, so that a plain caller needs only one request."""
    id = _read_path(verb, exchange)["id"]
    return exchange.reply(await _run_with_result(exchange, await exchange.backend(), id))


async def _run_with_result(exchange: Exchange, backend: Backend, id: str) -> Any:
    run = models.RunWithResult(**fields_of(await backend.info(id)))
    if exchange.wants_encoded:
        # Torpor's own client asks for the outcome only when it needs it, as it may be 2 MiB.
        return run
    if run.status == "completed":
        outcome = await backend.outcome(id)
        run = dataclasses.replace(run, result=outcome.data)
    return calls.map_values(run, models.RunWithResult, to_plain)


async def reject_promise(verb: Verb, exchange: Exchange) -> Response:
    """Takes any JSON as the reason, because someone else's webhook cannot be told what to send."""
    promise_id = _read_path(verb, exchange)["id"]
    sent = await exchange.json()
    reason = sent["reason"] if isinstance(sent, dict) and list(sent) == ["reason"] else sent
    if not isinstance(reason, str):
        reason = "" if reason is None else wire.dump(reason).decode()
    backend = await exchange.backend()
    await backend.reject(promise_id, reason)
    return exchange.reply(models.Done())


async def wake(exchange: Exchange) -> Response:
    """The handler of POST /wake."""
    ring = wire.read_ring(await exchange.json())
    return exchange.reply(await exchange.platform.wake(ring, exchange.request.scope))


async def sweep(exchange: Exchange) -> Response:
    """The handler of POST /sweep."""
    due = await exchange.platform.sweep(exchange.request.scope)
    return exchange.reply(models.Swept(due=due))


async def health(exchange: Exchange) -> Response:
    """The handler of GET /healthz."""
    return exchange.reply(models.Done())


async def describe_api(exchange: Exchange) -> Response:
    """The handler of GET /openapi.json."""
    root = exchange.request.scope.get("root_path") or "/"
    return exchange.reply(_document() | {"servers": [{"url": root}]})


@functools.cache
def _document() -> dict[str, Any]:
    return openapi.document(OPERATIONS)


_OWN_HANDLERS = {"start": start_run, "info": show_run, "reject": reject_promise}
_OWN_REPLIES: dict[str, dict[int, type | None]] = {
    "start": {200: models.RunWithResult, 201: models.RunWithResult},
    "info": {200: models.RunWithResult},
}


def operation_for(verb: Verb) -> Operation:
    """The route that follows from a verb's declaration."""
    replies: dict[int, type | None] = {200: calls.reply_model(verb)}
    if verb.method == "DELETE" and verb.signature.return_annotation is None:
        replies = {204: None}
    options = None
    if verb.by_name:
        options = calls.model_of(calls.model_name(verb, "Options"), verb.by_name)
    body = calls.json_type(verb.signature.parameters[verb.body]) if verb.body else None
    return Operation(
        name=verb.name,
        method=verb.method,
        path=verb.path,
        summary=verb.summary,
        handler=functools.partial(_OWN_HANDLERS.get(verb.name, serve_verb), verb),
        replies=_OWN_REPLIES.get(verb.name, replies),
        body=options if verb.takes_fields else body,
        query=None if verb.takes_fields else options,
        takes_key=verb.key is not None,
        refusals=tuple(wire.STATUSES[error] for error in verb.raises),
        public=verb.public,
    )


def with_promise_header(verb: Verb) -> Operation:
    """The verb's second route, whose path does not hold the promise's id."""
    by_path = operation_for(verb)

    async def serve(exchange: Exchange) -> Response:
        promise_id = exchange.request.headers.get(wire.PROMISE)
        if not promise_id:
            raise BadInput(f"Send the promise's id in the header {wire.PROMISE}.")
        exchange.path = {"id": promise_id}
        return await by_path.handler(exchange)

    return by_path._replace(
        name=f"{verb.name}_by_header",
        path=calls.path_without_promise(verb),
        handler=serve,
        takes_promise=True,
    )


OPERATIONS = (
    *map(operation_for, VERBS.values()),
    *map(with_promise_header, filter(calls.settles_promise, VERBS.values())),
    Operation("stream", "GET", "/runs/{id}/stream", "Follow a run's stream as server-sent events",
              sse.follow_stream, {200: StreamItem, 204: None}, query=sse.StreamOptions,
              refusals=(404,), sends_events=True),
    Operation("wake", "POST", "/wake", "Work a run to its next sleep, if it is due",
              wake, {200: models.Woken}, body=models.Wake),
    Operation("sweep", "POST", "/sweep", "Work whatever is due", sweep, {200: models.Swept}),
    Operation("health", "GET", "/healthz", "Say that the process is up",
              health, {200: models.Done}, public=True),
    Operation("openapi", "GET", "/openapi.json", "Give this document",
              describe_api, {200: object}),
)  # fmt: skip
