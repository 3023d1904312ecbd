"""Calling Google's gRPC clients from async code, with their errors turned into Torpor's."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import grpc
from google.api_core import exceptions as api
from google.auth import exceptions as auth

from torpor.model.errors import StoreError, StoreUnavailable

T = TypeVar("T")

TIMEOUT = 15.0
"""Short enough that a call which hangs is tried again within a lease."""
LOG_IN = "gcloud auth application-default login"

_TRANSIENT = (
    api.Aborted,
    api.Cancelled,
    api.DeadlineExceeded,
    api.InternalServerError,
    api.ResourceExhausted,
    api.ServiceUnavailable,
    api.Unknown,
)
# Without pings, a connection that died while the instance was idle would go on taking calls.
_OPTIONS = [("grpc.max_receive_message_length", -1), ("grpc.keepalive_time_ms", 30_000)]


class Service:
    """One of Google's clients, made at its first use, and the threads that wait for it.

    The clients are the blocking ones, because `grpc.aio` shares one poller between all the event
    loops of a process, and fails when two of them run at once.
    """

    def __init__(
        self, client: Any, name: str, emulator: str | None, advise: Callable[[Exception], str]
    ) -> None:
        """`advise` gives the remedy for a refusal."""
        self._class = client
        self._name = name
        self._emulator = emulator
        self._advise = advise
        self._threads = ThreadPoolExecutor(32, "torpor-gcp")
        self._opening = asyncio.Lock()
        self._client: Any = None

    async def call(self, request: Callable[[Any], T]) -> T:
        """Run `request(client)`. Google's exception is the `__cause__` of the one raised."""
        run = asyncio.get_running_loop().run_in_executor
        try:
            if self._client is None:
                async with self._opening:
                    self._client = self._client or await run(self._threads, self._open)
            return await run(self._threads, request, self._client)
        except (auth.DefaultCredentialsError, api.Unauthenticated) as error:
            raise self._not_logged_in() from error
        except _TRANSIENT as error:
            # gRPC reports a login that has run out as a server that cannot be reached.
            if "invalid_grant" in str(error) or "Reauthentication is needed" in str(error):
                raise self._not_logged_in() from error
            raise StoreUnavailable(f"{self._name} is not available: {error.message}") from error
        except api.GoogleAPICallError as error:
            said = f"{self._name} refused: {error.message}\n{self._advise(error)}"
            raise StoreError(said.strip()) from error

    def close(self) -> None:
        if self._client is not None:
            self._client.transport.close()
        self._threads.shutdown(wait=False)

    def _open(self) -> Any:
        transport = self._class.get_transport_class("grpc")
        if self._emulator is None:
            channel = transport.create_channel(options=_OPTIONS)
        else:
            direct = ("grpc.enable_http_proxy", 0)
            channel = grpc.insecure_channel(self._emulator, [*_OPTIONS, direct])
        return self._class(transport=transport(channel=channel))

    def _not_logged_in(self) -> StoreError:
        return StoreError(f"{self._name} needs Google credentials. Log in:\n    {LOG_IN}")


def advise_access(error: Exception, project: str, service: str, grant: str) -> str:
    """The remedy for PERMISSION_DENIED, which also stands for an API that is switched off."""
    if not isinstance(error, api.PermissionDenied):
        return ""
    if error.reason == "SERVICE_DISABLED" or "has not been used in project" in error.message:
        return f"Switch the API on:\n    gcloud services enable {service} --project={project}"
    return (
        "A role is missing. With this process's account as MEMBER (serviceAccount:EMAIL or "
        f"user:EMAIL), run:\n    {grant}"
    )
