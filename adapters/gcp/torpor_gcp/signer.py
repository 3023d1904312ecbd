"""A Google identity for `connect("https://….run.app")`. It imports without Google's packages."""

import asyncio
import os
import threading
from collections.abc import AsyncGenerator
from typing import Any

import httpx

from torpor.model.errors import StoreError, StoreUnavailable
from torpor.model.plugins import how_to_install

_CALLER = "TORPOR_GCP_CALLER"
_NO_IDENTITY = (
    "Calling {url} needs a service account's identity. As a person, log in and name the account "
    "to act as, which infra/gcp/deploy.sh prints:\n"
    "    gcloud auth application-default login\n"
    f"    export {_CALLER}=NAME-caller@PROJECT.iam.gserviceaccount.com"
)


def signer_for(url: str) -> httpx.Auth | None:
    """The entry point: a signer for a function's URL at Google, and None for any other."""
    parsed = httpx.URL(url)
    if parsed.scheme != "https":
        return None
    if parsed.host.endswith(".run.app"):
        return IdentitySigner(f"https://{parsed.host}")
    if parsed.host.endswith(".cloudfunctions.net"):
        return IdentitySigner(f"https://{parsed.host}/{parsed.path.split('/')[1]}")
    return None


class IdentitySigner(httpx.Auth):
    """Sends an ID token for this audience alone, so that whoever gets it can call nothing else."""

    def __init__(self, audience: str) -> None:
        self.audience = audience
        self._credentials: Any = None
        self._refreshing = threading.Lock()

    async def async_auth_flow(
        self, request: httpx.Request
    ) -> AsyncGenerator[httpx.Request, httpx.Response]:
        value = f"Bearer {await asyncio.to_thread(self._token)}"
        # Google checks the first and removes its signature. It leaves the second for the function.
        request.headers["X-Serverless-Authorization"] = request.headers["Authorization"] = value
        reply = yield request
        if reply.status_code in (401, 403):
            raise StoreError(
                f"{self.audience} refused this Google identity ({reply.status_code}). Let the "
                "service account in, or wait a few minutes if you just did:\n"
                "    infra/gcp/deploy.sh --project PROJECT --allow EMAIL"
            )

    def _token(self) -> str:
        try:
            from google.auth import exceptions
            from google.auth.transport.requests import Request
        except ImportError:
            raise StoreError(
                f"Calling {self.audience} needs google-auth, or a TORPOR_TOKEN. "
                f"{how_to_install('gcp')}"
            ) from None
        try:
            with self._refreshing:
                self._credentials = self._credentials or self._find_credentials()
                if not self._credentials.valid:
                    self._credentials.refresh(Request())
                return str(self._credentials.token)
        except exceptions.DefaultCredentialsError as error:
            raise StoreError(_NO_IDENTITY.format(url=self.audience)) from error
        except exceptions.TransportError as error:
            raise StoreUnavailable(f"Google could not be asked for a token: {error}") from error
        except exceptions.GoogleAuthError as error:
            raise StoreError(
                f"Google gave no ID token: {error}\nLog in again, or get permission to act as the "
                "service account:\n    gcloud iam service-accounts add-iam-policy-binding "
                f"{os.environ.get(_CALLER, 'ACCOUNT')} --member=user:EMAIL "
                "--role=roles/iam.serviceAccountTokenCreator"
            ) from error

    def _find_credentials(self) -> Any:
        import google.auth
        from google.auth import impersonated_credentials
        from google.oauth2 import id_token
        from google.oauth2.credentials import Credentials as Person

        # These modules have no annotations.
        impersonated: Any = impersonated_credentials
        own: Any = id_token
        scopes = ["https://www.googleapis.com/auth/cloud-platform"]
        credentials, _ = google.auth.default(scopes)
        caller = os.environ.get(_CALLER, "").strip().lower()
        if caller and caller != getattr(credentials, "service_account_email", None):
            credentials = impersonated.Credentials(credentials, caller, scopes)
        if isinstance(credentials, impersonated.Credentials):
            return impersonated.IDTokenCredentials(credentials, self.audience, include_email=True)
        if isinstance(credentials, Person):
            # Every service takes a person's ID token, so whoever got one could call them all.
            raise StoreError(_NO_IDENTITY.format(url=self.audience))
        return own.fetch_id_token_credentials(self.audience)
