"""Deploys examples/countdown to Azure Functions, with all that it needs, and checks that it works.

Run it again to upgrade, or to finish a deploy that failed. Give each app a resource group.

    python infra/azure/deploy.py --group GROUP --location eastus
"""

import json
import os
import re
import secrets
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import IN_KEY_VAULT, BuildError, az, exit_after, options, settings_of

from torpor_cli.bundle import azure

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
WORKFLOWS = ROOT / "examples/countdown"
ROLES_ARRIVE_WITHIN = 600
"""Seconds. Until a new role has arrived, the app cannot use its storage."""


def main() -> int:
    """Deploy, and give the doctor's exit status."""
    parser = options(__doc__)
    parser.add_argument("--location", help="the region of a new group, such as eastus")
    given = parser.parse_args()
    group = f"--resource-group={given.group}"

    is_new = not az("group", "exists", group, doing="look for the resource group")
    if is_new and not given.location:
        parser.error(
            f"there is no group {given.group} yet, so give --location. To list the regions: "
            "az functionapp list-flexconsumption-locations --output table"
        )
    with tempfile.TemporaryDirectory() as scratch:
        print("Packing the code.", flush=True)  # First, so that a mistake in it changes nothing.
        package = azure.build(ROOT, WORKFLOWS, HERE, Path(scratch))
        if is_new:
            region = f"--location={given.location.strip()}"
            az("group", "create", group, region, doing="create the resource group")
        print("Deploying main.bicep.", flush=True)
        template = "--name=torpor", f"--template-file={HERE / 'main.bicep'}"
        made = az("deployment", "group", "create", group, *template, doing="deploy main.bicep")
        outputs = {name: each["value"] for name, each in made["properties"]["outputs"].items()}
        app = group, f"--name={outputs['app']}"
        token = merge_settings(app, outputs["settings"], Path(scratch))
        print("Uploading the code.", flush=True)
        upload(app, package)

    read_token = f"az functionapp config appsettings list {' '.join(app)} --output=tsv"
    print(
        "\nTo use it from this shell:\n"
        f"    export TORPOR_STORE={outputs['url']}\n"
        f'    export TORPOR_TOKEN="$({read_token} --query="[?name==\'TORPOR_TOKEN\'].value")"\n',
        flush=True,
    )
    doctor = ["doctor", f"--store={outputs['url']}", f"--wait={ROLES_ARRIVE_WITHIN}s"]
    environment = os.environ | ({} if token.startswith(IN_KEY_VAULT) else {"TORPOR_TOKEN": token})
    return subprocess.run([sys.executable, "-m", "torpor_cli", *doctor], env=environment).returncode


def merge_settings(app: tuple[str, str], wanted: dict[str, str], scratch: Path) -> str:
    """Give the app these settings, and a token if it has none. Returns the token."""
    present = settings_of(*app)
    token = present.get("TORPOR_TOKEN") or secrets.token_hex(32)
    wanted = wanted | {"TORPOR_TOKEN": token}
    changed = {name: value for name, value in wanted.items() if present.get(name) != value}
    if changed:
        # In a file, since other users of this machine can read a command line.
        file = scratch / "settings.json"
        file.write_text(json.dumps(changed))
        command = "functionapp", "config", "appsettings", "set"
        az(*command, *app, "--settings", f"@{file}", doing="change the settings")
    return token


def upload(app: tuple[str, str], package: Path) -> None:
    """Upload the code. It tries again while the app's roles have not arrived."""
    command = "functionapp", "deployment", "source", "config-zip"
    give_up_at = time.monotonic() + ROLES_ARRIVE_WITHIN
    pause = 1
    while True:
        try:
            # Without --build-remote=false, Azure would install a Python app's libraries again.
            az(*command, *app, f"--src={package}", "--build-remote=false", doing="upload the code")
            return
        except BuildError as error:
            if "Deployment was successful" in str(error):
                return  # The app is not well yet. The doctor waits for it, or says why.
            lacks_role = re.search(r"\b403\b|InaccessibleStorage|BlobUploadFailed", str(error))
            if not lacks_role or time.monotonic() > give_up_at:
                raise
        print("Waiting for the app's roles to arrive.", flush=True)
        time.sleep(pause)
        pause = min(pause * 4, 30)


if __name__ == "__main__":
    exit_after(main)
