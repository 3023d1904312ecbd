"""Which files of a user's folder may leave the machine. Every platform's build asks here.

`python -m torpor_cli.bundle.uploads FOLDER OUT` makes the copy, for a build in a shell script.
"""

from __future__ import annotations

import fnmatch
import re
import shutil
import sys
from pathlib import Path

_CACHES = ("__pycache__", "node_modules")
_SECRET_NAMES = (
    "*.env",
    "*.tfstate*",
    "client_secret*.json",
    "credentials.json",
    "local.settings.json",  # Azure's tools keep secrets in it.
    "secrets.toml",
)
# In a PEM file, or inside a JSON or YAML string, as in a Google service account's key.
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY( BLOCK)?-----")
_KEY_FILE_BYTES = 65_536


def is_private(path: Path) -> bool:
    """Whether it is hidden (.env, .git, .torpor), a virtual environment, or a file of secrets."""
    if path.name.startswith("."):
        return True
    if path.is_dir():
        return (path / "pyvenv.cfg").is_file() or (path / "conda-meta").is_dir()
    return _holds_secrets(path)


def files_in(folder: Path, *generated: Path) -> list[Path]:
    """The files to upload, in order, relative to `folder`. It prints the secrets left out.

    Args:
        folder: The user's own.
        generated: Folders to leave out as well, such as the build's output.
    """
    left_out = {path.resolve() for path in generated}
    found: list[Path] = []
    for path in sorted(folder.iterdir()):
        if path.name in _CACHES or path.resolve() in left_out:
            continue
        if is_private(path):
            if path.is_file() and not path.name.startswith("."):
                print(f"Left out {path}: it looks like a secret. Use the platform's secrets.")
        elif path.is_dir():
            # With `folder` left out, a link back to it ends the descent.
            found += [path.name / name for name in files_in(path, folder, *generated)]
        elif path.is_file():
            found.append(Path(path.name))
    return found


def copy(folder: Path, out: Path, *generated: Path) -> None:
    """Add the `files_in` a folder to `out`, with their permissions."""
    for name in files_in(folder, out, *generated):
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(folder / name, out / name)


def _holds_secrets(path: Path) -> bool:
    if path.suffix == ".py" or not path.is_file():
        return False
    if any(fnmatch.fnmatch(path.name.lower(), pattern) for pattern in _SECRET_NAMES):
        return True
    with path.open("rb") as file:
        return _PRIVATE_KEY.search(file.read(_KEY_FILE_BYTES)) is not None


if __name__ == "__main__":
    copy(Path(sys.argv[1]), Path(sys.argv[2]))
