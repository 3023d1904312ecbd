"""Building a static site that runs a workflow in the tab, and serving it."""

import fnmatch
import functools
import json
import shutil
import tempfile
from collections.abc import Sequence
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from pathlib import Path, PurePath

from torpor_cli.bundle import contents, libraries, syntax
from torpor_cli.bundle.downloads import PYODIDE, Downloads
from torpor_cli.bundle.tools import BuildError, run

_PACKAGES = ("torpor", "torpor_sql", "torpor_http", "torpor_browser")
_PYODIDE = ("pyodide.mjs", "pyodide.asm.mjs", "pyodide.asm.wasm")
_DESCRIPTION = "torpor/build.json"


def build(
    entry: Path, page: Path, out: Path, downloads: Downloads, include: Sequence[str] = ()
) -> list[str]:
    """Write the files of `page` to `out`, and all that they need to `out/torpor`.

    What an earlier build wrote there is removed. Any other file in `out` stays.

    Returns:
        The files that it took from the entry file's folder.

    Raises:
        BuildError: The site cannot be made, and `out` is as it was.
    """
    if not (page / "index.html").is_file():
        raise BuildError(f"{page} has no index.html. Give the folder that holds your page.")
    if out.resolve() == page.resolve():
        raise BuildError(f"{out} holds your page, and each build replaces it. Give another --out.")
    app = _public(contents.workflow_files(entry, out, page), include)
    syntax.check(app, libraries.PYODIDE.version, downloads.pyodide())
    site = contents.library_files(entry, downloads) | contents.torpor_files(_PACKAGES)
    bytecode = _precompiled(site, downloads)
    site |= {
        path.relative_to(bytecode / "site").as_posix(): path.read_bytes()
        for path in sorted((bytecode / "site").rglob("*.pyc"))
    }
    code = contents.under("site", site) | contents.under("app", app)
    # A name of its own for each build, so that no cache can serve an older workflow under it.
    archive = f"code-{contents.digest(code)}.zip"
    runtime = contents.read_tree(contents.package("torpor_browser") / "js")
    runtime |= {name: (downloads.pyodide() / name).read_bytes() for name in _PYODIDE}
    runtime[archive] = contents.zipped(code)
    stdlib = contents.unzipped((downloads.pyodide() / "python_stdlib.zip").read_bytes())
    runtime["python_stdlib.zip"] = contents.zipped(stdlib | contents.read_tree(bytecode / "stdlib"))
    own = contents.users_files(page, out)
    written = own | contents.under("torpor", runtime)
    described = {
        "id": contents.digest(written | {"entry": entry.name.encode()}),
        "archive": archive,
        "entry": entry.stem,
        "page": [*own],
        "pyodide": downloads.pyodide_info(),
    }
    _remove_earlier_build(out)
    contents.write_tree(out, written | {_DESCRIPTION: json.dumps(described).encode()})
    return [*app]


def _remove_earlier_build(out: Path) -> None:
    if not (out / _DESCRIPTION).exists():
        return
    try:
        listed = set(json.loads((out / _DESCRIPTION).read_bytes()).get("page", ()))
    except ValueError:  # That build was cut off.
        listed = set()
    folders = {folder.as_posix() for name in listed for folder in PurePath(name).parents}
    for path in sorted(out.rglob("*"), reverse=True):
        name = path.relative_to(out).as_posix()
        if name in listed and path.is_file():
            path.unlink()
        elif name in folders and path.is_dir() and not any(path.iterdir()):
            path.rmdir()
    shutil.rmtree(out / "torpor")


def _public(found: contents.Files, include: Sequence[str]) -> contents.Files:
    """Every visitor can read the site, so a file that is not code has to be asked for."""
    names = set(fnmatch.filter(found, "*.py"))
    for pattern in include:
        matches = fnmatch.filter(found, PurePath(pattern).as_posix())
        if not matches:
            raise BuildError(
                f"--include {pattern} matches no file. Give a path from the entry file's folder."
            )
        names.update(matches)
    return {name: data for name, data in found.items() if name in names}


def _precompiled(site: contents.Files, downloads: Downloads) -> Path:
    """Without bytecode, each page load would spend most of its time compiling."""
    given = contents.under("site", site) | contents.read_tree(files(__package__) / "js")

    def make(folder: Path) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            contents.write_tree(Path(scratch), given)
            script = Path(scratch, "precompile.mjs")
            pyodide = downloads.pyodide()
            run("node", script, pyodide, Path(scratch, "site"), folder, doing="compile Torpor")

    return downloads.once(f"bytecode-{PYODIDE}-{contents.digest(given)}", make)


class _Handler(SimpleHTTPRequestHandler):
    # The system's table of types may lack these, and browsers refuse a module without them.
    extensions_map = {  # noqa: RUF012
        ".js": "text/javascript",
        ".mjs": "text/javascript",
        ".wasm": "application/wasm",
    }

    def end_headers(self) -> None:
        self.send_header("Cache-Control", "no-cache")
        super().end_headers()

    def log_message(self, format: str, *args: object) -> None:
        pass


def server(folder: Path, port: int) -> ThreadingHTTPServer:
    """A server of the folder, on loopback. Raises `BuildError` if the port is taken."""
    try:
        return ThreadingHTTPServer(
            ("127.0.0.1", port), functools.partial(_Handler, directory=str(folder))
        )
    except (OSError, OverflowError) as error:
        raise BuildError(f"Cannot listen on port {port}: {error}. Give another --port.") from None
