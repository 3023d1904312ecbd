"""Installing libraries with pip, for a Python other than the one that is running.

Only wheels are taken, so nothing is compiled and no container is needed on any machine.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import sys
import tempfile
import venv
from collections.abc import Iterator, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from torpor_cli.bundle.tools import BuildError, run


class Runtime(NamedTuple):
    """The Python that will import the libraries."""

    name: str
    version: str
    platforms: Sequence[str]


PYODIDE = Runtime("Pyodide", "3.14", ("pyemscripten_2026_0_wasm32",))
PYODIDE_PINS = {
    "cronsim": "2.9",
    "httpx": "0.29.0",
    "pydantic": "2.14.4",
    "starlette": "1.11.2",
    "tzdata": "2026.6",
}
"""What Torpor needs under Pyodide. A workflow's requirements.txt may ask for other versions."""

_OPTIONS = (
    "--quiet",
    "--disable-pip-version-check",
    "--no-compile",
    "--no-warn-conflicts",
    "--only-binary=:all:",
    "--implementation=cp",
)


class Requirements:
    """The requirements.txt in a workflow's folder, which need not have one.

    Raises `BuildError` if it names Torpor.
    """

    def __init__(self, folder: Path | None) -> None:
        self._path = next(folder.resolve().glob("requirements.txt"), None) if folder else None
        self.text = self._path.read_text("utf-8-sig", "replace") if self._path else ""
        self._names = {name.lower() for name in re.findall(r"(?m)^\s*([\w.-]+)", self.text)}
        if "torpor" in self._names:
            raise BuildError(
                f"{self._path} names torpor, which on PyPI is another project. Take the line "
                "out: the build brings Torpor itself."
            )

    def names_local_files(self) -> bool:
        """Whether what it asks for can change while its text does not."""
        return bool(re.search(r"(?m)^\s*(-[rc]|--req|--con|[./])|\.whl|file:", self.text))

    def arguments(self, pins: Mapping[str, str]) -> list[str]:
        """For `install`: these requirements, and each of the `pins` that they do not name."""
        wanted = [f"{name}=={version}" for name, version in pins.items() if name not in self._names]
        return [*wanted, f"--requirement={self._path}"] if self._path else wanted


def install(runtime: Runtime, folder: Path, *wanted: str, cwd: Path | None = None) -> None:
    """Put the `wanted` packages in `folder`. Paths among the requirements start from `cwd`.

    Raises `BuildError` if one has no wheel for the runtime.
    """
    target = [f"--target={folder}", f"--python-version={runtime.version}"]
    target += [f"--platform={platform}" for platform in runtime.platforms]
    with _python_with_pip() as python:
        command = [python, "-m", "pip", "install", *_OPTIONS, *target, *wanted]
        run(*command, cwd=cwd, doing=f"find a pure or {runtime.name} wheel of every requirement")
    shutil.rmtree(folder / "bin", ignore_errors=True)


def torpor_in(project: Path) -> Path:
    """The project's wheel of Torpor, or else the project itself, which is then a checkout.

    It never comes from PyPI, where the name is someone else's.
    """
    wheels = sorted(project.glob("vendor/torpor-*.whl"))
    if len(wheels) > 1:
        names = ", ".join(wheel.name for wheel in wheels)
        raise BuildError(f"vendor/ has several wheels of Torpor. Keep one: {names}")
    return wheels[0] if wheels else project


@contextlib.contextmanager
def _python_with_pip() -> Iterator[str]:
    if find_spec("pip"):
        yield sys.executable
        return
    with tempfile.TemporaryDirectory() as scratch:  # An environment that uv made has no pip.
        venv.create(scratch, with_pip=True, symlinks=os.name != "nt")
        yield str(Path(scratch, "Scripts" if os.name == "nt" else "bin", "python"))
