"""A run's stream as server-sent events.

Each item is one event, with its offset as the `id`. The event `end` follows the last. A caller that
has had everything gets the status 204, which tells a browser's `EventSource` to stop.

Where the platform sends a reply only when it is whole, the reply ends after the first items, or
after a wait for some. The caller then asks again with `Last-Event-ID`, as after a lost connection.
"""

from collections.abc import AsyncIterator
from dataclasses import dataclass

from starlette.responses import Response, StreamingResponse

from torpor.model.backend import Backend
from torpor.model.errors import BadInput, TorporError
from torpor.model.names import check_id
from torpor.model.values import to_plain
from torpor.model.views import StreamItem, StreamPage
from torpor_http import calls, models, wire
from torpor_http.exchange import HEADERS, Exchange

FOLLOWS = "torpor.follows"
"""A key of the scope: true once the reply is one that stays open until the run ends."""

_WAIT = 10
"""Seconds for which a reply stays silent, at most. Proxies close one that does so for long."""
_RECONNECT = b"retry: 100\n\n"
"""Milliseconds. A browser's default of 3 s would be felt between every two buffered replies."""
_STILL_HERE = b": waiting\n\n"
_END = b"event: end\ndata: {}\n\n"


@dataclass
class StreamOptions(models.Closed):
    """`after` is an item's offset. The header Last-Event-ID takes its place."""

    after: int | None = None


async def follow_stream(exchange: Exchange) -> Response:
    """The handler of GET /runs/{id}/stream."""
    id = check_id(exchange.path["id"])
    after = _offset_asked_for(exchange)
    backend = await exchange.backend()
    budget = exchange.platform.budget(exchange.request.scope)
    is_whole = not exchange.platform.streams_replies or exchange.request.method == "HEAD"
    wait = min(_WAIT, budget.limit / 2) if budget else _WAIT
    # The first read comes before the status is sent, so that a refusal has its own.
    page = await backend.items(id, after=after, wait=wait if is_whole else 0)
    if page.ended and not page.items:
        return exchange.reply(None)
    if is_whole:
        return Response(_RECONNECT + _events(page), 200, HEADERS, wire.EVENTS)
    exchange.request.scope[FOLLOWS] = True
    headers = {**HEADERS, "x-accel-buffering": "no"}  # Or nginx would hold the events back.
    return StreamingResponse(_follow(backend, id, after, page), 200, headers, wire.EVENTS)


def _offset_asked_for(exchange: Exchange) -> int | None:
    query = exchange.query()
    after = wire.validate(StreamOptions, query, "The query").after if query else None
    last = exchange.request.headers.get(wire.LAST_EVENT, "").strip()
    if not last:
        return after
    if not (last.isascii() and last.isdecimal() and len(last) < 20):
        raise BadInput(f"{wire.LAST_EVENT} must be an item's offset, and is {last!r:.80}.")
    return int(last)


async def _follow(
    backend: Backend, id: str, after: int | None, page: StreamPage
) -> AsyncIterator[bytes]:
    yield _RECONNECT + _events(page)
    while not page.ended:
        after = page.items[-1].offset if page.items else after
        try:
            page = await backend.items(id, after=after, wait=_WAIT)
        except TorporError:
            return  # The caller asks again, and is then told the cause with its status.
        yield _events(page)


def _events(page: StreamPage) -> bytes:
    events = b"".join(map(_event, page.items)) + (_END if page.ended else b"")
    return events or _STILL_HERE


def _event(item: StreamItem) -> bytes:
    # JSON escapes every line break, so a value cannot end its event or begin another.
    data = wire.dump(calls.map_values(item, StreamItem, to_plain))
    return b"id: %d\ndata: %s\n\n" % (item.offset, data)
