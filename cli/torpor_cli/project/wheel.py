"""The Torpor that is running, packed as a wheel again, with no network and no build tool.

An installer keeps no copy of the wheel that it was given, and PyPI's `torpor` is another project.
"""

import base64
import csv
import hashlib
import io
import re
import tomllib
from importlib.metadata import Distribution, distribution
from pathlib import Path

from torpor.model.errors import BadInput
from torpor_cli.bundle.contents import Files, read_tree, under, zipped
from torpor_cli.project.templates import IN_WHEEL, templates_in

# site-packages, or a checkout's cli/.
_HOME = Path(__file__).resolve().parents[2]
# Of the rest of .dist-info, direct_url.json can hold a private address.
_METADATA = ("METADATA", "WHEEL", "entry_points.txt", "licenses")


class Wheel:
    """The files of this Torpor. Raises `BadInput` if its installation does not list them."""

    def __init__(self) -> None:
        installed = distribution("torpor")
        if installed.files is None:
            raise BadInput("This Torpor has no list of its files. Install it again with pip.")
        self._info = f"torpor-{installed.version}.dist-info"
        self.name = f"torpor-{installed.version}-py3-none-any.whl"
        code = _installed(installed) if (_HOME / IN_WHEEL).is_dir() else _checkout(_HOME.parent)
        self._files = dict(sorted(code.items())) | {
            path.as_posix(): path.read_binary()
            for path in sorted(installed.files)
            if path.parts[0] == self._info and path.parts[1] in _METADATA
        }

    def templates(self, folder: str) -> Files:
        """The files under this folder of a checkout, by their paths in it."""
        prefix = f"{IN_WHEEL}/{folder}/"
        return {
            name.removeprefix(prefix): data
            for name, data in self._files.items()
            if name.startswith(prefix)
        }

    def packed(self) -> bytes:
        """The content of the .whl file."""
        record = io.StringIO()
        rows = csv.writer(record, lineterminator="\n")
        for name, data in self._files.items():
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=")
            rows.writerow([name, f"sha256={digest.decode()}", len(data)])
        rows.writerow([f"{self._info}/RECORD", "", ""])
        return zipped(self._files | {f"{self._info}/RECORD": record.getvalue().encode()})


def _installed(installed: Distribution) -> Files:
    return {
        path.as_posix(): path.read_binary()
        for path in installed.files or ()
        if re.fullmatch(r"torpor\w*", path.parts[0]) and path.suffix != ".pyc"
    }


def _checkout(root: Path) -> Files:
    settings = tomllib.loads((root / "pyproject.toml").read_text("utf-8"))
    found = under(IN_WHEEL, {name: path.read_bytes() for name, path in templates_in(root).items()})
    for package in settings["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]:
        found |= under(Path(package).name, read_tree(root / package))
    return found
