"""Telling one build of an app from another.

A build is a digest of the user's source: the files that define the workflows, and every module of
the user's own that those import, however indirectly. Imports are read from the source, and not from
what the process has loaded, so that a worker and a command get the same build from the same files.
"""

import hashlib
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from torpor.replay.own_code import OwnCode
from torpor.workflow.app import App

# Parsing every file would slow a cold start. What only looks like an import does no harm here.
_IMPORT = re.compile(r"^[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+(\([^)]*\)|.*)", re.M)
_NAME = re.compile(r"[\w.]+")


class _Module(NamedTuple):
    path: Path
    package: str
    """What its relative imports start from."""

    @property
    def root(self) -> Path:
        """The folder from which its top-level package is imported."""
        depth = len(self.package.split(".")) if self.package else 0
        return self.path.parents[min(depth, len(self.path.parents) - 1)]


def build_of(app: App) -> str:
    """Changes with the user's source, the workflows, the schedules, and `TORPOR_BUILD`."""
    definitions = [each for versions in app.workflows.values() for each in versions.values()]
    listed = [(d.name, d.version, getattr(d.fn, "__qualname__", "")) for d in definitions]
    described = listed, [*app.schedules.values()], app.retain, os.environ.get("TORPOR_BUILD")
    digest = hashlib.blake2b(ascii(described).encode(), digest_size=8)
    seen: set[Path] = set()
    for definition in definitions:
        for source in _sources(OwnCode(definition.fn), seen):
            digest.update(source)
    return digest.hexdigest()


def _sources(own: OwnCode, seen: set[Path]) -> Iterator[bytes]:
    package = own.workflow.__globals__.get("__package__") or ""
    modules = [_Module(Path(own.workflow.__code__.co_filename).absolute(), package)]
    for module in modules:
        if module.path in seen:
            continue
        seen.add(module.path)
        try:
            source = module.path.read_bytes()
        except OSError:  # Code that was typed in, or is served from a bundle, has no file.
            continue
        yield source
        if "TORPOR_BUILD" in os.environ:
            return  # It stands for all the rest, so a function's cold start need not read that.
        for name in _imported_names(source.decode(errors="replace"), module.package):
            if found := _find_own(name, module.root, own):
                modules.append(found)


def _imported_names(source: str, package: str) -> Iterator[str]:
    """The full name of whatever may be a module, after those of the packages above it."""
    for origin, names in _IMPORT.findall(source):
        base = origin.lstrip(".")
        if dots := len(origin) - len(base):
            base = f"{package.rsplit('.', dots - 1)[0]}.{base}"
        for name in _NAME.findall(names) or [""]:
            parts = [part for part in f"{base}.{name}".split(".") if part]
            yield from (".".join(parts[:length]) for length in range(1, len(parts) + 1))


def _find_own(name: str, root: Path, own: OwnCode) -> _Module | None:
    """A module that is imported only inside a function may not be loaded. It is under `root`."""
    loaded = sys.modules.get(name)
    if loaded is not None:
        namespace: dict[str, Any] = getattr(loaded, "__dict__", {})
    else:
        stem = root.joinpath(*name.split("."))
        files = [file for file in (stem / "__init__.py", stem.with_suffix(".py")) if file.is_file()]
        namespace = {"__name__": name, "__file__": str(files[0]) if files else None}
    if not namespace.get("__file__"):
        return None
    path = Path(namespace["__file__"]).absolute()
    # Most libraries are told by their folder, which is quicker than asking the installer.
    is_installed_apart = "site-packages" in path.parts and "site-packages" not in root.parts
    if is_installed_apart or not own.has_module(namespace):
        return None
    return _Module(path, name if path.stem == "__init__" else name.rpartition(".")[0])
