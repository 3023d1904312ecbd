"""The `Backend` for a deployed function's URL.

No verb is written out here. `HttpBackend` makes each request from the verb's declaration in
`torpor.model.backend`, and checks the reply against the verb's return type. When a request fails,
it is sent again only if it never arrived, or if the verb is safe to repeat.
"""

import asyncio
import contextlib
import functools
import os
import time
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import quote

from torpor.model.backend import VERBS, Backend
from torpor.model.errors import BadInput, RunNotFound, StoreError, StoreUnavailable
from torpor.model.names import check_name
from torpor.model.start import Start
from torpor.model.store import Record
from torpor.model.values import check
from torpor.model.verbs import Verb
from torpor_http import calls, wire
from torpor_http.remote import NotSent, Remote

_FIRST_PAUSES = (0.1, 0.4)
"""Seconds between tries at a URL that has never answered, and may well be mistyped."""
_PAUSES = (0.1, 0.4, 1, 2, 3, 4, 5, 5)
"""Seconds between tries at one that has: long enough in all for a restart."""
_RETRY_FOR = 30
"""After this many seconds there is no next try, however few there have been."""


class _Request(NamedTuple):
    method: str
    path: str
    body: bytes | None
    query: dict[str, Any]
    headers: dict[str, str]


async def open_backend(url: str, token: str | None = None) -> Backend:
    """The entry point for http:// and https:// targets. `token` defaults to TORPOR_TOKEN."""
    return HttpBackend(Remote(url, token))


class HttpBackend:
    """Has a method for each verb of `Backend`, and the two reads of a store that a replay needs."""

    def __init__(self, remote: Remote) -> None:
        self._remote = remote
        self._pauses: tuple[float, ...] = _FIRST_PAUSES

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in VERBS:
            raise AttributeError(f"There is no verb {name!r}.")
        return functools.partial(self._call, VERBS[name])

    @property
    def is_read_only(self) -> bool:
        """Whether the function has said that this backend's token only looks."""
        return self._remote.is_read_only

    async def start(self, request: Start) -> bool:
        """Unlike other verbs, its result is the reply's status."""
        status, _ = await self._send(VERBS["start"], request)
        return status == 201

    async def load(self, id: str) -> Record | None:
        """As `Store.load`, for a run."""
        try:
            sent = await self.record(id)
        except RunNotFound:
            return None
        known = {name: value for name, value in sent.items() if name in Record._fields}
        record: Record = wire.adapter(Record).validate_python(known)
        return record

    async def read_journal(self, record: Record, start: int, stop: int) -> list[str]:
        """As `Store.read_journal`: the first of the pages, and none if the journal has gone."""
        read = functools.partial(
            self.journal, record.id, incarnation=record.incarnation, start=start, stop=stop
        )
        return await _whole_texts(read)

    async def read_inbox(self, record: Record, start: int, stop: int) -> list[str]:
        """As `Store.read_inbox`: the first of the messages, and none if they have been dropped."""
        read = functools.partial(
            self.inbox, record.id, origin=record.origin, start=start, stop=stop
        )
        return await _whole_texts(read)

    async def close(self) -> None:
        await self._remote.close()

    async def _call(self, verb: Verb, /, *args: Any, **kwargs: Any) -> Any:
        _, data = await self._send(verb, *args, **kwargs)
        returns = verb.signature.return_annotation
        if returns is None:
            return None
        url = self._remote.url
        try:
            reply: Any = wire.validate(calls.reply_model(verb), data, f"The reply of {url}")
        except BadInput as error:
            raise StoreError(str(error)) from None
        result = getattr(reply, verb.name) if calls.is_wrapped(verb) else reply
        try:
            calls.map_values(result, returns, check)
        except BadInput as error:
            raise StoreError(f"{url} sent a value that is not valid. {error}") from None
        return result

    async def _send(self, verb: Verb, /, *args: Any, **kwargs: Any) -> tuple[int, Any]:
        """The status and the JSON of the reply, after as many tries as are safe."""
        request = _request(verb, *args, **kwargs)
        pauses = list(self._pauses)
        give_up_at = time.monotonic() + _RETRY_FOR
        while True:
            try:
                reply = await self._remote.ask(**request._asdict())
            except StoreUnavailable as error:
                if not (verb.repeatable or isinstance(error, NotSent)):
                    raise StoreUnavailable(f"{error} The request may have been applied.") from None
                if not pauses or time.monotonic() > give_up_at:
                    raise StoreUnavailable(str(error)) from None
                await asyncio.sleep(pauses.pop(0))
            else:
                self._pauses = _PAUSES
                return reply


def _request(verb: Verb, /, *args: Any, **kwargs: Any) -> _Request:
    bound = verb.signature.bind(*args, **kwargs)
    # A default is left out, so a function that does not know a newer option can still answer.
    by_name = {
        parameter.name: calls.write_argument(bound.arguments[parameter.name])
        for parameter in verb.by_name
        if bound.arguments.get(parameter.name, parameter.default) is not parameter.default
    }
    bound.apply_defaults()
    arguments = bound.arguments
    headers = {wire.KEY: _key_header(verb, arguments[verb.key])} if verb.key else {}
    segments = {name: _path_segment(verb, name, arguments[name]) for name in verb.in_path}
    if calls.settles_promise(verb):
        path = calls.path_without_promise(verb)
        headers[wire.PROMISE] = segments["id"]
    else:
        path = verb.path.replace(":path}", "}").format_map(segments)
    if verb.takes_fields:
        return _Request(verb.method, path, _body(by_name) if by_name else None, {}, headers)
    body = _body(calls.write_argument(arguments[verb.body])) if verb.body else None
    return _Request(verb.method, path, body, by_name, headers)


def _body(data: Any) -> bytes:
    body = wire.dump(data)
    if len(body) > wire.MAX_BODY:
        raise BadInput(f"The request is {len(body):,} bytes, past the limit of 4 MiB.")
    return body


def _path_segment(verb: Verb, name: str, given: str) -> str:
    text = calls.check_path_argument(verb, name, given)
    # Escaped twice: a proxy may undo it once, and then take "/.." for a move along the path.
    return quote(_escape(text) if calls.is_free_text(verb, name) else text, safe="")


def _key_header(verb: Verb, key: str | None) -> str:
    if key is None:
        return os.urandom(16).hex()  # So that the request can be sent again.
    return _escape(check_name(key, f"The {verb.name}'s key", 1024))


def _escape(text: str) -> str:
    return quote(text, safe="").replace(".", "%2E")


async def _whole_texts(read: Callable[..., Any]) -> list[str]:
    """The pages of the `JournalPart` that `read` gives, with the first put together if need be."""
    fragments: list[str] = []
    with contextlib.suppress(RunNotFound):
        part = await read()
        while part.fragment:
            fragments.append(part.fragment)
            part = await read(offset=sum(map(len, fragments)))
        if part.pages:
            first, *rest = part.pages
            return ["".join([*fragments, first]), *rest]
    return []
