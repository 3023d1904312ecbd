"""Doing many small jobs on a store, a few at a time."""

import asyncio
from collections.abc import Awaitable, Iterable
from itertools import islice

_AT_ONCE = 16


async def in_parallel(jobs: Iterable[Awaitable[object]]) -> None:
    """Await the jobs a few at a time. If one raises, the others of its batch end first.

    Give a generator, so that no job is made which is never awaited.
    """
    waiting = iter(jobs)
    while batch := [*islice(waiting, _AT_ONCE)]:
        for result in await asyncio.gather(*batch, return_exceptions=True):
            if isinstance(result, BaseException):
                raise result
