"""Runs commands with Google's own gcloud on their PATH, and the mock behind it.

    python -m tests.adapters.gcp.real_gcloud SDK_FOLDER BIN_FOLDER < PLAN.json

Run it with only loopback. It prints each command's outcome, and the project as it was afterwards.
gcloud takes two seconds to start, and a deploy calls it fifty times. So it is loaded once, here,
and the `gcloud` in BIN_FOLDER hands over its arguments and its output.
"""

import json
import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

from tests.adapters.gcp.google_apis import GoogleApis

APIS = """artifactregistry cloudbuild cloudfunctions cloudresourcemanager cloudscheduler cloudtasks
firestore iam iamcredentials logging monitoring pubsub run secretmanager serviceusage"""
RELAY = """#!{python} -SI
import socket, sys
with socket.socket(socket.AF_UNIX) as link:
    link.connect("\\0gcloud")
    socket.send_fds(link, ["\\0".join(sys.argv[1:]).encode()], [1, 2])
    sys.exit(link.recv(1)[0])
"""


def load_gcloud(sdk):
    sys.path[:0] = [f"{sdk}/lib/third_party", f"{sdk}/lib"]
    from googlecloudsdk import gcloud_main
    from googlecloudsdk.core.credentials import creds_context_managers

    cli = gcloud_main.CreateCLI([])

    def gcloud(arguments):
        try:
            with creds_context_managers.CredentialProvidersManager():
                cli.Execute(arguments, call_arg_complete=False)
        except SystemExit as exit:
            return exit.code or 0
        except Exception as error:
            print(f"ERROR: gcloud crashed: {error!r}", file=sys.stderr)
            return 1
        return 0

    return gcloud


def serve(listener, gcloud):
    """Runs the commands that come, until one that is empty."""
    nowhere = os.open(os.devnull, os.O_WRONLY)
    while True:
        with listener.accept()[0] as link:
            arguments, outputs, _, _ = socket.recv_fds(link, 65536, 2)
            if not arguments:
                return
            for number, output in enumerate(outputs, 1):
                os.dup2(output, number)
                os.close(output)
            code = gcloud(arguments.decode().split("\0"))
            for stream in (sys.stdout, sys.stderr):
                stream.flush()
                os.dup2(nowhere, stream.fileno())
            link.send(bytes([code]))


def run_plan(plan, apis, report):
    try:
        for command in plan["commands"]:
            done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
            outcome = {"code": done.returncode, "stdout": done.stdout, "stderr": done.stderr}
            project = {name: vars(apis)[name] for name in ("resources", "policies", "uploaded")}
            print(json.dumps(outcome | project), file=report, flush=True)
    finally:
        with socket.socket(socket.AF_UNIX) as link:
            link.connect("\0gcloud")


def main(sdk, folder):
    plan = json.load(sys.stdin)
    report = os.fdopen(os.dup(1), "w")
    relay = folder / "gcloud"
    relay.write_text(RELAY.format(python=sys.executable))
    relay.chmod(0o755)
    # gcloud puts a region before Cloud Run's host, as in us-central1-127.0.0.1.
    look_up = socket.getaddrinfo
    socket.getaddrinfo = lambda host, *rest: look_up(host.rpartition("-")[2], *rest)

    with GoogleApis(plan["project"]) as apis, socket.socket(socket.AF_UNIX) as listener:
        apis.resources |= plan["resources"]
        apis.enabled += plan["enabled"]
        for api in APIS.split():
            os.environ[f"CLOUDSDK_API_ENDPOINT_OVERRIDES_{api.upper()}"] = f"{apis.url}/{api}/"
        listener.bind("\0gcloud")
        listener.listen()
        gcloud = load_gcloud(sdk)
        threading.Thread(target=run_plan, args=(plan, apis, report)).start()
        serve(listener, gcloud)  # gcloud sets signal handlers, so it needs the main thread.


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
