"""The project that `infra/vercel/build.py` makes, and that project under Vercel's command line."""

import json
import subprocess
import sys
import tomllib

import pytest

from tests.support.offline import offline
from tests.support.postgres import find_program
from tests.support.rigs import ROOT, rig
from tests.support.uploads import PRIVATE, fill
from torpor_cli.bundle.tools import BuildError
from torpor_cli.project.vercel import build


def test_countdown_delivers_each_message_once_under_vercel_dev(tmp_path):
    vercel = rig("vercel")
    find_program("postgres")  # The process that starts the server could not skip this test.
    subprocess.run([sys.executable, ROOT / "infra/vercel/build.py", tmp_path], check=True)
    command = offline(sys.executable, "-m", "tests.adapters.vercel.under_vercel_dev")
    done = subprocess.run([*command, vercel, tmp_path], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    warm, cold = json.loads(done.stdout)
    messages = ["Countdown: 2", "Countdown: 1", "Done"]
    assert warm == {"result": 2, "messages": messages, "stranger": 401}
    assert cold.pop("processes") >= 3
    assert cold == {"result": 2, "messages": messages}


def test_build_keeps_the_link_and_takes_no_secret_or_deleted_file(tmp_path):
    own = {"on_vercel.py": "", "old.py": "", "requirements.txt": "\ufeffstripe>=9  # pay\r\n\r\n"}
    app = fill(tmp_path / "app", PRIVATE | own | {"vercel.json": '{"regions": ["fra1"]}'})
    out = fill(tmp_path / "out", {".vercel/project.json": "{}", ".vercelignore": "notes"})
    build(app / "on_vercel.py", out)
    (app / "old.py").unlink()
    build(app / "on_vercel.py", out)
    files = [path for path in out.rglob("*") if path.is_file() and path.suffix != ".whl"]
    names = {path.relative_to(out).as_posix() for path in files}
    made = {".vercelignore", "pyproject.toml", "vercel.json"}
    assert names == {".vercel/project.json", "on_vercel.py", *made}
    assert (out / ".vercelignore").read_text().split() == ["notes", ".env*"]
    project = tomllib.loads((out / "pyproject.toml").read_text())
    assert project["project"]["dependencies"] == ["torpor[vercel,encryption]", "stripe>=9"]
    assert (out / project["tool"]["uv"]["sources"]["torpor"]["path"]).is_file()
    assert json.loads((out / "vercel.json").read_text()).keys() == {"regions", "framework", "crons"}


@pytest.mark.parametrize("line", ["-r more.txt", "./wheels/a.whl", "Torpor>=1"])
def test_requirement_that_vercel_would_misread_is_refused(tmp_path, line):
    app = fill(tmp_path / "app", {"on_vercel.py": "", "requirements.txt": line})
    with pytest.raises(BuildError, match="give only packages"):
        build(app / "on_vercel.py", tmp_path / "out")


def test_build_leaves_a_folder_of_other_files_alone(tmp_path):
    app = fill(tmp_path / "app", {"on_vercel.py": ""})
    out = fill(tmp_path / "out", {"notes.txt": "mine"})
    with pytest.raises(BuildError, match="an earlier build did not make"):
        build(app / "on_vercel.py", out)
    assert (out / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("text", ["", "[]", '{"crons": null}'])
def test_settings_that_cannot_be_merged_are_named(tmp_path, text):
    app = fill(tmp_path / "app", {"on_vercel.py": "", "vercel.json": text})
    with pytest.raises(BuildError, match=r"^vercel\.json"):
        build(app / "on_vercel.py", tmp_path / "out")
