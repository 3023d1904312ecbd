"""Keeps a request's credentials and cookies out of a stored exception.

A credential can be in a message, an argument, a line of the traceback or a body that echoes it. So
all of an exception is first searched for credentials, and then each is replaced wherever it stands.
Text is also searched for what looks like one, since the request may no longer be at hand.
"""

import binascii
import contextlib
import json
import re
from collections.abc import Callable
from typing import Any

MASK = "REDACTED"

_SHORTEST = 6
"""A shorter secret is hidden only in its own place: elsewhere it would match by chance."""
_MOST = 1000

_HEADER = (
    r"(?:proxy-)?authorization|(?:set-)?cookie2?|api-?key|private-token|token-0"
    r"|ocp-apim-subscription-key"
    r"|x-(?!idempotency)(?:[a-z0-9]+-){0,4}(?:api-?key|key|token|secret|auth|authorization|password)"
)
_KEY = rf"{_HEADER}|api_key|(?:access|refresh|auth|session)_token|secret_(?:access_)?key|cookies"
_ATTRIBUTE = rf"_*(?:{_KEY}|password|auth|proxy_auth)"
_WORDS = (
    r"(?:^|[-_.\[])(?:key|auth|sig|pass|pwd|jwt|appid|session|sessionid|credentials?)(?:$|[-_.\]])"
    r"|token(?!s)|secret|passw|signature|api.?key|access.?key|cookie|authorization"
)

_CLUES = ("auth", "cookie", "key", "token", "secret", "password", "bearer", "header value")
_USERINFO = r"""(?<=://)[^\s/?#'"<>]+@"""
_PARAMETER = r"""(?<=[?&])(?P<name>[\w.%\[\]-]{1,64})=[^&\s'"<>#]+"""
# Text that has been through repr has a backslash before a quote, and "\n" for a line break.
_QUOTE = r"""\\?['"]"""
_QUOTED = rf"b?(?P<quote>{_QUOTE}))(?:(?!(?P=quote))\\?.)++"
_START = r"(?:\b|(?<=\\n))"
_LOOKS_SECRET = (
    # As Python and JSON print a dict, a pair and a keyword.
    rf"(?P<keep>{_QUOTE}(?:{_KEY}){_QUOTE}: ?{_QUOTED}",
    rf"(?P<keep>\(b?{_QUOTE}(?:{_HEADER}){_QUOTE}, {_QUOTED}",
    rf"(?P<keep>\b(?:{_KEY})={_QUOTED}",
    # As clients report a header that holds a line break.
    rf"(?P<keep>header value:? {_QUOTED}",
    # As HTTP spells them. A plain "authorization: declined" is left alone.
    rf"(?P<keep>{_START}authorization: ?)(?:basic|bearer|digest|token|negotiate|aws4)\b[^\r\n\\]+",
    rf"(?P<keep>{_START}cookie: ?)[\w.-]+=[^\r\n\\]+",
    rf"(?P<keep>{_START}(?=x-|api-)(?:{_HEADER}): ?)[\w.~+/=-]+",
    r"(?P<keep>\bbearer )(?=[a-z]*[0-9_-])[\w.~+/=-]{8,}",
)


def is_secret_header(name: str) -> bool:
    """For the name of a header or a query's parameter, where a mere hint is reason enough."""
    name = name.lower()
    return "idempotency" not in name and re.search(_WORDS, name) is not None


def is_secret_key(name: str) -> bool:
    """For a key of any dict. Most are data that handlers read, so only plain cases count."""
    return re.fullmatch(_KEY, name, re.IGNORECASE) is not None


def is_secret_attribute(name: str) -> bool:
    return re.fullmatch(_ATTRIBUTE, name, re.IGNORECASE) is not None


def is_secret_pair(items: Any) -> bool:
    """Whether a list or tuple is one header, such as ("Cookie", "a=1")."""
    if len(items) != 2 or not all(isinstance(item, str | bytes) for item in items):
        return False
    return re.fullmatch(_HEADER, as_text(items[0]), re.IGNORECASE) is not None


def as_text(value: Any) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


class Redactor:
    """Learns the secrets of one exception, and then hides them."""

    def __init__(self) -> None:
        self.is_learning = True
        """While it is, no text is kept, so none needs hiding."""
        self._secrets: set[str] = set()
        self._queries: set[str] = set()
        self._reprs: dict[str, str] = {}

    def learn_header(self, name: str, value: Any) -> None:
        """Takes the value of a header, key or attribute that is known to hold a credential."""
        name = name.lower()
        text = as_text(value).strip()
        if "cookie" in name:
            cookies = text.split(";")
            self._learn_cookies(cookies[:1] if name.startswith("set-") else cookies)
            return
        if "password" in name:
            self._learn(text)  # It may well have spaces.
            return
        scheme, _, credential = text.partition(" ")
        if credential and "auth" not in name:
            return  # A sentence, as in {"api_key": "is missing"}.
        self._learn(credential or scheme)
        if scheme.lower() == "basic":
            with contextlib.suppress(ValueError):
                self._learn_userinfo(binascii.a2b_base64(credential).decode())

    def learn_url(self, url: str) -> None:
        """Takes the URL of a request. Any value in its query may be a credential."""
        if userinfo := re.search(_USERINFO, url):
            self._learn_userinfo(userinfo[0].removesuffix("@"))
        query = url.partition("#")[0].partition("?")[2]
        if query and len(self._queries) < _MOST:
            self._queries.add(query)
        for parameter in query.split("&"):
            name, _, value = parameter.partition("=")
            if is_secret_header(name):
                self._learn(value)

    def learn_repr(self, value: Any, instead: str) -> None:
        """Takes an object that is not stored. Its repr may be in a message, and show anything."""
        with contextlib.suppress(Exception):
            # Line by line, since the traceback of a group indents each one.
            for line in repr(value).splitlines():
                if len(line.strip()) > _SHORTEST and len(self._reprs) < _MOST:
                    self._reprs[line.strip()] = instead

    def hide_known(self, text: str) -> str:
        """For what a server sent, which is changed only where it echoes a credential."""
        for query in _longest_first(self._queries):
            if query in text:
                masked = "?" + "&".join(map(_mask_parameter, query.split("&")))
                text = masked.join(re.split(rf"\?{re.escape(query)}(?![\w%])", text))
        for secret in _longest_first(self._secrets):
            text = text.replace(secret, MASK)
        return text

    def hide(self, text: str, shorten: Callable[[str], str] = str) -> str:
        """For all other text, which also loses what only looks like a credential.

        Searching for that is slow, so it is done on what is left after `shorten`.
        """
        if self.is_learning:
            return shorten(text)
        for shown in _longest_first(self._reprs):
            text = text.replace(shown, self._reprs[shown])
        text = shorten(self.hide_known(text))
        if "://" in text:
            text = re.sub(_USERINFO, f"{MASK}@", text)
        if "=" in text:
            text = re.sub(_PARAMETER, _mask_if_secret, text)
        # Most text has none of these words, and so need not wait for the patterns to compile.
        lowered = text.lower()
        if any(word in lowered for word in _CLUES):
            for pattern in _LOOKS_SECRET:
                text = re.sub(pattern, rf"\g<keep>{MASK}", text, flags=re.IGNORECASE)
        return text

    def _learn_cookies(self, cookies: list[str]) -> None:
        for cookie in cookies:
            self._learn(cookie.strip())
            value = cookie.partition("=")[2].strip('" ')
            # A short word or a number is a setting or an id, which a body may well hold too.
            if len(value) >= 8 and not value.isdigit():
                self._learn(value)

    def _learn_userinfo(self, userinfo: str) -> None:
        user, _, password = userinfo.partition(":")
        self._learn(password or user)

    def _learn(self, secret: str) -> None:
        from urllib.parse import quote, unquote, unquote_plus  # It would slow every cold start.

        if len(secret) >= _SHORTEST and len(self._secrets) < _MOST:
            plain = unquote(secret)
            quoted = quote(plain, safe="", errors="replace")
            spellings = {secret, plain, unquote_plus(secret), quoted, json.dumps(plain)[1:-1]}
            self._secrets.update(text for text in spellings if len(text) >= _SHORTEST)


def _longest_first(texts: Any) -> list[str]:
    return sorted(texts, key=lambda text: (-len(text), text))


def _mask_parameter(parameter: str) -> str:
    name, _, value = parameter.partition("=")
    # With no value, the name is all that there is, and may be a token.
    return f"{name}={MASK}" if value.strip("=") else MASK


def _mask_if_secret(parameter: re.Match[str]) -> str:
    name = parameter["name"]
    return f"{name}={MASK}" if is_secret_header(name) else parameter[0]
