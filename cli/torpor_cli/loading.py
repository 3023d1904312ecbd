"""Loading the user's FILE.py, and finding the app and the workflow that they mean."""

import importlib.util
import re
import sys
import sysconfig
import traceback
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

import torpor
from torpor.model.errors import BadInput, WorkflowNotFound
from torpor.workflow.app import App, no_such_workflow
from torpor_cli.output import quote, without_passwords

_TORPOR_FILES = (str(Path(torpor.__file__).parent / "_")[:-1], __file__, "<frozen importlib")


def split(spec: str) -> tuple[str, str | None]:
    """FILE.py[:WORKFLOW], either of which may hold a colon."""
    match = re.fullmatch(r"(.*?\.py):(.*)", spec, re.IGNORECASE)
    return (match[1], match[2].strip() or None) if match else (spec, None)


def load_app(spec: str, name: str | None = None) -> App:
    """Call it outside an event loop, as the file may start one."""
    file, workflow = split(spec)
    if "://" in file:
        raise BadInput(
            f"{without_passwords(spec)} is a URL, and FILE.py belongs there. "
            "Put --store before a store's URL."
        )
    module = _load(Path(file))
    apps = [*dict.fromkeys(item for item in vars(module).values() if isinstance(item, App))]
    if not apps:
        raise BadInput(f'{file} has no App. Give it one at the top level:\n    app = App("NAME")')
    names = ", ".join(app.name for app in apps)
    if name is not None:
        apps = [app for app in apps if app.name == name]
        if not apps:
            raise BadInput(f"{file} has no app {name!r}. Its apps: {names}.")
    if workflow is not None:
        known = {known for app in apps for known in app.workflows}
        apps = [app for app in apps if workflow in app.workflows]
        if not apps:
            raise no_such_workflow(workflow, file, known)
    if len(apps) > 1:
        apps = [app for app in apps if _is_written_in(app, module)] or apps
    if len(apps) > 1:
        raise BadInput(f"{file} has several apps: {names}. Choose one with --app NAME.")
    if not apps[0].workflows:
        raise BadInput(f"{file} has no workflow. Put @app.workflow above an async def.")
    return apps[0]


def load_workflow(spec: str, app_name: str | None = None) -> tuple[App, str]:
    file, workflow = split(spec)
    app = load_app(spec, app_name)
    if workflow is None and len(app.workflows) > 1:
        choices = "".join(f"\n    {quote(f'{file}:{name}')}" for name in app.workflows)
        raise WorkflowNotFound(f"{file} has several workflows. Name one of:{choices}")
    return app, workflow or next(iter(app.workflows))


def _is_written_in(app: App, module: ModuleType) -> bool:
    """As opposed to one that is imported, to call its workflows."""
    return any(app.latest(name).fn.__module__ == module.__name__ for name in app.workflows)


def _load(given: Path) -> ModuleType:
    path = given.expanduser().absolute()
    try:
        source = path.read_bytes()
    except OSError as error:
        hint = f" Did you mean {given}.py?" if Path(f"{path}.py").is_file() else ""
        raise BadInput(f"Cannot read {given}: {error.strerror}.{hint}") from None
    if path.suffix.lower() != ".py":
        raise BadInput(f"{given} is not a Python file: its name must end in .py.")
    name = path.stem
    if name in sys.stdlib_module_names or name in sys.modules:
        name += "_workflows"
    _add_to_path(str(path.parent))
    loader = SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        # Not from cached bytecode, which misses an edit that is made within the same second.
        exec(loader.source_to_code(source, str(path)), vars(module))
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        raise BadInput(f"{given} could not be loaded.\n{_traceback_of_users_code(error)}") from None
    return module


def _add_to_path(folder: str) -> None:
    """Before installed packages, but after Python's own: a user's email.py must not break httpx."""
    installed = sysconfig.get_path("purelib")
    if folder not in sys.path:
        sys.path.insert(
            sys.path.index(installed) if installed in sys.path else len(sys.path), folder
        )


def _traceback_of_users_code(error: BaseException) -> str:
    summary = traceback.TracebackException.from_exception(error)
    part: traceback.TracebackException | None = summary
    while part is not None:
        part.stack[:] = [
            frame for frame in part.stack if not frame.filename.startswith(_TORPOR_FILES)
        ]
        part = part.__cause__ or part.__context__
    return "".join(summary.format())
