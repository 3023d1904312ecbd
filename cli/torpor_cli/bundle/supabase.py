"""Building a Supabase Edge function, with a memory snapshot of Python, and its migrations."""

import ast
import contextlib
import json
import os
import re
import shutil
import sys
import tempfile
import tomllib
from pathlib import Path

from torpor_cli.bundle import contents
from torpor_cli.bundle.contents import Files
from torpor_cli.bundle.downloads import POSTGRES, Downloads
from torpor_cli.bundle.tools import BuildError, run

MAX_SIZE = 20_000_000
"""Supabase's limit on a function, in bytes."""

_PACKAGES = ("torpor", "torpor_sql", "torpor_http", "torpor_supabase")
# These are known to work from a zip file, which costs nothing at boot. The rest is unpacked.
_ZIPPED = re.compile(
    r"(annotated_types|anyio|cronsim|h11|httpcore|httpx|idna|pydantic|starlette|typing_extensions"
    r"|typing_inspection|tzdata)(/|\.py$|-)"
)
_STDLIB = "/lib/python314.zip"
_FIRST_MIGRATION = 20261230000000

# Supabase's runtime claims to be both Node and a browser, but lacks much of Node, and refuses
# shared memory. So Pyodide is told that it is in a bare engine, and js/host.js serves it.
_PRELUDE = (
    'import { readbuffer, setTimeout } from "./host.js";\n'
    "const process = undefined, read = readbuffer, load = readbuffer;\n"
)
_EDITS = {
    "pyodide.mjs": {'import("ws")': "null"},
    "pyodide.asm.mjs": {
        'import("ws")': "null",
        "ENVIRONMENT_IS_WEB=!!globalThis.window": "ENVIRONMENT_IS_WEB=true",
        "ENVIRONMENT_IS_NODE=globalThis.process": "ENVIRONMENT_IS_NODE=process",
        "WebAssembly.Memory({shared:!0": "WebAssembly.Memory({shared:!1",
    },
}

_CONFIG = """
[functions.{name}]
entrypoint = "./functions/{name}/index.js"
static_files = ["./functions/{name}/static/*"]
verify_jwt = false # Torpor checks its own token, which is not a JWT.
"""


def build(entry: Path, name: str, out: Path, downloads: Downloads) -> int:
    """Add the function and the migrations to `out`, a project's supabase folder. Gives the size."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", name):
        raise BuildError(f"{name!r} cannot name a function. Use letters, digits, - and _.")
    target = out / "functions" / name
    if target.exists() and not (target / "static" / "build.json").exists():
        raise BuildError(f"{target} holds another function. Give another --name.")
    app = contents.workflow_files(entry, out)
    libraries = contents.library_files(entry, downloads)
    in_zip = {path: data for path, data in libraries.items() if _ZIPPED.match(path)}
    rest = {path: data for path, data in libraries.items() if path not in in_zip}
    core = {path: data for path, data in rest.items() if path.startswith("pydantic_core/")}
    own = contents.under("app", app) | contents.under("site", rest)

    function = _runtime(downloads)
    function["static/lib.zip"] = contents.zipped(in_zip | contents.torpor_files(_PACKAGES))
    function |= _snapshot(function | contents.under("files/site", core), _stdlib(own), downloads)
    held = set(json.loads(function.pop("static/held.json")))
    for file, mounted in (("static/lib.zip", "/lib.zip"), ("static/stdlib.zip", _STDLIB)):
        sources = contents.unzipped(function[file]).items()
        function[file] = contents.zipped({k: v for k, v in sources if f"{mounted}/{k}" not in held})
    function["static/build.json"] = json.dumps({"entry": entry.stem, "name": name}).encode()
    with tempfile.TemporaryDirectory() as scratch:
        _make("pack", function | contents.under("files", own), Path(scratch), downloads)
        function["static/files.br"] = Path(scratch, "files.br").read_bytes()
    del function["build.js"], function["static/pyodide.wasm"]

    driver = contents.read_tree(downloads.npm(POSTGRES) / "postgres")
    size = sum(map(len, [*function.values(), *driver.values()]))
    if size > MAX_SIZE:
        raise BuildError(
            f"The function would be {size / 1e6:.1f} MB, and Supabase takes {MAX_SIZE / 1e6:.0f}. "
            f"Take files out of {entry.parent}, or packages out of its requirements.txt."
        )
    shutil.rmtree(target, ignore_errors=True)
    contents.write_tree(target, function)
    contents.write_tree(out / "migrations", _migrations())
    _configure(out / "config.toml", name)
    return size


def _runtime(downloads: Downloads) -> Files:
    found = contents.read_tree(contents.package("torpor_supabase") / "js")
    found["database.js"] = found["database.js"].replace(b"npm:postgres", f"npm:{POSTGRES}".encode())
    pyodide = downloads.pyodide()
    for name, edits in _EDITS.items():
        text = (pyodide / name).read_text("utf-8")
        for old, new in edits.items():
            assert old in text, f"The pinned Pyodide's {name} no longer has {old}"
            text = text.replace(old, new)
        found[name] = (_PRELUDE + text).encode()
    found["static/pyodide.wasm"] = (pyodide / "pyodide.asm.wasm").read_bytes()
    found["static/stdlib.zip"] = (pyodide / "python_stdlib.zip").read_bytes()
    found["static/pyodide.json"] = json.dumps(downloads.pyodide_info()).encode()
    return found


def _stdlib(own: Files) -> list[str]:
    """The standard modules that these files import at once. Compiling them at boot is slow."""
    names: set[str] = set()
    for path, data in own.items():
        # This Python may be older than the code's. Pyodide reports real errors later.
        with contextlib.suppress(SyntaxError, ValueError):
            for node in ast.parse(data).body if path.endswith(".py") else ():
                if isinstance(node, ast.Import):
                    names |= {alias.name for alias in node.names}
                elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                    names.add(node.module)
    return sorted(name for name in names if name.partition(".")[0] in sys.stdlib_module_names)


def _snapshot(given: Files, stdlib: list[str], downloads: Downloads) -> Files:
    given = given | {"stdlib.json": json.dumps(stdlib).encode()}
    folder = downloads.once(
        f"snapshot-{contents.digest(given)}", lambda out: _make("snapshot", given, out, downloads)
    )
    return contents.under("static", contents.read_tree(folder))


def _make(what: str, given: Files, out: Path, downloads: Downloads) -> None:
    """Run js/build.js on the Deno that Supabase's runtime is made from."""
    with tempfile.TemporaryDirectory() as scratch:
        contents.write_tree(Path(scratch), given)
        env = os.environ | {"DENO_DIR": f"{scratch}/deno", "DENO_NO_UPDATE_CHECK": "1", "TZ": "UTC"}
        options = "--quiet --no-config --no-npm --no-remote --allow-read --allow-write"
        arguments = ["run", *options.split(), f"{scratch}/build.js", what, str(out)]
        run(downloads.deno(), *arguments, env=env | {"NO_COLOR": "1"}, doing="build the function")


def _migrations() -> Files:
    """The store's own, then the timer's. A file's name holds its number, so it never changes."""
    found: Files = {}
    for part, folder in enumerate(("torpor_sql", "torpor_supabase")):
        for path, sql in contents.torpor_files([folder]).items():
            if match := re.search(r"/migrations/(\d+)_(\w+\.sql)$", path):
                found[f"{_FIRST_MIGRATION + int(match[1]) * 100 + part}_torpor_{match[2]}"] = sql
    return found


def _configure(path: Path, name: str) -> None:
    before = path.read_bytes() if path.exists() else b'project_id = "torpor"\n'
    try:
        functions = tomllib.loads(before.decode("utf-8-sig")).get("functions", {})
    except ValueError as error:
        raise BuildError(f"Cannot read {path}: {error}") from None
    if name not in functions:
        path.write_bytes(before + _CONFIG.format(name=name).encode())
