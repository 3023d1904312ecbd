"""Fetching pinned packages with npm and uv, once, into a cache folder."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from torpor_cli.bundle import libraries
from torpor_cli.bundle.tools import BuildError, run

PYODIDE = "pyodide@314.0.8"
DENO = "deno@2.1.4"
POSTGRES = "postgres@3.4.12"


class Downloads:
    """A cache folder. Each method fetches what it lacks, and may raise `BuildError`."""

    def __init__(self, cache: Path) -> None:
        self._cache = cache.resolve()

    def npm(self, package: str) -> Path:
        """The node_modules folder that holds this `name@version`."""

        def install(folder: Path) -> None:
            options = "--ignore-scripts --no-audit --no-fund --no-package-lock --no-save"
            doing = f"fetch {package}"
            run("npm", "install", *options.split(), "--prefix", folder, package, doing=doing)

        return self.once(package, install) / "node_modules"

    def pyodide(self) -> Path:
        """The folder of Pyodide's files."""
        return self.npm(PYODIDE) / "pyodide"

    def pyodide_info(self) -> object:
        """The head of Pyodide's lock file. The rest lists packages on a CDN, which are not used."""
        return json.loads((self.pyodide() / "pyodide-lock.json").read_bytes())["info"]

    def deno(self) -> Path:
        """The Deno program for this machine."""
        for program in self.npm(DENO).glob("@deno/*/deno*"):
            return program
        raise BuildError(f"npm has no {DENO} for this machine.")

    def libraries(self, workflows: Path | None = None) -> Path:
        """A folder with Torpor's libraries, and those that `workflows` requires, for Pyodide."""
        requirements = libraries.Requirements(workflows)
        wanted = requirements.arguments(libraries.PYODIDE_PINS)
        described = repr((libraries.PYODIDE, libraries.PYODIDE_PINS, requirements.text))
        return self.once(
            f"libraries-{hashlib.sha256(described.encode()).hexdigest()[:16]}",
            lambda folder: libraries.install(libraries.PYODIDE, folder, *wanted),
            fresh=requirements.names_local_files(),
        )

    def once(self, name: str, install: Callable[[Path], None], fresh: bool = False) -> Path:
        """The cache's folder of this name, which `install` fills unless it is there already."""
        target = self._cache / name
        if fresh or not target.exists():
            self._cache.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._cache) as scratch:
                folder = Path(scratch, "new")
                folder.mkdir()
                install(folder)
                if fresh:
                    shutil.rmtree(target, ignore_errors=True)
                if not target.exists():
                    folder.rename(target)
        return target
