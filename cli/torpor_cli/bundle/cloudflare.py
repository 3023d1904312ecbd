"""Building a Worker's python_modules, which wrangler uploads: Torpor and the other packages."""

import shutil
import tempfile
from pathlib import Path

from torpor_cli.bundle import libraries

PINS = {**libraries.PYODIDE_PINS, "workers-runtime-sdk": "1.9.5"}

# A Worker's size is limited, so the command line and the other platforms stay behind.
_FROM_TORPOR = ("torpor", "torpor_cloudflare", "torpor_http", "torpor_sql", "torpor-*.dist-info")


def build(project: Path, workflows: Path, out: Path) -> None:
    """Replace the folder `out`. Raises `BuildError`, and then leaves it as it was."""
    torpor = libraries.torpor_in(project)
    wanted = libraries.Requirements(workflows).arguments(PINS)
    with tempfile.TemporaryDirectory() as scratch:
        modules = Path(scratch, "modules")
        whole = Path(scratch, "torpor")
        libraries.install(libraries.PYODIDE, modules, *wanted)
        libraries.install(libraries.PYODIDE, whole, "--no-deps", str(torpor))
        # It holds the path of the project on this machine.
        next(whole.glob("*.dist-info/direct_url.json")).unlink()
        for pattern in _FROM_TORPOR:
            shutil.move(next(whole.glob(pattern)), modules)
        shutil.rmtree(out, ignore_errors=True)
        shutil.move(modules, out)
