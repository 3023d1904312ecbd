"""Building an Azure function app's package: the workflows, Torpor, and the libraries of both."""

import re
import shutil
from pathlib import Path

from torpor_cli.bundle import libraries, syntax, uploads
from torpor_cli.bundle.contents import digest, read_tree
from torpor_cli.bundle.import_check import Python, import_handler
from torpor_cli.bundle.tools import BuildError

LIBRARIES = ".python_packages/lib/site-packages"

_ENTRY = """\
# Azure Functions looks for the app in a file of this name.
import os

os.environ.setdefault("TORPOR_BUILD", "{build}")

from on_azure import functions
"""


def build(project: Path, workflows: Path, infra: Path, scratch: Path) -> Path:
    """Make the zip file in `scratch`, for the main.bicep and host.json that are in `infra`.

    Raises `BuildError`.
    """
    if not (workflows / "on_azure.py").is_file():
        raise BuildError(f"{workflows} has no on_azure.py, which must define `functions`.")
    for name in "function_app.py", "host.json":
        if (workflows / name).exists():
            raise BuildError(f"The build needs the name {name}. Rename {workflows / name}.")
    template = (infra / "main.bicep").read_text("utf-8-sig")
    match = re.search(r"(?m)^var pythonVersion = '(3\.\d+)'", template)
    if match is None:
        raise BuildError("main.bicep has no line such as: var pythonVersion = '3.12'")
    runtime = libraries.Runtime(f"Python {match[1]} x86_64", match[1], "x86_64-manylinux_2_28")
    syntax.check_folder(workflows, runtime.version)

    out = scratch / "package"
    out.mkdir()
    uploads.copy(workflows, out)
    torpor = f"{libraries.torpor_in(project)}[azure,encryption]"
    own = libraries.Requirements(workflows, project).arguments(pins={})
    libraries.install(runtime, out / LIBRARIES, torpor, *own, cwd=workflows)
    shutil.copy(infra / "host.json", out)
    contents = read_tree(out) | read_tree(out / LIBRARIES, lambda item: ".dist-info" in item.name)
    (out / "function_app.py").write_text(_ENTRY.format(build=digest(contents)))
    if python := Python.find(runtime.version):
        python.precompile(out)
    else:
        print(f"With python{runtime.version} on PATH, cold starts would be quicker.")
    if doubt := _check_import(python, out, scratch):
        print(f"The build could not check that on_azure.py can be imported: {doubt}")
    return Path(shutil.make_archive(str(out), "zip", out))


def _check_import(python: Python | None, out: Path, scratch: Path) -> str | None:
    """Why it could not be checked, if so. Azure shows a failure only as an empty app."""
    if python is None or python.platform != "linux-x86_64":
        return "that takes the function's version of Python, on Linux on x86."
    folders = [str(out), str(out / LIBRARIES)]
    code = f"import sys\nsys.path[:0] = {folders!a}\nfrom on_azure import *"
    (scratch / "as_on_azure.py").write_text(code)
    return import_handler(python, scratch, "as_on_azure.functions")
