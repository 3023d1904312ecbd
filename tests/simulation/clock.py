"""An event loop whose clock jumps to the next timer, so that hours pass in milliseconds."""

import asyncio
import contextvars
import heapq
import itertools

EPOCH = 1_800_000_000
_TICK = 2e-6
"""How long a callback takes, so that no two tasks read the same time."""
_MOST_MOMENTS = 30_000
"""A seed takes a few thousand. One that takes this many is going round in circles."""


class _Handle:
    """A callback that is waiting. That of asyncio costs several times as much."""

    __slots__ = ("args", "callback", "context")

    def __init__(self, callback, args, context):
        self.callback = callback
        self.args = args
        self.context = contextvars.copy_context() if context is None else context

    def cancel(self):
        self.callback = None


class VirtualLoop(asyncio.BaseEventLoop):
    """Timers of one instant fire in the order in which they were set."""

    get_debug = bool  # Every future asks, and this gives False with no Python call.

    def __init__(self):
        super().__init__()
        self._now = 0.0
        self._timers = []
        self._order = itertools.count()
        self._moments = 0

    def time(self):
        return self._now

    def call_soon(self, callback, *args, context=None):
        handle = _Handle(callback, args, context)
        self._ready.append(handle)
        return handle

    call_soon_threadsafe = call_soon

    def call_at(self, when, callback, *args, context=None):
        handle = _Handle(callback, args, context)
        heapq.heappush(self._timers, (when, next(self._order), handle))
        return handle

    def call_later(self, delay, callback, *args, context=None):
        return self.call_at(self._now + delay, callback, *args, context=context)

    def skip(self, seconds):
        """Let the time pass at once, if nothing else would have run in it. False if not."""
        until = self._now + seconds
        self._moments += 1
        is_busy = self._ready or (self._timers and self._timers[0][0] <= until)
        if is_busy or self._moments > _MOST_MOMENTS:
            return False
        self._now = until
        return True

    def close(self):
        super().close()
        self._timers.clear()  # Or Python 3.11 keeps some seeds' worlds for good.

    def _run_once(self):
        ready = self._ready
        timers = self._timers
        self._moments += 1
        if self._moments > _MOST_MOMENTS:
            self._moments = 0
            raise AssertionError("the workers never come to rest")
        if not ready and not self._stopping:
            assert timers, "everything waits, and nothing is scheduled"
            self._now = max(self._now, timers[0][0])
        while timers and timers[0][0] <= self._now:
            ready.append(heapq.heappop(timers)[2])
        for _ in range(len(ready)):
            handle = ready.popleft()
            if handle.callback is not None:
                self._now += _TICK
                handle.context.run(handle.callback, *handle.args)

    def call_exception_handler(self, context):
        """A process that dies leaves tasks whose errors nobody has looked at."""


def true_time():
    return EPOCH + asyncio.get_running_loop().time()
