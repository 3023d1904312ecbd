"""httpx transports over JavaScript's `fetch`. `torpor_http.fetch.install()` puts them in place.

`fetch` does not show when it has connected. So the read timeout covers all of the time until the
headers arrive, and any failure in that time is a `ConnectError`, though the request may have left.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator
from typing import Any

import httpx
import httpx._client

from torpor.model.errors import Fatal
from torpor_http.fetch_queue import connections

_SET_BY_FETCH = {"accept-encoding", "connection", "content-length", "host", "transfer-encoding"}


def replace_transports() -> None:
    """Have every httpx client that is made from now on use `fetch`."""
    for module in (httpx, httpx._client):
        vars(module).update(AsyncHTTPTransport=AsyncFetchTransport, HTTPTransport=FetchTransport)
    # The runtime's own proxy settings apply to fetch.
    vars(httpx._client).update(get_environment_proxies=dict)


class _Transport:
    def __init__(self, verify: object = True, **options: object) -> None:
        asked = [name for name in ("cert", "proxy", "uds", "local_address") if options.get(name)]
        if verify is not True:
            asked.append("verify")
        if asked:
            raise Fatal(
                f"httpx sends through JavaScript's fetch here, which cannot honour {asked[0]}=. "
                "Leave it out."
            )


class AsyncFetchTransport(_Transport, httpx.AsyncBaseTransport):
    """For `httpx.AsyncClient`."""

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        return await _Exchange(request).send(await request.aread())


class FetchTransport(_Transport, httpx.BaseTransport):
    """For `httpx.Client`. It raises `Fatal` where the runtime cannot block."""

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        from pyodide.ffi import can_run_sync, run_sync

        if not can_run_sync():
            raise Fatal(
                "This JavaScript runtime cannot block for a reply. Make the step an `async def`.\n"
                "    wrong: httpx.get(url)\n"
                "    right: async with httpx.AsyncClient() as http: await http.get(url)"
            )
        response: httpx.Response = run_sync(_Exchange(request).send(request.read()))
        return response


class _Exchange(httpx.AsyncByteStream, httpx.SyncByteStream):
    """One call of `fetch`, and then the stream of its reply's body."""

    def __init__(self, request: httpx.Request) -> None:
        import js

        self._request = request
        self._timeout = request.extensions.get("timeout", {}).get("read")
        self._controller = js.AbortController.new()
        self._reader: Any = None

    async def send(self, body: bytes) -> httpx.Response:
        import js

        async with connections.get() or contextlib.nullcontext():
            reply = await self._wait(js.fetch(self._prepare(body)), httpx.ConnectError)
        self._reader = reply.body.getReader() if reply.body else None
        headers = [(name.encode(), value.encode()) for name, value in reply.headers]
        if reply.headers.has("content-encoding"):  # fetch has already undone it.
            headers = [h for h in headers if h[0] not in (b"content-encoding", b"content-length")]
        reason = {"reason_phrase": reply.statusText.encode()} if reply.statusText else {}
        return httpx.Response(reply.status, headers=headers, stream=self, extensions=reason)

    def _prepare(self, body: bytes) -> Any:
        import js
        from pyodide.ffi import JsException, to_js

        request = self._request
        if request.url.scheme not in ("http", "https"):
            raise httpx.UnsupportedProtocol(f"{str(request.url)!r} is not an http or https URL.")
        options: dict[str, Any] = {"method": request.method, "signal": self._controller.signal}
        left_out = _SET_BY_FETCH
        if hasattr(js, "XMLHttpRequest"):
            # A browser hides a redirect that it does not follow, and asks the server's consent
            # before it sends another User-Agent.
            options["cache"] = "no-store"
            left_out = left_out | {"user-agent"}
        else:
            options["redirect"] = "manual"
        options["headers"] = [[*h] for h in request.headers.multi_items() if h[0] not in left_out]
        if body:
            options["body"] = body
        # httpx has made an Authorization header of the user and password, which fetch refuses.
        url = request.url.copy_with(userinfo=b"")
        try:
            return js.Request.new(str(url), to_js(options, dict_converter=js.Object.fromEntries))
        except JsException as error:
            raise httpx.LocalProtocolError(str(error)) from None

    async def _wait(self, promise: Any, failure: type[httpx.TransportError]) -> Any:
        from pyodide.ffi import JsException

        try:
            async with asyncio.timeout(self._timeout):
                return await promise
        except BaseException as error:
            self._controller.abort()
            self._reader = None
            if isinstance(error, TimeoutError):
                raise httpx.ReadTimeout(f"No reply for {self._timeout} s.") from None
            if isinstance(error, JsException):
                raise failure(str(error)) from None
            raise

    async def _read(self) -> bytes | None:
        if self._reader is not None:
            part = await self._wait(self._reader.read(), httpx.ReadError)
            if not part.done:
                chunk: bytes = part.value.to_bytes()
                return chunk
            self._reader = None
        return None

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while (chunk := await self._read()) is not None:
            yield chunk

    def __iter__(self) -> Iterator[bytes]:
        from pyodide.ffi import run_sync

        while (chunk := run_sync(self._read())) is not None:
            yield chunk

    def close(self) -> None:
        if self._reader is not None:
            self._reader = None
            self._controller.abort()

    async def aclose(self) -> None:
        self.close()
