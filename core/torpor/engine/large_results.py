"""A step's large result, on its way to a blob and back. It is imported only with `TORPOR_BLOBS`.

A turn does no I/O. So an outcome reaches it as a `Fetched`: the reference that the journal keeps,
with the value attached.
"""

import asyncio
import contextlib
import gc
import time
from collections.abc import Callable
from typing import Any

from torpor.control.blobs import read_blob, write_blob
from torpor.control.reading import Batches
from torpor.control.table import Table
from torpor.model import journal as j
from torpor.model.blobs import Blob, Fetched, is_blob
from torpor.model.errors import StoreError, StoreUnavailable
from torpor.model.ledger import Ledger
from torpor.model.logs import log
from torpor.model.store import Record
from torpor.model.values.large import encode_large
from torpor.replay.matching import ReplayMismatch

PATIENCE = 30
"""For how many seconds a bucket that refuses is tried again. One that is down is waited for."""
_WORTH_A_COLLECTION = 32 * 1024 * 1024


async def store_result(
    table: Table, run: Record, result: Any, what: str, check: Callable[[Any], None]
) -> Fetched:
    """Write a result to a blob, and give what stands for it in the journal.

    Args:
        table: The engine's.
        run: The step's run.
        result: What the step returned.
        what: How an error names it.
        check: Is given the encoded result, and raises if that cannot be read back.

    Raises:
        Unserializable: It cannot be stored, even there.
        StoreError: The bucket kept refusing it.
    """
    value = encode_large(result, what)
    fetched = Fetched()
    fetched.decode = value.decode
    check(fetched)
    first_failure: float | None = None
    while not fetched:
        try:
            fetched.update((await write_blob(table, run, value)).as_value())
        except StoreError as error:
            if first_failure is None:
                first_failure = time.monotonic()
                log.error("%s waits for its blob: %s", what, error, extra={"run_id": run.id})
            is_refusal = not isinstance(error, StoreUnavailable)
            if is_refusal and time.monotonic() >= first_failure + PATIENCE:
                raise
            await asyncio.sleep(1)
    fetched.decode = value.decode
    return fetched


async def with_blobs(table: Table, batches: Batches) -> Batches:
    """The same entries, for a replay. Raises `ReplayMismatch` if a blob cannot be had.

    A batch ends at each outcome that is in a blob. The replay then takes all the earlier turns, and
    only after that is the blob fetched. So one large value at a time is in flight.
    """
    async with contextlib.aclosing(batches):
        async for entries in batches:
            start = 0
            for index, entry in enumerate(entries):
                if type(entry) is j.Settled and is_blob(entry.value):
                    fetched = Fetched(entry.value)
                    yield [*entries[start:index], entry._replace(value=fetched)]
                    await _fetch(table, fetched, entry.name)
                    start = index + 1
            yield entries[start:]


async def fetch_held_outcomes(table: Table, ledger: Ledger) -> None:
    """Fetch the results that wait in the journal for their turn. Raises `ReplayMismatch`."""
    for position, message in [*ledger.outcomes.items()]:
        if type(message.value) is dict and is_blob(message.value):
            fetched = Fetched(message.value)
            await _fetch(table, fetched, ledger.open[position].name)
            ledger.outcomes[position] = message._replace(value=fetched)


async def _fetch(table: Table, fetched: Fetched, step: str) -> None:
    blob = Blob(*fetched["v"])
    if blob.size >= _WORTH_A_COLLECTION:
        # An earlier wake's frames may hold this very value, in a cycle. Python collects by the
        # number of objects, and not by their size.
        gc.collect()
    try:
        fetched.decode = (await read_blob(table, blob)).decode
    except StoreUnavailable:
        raise
    except StoreError as error:
        raise ReplayMismatch(
            f"the result of step {step} cannot be read. {error}\n"
            "Put the blob back, or mend TORPOR_BLOBS. Then retry the run."
        ) from None
