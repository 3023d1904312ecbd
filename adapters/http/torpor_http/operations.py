"""What each route of the API does. `OPERATIONS` feeds both the router and the OpenAPI document."""

import dataclasses
import itertools
from collections.abc import Awaitable, Callable
from typing import NamedTuple, cast
from urllib.parse import unquote

from starlette.responses import Response

from torpor.control.control import Control
from torpor.control.table import Table
from torpor.model.backend import Backend
from torpor.model.errors import BadInput, WrongCall
from torpor.model.names import promise_address
from torpor.model.store import Status
from torpor.model.views import HistoryPage, Outcome, RunPage
from torpor_http import models, wire
from torpor_http.exchange import Exchange

Handler = Callable[[Exchange], Awaitable[Response]]

_REPLY = 2 * 1024 * 1024
"""About how long a paged reply may be: Lambda refuses one of 6 MB."""


class Operation(NamedTuple):
    method: str
    path: str
    handler: Handler
    summary: str
    reply: type | None = models.Done
    body: type | None = None
    """`object` where the body is a user's value."""
    query: type | None = None
    refusals: tuple[int, ...] = ()
    """Besides those that any request, or any body, may get."""
    public: bool = False


async def start_run(x: Exchange) -> Response:
    request = wire.validate(models.StartRun, await x.json(), "The body").request(x.take)
    backend = await x.backend()
    new = await backend.start(request)
    return x.reply(await _describe(x, backend, request.id), 201 if new else 200)


async def list_runs(x: Exchange) -> Response:
    query = x.query(models.RunQuery)
    page = await (await x.backend()).runs(
        app=query.app,
        status=cast(Status | None, query.status),
        workflow=query.workflow,
        cursor=query.cursor,
        limit=query.limit,
    )
    return x.reply(page)


async def get_run(x: Exchange) -> Response:
    return x.reply(await _describe(x, await x.backend(), x.path["id"]))


async def _describe(x: Exchange, backend: Backend, id: str) -> models.Run:
    info, result = await backend.info(id), None
    # Torpor's own client asks for the outcome when it wants it, which may be 2 MiB.
    if info.status == "completed" and not x.wants_encoded:
        result = x.give((await backend.outcome(id)).data)
    return models.Run(**wire.fields(info) | {"progress": x.give(info.progress)}, result=result)


async def get_outcome(x: Exchange) -> Response:
    outcome = await (await x.backend()).outcome(x.path["id"])
    if not x.wants_encoded:
        data = x.give(outcome.data) if outcome.status == "completed" else None
        outcome = dataclasses.replace(outcome, data=data)
    return x.reply(outcome)


async def get_history(x: Exchange) -> Response:
    query = x.query(models.HistoryQuery)
    backend = await x.backend()
    limit = query.limit
    while True:
        reply = x.reply(await backend.history(x.path["id"], cursor=query.cursor, limit=limit))
        if len(reply.body) <= _REPLY or limit == 1:
            return reply
        limit = max(min(limit // 2, limit * _REPLY // len(reply.body)), 1)


async def get_record(x: Exchange) -> Response:
    run = await (await _table(x)).run(x.path["id"])
    return x.reply(models.Stored(run.record._asdict()))


async def get_journal(x: Exchange) -> Response:
    query, table = x.query(models.JournalQuery), await _table(x)
    record = (await table.run(x.path["id"])).record
    start = max(query.start, 0)
    stop = min(query.stop, record.pages, start + 200)
    if record.incarnation != query.incarnation or start >= stop:
        return x.reply(models.Journal([]))
    pages = await table.retry_unavailable(table.store.read_journal, record, start, stop)
    fitting = sum(size <= _REPLY for size in itertools.accumulate(map(len, pages)))
    return x.reply(models.Journal(pages[: max(fitting, 1)]))


async def _table(x: Exchange) -> Table:
    backend = await x.backend()
    if not isinstance(backend, Control):
        raise WrongCall("This platform does not give out its runs' journals.")
    return backend.table


async def delete_run(x: Exchange) -> Response:
    await (await x.backend()).delete(x.path["id"])
    return x.reply(None)


async def send_signal(x: Exchange) -> Response:
    payload = x.take(await x.json(), "The payload")
    name, key = x.path["name"], x.request.headers.get("idempotency-key")
    key = key and key.encode("latin-1").decode(errors="backslashreplace")
    if x.sends_encoded:
        name, key = unquote(name), key and unquote(key)
    elif name.endswith("/"):
        raise BadInput('The path ends in "/", which would be a part of the signal\'s name.')
    await (await x.backend()).signal(x.path["id"], name, payload, key)
    return x.reply(models.Done())


async def suspend_run(x: Exchange) -> Response:
    await (await x.backend()).suspend(x.path["id"])
    return x.reply(models.Done())


async def resume_run(x: Exchange) -> Response:
    await (await x.backend()).resume(x.path["id"])
    return x.reply(models.Done())


async def cancel_run(x: Exchange) -> Response:
    options = await x.options(models.Cancel)
    await (await x.backend()).cancel(x.path["id"], options.force)
    return x.reply(models.Done())


async def retry_run(x: Exchange) -> Response:
    options = await x.options(models.Retry)
    await (await x.backend()).retry(x.path["id"], options.accept)
    return x.reply(models.Done())


async def resolve_promise(x: Exchange) -> Response:
    id = _promise_id(x)
    value = await x.take_from_anyone(await x.json(), "The value")
    await (await x.backend()).resolve(id, value)
    return x.reply(models.Done())


async def reject_promise(x: Exchange) -> Response:
    id = _promise_id(x)
    sent = await x.json()
    reason = sent["reason"] if isinstance(sent, dict) and list(sent) == ["reason"] else sent
    # Someone else's webhook cannot be told what to send, so any other JSON is kept as text.
    if not isinstance(reason, str):
        reason = "" if reason is None else wire.dump(reason).decode()
    await (await x.backend()).reject(id, reason)
    return x.reply(models.Done())


def _promise_id(x: Exchange) -> str:
    """Refuses what is not even shaped like one before the body is read or the store is opened."""
    id = x.path["id"].strip()
    promise_address(id)
    return id


async def list_workflows(x: Exchange) -> Response:
    return x.reply(models.Workflows(await (await x.backend()).workflows()))


async def wake(x: Exchange) -> Response:
    ring = wire.read_ring(await x.json())
    told = await x.platform.wake(ring, x.request.scope)
    if isinstance(told, models.Woken):
        return x.reply(told)
    return x.reply(models.Woken(app=told if isinstance(told, str) else None))


async def sweep(x: Exchange) -> Response:
    due = await x.platform.sweep(x.request.scope)
    return x.reply(models.Swept(due=due if isinstance(due, int) else None))


async def health(x: Exchange) -> Response:
    return x.reply(models.Done())


async def openapi(x: Exchange) -> Response:
    from torpor_http.openapi import document

    root = x.request.scope.get("root_path") or "/"
    return x.reply(document() | {"servers": [{"url": root}]})


_RUN = "/runs/{id}"
_CHANGE = (404, 409)

OPERATIONS = [
    Operation("POST", "/runs", start_run, "Start a run, or reconnect to the one with this id",
              models.Run, body=models.StartRun, refusals=_CHANGE),
    Operation("GET", "/runs", list_runs, "List runs, newest first", RunPage, query=models.RunQuery),
    Operation("GET", _RUN, get_run, "Show a run and its result", models.Run, refusals=(404,)),
    Operation("DELETE", _RUN, delete_run, "Delete a finished run", None, refusals=_CHANGE),
    Operation("GET", f"{_RUN}/outcome", get_outcome, "Show a run's status, result and error",
              Outcome, refusals=(404,)),
    Operation("GET", f"{_RUN}/history", get_history, "Show what has happened in a run",
              HistoryPage, query=models.HistoryQuery, refusals=(404,)),
    Operation("GET", f"{_RUN}/record", get_record, "Give a run's record, for `torpor check`",
              models.Stored, refusals=(404,)),
    Operation("GET", f"{_RUN}/journal", get_journal, "Give a run's journal, for `torpor check`",
              models.Journal, query=models.JournalQuery, refusals=(404,)),
    Operation("POST", f"{_RUN}/signals/{{name:path}}", send_signal, "Send the body as a signal",
              body=object, refusals=(*_CHANGE, 429)),
    Operation("POST", f"{_RUN}/suspend", suspend_run, "Suspend a run", refusals=_CHANGE),
    Operation("POST", f"{_RUN}/resume", resume_run, "Resume a run", refusals=_CHANGE),
    Operation("POST", f"{_RUN}/cancel", cancel_run, "Cancel a run",
              body=models.Cancel, refusals=_CHANGE),
    Operation("POST", f"{_RUN}/retry", retry_run, "Retry a failed or stalled run",
              body=models.Retry, refusals=_CHANGE),
    Operation("POST", "/promises/{id}/resolve", resolve_promise, "Give a promise the body",
              body=object, refusals=(*_CHANGE, 429), public=True),
    Operation("POST", "/promises/{id}/reject", reject_promise, "Reject a promise",
              body=models.Rejection, refusals=(*_CHANGE, 429), public=True),
    Operation("GET", "/workflows", list_workflows, "List the store's workflows", models.Workflows),
    Operation("POST", "/wake", wake, "Work a run to its next sleep, if it is due",
              models.Woken, body=models.Wake),
    Operation("POST", "/sweep", sweep, "Work whatever is due", models.Swept),
    Operation("GET", "/healthz", health, "Say that the process is up", public=True),
    Operation("GET", "/openapi.json", openapi, "Give this document", object),
]  # fmt: skip
