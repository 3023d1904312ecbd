"""The fixtures' files, and raw dumps of SQL stores. None of this uses a store's own code."""

import base64
import contextlib
import json
import lzma
import sqlite3
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
FOLDERS = sorted(path for path in Path(__file__).parent.glob("format_*") if path.is_dir())


def format_of(folder):
    return int(folder.name.removeprefix("format_"))


def path_of(folder, platform):
    return folder / f"{platform}.json.xz"


def save(folder, platform, fixture):
    """Bytes are kept as base64. It never replaces a file."""

    def as_text(value):
        return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)

    text = json.dumps(fixture, default=as_text)
    folder.mkdir(parents=True, exist_ok=True)
    with lzma.open(path_of(folder, platform), "xt") as file:
        file.write(text.replace(f"{ROOT}/", ""))  # Tracebacks name the checkout's folder.


def load(folder, platform):
    return json.loads(lzma.decompress(path_of(folder, platform).read_bytes()))


def pg_dump(*arguments):
    dump = subprocess.check_output(["pg_dump", "--inserts", "--no-owner", *arguments], text=True)
    return "\n".join(line for line in dump.split("\n") if not line.startswith("\\"))


def dump_sqlite(path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        settings = [
            f"PRAGMA {name} = {database.execute(f'PRAGMA {name}').fetchone()[0]};"
            for name in ("auto_vacuum", "application_id", "user_version", "journal_mode")
        ]
        return "\n".join([*settings, *database.iterdump()])


def load_sqlite(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript(f"PRAGMA synchronous = OFF; {script}")
