"""Bearer tokens that are kept in Secrets Manager, and can be rotated with no deploy."""

import math
from collections.abc import Iterable

from torpor.model.errors import StoreError, StoreUnavailable
from torpor.model.logs import log
from torpor.model.times import Clock
from torpor_aws.services import Services
from torpor_http.auth import Scope, bearer, bearer_token

KEPT = 60
"""An instance admits a token for at most this many seconds after it was replaced."""
RECHECK = 5
"""An unknown token has the secrets read again, but not within this many seconds of a read."""


class SecretTokens:
    """The tokens in the secrets of these names or ARNs. Call `refresh` before each request."""

    def __init__(self, secrets: Iterable[str], clock: Clock) -> None:
        self._secrets = [*secrets]
        self._clock = clock
        self._services = Services() if self._secrets else None
        self._read_at = -math.inf
        self.values: dict[str, str] = {}
        """By the secret's name. One that could not be read is missing."""

    async def refresh(self, scope: Scope) -> None:
        """Read the secrets again, if this request may need that. A failure is logged."""
        if self._services is None or not bearer_token(scope):
            return
        age = self._clock() - self._read_at
        is_known = any([await bearer(token)(scope) for token in self.values.values()])
        if age < (KEPT if is_known else RECHECK):
            return
        self._read_at = self._clock()
        self.values = {}
        for name in self._secrets:
            try:
                secret = await self._services.call(
                    "secretsmanager", "GetSecretValue", f'the secret "{name}"', SecretId=name
                )
            except StoreError as error:
                log.error("%s", error)
            else:
                self.values[name] = secret.get("SecretString", "")

    async def admits(self, secret: str, scope: Scope) -> bool:
        """Whether the request has the secret's token. Raises if the secret could not be read."""
        if bearer_token(scope) and secret not in self.values:
            # The caller may be a stranger, who is not told of the account or its secrets.
            raise StoreUnavailable(
                "The function cannot read its token from Secrets Manager. Its log has the cause."
            )
        return await bearer(self.values.get(secret))(scope)
