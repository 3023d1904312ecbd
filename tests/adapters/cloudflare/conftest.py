import functools
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.adapters.cloudflare.workerd import PROBED, Workerd, build, copy_infra
from tests.support.processes import Listener
from tests.support.rigs import COUNTDOWN, ROOT


@pytest.fixture(scope="session")
def modules(tmp_path_factory):
    """python_modules, as build.py makes it from a copy of this checkout."""
    return _modules_in(tmp_path_factory.getbasetemp())


@functools.cache  # tests/formats imports the fixture, and pytest takes that for another.
def _modules_in(folder):
    project = Path(tempfile.mkdtemp(prefix="checkout", dir=folder))
    for name in ("core", "adapters", "cli"):
        shutil.copytree(ROOT / name, project / name, ignore=shutil.ignore_patterns("__pycache__"))
    for path in (ROOT / "pyproject.toml", ROOT / "README.md", *ROOT.glob("LICENSE*")):
        shutil.copy(path, project)
    shutil.copytree(COUNTDOWN.parent, project / COUNTDOWN.parent.relative_to(ROOT))
    infra = copy_infra(project)
    built = build(project)
    assert built.returncode == 0, built.stderr
    return infra / "python_modules"


@pytest.fixture(scope="module")
def _probed(tmp_path_factory, modules):
    with Workerd(tmp_path_factory.mktemp("workerd"), modules, PROBED) as worker:
        yield worker


@pytest.fixture
def worker(_probed):
    yield _probed
    _probed.probe("break")


@pytest.fixture
def listener():
    with Listener() as listener:
        yield listener
