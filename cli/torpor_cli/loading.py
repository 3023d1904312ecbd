"""Finding the app and the workflow that the user means, in the file or module that they name."""

import re
from types import ModuleType

from torpor.model.errors import BadInput, WorkflowNotFound
from torpor.workflow.app import App, no_such_workflow
from torpor_cli import modules
from torpor_cli.output import quote, without_passwords


def split(spec: str) -> tuple[str, str | None]:
    """FILE.py[:NAME], either of which may hold a colon, or else MODULE[:NAME]."""
    match = re.fullmatch(r"(.*?\.py):(.*)", spec, re.IGNORECASE)
    if match is None and not spec.lower().endswith(".py"):
        match = re.fullmatch(r"\s*([\w.]+):(?![/\\])(.*)", spec)
    return (match[1], match[2].strip() or None) if match else (spec, None)


def load_app(spec: str, name: str | None = None) -> App:
    """Call it outside an event loop, as the file may start one."""
    return _load(spec, name)[0]


def load_workflow(spec: str, app_name: str | None = None) -> tuple[App, str]:
    """The app, and the name of the workflow that is meant."""
    app, workflow = _load(spec, app_name)
    if workflow is None and len(app.workflows) > 1:
        file = split(spec)[0]
        choices = "".join(f"\n    {quote(f'{file}:{name}')}" for name in app.workflows)
        raise WorkflowNotFound(f"{file} has several workflows. Name one of:{choices}")
    return app, workflow or next(iter(app.workflows))


def _load(spec: str, name: str | None) -> tuple[App, str | None]:
    """The app, and the workflow if one is named."""
    file, after_colon = split(spec)
    if "://" in file:
        raise BadInput(
            f"{without_passwords(spec)} is a URL, and FILE.py belongs there. "
            "Put --store before a store's URL."
        )
    module = modules.load(file, may_be_mistyped=after_colon is None)
    apps = [*dict.fromkeys(item for item in vars(module).values() if isinstance(item, App))]
    if not apps:
        raise BadInput(f'{file} has no App. Give it one at the top level:\n    app = App("NAME")')
    names = ", ".join(app.name for app in apps)
    if name is not None:
        apps = [app for app in apps if app.name == name]
        if not apps:
            raise BadInput(f"{file} has no app {name!r}. Its apps: {names}.")
    workflow = None
    if after_colon is not None:
        known = {known for app in apps for known in app.workflows}
        if after_colon in known:
            workflow = after_colon
            apps = [app for app in apps if workflow in app.workflows]
        else:
            apps = [app for app in apps if app is vars(module).get(after_colon)]
        if not apps:
            raise no_such_workflow(after_colon, file, known)
    if len(apps) > 1:
        apps = [app for app in apps if _is_written_in(app, module)] or apps
    if len(apps) > 1:
        raise BadInput(f"{file} has several apps: {names}. Choose one with --app NAME.")
    if not apps[0].workflows:
        raise BadInput(f"{file} has no workflow. Put @app.workflow above an async def.")
    return apps[0], workflow


def _is_written_in(app: App, module: ModuleType) -> bool:
    """As opposed to one that is imported, to call its workflows."""
    return any(app.latest(name).fn.__module__ == module.__name__ for name in app.workflows)
