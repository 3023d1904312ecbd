"""What a new project holds, and adding that to a folder in which nothing may change."""

import os
import re
from importlib.resources import files
from pathlib import Path

from torpor.model.errors import BadInput
from torpor_cli.bundle.contents import Files, under
from torpor_cli.output import quote
from torpor_cli.project.platforms import PLATFORMS
from torpor_cli.project.wheel import Wheel

_TEST = "tests/test_countdown.py"
# A new pytest.ini would silence the settings in any of these.
_PYTEST_SETTINGS = ("pyproject.toml", "setup.cfg", "tox.ini", "pytest.toml", ".pytest.ini")
_IGNORED = "__pycache__/ .pytest_cache/ .venv/ .env .torpor/ .aws-sam/ /infra/*/build/"

_REQUIREMENTS = """\
# For this machine. Torpor comes from vendor/: the package of that name on PyPI is another project.
./{wheel}[{extras}]
pytest
-r app/requirements.txt
"""
_OWN_REQUIREMENTS = "# The packages that your steps import. Leave Torpor out: it is in vendor/.\n"
_README = """\
# Countdown

A durable workflow, made with `torpor init {platform}`.

| path | what it is |
| --- | --- |
| `app/` | What is deployed: the workflow, and the packages in `app/requirements.txt`. |
| `tests/` | Its tests, on a virtual clock. |
| `vendor/` | Torpor itself. Commit it: the package named `torpor` on PyPI is another project. |
{steps}
Before you deploy a change, `torpor check app/countdown.py` tries it on the unfinished runs.
The rest is in Torpor's manual, in `docs/{manual}`.
"""


class Project:
    """The `files` of a new project. Raises `BadInput` if the folder cannot take one."""

    def __init__(self, platform: str, folder: Path) -> None:
        if (folder / "core" / "torpor").is_dir():
            raise BadInput(
                "This is a checkout of Torpor, whose infra/ deploys its own example. Give a folder "
                f"for your project:\n    torpor init {platform} ../my-project"
            )
        self._folder = folder
        self._platform = PLATFORMS[platform]
        wheel = Wheel()
        self.wheel = f"vendor/{self._vendored() or wheel.name}"
        self.files = _from_templates(wheel, platform) | {self.wheel: wheel.packed()}
        self.files[_TEST] = (files(__package__) / "test_countdown.py.in").read_bytes()
        self._add("app/requirements.txt", _OWN_REQUIREMENTS)
        self._add(".gitignore", _IGNORED.replace(" ", "\n") + "\n")
        self._add(
            "requirements.txt", _REQUIREMENTS.format(wheel=self.wheel, extras=self._platform.extras)
        )
        if not any((folder / name).exists() for name in _PYTEST_SETTINGS):
            self._add("pytest.ini", "[pytest]\npythonpath = app\ntestpaths = tests\n")
        steps = "".join(
            "\n".join(["", f"## {heading}", "", "```sh", *commands, "```", ""])
            for heading, commands in self.steps(venv=True).items()
        )
        manual = self._platform.manual
        self._add("README.md", _README.format(platform=platform, steps=steps, manual=manual))

    def _add(self, name: str, text: str) -> None:
        self.files[name] = text.encode()

    def _vendored(self) -> str | None:
        """The builds take one wheel of Torpor, so one that is there stays the only one."""
        names = sorted(path.name for path in self._folder.glob("vendor/torpor-*.whl"))
        if len(names) > 1:
            raise BadInput(f"vendor/ has several wheels of Torpor. Keep one: {', '.join(names)}")
        return names[0] if names else None

    def differs(self, name: str) -> bool:
        """Whether the folder has something else under this name."""
        path = self._folder / name
        return path.read_bytes() != self.files[name] if path.is_file() else os.path.lexists(path)

    def steps(self, venv: bool) -> dict[str, list[str]]:
        """What to type in the folder. It relies on no settings file that may be the user's own."""
        install = "-r requirements.txt"
        if self.differs("requirements.txt"):
            install = f"{quote(f'./{self.wheel}[{self._platform.extras}]')} pytest"
        configured = "pytest.ini" in self.files and not self.differs("pytest.ini")
        return {
            "Try it on this machine": [
                *["python3 -m venv .venv"] * venv,
                ". .venv/bin/activate",
                f"pip install {install}",
                "pytest" if configured else f"pytest -o pythonpath=app {_TEST}",
                "torpor run app/countdown.py count=3 delay=1s",
            ],
            self._platform.heading: [*self._platform.commands],
        }

    def write(self) -> list[str]:
        """Write the files that are missing, and name them."""
        missing = sorted(name for name in self.files if not os.path.lexists(self._folder / name))
        for parent in {parent for name in missing for parent in (self._folder / name).parents}:
            if os.path.lexists(parent) and not parent.is_dir():
                raise BadInput(
                    f"{parent} is not a folder, and the project needs one there. Nothing was "
                    "written. Move it, or give another folder."
                )
        for name in missing:
            _create(self._folder / name, self.files[name])
        return missing


def _from_templates(wheel: Wheel, platform: str) -> Files:
    example = wheel.templates("examples/countdown")
    names = example.keys() & {"countdown.py", f"on_{platform}.py"}
    found = under("app", {name: example[name] for name in names})
    found |= under(f"infra/{platform}", wheel.templates(f"infra/{platform}"))
    return {
        name: re.sub(rb"docs/platforms/\w+\.md", b"README.md", data).replace(
            b"examples/countdown", b"app"
        )
        for name, data in found.items()
    }


def _create(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o777 if data.startswith(b"#!") else 0o666, exist_ok=False)
    try:
        path.write_bytes(data)
    except BaseException:
        path.unlink()  # The next try would keep half a file.
        raise
