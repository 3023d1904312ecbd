"""Make a virtual environment with these packages in it, unless it is up to date.

    python3 scripts/environment.py FOLDER [pip install arguments]

uv installs them, from the index that pip is set to use, in a fraction of pip's time.
"""

import hashlib
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def main(folder: Path, wanted: list[str]) -> None:
    inputs = [ROOT / "pyproject.toml", *sorted((ROOT / "requirements").glob("*.txt"))]
    described = repr((sys.version, ROOT, wanted, [path.read_bytes() for path in inputs]))
    digest = hashlib.sha256(described.encode()).hexdigest()
    stamp = folder / ".installed"
    if stamp.exists() and stamp.read_text() == digest:
        return
    print(f"Installing into {folder} (the first time only) ...", file=sys.stderr)
    install(folder, wanted)
    stamp.write_text(digest)


def install(folder: Path, wanted: list[str]) -> None:
    sys.path.insert(0, str(ROOT / "cli"))
    from torpor_cli.bundle import uv
    from torpor_cli.bundle.tools import BuildError

    try:
        with uv.find() as tool:
            venv.create(folder, symlinks=True, clear=True)
            target = f"--python={folder / 'bin' / 'python'}"
            tool.run("pip", "install", target, *wanted, cwd=ROOT, doing=f"install into {folder}")
    except BuildError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("Torpor needs Python 3.11 or later. Set PYTHON to one.")
    main(ROOT / sys.argv[1], sys.argv[2:])
