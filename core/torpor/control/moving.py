"""Giving an app to another function. `torpor.model.ownership` says why that must be asked for."""

import re

from torpor.control.table import Commit, Table, retry_on_conflict
from torpor.model.errors import BadInput, WorkflowNotFound
from torpor.model.names import check_app_name, deployment_id
from torpor.model.state import Deployment, read_state

_ADDRESS = re.compile(r"[a-z][a-z0-9+.-]*://[!-~]{0,2000}")


async def move(table: Table, app: str, timer: str | None) -> str | None:
    """Record the address of the app's new timer, or None for workers, and give the old one.

    Raises:
        BadInput: `timer` is not an address.
        WorkflowNotFound: The app has never been deployed on this store.
    """
    if timer is not None and not _ADDRESS.fullmatch(timer):
        raise BadInput(
            "That is not a timer's address. Copy it from the error of the function that was "
            'refused, or give "none" for workers.'
        )

    async def once() -> str | None:
        record = await table.load(deployment_id(check_app_name(app)))
        if record is None:
            raise WorkflowNotFound(f'There is no app "{app}" on this store.')
        before = read_state(record, Deployment)
        announces = before.announces and _scheme(timer) == _scheme(before.timer)
        await table.commit(
            record, Commit(before._replace(timer=timer, announces=announces), record.due_at)
        )
        return before.timer

    return await retry_on_conflict(once)


def _scheme(address: str | None) -> str:
    return (address or "").partition(":")[0]
