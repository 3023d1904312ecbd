"""The connections of `torpor serve` and `torpor dashboard`: how many, and how long each may idle.

uvicorn accepts every connection and waits for its request for ever, so silent ones would take the
file descriptors that steps need. Here `accept_forever` takes connections in uvicorn's place:

- It keeps a bounded number open. To let one more in, it drops one that has no request at work,
  the longest unused first. If all are at work, newcomers wait in the kernel's queue.
- A connection that sends no request, or stops reading its reply, is dropped after a time.
- A request that is at work has no time limit. bodies.py limits how slowly its body may come.
"""

import asyncio
import socket
import sys
import time
from collections.abc import Callable
from typing import Any

from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from torpor_http.api import TRUSTED, log
from torpor_http.sse import FOLLOWS

MAX_CONNECTIONS = 1000
REQUEST_TIMEOUT = 10.0
"""Seconds for a request's line and headers, from the connection's start or its last reply."""
REPLY_TIMEOUT = 300.0
"""Seconds for which a client may take none of its reply. The kernel shows progress only rarely."""

_GRACE = 0.5
"""Seconds in which a connection can send its request, however many others are waiting."""
_CHECK_EVERY = 1.0
_READ_SIZE = 32 * 1024
_CONNECTION = "torpor.connection"


def connection_limit() -> int:
    """At most a quarter of the process's file descriptors: the rest are for steps and the store."""
    if sys.platform == "win32":
        return MAX_CONNECTIONS
    import resource

    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if descriptors == resource.RLIM_INFINITY:
        return MAX_CONNECTIONS
    return min(descriptors // 4, MAX_CONNECTIONS)


class Connection(H11Protocol, asyncio.BufferedProtocol):
    """uvicorn's HTTP, with time limits. Its app must be wrapped in `tracked`."""

    def __init__(self, config: Any, server_state: Any) -> None:
        super().__init__(config, server_state, app_state={_CONNECTION: self})
        self.closed = asyncio.Event()
        self.useful_at = float("inf")
        """When it was opened, or else when its last request with credentials ended."""
        self._request: Scope | None = None
        self._has_body = False
        self._trusted = False
        self._unsent = 0
        self._quiet_checks = 0

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self.useful_at = time.monotonic()
        self._check()

    def connection_lost(self, exc: Exception | None) -> None:
        self._next_check.cancel()
        self.closed.set()
        super().connection_lost(exc)

    def shutdown(self) -> None:
        """A reply that follows a stream may never end, and its reader can resume it elsewhere."""
        if self._request is not None and self._request.get(FOLLOWS):
            self.transport.close()
        else:
            super().shutdown()

    def get_buffer(self, sizehint: int) -> bytearray:
        """asyncio would read 256 KiB at a time, for each connection whose body is not wanted."""
        self._buffer = bytearray(_READ_SIZE)
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        data = bytes(self._buffer[:nbytes])
        del self._buffer
        self.data_received(data)

    async def serve(self, api: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        """Run one request, and note how far it has got."""

        async def noting_receive() -> Message:
            message = await receive()
            self._has_body = not message.get("more_body")
            return message

        self._request = scope
        self._has_body = False
        try:
            await api(scope, noting_receive, send)
        finally:
            if self._request is scope:  # A pipelined request may have begun.
                self._request = None
                self._trusted = scope.get(TRUSTED, False)
                self._quiet_checks = 0
                if self._trusted:
                    self.useful_at = time.monotonic()

    def can_make_way(self, now: float) -> bool:
        """Whether dropping it would cut no work, and no reply to a caller with credentials."""
        if now - self.useful_at < _GRACE:
            return False
        is_sending = self.transport.get_write_buffer_size() > 0
        if self._request is None:
            return not (is_sending and self._trusted)
        return not self._request.get(TRUSTED) and (is_sending or not self._has_body)

    def _check(self) -> None:
        """Time is counted in checks, so that a blocked event loop is not blamed on the client."""
        unsent = self.transport.get_write_buffer_size()
        is_working = self._request is not None and not unsent
        if is_working or unsent != self._unsent:
            self._quiet_checks = 0
        self._unsent = unsent
        self._next_check = self.loop.call_later(_CHECK_EVERY, self._check)
        if self._quiet_checks * _CHECK_EVERY >= (REPLY_TIMEOUT if unsent else REQUEST_TIMEOUT):
            self.transport.abort()
        self._quiet_checks += 1


def tracked(api: ASGIApp) -> ASGIApp:
    """`api`, with each request made known to its `Connection`."""

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        await scope["state"][_CONNECTION].serve(api, scope, receive, send)

    return app


async def accept_forever(listener: socket.socket, new_connection: Callable[[], Connection]) -> None:
    """Until cancelled. The connections that are open then stay so, for uvicorn to shut down."""
    loop = asyncio.get_running_loop()
    limit = connection_limit()
    connections: dict[Connection, asyncio.Task[None]] = {}

    async def keep(connection: Connection, accepted: socket.socket) -> None:
        try:
            await loop.connect_accepted_socket(lambda: connection, accepted)
            await connection.closed.wait()
        except OSError:  # The client has already gone.
            accepted.close()
        finally:
            del connections[connection]

    listener.setblocking(False)
    while True:
        try:
            accepted, _ = await loop.sock_accept(listener)
        except ConnectionError:
            continue
        except OSError as error:
            log.error("Cannot accept a connection: %s", error)
            await asyncio.sleep(1)
            continue
        connection = new_connection()
        connections[connection] = asyncio.create_task(keep(connection, accepted))
        while len(connections) > limit:
            now = time.monotonic()
            idle = [other for other in connections if other.can_make_way(now)]
            if idle:
                oldest = min(idle, key=lambda other: other.useful_at)
                oldest.transport.abort()
                await asyncio.wait([connections[oldest]])
            else:
                await asyncio.sleep(0.02)
