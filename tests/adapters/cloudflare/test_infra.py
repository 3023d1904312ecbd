"""infra/cloudflare: the wrangler configuration, and the build."""

import json
import subprocess
import sys

import jsonschema
import pytest

import torpor_cloudflare
from tests.adapters.cloudflare.workerd import CONFIG, INFRA, build, copy_infra
from tests.support.rigs import COUNTDOWN, ROOT, rig
from torpor import App


def test_the_configuration_fits_wranglers_schema_and_names_the_entry_file():
    schema = json.loads((rig("workerd") / "config-schema.json").read_text())
    jsonschema.validate(CONFIG, schema)
    assert (INFRA / CONFIG["main"]).resolve() == COUNTDOWN.with_name("on_cloudflare.py")


def test_the_build_leaves_out_what_a_worker_does_not_use(modules):
    names = {path.name for path in modules.iterdir()}
    assert {"torpor", "torpor_cloudflare", "workers", "tzdata"} <= names
    assert not {"torpor_cli", "torpor_aws", "rich", "typer"} & names


def test_a_project_of_its_own_is_built_from_its_wheel_and_its_requirements(tmp_path):
    infra = copy_infra(tmp_path)
    script = infra / "build.py"
    script.write_text(script.read_text().replace("examples/countdown", "app"))
    missing = build(tmp_path)
    assert missing.returncode == 1
    assert "Torpor is missing" in missing.stderr

    for folder in ("app", "vendor"):
        (tmp_path / folder).mkdir()
    (tmp_path / "app" / "requirements.txt").write_bytes(b"\xef\xbb\xbfHumanize\r\n")
    wheel = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path / "vendor"]
    subprocess.run(wheel, cwd=ROOT, check=True, capture_output=True)
    built = build(tmp_path)
    assert built.returncode == 0, built.stderr
    for package in ("humanize", "torpor", "torpor_cloudflare"):
        assert (infra / "python_modules" / package / "__init__.py").exists()


def test_the_entry_file_says_where_it_runs_when_imported_elsewhere():
    with pytest.raises(RuntimeError, match="only inside a Cloudflare Worker"):
        torpor_cloudflare.entrypoints(App("here"))
    with pytest.raises(TypeError, match="takes a torpor.App"):
        torpor_cloudflare.entrypoints("here")
    with pytest.raises(ValueError, match="same name"):
        torpor_cloudflare.entrypoints(App("here"), App("here"))
