"""`Start`: a request to start a run, from a client, a schedule or another run."""

from typing import Any, NamedTuple

from torpor.model.start_options import NO_OPTIONS, StartOptions


class Start(NamedTuple):
    """A request to start the run `id` of `workflow`."""

    id: str
    workflow: str
    args: list[Any]
    """Each encoded, as are the values of `kwargs`."""
    kwargs: dict[str, Any]
    text: dict[str, str]
    """Arguments as typed at a command line, to be read by each parameter's annotation."""
    app: str | None = None
    """Needed only if several apps have the workflow, or none has been deployed yet."""
    options: StartOptions = NO_OPTIONS
