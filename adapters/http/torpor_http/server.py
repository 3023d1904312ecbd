"""An ASGI app on uvicorn, for `torpor serve` and `torpor dashboard`, which handle the signals.

uvicorn speaks HTTP, and connections.py decides which connections it gets.
"""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Iterator

import uvicorn
from starlette.types import ASGIApp

from torpor.model.errors import BadInput
from torpor_http.connections import Connection, accept_forever, tracked

_BACKLOG = 2048
_MAX_HEADERS = 64 * 1024


def listen(host: str, port: int) -> socket.socket:
    """Port 0 is any free one. Raises `BadInput` if the address cannot be used."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except (OSError, OverflowError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        raise BadInput(
            f"Cannot listen on {host}:{port}: {cause.partition(' (while')[0]}. "
            "Choose another host or port."
        ) from None
    # asyncio sets this only on sockets that it makes. Without it, each reply waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextlib.asynccontextmanager
async def hosting(api: ASGIApp, listener: socket.socket, grace: int = 5) -> AsyncIterator[str]:
    """Gives the URL. On leaving, open requests get `grace` seconds."""
    host, port = listener.getsockname()[:2]
    config = uvicorn.Config(
        tracked(api),
        lifespan="off",
        ws="none",
        log_config=None,
        timeout_graceful_shutdown=grace,
        h11_max_incomplete_event_size=_MAX_HEADERS,
    )
    server = _Server(config)
    serving = asyncio.create_task(server.serve(sockets=[]))
    accepting = asyncio.create_task(
        accept_forever(listener, lambda: Connection(config, server.server_state))
    )
    try:
        yield f"http://{f'[{host}]' if ':' in host else host}:{port}"
    finally:
        accepting.cancel()
        await asyncio.wait([accepting])
        listener.close()
        server.should_exit = True
        await serving


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield
