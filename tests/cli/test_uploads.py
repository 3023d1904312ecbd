"""What the builds take from a user's folder, and what they leave behind."""

import os
import subprocess
import sys

import pytest

from tests.support.uploads import PRIVATE, fill
from torpor_cli.bundle import contents, uploads

PUBLIC = {
    "app.py": "KEY_BEGINS = '-----BEGIN PRIVATE KEY-----'",
    "data/prices.json": "{}",
    "env/settings.py": "",
    "server.crt": "-----BEGIN CERTIFICATE-----",
}


@pytest.fixture
def folder(tmp_path):
    return fill(tmp_path / ".projects" / "app", PUBLIC | PRIVATE)


def test_secrets_hidden_files_and_environments_stay_behind(folder, capsys):
    assert contents.workflow_files(folder / "app.py").keys() == PUBLIC.keys()
    said = capsys.readouterr().out
    assert "account.json" in said
    assert "hunter2" not in said


def test_a_copy_keeps_permissions_and_takes_neither_itself_nor_a_loop(folder):
    (folder / "app.py").chmod(0o755)
    (folder / "data" / "back").symlink_to(folder)
    (folder / "broken").symlink_to("nowhere")
    out = fill(folder / "out", {"earlier.py": ""})
    subprocess.run([sys.executable, "-S", uploads.__file__, folder, out], check=True)
    copied = {path.relative_to(out).as_posix() for path in out.rglob("*") if path.is_file()}
    assert copied == {*PUBLIC, "earlier.py"}
    assert os.access(out / "app.py", os.X_OK)


def test_azures_local_secrets_stay_behind_on_every_platform(tmp_path):
    assert uploads.files_in(fill(tmp_path, {"local.settings.json": "hunter2"})) == []
