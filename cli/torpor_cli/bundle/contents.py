"""What goes into a bundle: Torpor, its libraries and the workflow's folder, by relative path."""

import hashlib
import io
import zipfile
from collections.abc import Callable, Iterable
from importlib.resources import files
from importlib.resources.abc import Traversable
from importlib.util import find_spec, module_from_spec
from pathlib import Path

from torpor_cli.bundle import uploads
from torpor_cli.bundle.downloads import Downloads
from torpor_cli.bundle.tools import BuildError

Files = dict[str, bytes]

_NEVER = {"__pycache__", "node_modules"}


def read_tree(folder: Traversable, skip: Callable[[Traversable], bool] = lambda _: False) -> Files:
    """Without hidden files and caches. For a folder of the user's own, see `users_files`."""
    found: Files = {}
    for item in sorted(folder.iterdir(), key=lambda item: item.name):
        if item.name.startswith(".") or item.name in _NEVER or skip(item):
            continue
        if item.is_dir():
            found |= under(item.name, read_tree(item, skip))
        elif item.is_file():
            found[item.name] = item.read_bytes()
    return found


def under(folder: str, found: Files) -> Files:
    """The same files, inside a folder."""
    return {f"{folder}/{name}": data for name, data in found.items()}


def write_tree(folder: Path, found: Files) -> None:
    """Write the files, and make the folders that they need."""
    for name, data in found.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def digest(found: Files) -> str:
    """A short text that changes with any file's name or content."""
    hashed = hashlib.sha256()
    for name, data in found.items():
        hashed.update(f"{name!a} {len(data)} ".encode() + data)
    return hashed.hexdigest()[:16]


def zipped(found: Files) -> bytes:
    """The same files give the same bytes, so an unchanged build stays in browsers' caches."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in found.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def unzipped(data: bytes) -> Files:
    """The files in a zip file."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def package(name: str) -> Traversable:
    """Its folder. It is not imported, since its libraries may not be installed here."""
    spec = find_spec(name)
    assert spec, f"Torpor has no package {name}"
    return files(module_from_spec(spec))


def torpor_files(packages: Iterable[str]) -> Files:
    """From the Torpor that is running, be it a checkout, an installation or a wheel."""
    found: Files = {}
    for name in packages:
        found |= under(name, read_tree(package(name), lambda item: item.name in ("js", "static")))
    return found


def workflow_files(entry: Path, *generated: Path) -> Files:
    """What may be uploaded of the entry file's folder, without the `generated` folders."""
    if entry.suffix != ".py" or not entry.is_file():
        raise BuildError(f"{entry} is not a Python file. Give the entry file that wraps your app.")
    return users_files(entry.parent, *generated)


def users_files(folder: Path, *generated: Path) -> Files:
    """What may be uploaded of a folder of the user's own."""
    names = uploads.files_in(folder, *generated)
    return {name.as_posix(): (folder / name).read_bytes() for name in names}


def library_files(entry: Path, downloads: Downloads) -> Files:
    """Torpor's libraries for Pyodide, and those that the entry file's folder requires.

    The installer's long list of each one's files is cut down to its top-level modules. By those,
    Torpor tells a library from the user's own code.
    """
    found = read_tree(downloads.libraries(entry.parent))
    for record in [path for path in found if path.endswith(".dist-info/RECORD")]:
        paths = (line.partition(",")[0] for line in found.pop(record).decode().splitlines())
        tops = {path.partition("/")[0] for path in paths if path in found}
        modules = sorted(top.partition(".")[0] for top in tops if not top.endswith(".dist-info"))
        found.setdefault(record.replace("/RECORD", "/top_level.txt"), "\n".join(modules).encode())
    return found
