"""Sparing a slow emulator a read that it has answered already, with no write since.

A Simulator asks the same several times between two wakes. Only the adapter's last call, the one
that makes the request, is wrapped. So the emulator still gets every write, and every new read.
"""

import asyncio
import copy


class RepeatedReads:
    def __init__(self):
        self._replies = {}
        self._writes_under_way = 0

    def reading(self, request):
        """Wrap an async function that only reads."""

        async def read(*args, **kwargs):
            key = (request, repr(args), repr(kwargs))
            replies = self._replies  # If a write overlaps this read, it discards these.
            if self._writes_under_way:
                return await request(*args, **kwargs)
            if key not in replies:
                replies[key] = await request(*args, **kwargs)
            await asyncio.sleep(0)
            return copy.deepcopy(replies[key])

        return read

    def writing(self, request):
        """Wrap an async function that may write."""

        async def write(*args, **kwargs):
            self._replies = {}
            self._writes_under_way += 1
            try:
                return await request(*args, **kwargs)
            except asyncio.CancelledError:
                self._writes_under_way += 1  # Its thread goes on, and may write at any time.
                raise
            finally:
                self._writes_under_way -= 1

        return write
