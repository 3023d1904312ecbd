"""Limits on request bodies: the memory that they hold together, and how slowly they may come.

A small body is always read, so a webhook or a wake never queues behind uploads. A large one first
reserves its size from a `BodyMemory`. `paced` refuses a body that comes too slowly. Neither limits
how long the API then works, or how long its reply takes.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from torpor_http import wire
from torpor_http.exchange import Refusal

SMALL = 64 * 1024
MIN_RATE = 16 * 1024
"""In bytes a second."""
PATIENCE = 20.0
"""How many seconds a body may fall behind `MIN_RATE`, and how long it may wait for memory."""

_ABANDONED = 600
"""Cloudflare ends a request without running its clean-up, so a reservation also expires."""


class BodyMemory:
    """An allowance of bytes for the large bodies of one instance.

    It holds no lock or future, as Cloudflare's requests share it and must not wake each other.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._reservations: dict[object, tuple[int, float]] = {}

    @contextlib.asynccontextmanager
    async def reserve(self, size: int, *, wait: bool) -> AsyncIterator[None]:
        """Raises a `Refusal` if there is no room: at once, or with `wait` after `PATIENCE`."""
        began = time.monotonic()
        while self._reserved() + size > self._capacity:
            waited = time.monotonic() - began
            if not wait or waited >= PATIENCE:
                detail = "Too many large bodies are being received. Send this one again shortly."
                raise Refusal(503, detail, {"retry-after": "5"})
            await asyncio.sleep(min(0.02 + waited / 4, 1))
        key = object()
        self._reservations[key] = (size, time.monotonic() + _ABANDONED)
        try:
            yield
        finally:
            self._reservations.pop(key, None)

    def _reserved(self) -> int:
        now = time.monotonic()
        return sum(size for size, expires_at in self._reservations.values() if expires_at > now)


def when_large(scope: Scope, receive: Receive, admit: Callable[[int], Awaitable[None]]) -> Receive:
    """`receive`, which awaits `admit(most bytes)` before it reads a body past `SMALL`."""
    headers = Headers(scope=scope)
    length = headers.get("content-length", "")
    is_declared = length.isdecimal() and "transfer-encoding" not in headers
    declared = float(length) if is_declared else 0
    received = 0
    admitted = False

    async def checked_receive() -> Message:
        nonlocal received, admitted
        if max(declared, received) > SMALL and not admitted:
            admitted = True
            await admit(int(min(declared or wire.MAX_BODY, wire.MAX_BODY)))
        message = await receive()
        received += len(message.get("body", b""))
        return message

    return checked_receive


def paced(api: ASGIApp) -> ASGIApp:
    """`api`, for a host that would wait for a body for ever. A slow one gets 408."""

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        seconds_left = PATIENCE
        complete = scope["type"] != "http"

        async def paced_receive() -> Message:
            nonlocal seconds_left, complete
            if complete:
                return await receive()
            began = time.monotonic()
            try:
                async with asyncio.timeout(seconds_left):
                    message = await receive()
            except TimeoutError:
                detail = f"The body came too slowly. Send at least {MIN_RATE:,} bytes a second."
                raise Refusal(408, detail, {"connection": "close"}) from None
            earned = len(message.get("body", b"")) / MIN_RATE
            seconds_left = min(seconds_left - (time.monotonic() - began) + earned, PATIENCE)
            complete = not message.get("more_body")
            return message

        await api(scope, paced_receive, send)

    return app
