"""infra/cloudflare: the wrangler configuration, and the build."""

import shutil
import subprocess
import sys

import pytest

import torpor_cloudflare
from tests.adapters.cloudflare.workerd import build, copy_infra, dry_run
from tests.support.rigs import COUNTDOWN, ROOT
from tests.support.uploads import PRIVATE, fill
from torpor import App
from torpor_cli.bundle import cloudflare
from torpor_cli.bundle.tools import BuildError


def test_the_build_leaves_out_what_a_worker_does_not_use(modules):
    names = {path.name for path in modules.iterdir()}
    assert {"torpor", "torpor_cloudflare", "workers", "tzdata"} <= names
    assert not {"torpor_cli", "torpor_aws", "rich", "typer"} & names


def test_wrangler_uploads_a_project_with_its_requirements_and_without_its_secrets(tmp_path):
    infra = copy_infra(tmp_path)
    for path in (infra / "build.py", infra / "wrangler.toml"):
        path.write_text(path.read_text().replace("examples/countdown", "app"))
    missing = build(tmp_path)
    assert missing.returncode == 1
    assert "Torpor is missing" in missing.stderr

    app = fill(tmp_path / "app", PRIVATE | {"data/prices.json": "{}"})
    shutil.copy(COUNTDOWN, app)
    shutil.copy(COUNTDOWN.with_name("on_cloudflare.py"), app)
    (app / "requirements.txt").write_bytes(b"\xef\xbb\xbfHumanize\r\n")
    fill(infra / "build", {"deleted_since.py": ""})
    wheel = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path / "vendor"]
    subprocess.run(wheel, cwd=ROOT, check=True, capture_output=True)
    done = dry_run(tmp_path, out := tmp_path / "upload")
    print(done.stdout)
    assert done.returncode == 0, done.stderr
    assert "WARNING" not in done.stderr  # As for a setting that it does not know.

    uploaded = {path.relative_to(out).as_posix() for path in out.rglob("*") if path.is_file()}
    own = {name for name in uploaded if not name.startswith("python_modules/")} - {"README.md"}
    assert own == {"on_cloudflare.py", "countdown.py", "data/prices.json", "requirements.txt"}
    for package in ("humanize", "torpor", "torpor_cloudflare"):
        assert f"python_modules/{package}/__init__.py" in uploaded
        assert f"python_modules/{package}/__pycache__/__init__.cpython-314.pyc" in uploaded


def test_a_main_file_that_has_secrets_around_it_is_refused(tmp_path):
    app = fill(tmp_path / "app", {"entry.py": "", ".venv/settings.py": ""})
    infra = fill(tmp_path / "infra", {"wrangler.toml": 'main = "../app/entry.py"'})
    with pytest.raises(BuildError, match=r'(?s)\.venv.*main = "build/entry.py"'):
        cloudflare.build(tmp_path, app, infra / "python_modules")


def test_the_entry_file_says_where_it_runs_when_imported_elsewhere():
    with pytest.raises(RuntimeError, match="only inside a Cloudflare Worker"):
        torpor_cloudflare.entrypoints(App("here"))
    with pytest.raises(TypeError, match="takes an App"):
        torpor_cloudflare.entrypoints("here")
    with pytest.raises(ValueError, match="same name"):
        torpor_cloudflare.entrypoints(App("here"), App("here"))
    with pytest.raises(ValueError, match="parallel_steps=0"):
        torpor_cloudflare.entrypoints(App("here"), parallel_steps=0)
    with pytest.raises(TypeError, match="on_event must be"):
        torpor_cloudflare.entrypoints(App("here"), on_event="hook")
