"""Building a Lambda function's code: the workflows, Torpor, and the libraries of both.

Notes are printed to stdout, since sam shows stderr only for a build that fails.
"""

import hashlib
import re
import tempfile
from pathlib import Path

from torpor_cli.bundle import libraries, syntax, uploads
from torpor_cli.bundle.import_check import Python, import_handler
from torpor_cli.bundle.tools import BuildError


class _Template:
    """What the build needs to know of the SAM template's first function."""

    def __init__(self, path: Path) -> None:
        self._name = path.name
        self._text = path.read_text("utf-8-sig")
        version = self._setting(r"Runtime:\s*['\"]?python(3\.\d+)", "Runtime: python3.13")
        architecture = self._setting(
            r"Architectures:[\s\[\-'\"]*(arm64|x86_64)", "Architectures: [arm64]"
        )
        self.machine = {"arm64": "aarch64", "x86_64": "x86_64"}[architecture]
        glibc = 17 if version == "3.11" else 34  # What suits Amazon Linux 2, and 2023.
        platform = f"{self.machine}-manylinux_2_{glibc}"
        self.runtime = libraries.Runtime(f"Python {version} {architecture}", version, platform)
        self.handler = self._setting(r"Handler:\s*['\"]?([\w./-]+)", "Handler: on_aws.handler")
        self.has_layers = re.search(r"(?m)^\s*Layers:", self._text) is not None

    def _setting(self, pattern: str, example: str) -> str:
        match = re.search(rf"(?m)^\s*{pattern}", self._text)
        if match is None:
            raise BuildError(f"{self._name} has no line such as: {example}")
        return match[1]


def build(project: Path, workflows: Path, template: Path, out: Path) -> None:
    """Fill `out` for the runtime and the architecture that the SAM `template` names.

    Raises `BuildError`.
    """
    function = _Template(template)
    version = function.runtime.version
    syntax.check_folder(workflows, version, out)
    _fill(out, function.runtime, project, workflows)
    (out / "torpor-build").write_text(_digest(out))
    python = Python.find(version)
    if python is None:
        print(
            f"With python{version} on PATH, the build would check that the handler can be "
            "imported, and cold starts would take half the time."
        )
        return
    python.precompile(out)
    if doubt := _check_import(function, python, out, project, workflows):
        print(f"The build could not check that {function.handler} can be imported: {doubt}")


def _fill(out: Path, runtime: libraries.Runtime, project: Path, workflows: Path) -> None:
    # Keys are given to the stack after the build, so every build must be able to use them.
    torpor = f"{libraries.torpor_in(project)}[aws,encryption]"
    own = libraries.Requirements(workflows, project).arguments(pins={})
    libraries.install(runtime, out, torpor, *own, cwd=workflows)
    uploads.copy(workflows, out)


def _check_import(
    function: _Template, python: Python, out: Path, project: Path, workflows: Path
) -> str | None:
    """Why it could not be checked, if so. Raises `BuildError` if the function would fail."""
    if function.has_layers:
        return "the function has layers."
    if python.platform == f"linux-{function.machine}":
        return import_handler(python, out, function.handler)
    # This machine cannot load the function's compiled libraries, so it gets a copy of its own.
    with tempfile.TemporaryDirectory() as copy:
        try:
            _fill(Path(copy), function.runtime._replace(platform=None), project, workflows)
        except BuildError:
            return "a requirement has no wheel for this machine."
        return import_handler(python, Path(copy), function.handler)


def _digest(folder: Path) -> str:
    """It tells the handler that this is a new build, whichever file has changed."""
    total = hashlib.sha256()
    for path in sorted(folder.rglob("*")):
        if path.is_file() and path.parent.suffix != ".dist-info":
            total.update(path.relative_to(folder).as_posix().encode() + path.read_bytes())
    return total.hexdigest()
