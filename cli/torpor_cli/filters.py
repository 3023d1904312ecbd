"""The options by which a command chooses runs."""

from typing import NamedTuple, Self

from torpor.model.errors import BadInput


class Filter(NamedTuple):
    """The keyword arguments of `Backend.runs`. None is no filter."""

    status: str | None
    workflow: str | None
    app: str | None
    tag: str | None
    parent: str | None
    search: str | None

    @classmethod
    def given(
        cls,
        status: str | None,
        workflow: str | None,
        app: str | None,
        tags: list[str] | None,
        parent: str | None,
        search: str | None,
    ) -> Self:
        """From what was typed. Raises `BadInput` where it would match more than was meant."""
        if tags and len(set(tags)) > 1:
            raise BadInput(f"A filter takes one --tag, and {len(tags)} were given.")
        if search == "":
            raise BadInput("--search is empty, so it would match every run.")
        return cls(status, workflow, app, tags[0] if tags else None, parent, search)

    @property
    def besides_status(self) -> dict[str, str | None]:
        """For a command that lists each status by itself."""
        return {name: value for name, value in self._asdict().items() if name != "status"}
