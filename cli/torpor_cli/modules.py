"""Loading the user's code, from a file's path or a module's name.

A module is looked for in the current folder, and then among the installed packages. A file is
loaded as a module that is named by its stem, with its folder on the path. If that fails because
the file imports from its own package, it is loaded as a module of that package.
"""

import contextlib
import importlib
import importlib.util
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from importlib.machinery import PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import torpor
from torpor.model.errors import BadInput

_NOT_THE_USERS = (
    str(Path(torpor.__file__).parent / "_")[:-1],
    __file__,
    "<frozen importlib",
    importlib.__file__,
    contextlib.__file__,
)


class _Member(NamedTuple):
    """A file, as a module of a package."""

    name: str
    root: Path
    """The folder that holds the top-level package."""


def load(given: str, may_be_mistyped: bool) -> ModuleType:
    """Run the file or the module.

    Args:
        given: A path, or a name such as "shop.flows".
        may_be_mistyped: Whether "flows" is taken for a mistake where there is a flows.py.

    Raises:
        BadInput: There is no such file or module, or it raised an exception.
    """
    name = given.strip()
    if not _is_module_name(name) or (may_be_mistyped and Path(f"{name}.py").is_file()):
        return _load_file(Path(given))
    if not is_module(name):
        if Path(name).exists():
            return _load_file(Path(name))
        raise BadInput(
            f"Cannot read {name}: there is no such file, and no such module in this folder or "
            "among the installed packages."
        )
    _add_to_path(Path.cwd())
    with _users_code(name):
        return importlib.import_module(name)


def is_module(name: str) -> bool:
    """Whether `load` would find a module of this name. It runs none of the user's code."""
    if not _is_module_name(name):
        return False
    top, *parts = name.split(".")
    spec = PathFinder.find_spec(top, [str(Path.cwd())])
    if spec is None or spec.loader is None:  # A mere folder does not hide an installed package.
        with contextlib.suppress(ValueError):  # `__main__` has no spec.
            spec = importlib.util.find_spec(top) or spec
    for part in parts:
        spec = spec and PathFinder.find_spec(part, [*(spec.submodule_search_locations or ())])
    return spec is not None and spec.loader is not None


def _is_module_name(text: str) -> bool:
    return all(map(str.isidentifier, text.split("."))) and not text.lower().endswith(".py")


def _load_file(given: Path) -> ModuleType:
    path = given.expanduser().absolute()
    try:
        source = path.read_bytes()
    except OSError as error:
        hint = f" Did you mean {given}.py?" if Path(f"{path}.py").is_file() else ""
        raise BadInput(f"Cannot read {given}: {error.strerror}.{hint}") from None
    if path.suffix.lower() != ".py":
        raise BadInput(f"{given} is not a Python file: its name must end in .py.")
    member = _as_member(path.resolve())
    earlier_path = [*sys.path]
    earlier_modules = {*sys.modules}
    with _users_code(given):
        try:
            return _run_alone(path, source)
        except ImportError as error:
            if member is None or not _needs_its_package(error, member):
                raise
        sys.path[:] = earlier_path
        _forget_modules_in(path.parent, earlier_modules)
        _add_to_path(member.root)
        return importlib.import_module(member.name)


def _run_alone(path: Path, source: bytes) -> ModuleType:
    name = path.stem
    if name in sys.stdlib_module_names or name in sys.modules:
        name += "_workflows"
    _add_to_path(path.parent)
    loader = SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        # Not from cached bytecode, which misses an edit that is made within the same second.
        exec(loader.source_to_code(source, str(path)), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _as_member(path: Path) -> _Member | None:
    """The package begins at the topmost __init__.py above the file, or else in this folder."""
    root = path.parent
    while (root / "__init__.py").is_file() and root != root.parent:
        root = root.parent
    if root == path.parent:
        root = Path.cwd() if Path.cwd() in root.parents else root.parent
        if path.is_relative_to(root / "src"):
            root /= "src"
    name = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
    return _Member(name, root) if _is_module_name(name) else None


def _needs_its_package(error: ImportError, member: _Member) -> bool:
    missing = (error.name or "").partition(".")[0]
    return missing == member.name.partition(".")[0] or "no known parent package" in str(error)


def _forget_modules_in(folder: Path, kept: set[str]) -> None:
    for name in sys.modules.keys() - kept:
        file = getattr(sys.modules[name], "__file__", None)
        if file and Path(file).parent == folder:
            del sys.modules[name]


def _add_to_path(folder: Path) -> None:
    """Before installed packages, but after Python's own: a user's email.py must not break httpx."""
    installed = sysconfig.get_path("purelib")
    if str(folder) not in sys.path:
        position = sys.path.index(installed) if installed in sys.path else len(sys.path)
        sys.path.insert(position, str(folder))


@contextlib.contextmanager
def _users_code(given: Path | str) -> Iterator[None]:
    """Turn an exception into a `BadInput` that shows its traceback, without Torpor's frames."""
    try:
        yield
    except (Exception, SystemExit) as error:
        summary = traceback.TracebackException.from_exception(error)
        part: traceback.TracebackException | None = summary
        while part is not None:
            part.stack[:] = [
                frame for frame in part.stack if not frame.filename.startswith(_NOT_THE_USERS)
            ]
            part = part.__cause__ or part.__context__
        raise BadInput(f"{given} could not be loaded.\n{''.join(summary.format())}") from None
