"""The scripts under Google's own gcloud. conftest.py leaves this out where that is missing."""

import json
import subprocess
import sys
from pathlib import Path

from tests.adapters.gcp.project import BUILDER, CALLER, RUNNER, URL, Project
from tests.adapters.gcp.sdk import SDK
from tests.support.offline import offline
from torpor_gcp.settings import read_settings
from torpor_gcp.testing.cloud import PROJECT

GIVEN = {
    f"secretmanager/projects/{PROJECT}/secrets/Stripe": {},
    f"pubsub/projects/{PROJECT}/topics/orders": {},
}
FUNCTION = f"projects/{PROJECT}/locations/us-central1/functions/torpor"
SERVICE = "run/" + FUNCTION.replace("/functions/", "/services/")
WHOLE_PROJECT = f"cloudresourcemanager/projects/{PROJECT}"


def run_each(project, *commands):
    plan = {
        "project": PROJECT,
        "enabled": ["pubsub.googleapis.com"],
        "resources": GIVEN,
        "commands": [
            [str(project.scripts / f"{script}.sh"), "--project", PROJECT, *options]
            for script, *options in commands
        ],
    }
    environment = {
        "PATH": project.path,
        "HOME": str(project.root),
        "CLOUDSDK_AUTH_ACCESS_TOKEN": "dummy",
        "CLOUDSDK_CORE_ACCOUNT": "ada@example.com",
        "CLOUDSDK_CORE_CHECK_GCE_METADATA": "false",
        "CLOUDSDK_CORE_DISABLE_USAGE_REPORTING": "true",
        "CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK": "true",
    }
    own_python = SDK / "platform" / "bundledpythonunix" / "bin" / "python3"
    python = own_python if own_python.exists() else sys.executable
    done = subprocess.run(
        offline(python, "-S", "-m", "tests.adapters.gcp.real_gcloud", SDK, project.root / "bin"),
        cwd=Path(__file__).parents[3],
        input=json.dumps(plan),
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def roles(outcome, resource):
    bindings = outcome["policies"][resource].get("bindings", [])
    return {(who.split(":")[-1], each["role"]) for each in bindings for who in each["members"]}


def test_a_deploy_an_upgrade_and_a_removal(tmp_path):
    options = ["--secret", "KEY=Stripe", "--topic", "orders", "--role", "roles/bigquery.jobUser"]
    first, second, refused, removed = run_each(
        Project(tmp_path / "my project"),
        ["deploy", *options, "--public", "--database", "chosen"],
        ["deploy", *options, "--", "--update-env-vars=OWN=1"],
        ["deploy", "--region", "europe-west1"],
        ["remove", "--delete-data"],
    )
    for outcome in (first, second, removed):
        assert outcome["code"] == 0, outcome["stderr"]
        assert "NOT" not in outcome["stderr"]

    assert {"main.py", "on_gcp.py", "requirements.txt"} <= set(first["uploaded"])
    assert f"ran torpor doctor --store {URL} --wait 5m with ey" in first["stdout"]
    assert roles(first, WHOLE_PROJECT) == {
        (RUNNER, "roles/datastore.user"),
        (RUNNER, "roles/bigquery.jobUser"),
        (BUILDER, "roles/storage.objectViewer"),
        (BUILDER, "roles/logging.logWriter"),
    }
    assert ("allUsers", "roles/run.invoker") in roles(first, SERVICE)
    subscription = first["resources"][f"pubsub/projects/{PROJECT}/subscriptions/torpor-orders"]
    assert subscription["pushConfig"] == {
        "pushEndpoint": f"{URL}/",
        "oidcToken": {"audience": URL, "serviceAccountEmail": CALLER},
    }
    assert subscription["expirationPolicy"] == {}  # It has no time to live.

    assert second["resources"].keys() == first["resources"].keys()
    assert "whole of" not in second["stdout"]
    assert roles(second, SERVICE) == {(CALLER, "roles/run.invoker")}
    service = second["resources"][f"cloudfunctions/{FUNCTION}"]["serviceConfig"]
    assert service["environmentVariables"]["OWN"] == "1"
    assert read_settings(service["environmentVariables"]).store == f"firestore://{PROJECT}/chosen"
    (secret,) = service["secretEnvironmentVariables"]
    assert (secret["key"], secret["secret"], secret["version"]) == ("KEY", "Stripe", "latest")

    assert "is in us-central1" in refused["stderr"]

    assert roles(removed, WHOLE_PROJECT) == set()
    sink = f"logging/projects/{PROJECT}/sinks/_Default"
    database = f"firestore/projects/{PROJECT}/databases/chosen"
    left = {name for name in removed["resources"] if "/fields/" not in name}
    assert left == {*GIVEN, WHOLE_PROJECT, sink, database}
    assert not removed["resources"][sink].get("exclusions")
    assert removed["resources"][database]["emptied"] == ["torpor_records", "torpor_parts"]
