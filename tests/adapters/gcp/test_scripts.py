"""infra/gcp, as `torpor init` lays it out, against a stand-in gcloud."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.processes import eventually
from tests.support.rigs import ROOT, rig
from torpor.model.errors import StoreError
from torpor.model.store import Query
from torpor.testing import contract
from torpor_gcp import documents
from torpor_gcp.settings import read_settings
from torpor_gcp.store import open_store
from torpor_gcp.testing.cloud import MAX_ATTEMPTS, PROJECT

TASKS_AGENT = "service-4711@gcp-sa-cloudtasks.iam.gserviceaccount.com"
URL = "https://torpor-4711.us-central1.run.app"
RUNNER, CALLER, BUILDER = (
    f"torpor-{role}@{PROJECT}.iam.gserviceaccount.com" for role in ("runner", "caller", "build")
)


class Project:
    def __init__(self, root):
        self.root, self.app, self._file = root, root / "app", root / "gcloud.json"
        shutil.copytree(ROOT / "infra" / "gcp", root / "infra" / "gcp")
        for script in (root / "infra" / "gcp").iterdir():
            script.write_text(script.read_text().replace("examples/countdown", "app"))
        self.write("app/on_gcp.py")
        self.write("vendor/torpor-0.1.0-py3-none-any.whl", "wheel")
        stand_in = shlex.join([sys.executable, "-SI", str(Path(__file__).with_name("gcloud.py"))])
        self.write("bin/gcloud", f'#!/bin/sh\nexec {stand_in} "$@"\n').chmod(0o755)
        self.resources = {"projects": {PROJECT: {"number": "4711"}}, "data": {"order-42": {}}}
        self.failing = []

    def write(self, name, text=""):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)
        return self.root / name

    def run(self, script, *arguments, code=0, project=("--project", PROJECT)):
        state = {"resources": self.resources, "failing": self.failing, "calls": []}
        self._file.write_text(json.dumps(state))
        path = f"{self.root / 'bin'}:{os.environ['PATH']}"
        done = subprocess.run(
            [self.root / "infra" / "gcp" / f"{script}.sh", *project, *arguments],
            env={"PATH": path, "GCLOUD_STATE": str(self._file)},
            cwd="/",
            capture_output=True,
            text=True,
        )
        assert done.returncode == code, done.stderr
        state = json.loads(self._file.read_text())
        self.resources = {kind: found for kind, found in state["resources"].items() if found}
        self.failing, self.calls = state["failing"], state["calls"]
        return done.stdout if code == 0 else done.stderr

    def package(self, name, code=0):
        said = self.run("package", self.root / name, code=code, project=())
        files = (path for path in (self.root / name).rglob("*") if path.is_file())
        return said if code else {str(path.relative_to(self.root / name)) for path in files}


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "my project")


@pytest.fixture(scope="module")
def first_deploy(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("first"))
    project.said = project.run("deploy")
    return project


@pytest.fixture
def deployed(project, first_deploy):
    project.resources = first_deploy.resources
    return project


def settings_of(project):
    variables = project.resources["functions"]["torpor"]["update-env-vars"]
    return read_settings(dict(each.split("=") for each in variables.split(",")))


def test_the_scripts_pass_shellcheck():
    rigs = [ROOT / "scripts" / "rigs" / name for name in ("shellcheck", "cloud-tasks-emulator")]
    scripts = [*(ROOT / "infra" / "gcp").glob("*.sh"), *rigs]
    subprocess.run([rig("shellcheck") / "bin" / "shellcheck", *scripts], check=True)


def test_a_deploy_makes_a_private_function_that_its_queue_and_sweep_can_call(first_deploy):
    resources, settings = first_deploy.resources, settings_of(first_deploy)
    function, job = resources["functions"]["torpor"], resources["scheduler jobs"]["torpor-sweep"]
    ((name, queue),) = resources["tasks queues"].items()
    assert {"gen2", "no-allow-unauthenticated"} <= function.keys()
    assert {"main.py", "on_gcp.py", "requirements.txt"} <= set(function["source"])
    assert (settings.url, settings.allowed) == (URL, {CALLER})
    # A setting that is left out would keep its old value, and let former callers in.
    assert "TORPOR_GCP_ALLOW=" in function["update-env-vars"]
    assert (function["timeout"], job["attempt-deadline"]) == (f"{settings.timeout:g}s",) * 2
    assert settings.queue == f"projects/{PROJECT}/locations/us-central1/queues/{name}"
    assert queue["max-attempts"] == str(MAX_ATTEMPTS)
    assert (job["uri"], job["schedule"]) == (f"{URL}/sweep", "* * * * *")
    assert (job["oidc-service-account-email"], job["oidc-token-audience"]) == (CALLER, URL)
    assert f"export TORPOR_STORE={URL}" in first_deploy.said
    assert '"/promises/"' in resources["logging sinks"]["torpor-promises"]["filter"]


def test_each_account_gets_only_the_roles_that_it_needs(first_deploy):
    granted = {
        (kind, *role.partition(":")[2].split(), "databases/(default)" in condition)
        for kind, found in first_deploy.resources.items()
        for resource in found.values()
        for role, condition in resource.get("roles", {}).items()
    }
    assert granted == {
        ("projects", RUNNER, "roles/datastore.user", True),
        ("projects", BUILDER, "roles/cloudbuild.builds.builder", False),
        ("tasks queues", RUNNER, "roles/cloudtasks.enqueuer", False),
        ("iam service-accounts", RUNNER, "roles/iam.serviceAccountUser", False),
        ("iam service-accounts", TASKS_AGENT, "roles/iam.serviceAccountUser", False),
        ("iam service-accounts", "ada@example.com", "roles/iam.serviceAccountTokenCreator", False),
        ("functions", CALLER, "roles/run.invoker", False),
    }


async def test_every_query_of_the_store_has_its_index_declared(gcp, first_deploy):
    def pairs(made):
        configs = made["field-config"].replace("field-path=", "").split()
        return tuple(tuple(config.split(",")) for config in configs)

    composite = first_deploy.resources["firestore indexes composite"].values()
    declared = {documents.Index(made["collection-group"], pairs(made)) for made in composite}
    exempt = set(first_deploy.resources["firestore indexes fields"])
    assert (declared, exempt) == (gcp.firestore.indexes, gcp.firestore.exempt)
    store = await open_store(gcp.store_url)
    await contract.finding.list_and_count_apply_every_mix_of_filters(store)
    await contract.finding.paging_gives_each_record_once_when_times_tie(store)
    await contract.finding.due_gives_the_earliest_of_one_app_and_follows_each_write(store)
    await contract.finding.the_backlog_is_in_order_of_priority_and_then_of_time(store)
    await contract.labels.a_label_combines_with_every_other_filter(store)
    assert not [name for name in gcp.firestore.names() if name.endswith("litter")]
    policy = first_deploy.resources["firestore fields ttls"][documents.KEY_EXPIRY]
    assert policy["collection-group"] == documents.PARTS

    gcp.firestore.indexes.clear()
    for query in (
        store.due("app", 0.0, 1),
        store.list(Query(), None, 1),
        store.count(Query(), None),
    ):
        with pytest.raises(StoreError, match="has no index") as caught:
            await query
        _, *remedy = shlex.split(str(caught.value).splitlines()[-1])
        assert [*remedy, "--quiet"] in first_deploy.calls
    await store.close()


def test_a_second_deploy_changes_nothing(deployed, first_deploy):
    deployed.run("deploy")
    assert deployed.resources == first_deploy.resources
    assert ["functions", "deploy"] in [call[:2] for call in deployed.calls]


def test_a_function_whose_first_build_failed_can_be_deployed_again(deployed, first_deploy):
    # Google keeps such a function and its labels, but there is no service to hold its settings.
    whole = deployed.resources["functions"]["torpor"]
    failed = {flag: whole[flag] for flag in ("region", "update-labels")}
    deployed.resources = deployed.resources | {"functions": {"torpor": failed}}
    deployed.run("deploy")
    assert deployed.resources == first_deploy.resources


def test_a_deploy_that_failed_is_finished_by_the_next(project, first_deploy):
    project.failing = ["firestore indexes composite create", "projects add-iam-policy-binding"]
    assert "PERMISSION_DENIED" in project.run("deploy", code=1)
    assert "functions" not in project.resources
    project.run("deploy")
    for kind, found in first_deploy.resources.items():
        assert kind == "tasks queues" or project.resources[kind].keys() == found.keys()
    assert project.resources["projects"] == first_deploy.resources["projects"]


def test_a_dry_run_prints_the_commands_and_runs_nothing(project, first_deploy):
    def commands(said):
        return [shlex.split(line)[:4] for line in said.splitlines() if line.startswith("gcloud ")]

    said = project.run("deploy", "--dry-run")
    assert (commands(said), project.calls) == (commands(first_deploy.said), [])
    said = project.run("remove", "--dry-run", "--delete-data")
    assert ("bulk-delete" in said, project.calls) == (True, [])


def test_a_bucket_is_granted_and_named_to_the_function(project):
    said = project.run("deploy", "--dry-run", "--blobs", "gs://Large-Results/")
    assert "buckets add-iam-policy-binding gs://large-results --member=serviceAccount:" in said
    assert ",TORPOR_BLOBS=gs://large-results/torpor" in said


def test_options_reach_the_function(project):
    friends = [f"{name}@other.iam.gserviceaccount.com" for name in ("a", "b")]
    options = ["--region= Europe-West1 ", "--database", "runs", "--timeout", "90s", "--public"]
    options += ["--allow", friends[0], "--allow", friends[1], "--", "--set-secrets=KEY=Key:latest"]
    project.run("deploy", *options)
    settings, function = settings_of(project), project.resources["functions"]["torpor"]
    assert (settings.store, settings.timeout) == (f"firestore://{PROJECT}/runs", 90)
    assert settings.url == URL.replace("us-central1", "europe-west1")
    assert settings.allowed == {CALLER, *friends}
    assert "allow-unauthenticated" in function
    assert (len(function["roles"]), function["set-secrets"]) == (3, "KEY=Key:latest")


def test_remove_keeps_the_data_and_the_name_can_be_deployed_again(deployed, first_deploy):
    for _ in range(2):
        deployed.run("remove")
        assert deployed.resources["projects"][PROJECT]["roles"] == {}
        kinds = {kind.split()[0] for kind in deployed.resources}
        assert kinds == {"projects", "services", "firestore", "data", "deleted"}
    (old,) = first_deploy.resources["tasks queues"]
    eventually(lambda: subprocess.getoutput("date +%s") > old.rpartition("-")[2])
    deployed.run("deploy")
    assert settings_of(deployed).store == settings_of(first_deploy).store


def test_remove_deletes_the_data_when_told_to(deployed):
    theirs = {"theirs": {"collection-group": "users"}}
    kind = "firestore indexes composite"
    deployed.resources = deployed.resources | {kind: deployed.resources[kind] | theirs}
    deployed.run("remove", "--delete-data")
    assert not {"data", "firestore indexes fields"} & deployed.resources.keys()
    assert deployed.resources[kind] == theirs


def test_a_remove_that_is_refused_says_so(deployed):
    deployed.failing = ["functions delete"]
    assert "PERMISSION_DENIED" in deployed.run("remove", code=1)
    assert "iam service-accounts" in deployed.resources


@pytest.mark.parametrize("script", ["deploy", "remove"])
def test_a_forgotten_option_does_not_strand_the_runs(deployed, first_deploy, script):
    assert "is in us-central1" in deployed.run(script, "--region", "europe-west1", code=2)
    assert "keeps its runs in" in deployed.run(script, "--database", "other", code=2)
    assert deployed.resources == first_deploy.resources
    deployed.resources = deployed.resources | {"functions": {"torpor": {"region": "us-central1"}}}
    assert "not one of Torpor's" in deployed.run(script, code=2)


def test_a_database_in_datastore_mode_is_refused(project):
    project.resources["firestore databases"] = {"(default)": {"type": "datastore-mode"}}
    assert "--database torpor" in project.run("deploy", code=1)


@pytest.mark.parametrize(
    "arguments, said",
    [
        (["--project", "My Project"], "not a project's id"),
        (["--region"], "needs a value"),
        (["--name", "--dry-run"], "needs a value"),
        (["--region", "us-central1-a"], "not a region"),
        (["--name", "a,b=c"], "cannot be the name"),
        (["--timeout", "3600"], "30 to 1800"),
        (["--allow", "ada@example.com"], "service account"),
        (["--dry-run=false"], "takes no value"),
        (["--dryrun"], "not an option"),
        (["--delete-data"], "not an option"),
    ],
)
def test_a_wrong_option_is_named_before_anything_is_run(project, arguments, said):
    assert said in project.run("deploy", *arguments, code=2)
    assert project.calls == []


def test_the_project_must_be_named(project):
    assert "--project PROJECT" in project.run("remove", code=2, project=())


def test_the_package_has_the_workflows_files_and_no_hidden_ones(project):
    wanted = {"on_gcp.py", "lib/é x.py", "templates/mail.txt", "linked.py"}
    for name in {*wanted, ".env", "lib/__pycache__/x.pyc", "env/pyvenv.cfg"} - {"linked.py"}:
        project.write(f"app/{name}")
    (project.app / "linked.py").symlink_to(project.write("shared.py"))
    project.write("app/requirements.txt", "stripe==1\r\n")
    packed = project.package("first")
    (wheel,) = (name for name in packed if name.endswith(".whl"))
    assert packed == wanted | {wheel, "main.py", "requirements.txt", "requirements-workflow.txt"}
    requirements = (project.root / "first" / "requirements.txt").read_text()
    assert f"./{wheel}[gcp]\n-r requirements-workflow.txt" in requirements

    project.write("vendor/torpor-0.1.0-py3-none-any.whl", "other code, same version")
    assert wheel not in project.package("second")
    assert "not empty" in project.package("second", code=2)
    project.write("app/main.py")
    assert "Rename" in project.package("third", code=2)
