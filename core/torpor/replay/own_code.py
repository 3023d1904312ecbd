"""Telling the user's own code from the libraries that it uses.

A module is a library's if an installer put it where it is, as part of another distribution than the
workflow's. Its folder does not say: the user's code may be installed in site-packages, or bundled
in one folder with its libraries. Python's own modules and Torpor's are never the user's.
"""

import functools
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any

from torpor.model.values.hints import underlying


class OwnCode:
    """The code of the user who wrote this workflow."""

    def __init__(self, workflow: Callable[..., Any]) -> None:
        self.workflow = underlying(workflow)
        self._home: dict[str, Any] = self.workflow.__globals__

    def has_frame(self, frame: FrameType) -> bool:
        return self.has_module(frame.f_globals)

    def has_class(self, cls: type) -> bool:
        module = sys.modules.get(cls.__module__)
        return self.has_module(vars(module) if module else {"__name__": cls.__module__})

    def has_module(self, namespace: dict[str, Any]) -> bool:
        if namespace is self._home:
            return True
        return _is_own(module_name(namespace), namespace.get("__file__"), module_name(self._home))


def module_name(namespace: dict[str, Any]) -> str:
    """The name of the module that has these globals."""
    return str(namespace.get("__name__"))


def body_frames(frame: FrameType | None) -> Iterator[FrameType]:
    """This frame and its callers, as far up as the workflow's loop."""
    while frame is not None and frame.f_code.co_qualname != "WorkflowLoop.run_until_idle":
        yield frame
        frame = frame.f_back


def is_in_body(frame: FrameType) -> bool:
    """Whether a workflow's loop led to this frame."""
    return all(each.f_back for each in body_frames(frame))


@functools.lru_cache(maxsize=4096)
def is_python_or_torpor(module: str, file: str | None) -> bool:
    """Whether the module is of the standard library, or one of Torpor's own."""
    package = module.partition(".")[0]
    if package in _TORPOR:
        return True
    # A user's module may have the name of one of Python's that the process does not use.
    return package in sys.stdlib_module_names and (file is None or file.startswith(_STDLIB))


_STDLIB = tuple(str(Path(each.__file__ or "").parent) for each in (functools, os))
"""Where Python's modules are. Under Pyodide, those that are frozen name another folder."""
_TORPOR = frozenset({"torpor", "torpor_browser", "torpor_cloudflare", "torpor_supabase"})
"""The packages of Torpor whose code may run in a body's turn."""


@functools.lru_cache(maxsize=4096)
def _is_own(module: str, file: str | None, workflow_module: str) -> bool:
    package = module.partition(".")[0]
    workflow_package = workflow_module.partition(".")[0]
    if is_python_or_torpor(module, file):
        return False
    if package in (workflow_package, "__main__"):
        return True
    if not file:
        return False  # Code that a library has generated.
    path = Path(file)
    depth = module.count(".") + (path.stem == "__init__")
    root = path.parents[min(depth, len(path.parents) - 1)]
    distributions = _distributions_in(root)
    owners = [names for names in distributions if package in names]
    if owners:
        return any(workflow_package in names for names in owners)
    # Some bundlers strip the installer's records, and then any package may be a library.
    is_stripped = (root / "pydantic").is_dir() and not any("pydantic" in d for d in distributions)
    return not (is_stripped and depth)


@functools.cache
def _distributions_in(root: Path) -> list[frozenset[str]]:
    """For each distribution that is installed in the folder, its top-level modules."""
    from importlib.metadata import distributions

    found = []
    for distribution in distributions(path=[str(root)]):
        listing = distribution.read_text("RECORD") or distribution.read_text("top_level.txt") or ""
        tops = {line.partition("/")[0] for line in listing.splitlines()}
        found.append(frozenset(top.partition(".")[0] for top in tops))
    return found
