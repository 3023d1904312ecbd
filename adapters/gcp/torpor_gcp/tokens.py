"""Verifying Google ID tokens, so that a function which is made public is still closed.

Google's front end removes the signature from a token in `X-Serverless-Authorization`, and from a
person's token that gcloud made. What is left proves nothing, as anyone can write it to a public
function. So only `Authorization` counts, where a service account's token arrives whole.
"""

import asyncio
import logging
import math
import re
import time
from collections.abc import Collection
from typing import NamedTuple

import httpx
from google.auth import exceptions, jwt

from torpor.model.errors import StoreUnavailable
from torpor.model.times import Clock
from torpor_http.auth import Scope, bearer_token

log = logging.getLogger("torpor.gcp")

_ISSUERS = ("https://accounts.google.com", "accounts.google.com")
_SKEW = 10
_FRESH = 3600
"""For how many seconds the certificates are used before they are fetched again."""
_PAUSE = 60
"""The least time between two fetches, however many tokens name a key that is not known."""


class Aliases(NamedTuple):
    """What the function's other two URLs are made from. A token may be for either of them."""

    name: str
    project: str
    region: str

    def urls(self, host: str) -> list[str]:
        """For a request that was sent to `host`."""
        urls = [f"https://{self.region}-{self.project}.cloudfunctions.net/{self.name}"]
        # The hash is not known before the first deploy. But Google routes by the host, so one of
        # this form that leads here is ours, and a token for a namesake elsewhere is still refused.
        if re.fullmatch(rf"{re.escape(self.name)}-[a-z0-9]+-[a-z]+\.a\.run\.app", host):
            urls.append(f"https://{host}")
        return urls


class IdTokens:
    """An authenticator. It logs why it refuses a token, and never the token."""

    def __init__(
        self,
        audience: str,
        emails: Collection[str],
        certs_url: str,
        clock: Clock = time.time,
        *,
        aliases: Aliases | None = None,
    ) -> None:
        self._audience = audience
        self._aliases = aliases
        self._emails = emails
        self._certs_url = certs_url
        self._clock = clock
        self._certs: dict[str, str] = {}
        self._fetched_at = -math.inf
        self._tried_at = -math.inf
        self._fetching = asyncio.Lock()

    async def __call__(self, scope: Scope) -> bool:
        token = bearer_token(scope)
        if token.count(b".") != 2:
            return False
        objection = await self._objection(token, self._audiences(scope))
        if objection:
            log.warning("An ID token was refused: %s", objection)
        return not objection

    def _audiences(self, scope: Scope) -> list[str]:
        urls = [self._audience]
        if self._aliases is not None:
            host = dict(scope["headers"]).get(b"host", b"")
            urls += self._aliases.urls(host.decode("latin-1").lower())
        return [*urls, *(url + "/" for url in urls)]

    async def _objection(self, token: bytes, audiences: list[str]) -> str | None:
        if token.endswith(b".SIGNATURE_REMOVED_BY_GOOGLE"):
            return "Google removed its signature. Send a service account's token, not a person's."
        try:
            certs = await self._certs_with(str(jwt.decode_header(token).get("kid")))  # type: ignore[no-untyped-call]
            claims = jwt.decode(  # type: ignore[no-untyped-call]
                token, certs, audience=audiences, clock_skew_in_seconds=_SKEW
            )
        except exceptions.InvalidValue as error:
            return f"{str(error)[:300]!r}"
        except (ValueError, RecursionError):
            return "it is not a token that Google signed."
        email = str(claims.get("email")).lower()
        if claims.get("iss") not in _ISSUERS:
            return "Google is not its issuer."
        if claims.get("email_verified") is not True:
            return "it has no verified email. With gcloud, add --include-email."
        if email not in self._emails:
            return f"{email!r} is neither TORPOR_GCP_CALLER nor in TORPOR_GCP_ALLOW."
        return None

    async def _certs_with(self, key: str) -> dict[str, str]:
        if key not in self._certs or self._clock() >= self._fetched_at + _FRESH:
            async with self._fetching:
                if self._clock() >= self._tried_at + _PAUSE or not self._certs:
                    await self._fetch()
        return self._certs

    async def _fetch(self) -> None:
        # An emulator has no TLS, whose roots are slow to load, and no proxy can reach it.
        remote = not self._certs_url.startswith("http://127.0.0.1:")
        try:
            async with httpx.AsyncClient(verify=remote, trust_env=remote) as http:
                self._certs = (await http.get(self._certs_url)).raise_for_status().json()
            self._fetched_at = self._clock()
        except (httpx.HTTPError, ValueError) as error:
            if not self._certs:
                raise StoreUnavailable("Google's certificates could not be fetched.") from error
            log.warning("Google's certificates could not be fetched again: %r", error)
        finally:
            self._tried_at = self._clock()
