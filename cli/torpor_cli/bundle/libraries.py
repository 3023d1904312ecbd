"""Installing libraries with uv, for a Python other than the one that is running.

They are resolved for that Python and its platform, so a package that is needed only there is not
missed. Only wheels are fetched, so nothing is compiled and no container is needed on any machine.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
import tempfile
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.request import url2pathname

from torpor_cli.bundle import uv
from torpor_cli.bundle.locks import Lock
from torpor_cli.bundle.tools import BuildError


class Runtime(NamedTuple):
    """The Python that will import the libraries."""

    name: str
    version: str
    platform: str | None
    """As uv names it. None is this machine."""


PYODIDE = Runtime("Pyodide", "3.14", "wasm32-pyemscripten_2026_0")
PYODIDE_PINS = {
    "cronsim": "2.9",
    "httpx": "0.29.0",
    "pydantic": "2.14.4",
    "starlette": "1.11.2",
    "tzdata": "2026.6",
}
"""What Torpor needs under Pyodide. A workflow's requirements.txt may ask for other versions."""

_OPTIONS = (
    "--only-binary=:all:",
    "--no-editable",
    "--link-mode=copy",  # A link would let a change to the build change uv's cache.
)
_LOCAL_PATH = re.compile(r"\s*(?:-e\s+)?(?:[\w.-]+\s*@\s*)?(?P<url>file://)?(?P<path>[^\[;#]+)")


class Requirements:
    """The requirements.txt and the lock file in a workflow's folder, which need have neither.

    Args:
        folder: The workflow's folder. All that its lock file lists is installed.
        project: The project's root. Its lock file gives only versions, where `folder` has none.

    Raises:
        BuildError: The requirements name Torpor, or the lock file cannot be read.
    """

    def __init__(self, folder: Path | None, project: Path | None = None) -> None:
        self._path = next(folder.resolve().glob("requirements.txt"), None) if folder else None
        self.text = decode_requirements(self._path.read_bytes()) if self._path else ""
        """It changes whenever either file does."""
        self._names = {name.lower() for name in re.findall(r"(?m)^\s*([\w.-]+)", self.text)}
        if "torpor" in self._names:
            raise BuildError(
                f"{self._path} names torpor, which on PyPI is another project. Take the line "
                "out: the build brings Torpor itself."
            )
        self._lock = Lock.find(folder, only_versions=False) if folder else None
        if self._lock is None and project is not None:
            self._lock = Lock.find(project, only_versions=True)
        self._locked = {package["name"] for package in self._lock.packages()} if self._lock else ()
        if self._lock:
            self.text += self._lock.path.read_text("utf-8-sig")

    def names_local_files(self) -> bool:
        """Whether what it asks for can change while its text does not."""
        return bool(re.search(r"(?m)^\s*(-[rc]|--req|--con|[./])|\.whl|file:", self.text))

    def arguments(self, pins: Mapping[str, str]) -> list[str | Lock]:
        """For `install`: these requirements, and each of the `pins` that they do not name."""
        wanted: list[str | Lock] = [
            name if name in self._locked else f"{name}=={version}"
            for name, version in pins.items()
            if name not in self._names
        ]
        if self._path:
            wanted.append(f"--requirement={self._path}")
        if self._lock:
            wanted.append(self._lock)
        return wanted


def decode_requirements(data: bytes) -> str:
    """The text of a requirements.txt. In PowerShell, `pip freeze >` writes it in UTF-16."""
    return data.decode(json.detect_encoding(data), "replace")


def install(runtime: Runtime, folder: Path, *wanted: str | Lock, cwd: Path | None = None) -> None:
    """Put the `wanted` packages in `folder`. Paths among the requirements start from `cwd`.

    Raises `BuildError` if one has no wheel for the runtime.
    """
    target = [f"--target={folder.resolve()}", f"--python={sys.executable}"]
    target.append(f"--python-version={runtime.version}")
    if runtime.platform:
        target.append(f"--python-platform={runtime.platform}")
    with uv.find() as tool, tempfile.TemporaryDirectory() as scratch:
        arguments = []
        for each in wanted:
            if isinstance(each, str):
                arguments.append(each)
                continue
            arguments.append(each.argument(tool, Path(scratch, "locked.txt")))
            cwd = cwd if each.only_versions else each.path.parent
        for name in _local_projects(arguments, cwd or Path.cwd()):
            # It is built here, and afresh: uv's cache would not see a change to its code.
            target += [f"--no-binary={name}", f"--refresh-package={name}"]
        doing = f"find a pure or {runtime.name} wheel of every requirement"
        tool.run("pip", "install", *_OPTIONS, *target, *arguments, cwd=cwd, doing=doing)
    shutil.rmtree(folder / "bin", ignore_errors=True)
    for path in folder / ".lock", *folder.glob("*.dist-info/uv_*.json"):
        path.unlink(missing_ok=True)


def torpor_in(project: Path) -> Path:
    """The project's wheel of Torpor, or else the project itself, which is then a checkout.

    It never comes from PyPI, where the name is someone else's.
    """
    wheels = sorted(project.glob("vendor/torpor-*.whl"))
    if len(wheels) > 1:
        names = ", ".join(wheel.name for wheel in wheels)
        raise BuildError(f"vendor/ has several wheels of Torpor. Keep one: {names}")
    return wheels[0] if wheels else project


def _local_projects(arguments: Iterable[str], cwd: Path) -> Iterator[str]:
    """The names of the packages that are asked for by the path of a folder."""
    for argument in arguments:
        lines = [argument]
        if argument.startswith("--requirement="):
            file = Path(argument.partition("=")[2])
            lines = decode_requirements(file.read_bytes()).splitlines()
        for match in filter(None, map(_LOCAL_PATH.match, lines)):
            path = match["path"].strip()
            settings = cwd / (url2pathname(path) if match["url"] else path) / "pyproject.toml"
            if os.path.isfile(settings):  # noqa: PTH113  Path raises for a line that is too long.
                project = tomllib.loads(settings.read_text("utf-8-sig")).get("project", {})
                yield from [project["name"]] if "name" in project else []
