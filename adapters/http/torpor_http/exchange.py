"""One request to the API and its reply.

The router finds the request's `Operation`, and gives its handler an `Exchange`. From that, the
handler reads a body of bounded size and the users' values in it, and gets the platform's backend.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import unquote

from starlette.requests import Request
from starlette.responses import Response

from torpor.engine import Budget
from torpor.model.backend import Backend
from torpor.model.errors import BadInput
from torpor.model.timer import Ring
from torpor.model.values import check, decode_or_plain, encode
from torpor_http import wire
from torpor_http.auth import Authenticator, Scope
from torpor_http.calls import ReadValue
from torpor_http.models import Problem, Woken

HEADERS = {wire.MARK: "1", "cache-control": "no-store", "x-content-type-options": "nosniff"}


@dataclass(frozen=True)
class Platform:
    """What a platform gives the API. See `build_api`."""

    backend: Callable[[Scope], Awaitable[Backend]]
    wake: Callable[[Ring, Scope], Awaitable[Woken]]
    sweep: Callable[[Scope], Awaitable[int]]
    authenticators: Sequence[Authenticator]
    budget: Callable[[Scope], Budget | None]
    streams_replies: bool
    read_token: Callable[[Scope], str | None]


class Operation(NamedTuple):
    """One route: what serves it, and what the OpenAPI document says of it."""

    name: str
    method: str
    path: str
    summary: str
    handler: Callable[["Exchange"], Awaitable[Response]]
    replies: Mapping[int, type | None]
    """The model of the body for each status of success."""
    body: type | None = None
    """`object` where the body is a user's value."""
    query: type | None = None
    takes_key: bool = False
    takes_promise: bool = False
    """Whether it needs a promise's id in the header `Torpor-Promise-Id`."""
    refusals: tuple[int, ...] = ()
    """The statuses of its errors, besides those that any request or any body may get."""
    public: bool = False
    sends_events: bool = False
    """Whether its reply of status 200 is server-sent events, whose data is that model."""


class Refusal(Exception):
    """A fault in the request as HTTP, which has a status of its own."""

    def __init__(self, status: int, detail: str, headers: Mapping[str, str] | None = None) -> None:
        self.status = status
        self.detail = detail
        self.headers = headers


def unauthorized(credentials: str) -> Refusal:
    """The refusal of a caller who should have sent these `credentials`."""
    advice = f'Send {credentials} as "Authorization: Bearer TOKEN".'
    detail = f"The credentials are missing or wrong. {advice}"
    return Refusal(401, detail, {"www-authenticate": "Bearer"})


def problem(
    status: int, detail: str, error: str | None = None, headers: Mapping[str, str] | None = None
) -> Response:
    """An error reply. `error` names the exception that Torpor's own client raises for it."""
    body = wire.dump(Problem(HTTPStatus(status).phrase, status, detail, error))
    return Response(body, status, {**HEADERS, **(headers or {})}, wire.PROBLEM)


class Exchange:
    """What a handler is given: the request, the platform, and the way to reply."""

    def __init__(self, request: Request, platform: Platform) -> None:
        self.request = request
        self.platform = platform
        self.path: Mapping[str, str] = request.path_params
        sent = request.headers.get("content-type", "").partition(";")[0]
        self.sends_encoded = sent.strip().lower() == wire.ENCODED
        self.wants_encoded = wire.ENCODED in request.headers.get("accept", "").lower()

    async def is_trusted(self) -> bool:
        """Whether any authenticator admits the caller."""
        for authenticate in self.platform.authenticators:
            if await authenticate(self.request.scope):
                return True
        return False

    async def backend(self) -> Backend:
        return await self.platform.backend(self.request.scope)

    def check_declared_length(self) -> None:
        """Raises `Refusal` if Content-Length is past the limit, before the body is read."""
        declared = self.request.headers.get("content-length", "")
        _check_length(float(declared) if declared.isdecimal() else 0, wire.MAX_BODY)

    async def json(self) -> Any:
        """The body, whatever its Content-Type says: `curl -d` calls JSON a form."""
        return await read_json(self.request)

    def query(self) -> dict[str, str]:
        """The query's parameters. Raises `BadInput` if one has two values.

        A form sends the fields that were left blank, so a blank parameter counts as not given.
        Torpor's own client sends only what was given, and there `tag=""` must not match every run.
        """
        given: dict[str, str] = {}
        for name, value in self.request.query_params.multi_items():
            if (value or self.sends_encoded) and given.setdefault(name, value) != value:
                raise BadInput(f"The query has two values for {name!r:.80}, and it takes one.")
        return given

    def idempotency_key(self) -> str | None:
        """The Idempotency-Key header as text, if it was sent."""
        header = self.request.headers.get(wire.KEY)
        if header is None:
            return None
        key = header.encode("latin-1").decode(errors="backslashreplace")
        return unquote(key) if self.sends_encoded else key

    async def value_reader(self, *, public: bool) -> ReadValue:
        """How to read users' values. Only a caller with credentials may name a class to build."""
        if not self.sends_encoded:
            return encode
        if public and not await self.is_trusted():
            return _read_without_classes
        return _read_encoded

    def reply(self, data: Any, status: int = 200) -> Response:
        """A reply of success. With None, it has the status 204 and no body."""
        media_type = wire.ENCODED if self.wants_encoded else "application/json"
        if data is None:
            return Response(None, 204, HEADERS)
        return Response(wire.dump(data), status, HEADERS, media_type)


async def read_json(request: Request, max_bytes: int = wire.MAX_BODY) -> Any:
    """The JSON of a body of up to `max_bytes`. Raises `Refusal`."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        _check_length(len(body), max_bytes)
    try:
        return wire.load(bytes(body))
    except BadInput as error:
        raise Refusal(400, str(error)) from None


def _check_length(length: float, max_bytes: int) -> None:
    if length > max_bytes:
        raise Refusal(413, f"The body is larger than {max_bytes:,} bytes ({max_bytes >> 20} MiB).")


def _read_encoded(sent: Any, what: str) -> Any:
    check(sent)
    return sent


def _read_without_classes(sent: Any, what: str) -> Any:
    check(sent)
    return encode(decode_or_plain(_without_classes(sent)), what)


def _without_classes(data: Any) -> Any:
    """A record whose class cannot be found is read as its fields, and an enum as its value."""
    queue = [data]
    while queue:
        item = queue.pop()
        if isinstance(item, dict):
            if "$" in item and "c" in item:
                item["c"] = ":"
                item.pop("g", None)
            queue += item.values()
        elif isinstance(item, list):
            queue += item
    return data
