"""infra/aws/pack.py in a project of its own, as `torpor init aws` lays one out."""

import shutil
import subprocess
import sys
import venv

import pytest

from tests.support.rigs import ROOT


@pytest.fixture
def project(tmp_path):
    shutil.copytree(ROOT / "infra" / "aws", tmp_path / "infra" / "aws")
    script = tmp_path / "infra" / "aws" / "pack.py"
    script.write_text(script.read_text().replace("examples/countdown", "app"))
    (tmp_path / "app" / "steps").mkdir(parents=True)
    return tmp_path


def pack(project):
    venv.create(project / ".venv", symlinks=True)  # With neither Torpor nor pip, as uv makes one.
    python = project / ".venv" / "bin" / "python"
    command = [python, project / "infra" / "aws" / "pack.py", project / "built"]
    return subprocess.run(command, capture_output=True, text=True)


def test_project_is_packed_for_lambda_with_its_wheel_and_requirements(project):
    wheel = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", project / "vendor"]
    subprocess.run(wheel, cwd=ROOT, check=True, capture_output=True)
    (project / "app" / "steps" / "letter.txt").write_text("Dear")
    (project / "app" / "requirements.txt").write_bytes(b"\xef\xbb\xbfxmltodict\r\n")
    done, built = pack(project), project / "built"
    assert done.returncode == 0, done.stderr
    assert (built / "steps" / "letter.txt").read_text() == "Dear"
    assert list(built.glob("xmltodict*"))
    assert (built / "torpor_aws" / "handler.py").exists()
    assert list(built.glob("pydantic_core/*.cpython-313-aarch64-linux-gnu.so"))
    assert list(built.glob("cryptography/hazmat/bindings/_rust*.so"))
    assert (built / "botocore" / "data" / "s3").is_dir()
    assert len((built / "torpor-build").read_text()) == 64


def test_requirements_that_name_torpor_are_refused(project):
    (project / "cli").symlink_to(ROOT / "cli")
    (project / "app" / "requirements.txt").write_text("Torpor[aws]")
    done = pack(project)
    assert (done.returncode, "another project" in done.stderr) == (1, True), done.stderr


def test_project_without_torpor_is_told_where_to_put_it(project):
    done = pack(project)
    assert done.returncode == 1
    assert "put its wheel in" in done.stderr
