"""Taking back the children that a wake started while their parent was being deleted.

No transaction spans two runs, so a start that is under way can land after the parent has gone, and
after the delete has looked for descendants. The wake that made the start takes it back
at once. If that dies first, `torpor.control.deletion.erasure_notes` stops the child.
"""

import asyncio
import contextlib
from collections.abc import Mapping
from typing import Any

from torpor.control.table import StoredRun
from torpor.engine.host import Host
from torpor.model.errors import RunNotFound
from torpor.model.lineage import is_started_by


async def withdraw(host: Host, parent: StoredRun, starts: Mapping[str, asyncio.Task[Any]]) -> None:
    """After a wake has lost its run: delete the children that it had not recorded, if it is gone.

    Args:
        host: The engine.
        parent: The run, as the wake last wrote it.
        starts: By the child's id, the task that starts it.
    """
    if not starts or parent.record.status not in ("running", "suspended"):
        return
    # Once the lease has ended, another worker may have recorded them, and finished the run.
    if not parent.state.is_leased(host.table.now()):
        return
    await asyncio.wait(starts.values(), timeout=host.lease)
    if await host.table.load_again(parent.record):
        return
    for id in starts:
        child = await host.table.load(id)
        if child is not None and is_started_by(child, parent.record):
            with contextlib.suppress(RunNotFound):
                await host.control.delete(id, force=True, descendants=True)
