"""The dashboard: static files in front of the API. They hold no data, so they need no token."""

from importlib.resources import files
from urllib.parse import quote

from starlette.responses import Response
from starlette.routing import Match, Route
from starlette.types import ASGIApp, Receive, Scope, Send

# Not `mimetypes`: on Windows that asks the registry, which may call a script plain text.
_MEDIA_TYPES = {
    "html": "text/html",
    "css": "text/css",
    "js": "text/javascript",
    "svg": "image/svg+xml",
}
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-cache",
}


def with_dashboard(api: ASGIApp) -> ASGIApp:
    """`api`, with the dashboard's page at its root. Any other request is the API's to answer."""
    routes = [
        Route(
            "/" if file.name == "index.html" else f"/dashboard/{file.name}",
            _File(file.read_bytes(), media_type),
            methods=["GET"],
        )
        for file in (files(__name__) / "static").iterdir()
        if (media_type := _MEDIA_TYPES.get(file.name.rpartition(".")[2]))
    ]

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        found = (route.app for route in routes if route.matches(scope)[0] is Match.FULL)
        await next(found, api)(scope, receive, send)

    return dispatch


def link(url: str, token: str | None = None) -> str:
    """The dashboard of the API at `url`. A browser sends a fragment to no server and no log."""
    return f"{url}/#token={quote(token, safe='')}" if token else f"{url}/"


class _File:
    def __init__(self, content: bytes, media_type: str) -> None:
        self._content = content
        self._media_type = media_type

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await Response(self._content, 200, _HEADERS, self._media_type)(scope, receive, send)
