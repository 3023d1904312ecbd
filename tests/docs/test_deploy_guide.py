"""Follows docs/how-to/deploy.md. The deployment is uvicorn with the scheduler, on loopback."""

import re
from pathlib import Path

import pytest

from tests.docs.shell import Shell, commands_of
from tests.docs.test_docs import ROOT
from tests.support.processes import TORPOR, eventually, free_port

GUIDE = "docs/how-to/deploy.md"
EXAMPLE_URL = "https://fn.example.com"
INIT, DOCTOR, *USE = commands_of(GUIDE)


@pytest.fixture
def shell(tmp_path):
    with Shell(tmp_path, tmp_path, Path(TORPOR).parent) as shell:
        yield shell


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_project_has_what_the_guide_lists_and_init_restores_only_what_was_deleted(shell, tmp_path):
    shell.succeeds(INIT)
    project = tmp_path / "my-project"
    listed = re.findall(r"(?m)^\| `(.+?)` \|", (ROOT / GUIDE).read_text(encoding="utf-8"))
    assert len(listed) == 5
    assert [path for path in listed if not any(project.glob(path.replace("PLATFORM", "aws")))] == []

    (project / "app/countdown.py").write_text("# My own code.\n")
    before = files_in(project)
    shell.succeeds("rm my-project/vendor/torpor-*.whl my-project/infra/aws/template.yaml")
    shell.succeeds(INIT)
    assert files_in(project) == before


def test_deployment_is_checked_used_and_upgraded(shell, tmp_path):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    on_own_store = f"TORPOR_STORE=sqlite:///{tmp_path}/runs.db"

    def deploy_and_check():
        function = f"uvicorn on_http:api --app-dir app --port {port}"
        shell.succeeds(f"{on_own_store} {function} > function.log 2>&1 &")
        shell.succeeds(f"{on_own_store} torpor scheduler --wake {url} > scheduler.log 2>&1 &")
        eventually(lambda: shell.type(f"torpor list --store {url}")[0] == 0)
        assert "All is well." in shell.succeeds(DOCTOR.replace(EXAMPLE_URL, url))

    def is_asleep():
        return "sleep" in shell.succeeds(USE[-1])

    shell.succeeds(INIT.replace("aws", "http"))
    shell.succeeds("cd my-project")
    shell.succeeds("export TORPOR_TOKEN=lets-this-test-in-and-nobody-else")
    deploy_and_check()

    for command in USE:
        shell.succeeds(command.replace(EXAMPLE_URL, url))
    eventually(is_asleep)

    code = tmp_path / "my-project/app/countdown.py"
    code.write_text(code.read_text().replace('"Done"', '"Lift-off"'))
    assert "1 unfinished run checked" in shell.succeeds("torpor check app/countdown.py")
    shell.succeeds("kill $(jobs -p); wait")
    deploy_and_check()
    eventually(is_asleep)
    shell.succeeds("torpor start countdown count=0 delay=1m --id next")
    shell.succeeds("torpor result next")
    assert "Lift-off" in shell.succeeds("cat function.log")
