"""The tool that writes fixtures works on today's code, and what it writes can be finished."""

import base64
import subprocess
import sys

import pytest

from tests.formats import dumps, story
from torpor.model.formats import FORMAT

ENCRYPTED = [each for each in dumps.FOLDERS if dumps.format_of(each) >= 2]


def write(number, platform, parent):
    command = [sys.executable, "-m", "tests.formats.write", str(number), platform, "--into", parent]
    return subprocess.run(command, cwd=dumps.ROOT, capture_output=True, text=True, timeout=120)


def written_today(platform, parent):
    done = write(FORMAT, platform, parent)
    assert done.returncode == 0, done.stderr
    return parent / f"format_{FORMAT}"


def test_sqlite_fixture_of_today_finishes(tmp_path):
    folder = written_today("sqlite", tmp_path)
    dumps.load_sqlite(tmp_path / "runs.db", dumps.load(folder, "sqlite"))
    story.finish_on(folder, f"sqlite:///{tmp_path}/runs.db")


@pytest.mark.parametrize("folder", [*ENCRYPTED, None], ids=lambda it: it.name if it else "today")
def test_encrypted_runs_finish_with_their_blobs(folder, tmp_path, monkeypatch):
    stored = dumps.load(folder or written_today("encrypted", tmp_path), "encrypted")
    assert '"sealed"' in stored["sqlite"]
    assert stored["blobs"]
    dumps.load_sqlite(tmp_path / "runs.db", stored["sqlite"])
    for name, content in stored["blobs"].items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(base64.b64decode(content))
    monkeypatch.setenv("TORPOR_KEYS", stored["key"])
    monkeypatch.setenv("TORPOR_BLOBS", (tmp_path / "blobs").as_uri())
    with story.simulator(f"sqlite:///{tmp_path}/runs.db") as sim:
        story.finish_encrypted(sim)


def test_only_the_format_of_the_checkout_is_written(tmp_path):
    assert f"writes format {FORMAT}" in write(FORMAT - 1, "sqlite", tmp_path).stderr
    assert [*tmp_path.iterdir()] == []
