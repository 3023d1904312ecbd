"""Building a Lambda function's code: the workflows, Torpor, and the libraries of both."""

import hashlib
import re
import shutil
import subprocess
from pathlib import Path

from torpor_cli.bundle import libraries
from torpor_cli.bundle.tools import BuildError


def build(project: Path, workflows: Path, template: Path, out: Path) -> None:
    """Fill `out` for the runtime and the architecture that the SAM `template` names.

    Raises `BuildError`.
    """
    runtime = _runtime_of(template)
    # Keys are given to the stack after the build, so every build must be able to use them.
    torpor = f"{libraries.torpor_in(project)}[aws,encryption]"
    own = libraries.Requirements(workflows).arguments(pins={})
    libraries.install(runtime, out, torpor, *own, cwd=workflows)
    # Hidden files stay behind: .env and .torpor hold secrets and local runs.
    left_out = shutil.ignore_patterns(".*", "__pycache__", "venv", "node_modules")
    shutil.copytree(workflows, out, ignore=left_out, dirs_exist_ok=True)
    (out / "torpor-build").write_text(_digest(out))
    _precompile(out, runtime.version)


def _runtime_of(template: Path) -> libraries.Runtime:
    def setting(pattern: str) -> str:
        match = re.search(pattern, template.read_text("utf-8-sig"), re.MULTILINE)
        if match is None:
            raise BuildError(f"{template.name} has no line that matches {pattern}")
        return match[1]

    version = setting(r"^\s*Runtime:\s*['\"]?python(3\.\d+)")
    architecture = setting(r"^\s*Architectures:[\s\[\-'\"]*(arm64|x86_64)")
    machine = {"arm64": "aarch64", "x86_64": "x86_64"}[architecture]
    glibc = 26 if version == "3.11" else 34  # Amazon Linux 2, and 2023.
    systems = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, glibc + 1))]
    platforms = [f"{system}_{machine}" for system in systems]
    return libraries.Runtime(f"Python {version} {architecture}", version, platforms)


def _digest(folder: Path) -> str:
    """It tells the handler that this is a new build, whichever file has changed."""
    total = hashlib.sha256()
    for path in sorted(folder.rglob("*")):
        if path.is_file() and path.parent.suffix != ".dist-info":
            total.update(path.relative_to(folder).as_posix().encode() + path.read_bytes())
    return total.hexdigest()


def _precompile(folder: Path, version: str) -> None:
    """Lambda's disk is read-only, so without this each cold start compiles all that it imports."""
    python = shutil.which(f"python{version}")
    # A zip file does not keep the times by which bytecode is checked as a rule.
    options = ["-m", "compileall", "-qq", "-j0", "--invalidation-mode=unchecked-hash", str(folder)]
    if python:
        subprocess.run([python, *options], stderr=subprocess.DEVNULL)
    if not (folder / "torpor" / "__pycache__").exists():
        # Not on stderr, which sam shows only for a build that fails.
        print(f"With python{version} on PATH, this build's cold starts would take half the time.")
