"""The apps that are deployed on a store: what workflows each has, and how to ring it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from torpor.control.table import Table
from torpor.model import formats
from torpor.model.calls import Parameter
from torpor.model.errors import WorkflowNotFound
from torpor.model.logs import log
from torpor.model.names import deployment_id
from torpor.model.plugins import open_timer
from torpor.model.state import Deployment, read_state
from torpor.model.store import MAX_PRIORITY, Query
from torpor.model.timer import Announcer, Ring, Timer
from torpor.workflow.app import no_such_workflow

if TYPE_CHECKING:
    from torpor.model.views import WorkflowInfo

_BY_NAME = "with connect(..., app=NAME) or --app NAME."
_FRESH = 60
"""For how many seconds a timer's address is trusted."""


class _Reading(NamedTuple):
    deployment: Deployment
    at: float


class Directory:
    """Finds apps by their deployments, and rings their timers.

    Args:
        table: The store.
        own: By name, the timers of the apps that this process hosts. They need no deployment.
    """

    def __init__(self, table: Table, own: dict[str, Timer | None]) -> None:
        self._table = table
        self._own = own
        self._read: dict[str, _Reading] = {}
        self._opened: dict[str, Timer] = {}
        self.on_ring: Callable[[str], None] | None = None
        """Called with the id of each record that this process rings, even with no timer."""

    async def deployment(self, app: str) -> Deployment | None:
        """None if the app was never deployed, or a later release's record cannot be read.

        Raises `MissingKey` for an encrypted app, so that nothing is written that it cannot read.
        """
        record = await self._table.load(deployment_id(app))
        if record is not None and formats.is_locked(record):
            raise formats.unreadable(record)
        if record is None or not formats.is_readable(record):
            return None
        deployment = read_state(record, Deployment)
        self._read[app] = _Reading(deployment, self._table.now())
        return deployment

    async def deployments(self) -> dict[str, Deployment]:
        """By app, all that this process can read. Raises `MissingKey` if all are locked."""
        records = [record async for record in self._table.records(Query("app"))]
        if records and all(map(formats.is_locked, records)):
            raise formats.unreadable(records[0])
        return {
            record.app: read_state(record, Deployment)
            for record in records
            if formats.is_readable(record)
        }

    async def check_key(self, app: str) -> None:
        """Raises `MissingKey` if the app is encrypted with a key that this process lacks."""
        if app not in self._own:
            await self._recent(app)

    async def workflows(self) -> "list[WorkflowInfo]":
        """The deployed workflows of every app."""
        deployments = await self.deployments()
        return [info for app in sorted(deployments) for info in _workflows(app, deployments[app])]

    async def find(self, name: str, app: str | None) -> "WorkflowInfo | None":
        """The deployed workflow. None if `app` is named, but has not been deployed yet.

        Raises:
            WorkflowNotFound: No app has it, or several have and none is named.
        """
        if app is None:
            known = await self.workflows()
            if not known:
                raise WorkflowNotFound(
                    f"No app is deployed on this store yet, so {name!r} is unknown. Start its "
                    f"worker or function once, or name its app {_BY_NAME}"
                )
        elif deployment := await self.deployment(app):
            known = _workflows(app, deployment)
        else:
            return None
        matches = [info for info in known if info.name == name]
        if not matches:
            owner = f'App "{app}"' if app else "This store"
            raise no_such_workflow(name, owner, {info.name for info in known})
        if len(matches) > 1:
            apps = ", ".join(info.app for info in matches)
            raise WorkflowNotFound(
                f"Several apps have a workflow {name!r}: {apps}. Choose {_BY_NAME}"
            )
        return matches[0]

    async def only_app(self, hosted: list[str]) -> str:
        """The app for a call that names none: the one hosted here, or else the one deployed.

        Raises:
            WorkflowNotFound: There is none, or there are several.
        """
        apps = hosted or sorted([record.app async for record in self._table.records(Query("app"))])
        if not apps:
            raise WorkflowNotFound(
                "No app is deployed on this store yet. Start its worker or function once, or name "
                f"the app {_BY_NAME}"
            )
        if len(apps) > 1:
            raise WorkflowNotFound(f"There are several apps: {', '.join(apps)}. Choose {_BY_NAME}")
        return apps[0]

    async def ring(self, app: str, ring: Ring, at: float) -> None:
        """Ring the app's timer. A failure is only logged, since the sweep will find the record."""
        if self.on_ring:
            self.on_ring(ring.id)
        try:
            if timer := await self.timer(app):
                await timer.ring(ring, at)
        except Exception as error:
            log.warning(
                "Could not ring %r, so it waits for the sweep: %s",
                ring.id,
                error,
                extra={"run_id": ring.id},
            )

    async def timer(self, app: str) -> Timer | None:
        """The app's timer, if it has one. Raises `BadInput` if no adapter here can open it."""
        if app in self._own:
            return self._own[app]
        deployment = await self._recent(app)
        return await self._open(deployment.timer) if deployment and deployment.timer else None

    async def ahead_of_runs(self, app: str) -> int:
        """The priority for a new record that must not wait behind a backlog of the app's runs.

        An app with a timer has no such backlog, and its sweep pays for each priority in use.
        """
        if app in self._own:
            has_timer = self._own[app] is not None
        else:
            deployment = await self._recent(app)
            has_timer = bool(deployment and deployment.timer)
        return 0 if has_timer else MAX_PRIORITY

    async def announcer(self, app: str) -> Announcer | None:
        """The app's timer, if that also publishes how runs end."""
        timer = self._own.get(app)
        if timer is None:
            deployment = await self._recent(app)
            if deployment and deployment.timer and deployment.announces:
                timer = await self._open(deployment.timer)
        return timer if isinstance(timer, Announcer) else None

    async def close(self) -> None:
        """Close the timers that were opened here."""
        while self._opened:
            _, timer = self._opened.popitem()
            await timer.close()

    async def _recent(self, app: str) -> Deployment | None:
        reading = self._read.get(app)
        if reading is None or self._table.now() - reading.at > _FRESH:
            return await self.deployment(app)
        return reading.deployment

    async def _open(self, address: str) -> Timer:
        if address not in self._opened:
            timer = await open_timer(address)
            if self._opened.setdefault(address, timer) is not timer:
                await timer.close()
        return self._opened[address]


def _workflows(app: str, deployment: Deployment) -> "list[WorkflowInfo]":
    from torpor.model.views import WorkflowInfo

    schemas = deployment.schemas or {}
    return [
        WorkflowInfo(
            app, name, versions, [Parameter(*each) for each in parameters], schemas.get(name, {})
        )
        for name, versions, parameters in deployment.workflows
    ]
