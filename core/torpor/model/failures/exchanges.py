"""Takes apart and rebuilds the responses, requests, headers and URLs that errors carry.

A response keeps its status, headers and body. A request keeps only its method and its URL: its
headers and its body are where credentials travel. Each comes back as its library's own class,
except where that class cannot be made without a connection.
"""

import contextlib
import importlib
import io
import json
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from torpor.model.failures.lost import Lost, cut, not_stored
from torpor.model.failures.redaction import MASK, Redactor, as_text, is_secret_header
from torpor.model.values.classes import is_instance

MAX_BODY = 128_000
_BODY_WAIT = 1.0
_BODY_READ = "__body__"

Parts = dict[str, Any]


class Converter(NamedTuple):
    """How one class is taken apart, and how it is built again with the module that has it."""

    take: Callable[[Any, Redactor], Parts]
    build: Callable[[Any, Parts], Any]


# Taking apart.


def _take_url(url: Any, redactor: Redactor) -> Parts:
    redactor.learn_url(str(url))
    return {"url": redactor.hide(str(url))}


def _take_headers(headers: Any, redactor: Redactor) -> Parts:
    pairs = []
    for name, value in getattr(headers, "multi_items", headers.items)():
        name = as_text(name)
        if is_secret_header(name):
            redactor.learn_header(name, value)
            value = MASK
        pairs.append([name, redactor.hide_known(as_text(value))])
    return {"headers": pairs}


def _take_request(request: Any, redactor: Redactor) -> Parts:
    if type(request.headers) is not Lost and request.headers is not None:
        _take_headers(request.headers, redactor)
        redactor.learn_repr(request.headers, repr(Lost("headers")))
    if is_instance(request, "urllib.request", "Request"):
        _take_headers(request.unredirected_hdrs, redactor)
        return {"method": request.get_method(), **_take_url(request.full_url, redactor)}
    url = request.real_url if is_instance(request, "aiohttp", "RequestInfo") else request.url
    return {"method": str(request.method), **_take_url(url, redactor)}


def _take_response(response: Any, redactor: Redactor) -> Parts:
    parts = {"status": _status(response), **_take_headers(response.headers, redactor)}
    for name in ("reason", "reason_phrase", "encoding"):
        if isinstance(text := _peek(response, name), str):
            parts[name.removesuffix("_phrase")] = redactor.hide_known(text)
    if (url := _peek(response, "url")) is not None:
        parts |= _take_url(url, redactor)
    # The first request of a redirect may hold credentials that the last one was not sent.
    for hop in [*(_peek(response, "history") or ()), response]:
        request = _peek(hop, "request") or _peek(hop, "request_info")
        if request is not None:
            parts["request"] = _take_request(request, redactor)
    # Only a body that has been read already: reading a stream could block for any time.
    held = getattr(response, "__dict__", {})
    for name in ("_content", "_body", "content", "body", "text"):
        if isinstance(body := held.get(name), bytes | str):
            parts["body"] = take_body(body, redactor)
            break
    return parts


def _take_httplib2(response: Any, redactor: Redactor) -> Parts:
    """Google's API clients use it. It is a dict of the headers, and has no body."""
    redactor.learn_url(response.get("content-location", ""))
    parts = {"status": int(response.status), "reason": redactor.hide_known(str(response.reason))}
    return parts | _take_headers(response, redactor)


def take_body(body: bytes | str, redactor: Redactor) -> bytes:
    text = body if isinstance(body, str) else body.decode("utf-8", "surrogateescape")
    hidden: bytes = cut(redactor.hide_known(text).encode("utf-8", "surrogateescape"), MAX_BODY)
    return hidden


def _peek(value: Any, name: str) -> Any:
    """None where the attribute is missing, or is a property that raises."""
    with contextlib.suppress(Exception):
        found = getattr(value, name)
        return None if type(found) is Lost else found
    return None


def _status(response: Any) -> int | None:
    codes = (_peek(response, name) for name in ("status_code", "status"))
    return next((int(code) for code in codes if isinstance(code, int)), None)


# Building.


def _body(parts: Parts) -> Any:
    return parts.get("body", Lost("unread body of the response"))


def _pairs(parts: Parts) -> list[tuple[str, str]]:
    return [(name, value) for name, value in parts["headers"]]


def _httpx_headers(httpx: Any, parts: Parts) -> Any:
    return httpx.Headers(_pairs(parts), encoding="utf-8")


def _httpx_request(httpx: Any, parts: Parts) -> Any:
    request = httpx.Request(parts["method"], parts["url"])
    request.headers = Lost("headers of the request")
    request._content = Lost("body of the request")
    return request


def _httpx_response(httpx: Any, parts: Parts) -> Any:
    reason = parts.get("reason", "").encode("ascii", "ignore")
    response = httpx.Response(parts["status"], extensions={"reason_phrase": reason})
    # Set afterwards, or a Content-Encoding would have the body decompressed a second time.
    response.headers = _httpx_headers(httpx, parts)
    response._content = _body(parts)
    response._cookies = Lost("cookies of the response")
    response.history = Lost("history of the response")
    if "encoding" in parts:
        response.encoding = parts["encoding"]
    if "request" in parts:
        response.request = _httpx_request(httpx, parts["request"])
    return response


def _requests_headers(requests: Any, parts: Parts) -> Any:
    return importlib.import_module("requests.structures").CaseInsensitiveDict(_pairs(parts))


def _requests_request(requests: Any, parts: Parts) -> Any:
    request = requests.PreparedRequest()
    request.method = parts["method"]
    request.url = parts["url"]
    request.headers = Lost("headers of the request")
    request.body = Lost("body of the request")
    return request


def _requests_response(requests: Any, parts: Parts) -> Any:
    response = requests.Response()
    response.status_code = parts["status"]
    response.reason = parts.get("reason")
    response.url = parts.get("url")
    response.encoding = parts.get("encoding")
    response.headers = _requests_headers(requests, parts)
    response._content = _body(parts)
    response._content_consumed = True
    for name in ("cookies", "history", "elapsed"):
        setattr(response, name, Lost(f"{name} of the response"))
    if "request" in parts:
        response.request = _requests_request(requests, parts["request"])
    return response


def _urllib3_response(urllib3: Any, parts: Parts) -> Any:
    response = urllib3.HTTPResponse(
        io.BytesIO(parts.get("body", b"")),
        status=parts["status"],
        reason=parts.get("reason"),
        request_url=parts.get("url"),
    )
    response.headers = urllib3.HTTPHeaderDict(_pairs(parts))
    response._body = _body(parts)
    return response


def _aiohttp_request(aiohttp: Any, parts: Parts) -> Any:
    url = importlib.import_module("yarl").URL(parts["url"], encoded=True)
    headers = Lost("headers of the request")
    return aiohttp.RequestInfo(url.with_fragment(None), parts["method"], headers, url)


def _httplib2_response(httplib2: Any, parts: Parts) -> Any:
    response = httplib2.Response(dict(_pairs(parts), status=str(parts["status"])))
    response.reason = parts["reason"]
    return response


def _multidict(multidict: Any, parts: Parts) -> Any:
    return multidict.CIMultiDictProxy(multidict.CIMultiDict(_pairs(parts)))


def _message(client: Any, parts: Parts) -> Any:
    message = client.HTTPMessage()
    for name, value in _pairs(parts):
        message[name] = value
    return message


class _StandIn:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise not_stored(f"attribute {name!r}", f"an HTTP {type(self).__name__.lower()}")


class Request(_StandIn):
    """The request of any other library."""

    def __init__(self, parts: Parts) -> None:
        self.method = parts["method"]
        self.url = parts["url"]
        self.headers = Lost("headers of the request")


class Response(_StandIn):
    """The response of any other library, under the names that most of them use."""

    def __init__(self, parts: Parts) -> None:
        self.status = self.status_code = parts["status"]
        self.ok = self.status < 400
        self.headers = _httpx_headers(importlib.import_module("httpx"), parts)
        self.content = self.body = _body(parts)
        vars(self).update({name: parts[name] for name in ("reason", "url") if name in parts})

    def __repr__(self) -> str:
        return f"<Response [{self.status}]>"

    @property
    def text(self) -> Any:
        return self.content.decode("utf-8", "replace")

    def json(self) -> Any:
        return json.loads(self.content.decode("utf-8", "replace"))


class AsyncResponse(Response):
    """An aiohttp response, whose body is awaited."""

    async def read(self) -> bytes:
        return bytes(self.content)

    async def text(self) -> Any:
        return super().text

    async def json(self, **options: Any) -> Any:
        return super().json()


KINDS = {
    **{
        f"{httpx}:{name}": kind
        for httpx in ("httpx", "httpx2")
        for name, kind in {
            "Response": Converter(_take_response, _httpx_response),
            "Request": Converter(_take_request, _httpx_request),
            "Headers": Converter(_take_headers, _httpx_headers),
            "URL": Converter(_take_url, lambda httpx, parts: httpx.URL(parts["url"])),
        }.items()
    },
    "requests:Response": Converter(_take_response, _requests_response),
    "requests:PreparedRequest": Converter(_take_request, _requests_request),
    "requests.structures:CaseInsensitiveDict": Converter(_take_headers, _requests_headers),
    "urllib3:HTTPResponse": Converter(_take_response, _urllib3_response),
    "urllib3:HTTPHeaderDict": Converter(
        _take_headers, lambda m, parts: m.HTTPHeaderDict(_pairs(parts))
    ),
    "aiohttp:RequestInfo": Converter(_take_request, _aiohttp_request),
    "aiohttp:ClientResponse": Converter(_take_response, lambda _, parts: AsyncResponse(parts)),
    "multidict:CIMultiDict": Converter(_take_headers, _multidict),
    "multidict:CIMultiDictProxy": Converter(_take_headers, _multidict),
    "yarl:URL": Converter(_take_url, lambda yarl, parts: yarl.URL(parts["url"], encoded=True)),
    "httplib2:Response": Converter(_take_httplib2, _httplib2_response),
    "http.client:HTTPMessage": Converter(_take_headers, _message),
    ":response": Converter(_take_response, lambda _, parts: Response(parts)),
    ":request": Converter(_take_request, lambda _, parts: Request(parts)),
}
"""By the class's "module:name", which is stored. The last two are for all other classes."""


def library_kind(value: Any) -> str | None:
    """The key in KINDS of an object of one of the well-known libraries."""
    if type(value) is AsyncResponse:
        return "aiohttp:ClientResponse"
    return next((name for name in KINDS if is_instance(value, *name.split(":"))), None)


def other_kind(value: Any) -> str | None:
    """The key in KINDS of any other object that has the attributes of a response or a request."""
    if type(value) is Request or is_instance(value, "urllib.request", "Request"):
        return ":request"
    if _peek(_peek(value, "headers"), "items") is None:
        return None
    if _status(value) is not None:
        return ":response"
    is_request = isinstance(_peek(value, "method"), str) and _peek(value, "url") is not None
    return ":request" if is_request else None


def build(kind: str, parts: Parts) -> Any:
    """Imports the library, so that every process gets the same class. Raises if it is missing."""
    builder = KINDS[kind].build  # First, so that data cannot name any other module.
    module = kind.partition(":")[0]
    return builder(importlib.import_module(module) if module else None, parts)


# urllib's HTTPError is its own response, and its body is still on the connection.


def take_urllib_body(error: Any, redactor: Redactor) -> bytes | None:
    if _BODY_READ not in vars(error):
        try:
            vars(error)[_BODY_READ] = _read_in_time(error.fp)
        except Exception:
            vars(error)[_BODY_READ] = None
    body = vars(error)[_BODY_READ]
    return None if body is None else take_body(body, redactor)


def restore_urllib_body(error: Any, body: bytes | None) -> None:
    file = Lost("body of the response") if body is None else io.BytesIO(body)
    response = importlib.import_module("urllib.response")
    response.addinfourl.__init__(error, io.BytesIO(), error.hdrs, error.filename, error.code)
    vars(error).update({"fp": file, "file": file, _BODY_READ: body})


def _read_in_time(file: Any) -> bytes:
    """Raises TimeoutError rather than let a slow server hold up the engine."""
    deadline = time.monotonic() + _BODY_WAIT
    socket = _peek(_peek(_peek(file, "fp"), "raw"), "_sock")
    body = b""
    while file is not None and len(body) < 8 * MAX_BODY:
        if (left := deadline - time.monotonic()) <= 0:
            raise TimeoutError
        if socket is not None and socket.fileno() >= 0:
            socket.settimeout(left)
        chunk = file.read1(MAX_BODY)
        if not chunk:
            break
        body += chunk
    return body
