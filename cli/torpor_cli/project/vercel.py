"""Laying out a workflow's folder as a Vercel project, with the Torpor that is running."""

import json
import re
import shutil
import sys
from pathlib import Path

from torpor_cli.bundle import contents, libraries, syntax
from torpor_cli.bundle.tools import BuildError
from torpor_cli.project.wheel import Wheel

_PYTHON = "3.12"
_MARK = "# Made by infra/vercel/build.py. The next build replaces it.\n"
_PYPROJECT = """\
[project]
name = "workflows"
version = "0"
requires-python = ">={python}"
dependencies = {dependencies}

[tool.setuptools]
py-modules = []

[tool.uv.sources]
torpor = {{ path = "{wheel}" }}

[tool.vercel]
entrypoint = "{module}:api"

[[tool.vercel.subscribers]]
entrypoint = "{module}:api"
"""
_SETTINGS = {"framework": "python", "crons": [{"path": "/healthz", "schedule": "0 4 * * *"}]}


def build(entry: Path, out: Path) -> None:
    """Replace what is in `out`, but for hidden files, such as the link to a Vercel project.

    A vercel.json beside `entry` is added to the one that is made.

    Raises:
        BuildError: `out` holds something else, a file has a syntax error, or a requirement cannot
            be carried over.
    """
    visible = [path for path in out.glob("*") if not path.name.startswith(".")]
    settings = out / "pyproject.toml"
    if visible and not (settings.is_file() and settings.read_text("utf-8").startswith(_MARK)):
        raise BuildError(f"{out} holds files that an earlier build did not make. Give another.")
    found = contents.workflow_files(entry, out)
    syntax.check(found, _PYTHON)
    if "pyproject.toml" in found:
        raise BuildError(f"{entry.parent} is a project already. Deploy it as it is: see README.md.")
    requirements = libraries.decode_requirements(found.pop("requirements.txt", b""))
    # Keys are set in Vercel after the build, so every build must be able to use them.
    dependencies = ["torpor[vercel,encryption]", *_packages_in(requirements)]
    wheel = Wheel()
    packed = wheel.packed()
    # Its version stays the same, so a new folder is what keeps Vercel from using a cached one.
    wheel_path = f"vendor/{contents.digest({wheel.name: packed})}/{wheel.name}"
    pyproject = _PYPROJECT.format(
        dependencies=json.dumps(dependencies), wheel=wheel_path, module=entry.stem, python=_PYTHON
    )
    found[wheel_path] = packed
    found["pyproject.toml"] = (_MARK + pyproject).encode()
    found["vercel.json"] = _merged_settings(found.get("vercel.json", b"{}"))
    found[".vercelignore"] = _ignoring_env(found.get(".vercelignore"), out / ".vercelignore")
    for path in visible:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
    contents.write_tree(out, found)


def main(entry: Path, out: Path) -> None:
    """`build`, as a command."""
    try:
        build(entry, out)
    except (BuildError, OSError) as error:
        print(error, file=sys.stderr)
        raise SystemExit(2) from None
    print(f"Built the project in {out}")


def _ignoring_env(own_file: bytes | None, present: Path) -> bytes:
    """`vercel dev` takes its secrets from .env, which `vercel deploy` would upload."""
    if own_file is None:
        own_file = present.read_bytes() if present.is_file() else b""
    lines = [line for line in own_file.splitlines() if line != b".env*"]
    return b"\n".join([*lines, b".env*", b""])


def _merged_settings(own_file: bytes) -> bytes:
    try:
        own = json.loads(own_file)
    except ValueError as error:
        raise BuildError(f"vercel.json is not JSON: {error}") from None
    if not (isinstance(own, dict) and isinstance(own.get("crons", []), list)):
        raise BuildError('vercel.json must hold one object, and its "crons" must be a list.')
    crons = [*_SETTINGS["crons"], *own.get("crons", [])]
    return json.dumps(_SETTINGS | own | {"crons": crons}, indent=2).encode()


def _packages_in(requirements: str) -> list[str]:
    lines = [re.sub(r"(^|\s)#.*", "", line).strip() for line in requirements.splitlines()]
    for line in lines:
        if re.match(r"(?i)[-./]|torpor(?![\w.-])", line) or line.endswith("\\"):
            raise BuildError(
                f"requirements.txt has the line {line!r}. For Vercel, give only packages and "
                "their versions, and leave Torpor out: the build brings it."
            )
    return [line for line in lines if line]
