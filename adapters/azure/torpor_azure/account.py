"""Calling a storage account without blocking the event loop, and saying what a refusal means."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import requests
from azure.core import exceptions
from azure.core.credentials import AzureNamedKeyCredential
from azure.core.pipeline.transport import RequestsTransport

from torpor.model.errors import StoreError, StoreUnavailable
from torpor_azure.location import AZURITE, Location

if TYPE_CHECKING:
    from azure.data.tables import TableClient
    from azure.storage.blob import ContainerClient
    from azure.storage.queue import QueueClient

T = TypeVar("T")
Service = Literal["blob", "queue", "table"]

_THREADS = 32
_API_VERSION = "2025-11-05"
_AZURITE_KEY = (  # It is no secret: every copy of Azurite has this key.
    "Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw=="
)
_ABSENT = {"TableNotFound", "ContainerNotFound", "QueueNotFound"}
_REFUSED = {
    "BlobNotFound",
    "ConditionNotMet",
    "EntityAlreadyExists",
    "EntityNotFound",
    "ResourceNotFound",
    "UpdateConditionNotSatisfied",
}

# The clients log each request at INFO, which Azure Functions would keep and bill for.
_requests_log = logging.getLogger("torpor.azure.requests")
_requests_log.setLevel(_requests_log.level or logging.WARNING)


class Refused(Exception):
    """The row or blob is missing, exists already, or has another ETag. Nothing was changed."""


class Missing(StoreError):
    """The account has no such table, container or queue."""


class Account:
    """The clients of one location, each made on first use. Any event loop may use them."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self._threads = ThreadPoolExecutor(_THREADS, "torpor-azure")
        self._session = requests.Session()
        self._session.trust_env = location.account != AZURITE  # A proxy cannot reach loopback.
        for scheme in "http://", "https://":
            self._session.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=_THREADS))

    @cached_property
    def table(self) -> "TableClient":
        """The client of the app's table."""
        from azure.data.tables import TableClient

        return TableClient(self.location.endpoint("table"), self.location.name, **self._options())

    @cached_property
    def container(self) -> "ContainerClient":
        """The client of the app's container of blobs."""
        from azure.storage.blob import ContainerClient

        where = self.location.endpoint("blob"), self.location.name
        return ContainerClient(*where, api_version=_API_VERSION, **self._options())

    @cached_property
    def queue(self) -> "QueueClient":
        """The client of the queue of rings."""
        return self.queue_named(self.location.queue)

    def queue_named(self, name: str) -> "QueueClient":
        """A client for another queue of the account."""
        from azure.storage.queue import QueueClient

        endpoint = self.location.endpoint("queue")
        return QueueClient(endpoint, name, api_version=_API_VERSION, **self._options())

    async def call(self, service: Service, request: Callable[[], T]) -> T:
        """Make the request in a thread. Raises `Refused`, or a `StoreError` with the fix."""
        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, request)
        except exceptions.AzureError as error:
            raise self._explain(service, error) from None
        except requests.RequestException as error:  # The reply to a transaction is read late.
            raise StoreUnavailable(f"Azure's reply was cut short: {error}") from None

    def close(self) -> None:
        """Let go of the threads and the connections."""
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._session.close()

    @cached_property
    def _credential(self) -> Any:
        if self.location.account == AZURITE:
            return AzureNamedKeyCredential(AZURITE, _AZURITE_KEY)
        from azure.identity import DefaultAzureCredential

        return DefaultAzureCredential()

    def _options(self) -> dict[str, Any]:
        # A call must give up well within a lease. It is the core that tries it again.
        transport = RequestsTransport(
            session=self._session, session_owner=False, connection_timeout=3, read_timeout=8
        )
        return {
            "credential": self._credential,
            "transport": transport,
            "retry_total": 0,
            "logger": _requests_log,
        }

    def _explain(self, service: Service, error: exceptions.AzureError) -> Exception:
        account = self.location.account
        kind = "container" if service == "blob" else service
        name = self.location.queue if service == "queue" else self.location.name
        what = f'the {kind} "{name}" of the storage account "{account}"'
        code = getattr(error, "error_code", None)
        code = getattr(code, "value", code)
        status = getattr(error, "status_code", None) or 0
        said = str(error.message).strip().partition("\n")[0]
        if code in _REFUSED:
            return Refused()
        if code in _ABSENT:
            return Missing(
                f"Azure does not have {what}. Check the name, or deploy infra/azure, or run:\n"
                f"    az storage {kind} create --name {name} --account-name {account} "
                "--auth-mode login"
            )
        if isinstance(error, exceptions.ClientAuthenticationError) and not code:
            return StoreError(
                f"Cannot sign in to use {what}. Run `az login`. In a function, set AZURE_CLIENT_ID "
                f"to the client id of its managed identity. Azure said: {error.message}"
            )
        if code == "AuthorizationPermissionMismatch":
            role = f"Storage {service.title()} Data Contributor"
            return StoreError(
                f"Access to {what} is denied. The caller needs a role, which can take ten minutes "
                f'to arrive:\n    az role assignment create --role "{role}" --assignee CALLER '
                f'--scope "$(az storage account show --name {account} --query id --output tsv)"'
            )
        if status in (408, 429) or status >= 500:
            return StoreUnavailable(f"Azure cannot serve {what} just now ({code}): {said}")
        if status < 400:
            return StoreUnavailable(f"Cannot reach {what}: {said}")
        return StoreError(f"Azure refused a request for {what} ({code}): {said}")
