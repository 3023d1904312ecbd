"""Serving a JavaScript `Request` with an ASGI app, under Pyodide.

The app pulls the body as it wants it. A bridge that read the body first, as Cloudflare's SDK does,
would let anyone fill the memory that the API shares with running workflows.
"""

from typing import Any
from urllib.parse import unquote, urlsplit

from starlette.types import ASGIApp, Message, Scope

_NO_BODY = (204, 205, 304)


def scope_of(request: Any, header_encoding: str) -> Scope:
    """The request's ASGI scope. `header_encoding` is how the runtime made text of header bytes."""
    url = urlsplit(request.url)
    return {
        "type": "http",
        "asgi": {"version": "3.0"},
        "http_version": "1.1",
        "method": request.method,
        "scheme": url.scheme,
        "path": unquote(url.path),
        "raw_path": url.path.encode(),
        "root_path": "",
        "query_string": url.query.encode(),
        "headers": [
            (name.encode(), value.encode(header_encoding)) for name, value in request.headers
        ],
    }


async def respond(app: ASGIApp, scope: Scope, request: Any) -> Any:
    """The app's whole reply to the request, as a JavaScript `Response`."""
    import js
    from pyodide.ffi import JsException, to_js

    reader = request.body.getReader() if request.body else None
    start: Message = {}
    body = bytearray()

    async def receive() -> Message:
        try:
            part = await reader.read() if reader else None
        except JsException:
            return {"type": "http.disconnect"}
        if part is None or part.done:
            return {"type": "http.request"}
        return {"type": "http.request", "body": part.value.to_bytes(), "more_body": True}

    async def send(message: Message) -> None:
        if message["type"] == "http.response.start":
            start.update(message)
        else:
            body.extend(message.get("body", b""))

    await app(scope, receive, send)
    headers = [[name.decode(), value.decode("latin-1")] for name, value in start["headers"]]
    content = None if start["status"] in _NO_BODY else to_js(body)
    return js.Response.new(content, status=start["status"], headers=to_js(headers))
